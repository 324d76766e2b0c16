"""Finding the features that need a `FeatureScaling`, and fitting it to the training nodes."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sagehop.model.scaling import FeatureScaling
from sagehop.model.tables import FeatureTable

SAMPLE_ROWS = 20_000
SAMPLE_CELLS = 1 << 24
FEWEST_ROWS = 1000
TAIL = 30  # spreads; the farthest of a billion normal values is 9 from their median


class _Bulk(NamedTuple):
    """A column's median, the median distance from it of the other values, and what scales those to about 1."""

    centre: float
    spread: float
    gain: float


def fit_scaling(features: FeatureTable, train: Tensor) -> FeatureScaling | None:
    """For the columns in which any node is over `TAIL` spreads out, or beyond ±`TAIL`. None if there are none."""
    magnitudes = features.column_magnitudes().cpu().numpy()
    sample = features.take(_evenly_spaced(train, features).int()).by_column()
    is_binary = magnitudes <= 1
    is_binary[sample.tocoo().col[sample.data != 1]] = False

    bulks: dict[int, _Bulk] = {}
    for column in np.flatnonzero(~is_binary).tolist():
        nonzeros = sample.data[sample.indptr[column] : sample.indptr[column + 1]]
        bulk = _bulk_of(nonzeros.astype(np.float64), sample.shape[0])
        reach = float(magnitudes[column]) + abs(bulk.centre)
        if reach > TAIL * min(bulk.spread, 1):
            bulks[column] = bulk
    if not bulks:
        return None
    centres, spreads, gains = zip(*bulks.values(), strict=True)
    return FeatureScaling(list(bulks), centres, spreads, gains)


def _evenly_spaced(nodes: Tensor, features: FeatureTable) -> Tensor:
    cells_in_a_row = max(1, features.tensors[-1].numel() // len(features))
    count = min(SAMPLE_ROWS, max(FEWEST_ROWS, SAMPLE_CELLS // cells_in_a_row))
    return nodes.sort().values[:: math.ceil(len(nodes) / count)]


def _bulk_of(nonzeros: np.ndarray, rows: int) -> _Bulk:
    """The values that are at the centre count for nothing, as in many columns they are nearly all."""
    values = nonzeros
    centre = 0.0
    if 2 * len(nonzeros) >= rows:
        values = np.pad(nonzeros, (0, rows - len(nonzeros)))
        centre = _median(values)
    distances = np.abs(values[values != centre] - centre)
    if len(distances) == 0:
        return _Bulk(centre, spread=1, gain=1)
    limits = torch.finfo(torch.float32)
    spread = min(max(_median(distances), limits.tiny), limits.max)
    scaled = np.arcsinh(distances / spread)
    return _Bulk(centre, spread, gain=1 / math.sqrt(np.mean(scaled * scaled)))


def _median(values: np.ndarray) -> float:
    """One of the values, so that float32 holds it."""
    middle = len(values) // 2
    return float(np.partition(values, middle)[middle])
