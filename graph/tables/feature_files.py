"""Writing the encoded features into a store, dense or sparse."""

import itertools
import shutil
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from sagehop.graph import npy, sparse, store
from sagehop.graph.tables import leaks
from sagehop.graph.tables.encoders import Encoder
from sagehop.graph.tables.nodes import Nodes
from sagehop.graph.tables.source import shown
from sagehop.runtime import InputError

MAX_FEATURES = 100_000

Span = tuple[int, int, int]  # a count of rows, the first of them, and their group


def write_features(
    draft: store.Draft, nodes: Nodes, encoders: list[Encoder], watched: np.ndarray, labels: np.ndarray, memory: int
) -> list[dict[str, Any]]:
    """Returns each encoder's part of the audit. The `watched` nodes show whether it gives their `labels` away."""
    edges = np.cumsum([0, *(encoder.width for encoder in encoders)]).tolist()
    width, cells = edges[-1], edges[-1] * nodes.count
    nonzeros = sum(encoder.most_nonzeros(nodes.count) for encoder in encoders) if cells > sparse.LARGE else cells
    as_sparse = sparse.is_cheaper(nodes.count, width, nonzeros)
    size, free = 8 * nonzeros if as_sparse else 4 * cells, shutil.disk_usage(draft.folder).free
    if width > MAX_FEATURES or size > free:
        widest = max(encoders, key=lambda encoder: encoder.width)
        raise InputError(
            f"The nodes would have {width:,} features, in {size / 1e9:,.1f} GB; the limit is "
            f"{MAX_FEATURES:,}, and {free / 1e9:,.1f} GB of disk is free. The widest is "
            f"{shown(widest.encoding['column'] or 'the feature file')}, with {widest.width:,}. See --features."
        )
    step = max(1, memory * nodes.count // (16 * max(1, size)))
    spans = [
        (min(step, end - start), start, group)
        for group, (first, end) in enumerate(itertools.pairwise(nodes.starts))
        for start in range(first, end, step)
    ]
    sample = np.empty((len(watched), width), np.float32)
    pieces = (_write_sparse if as_sparse else _write_dense)(draft, encoders, spans)
    for piece, (count, start, _) in zip(pieces, spans, strict=True):
        here = (start <= watched) & (watched < start + count)
        rows = piece[watched[here] - start]
        sample[here] = rows.toarray() if as_sparse else rows
    return [
        {
            "column": encoder.encoding["column"],
            "kind": encoder.encoding["kind"],
            "width": encoder.width,
            "missing": encoder.missing,
            "unseen": encoder.unseen,
            "gives_label_away": bool(leaks.explained(sample[:, left:right], labels) >= leaks.THRESHOLD),
        }
        for encoder, (left, right) in zip(encoders, itertools.pairwise(edges), strict=True)
    ]


def _write_dense(draft: store.Draft, encoders: list[Encoder], spans: list[Span]) -> Iterator[Any]:
    *lefts, width = np.cumsum([0, *(encoder.width for encoder in encoders)]).tolist()
    with npy.appending(draft.folder / "x.npy", np.float32, width) as append:
        for count, start, group in spans:
            out = np.zeros((count, width), np.float32, order="F")
            for encoder, left in zip(encoders, lefts, strict=True):
                encoder.fill(out[:, left : left + encoder.width], start, group)
            append(out)
            yield out


def _write_sparse(draft: store.Draft, encoders: list[Encoder], spans: list[Span]) -> Iterator[Any]:
    lengths = [np.zeros(1, np.int64)]
    with (
        npy.appending(draft.folder / "x_indices.npy", np.int32) as add_indices,
        npy.appending(draft.folder / "x_values.npy", np.float32) as add_values,
    ):
        for span in spans:
            piece = scipy.sparse.hstack([encoder.sparse(*span) for encoder in encoders], "csr")
            add_indices(piece.indices)
            add_values(piece.data)
            lengths.append(np.diff(piece.indptr))
            yield piece
    width = sum(encoder.width for encoder in encoders)
    draft.save(x_indptr=np.concatenate(lengths).cumsum(), x_width=np.array([width], np.int64))
