"""Finding the columns that give the label away.

Put the nodes in the order of a column's values. If neighbours in that order then have the same label, the column
decides it. One minus their squared difference, over that of random pairs, estimates the share of the label's variance
that the column explains by any rule at all (Chatterjee's coefficient). Nothing is fitted, so nothing overfits.
"""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from sagehop.graph.label_forms import AMOUNTS, CLASSES, LABEL_SETS, form_of, is_labelled
from sagehop.graph.tables import schema
from sagehop.graph.tables.encoders import Encoder, NumericEncoder, OneHotEncoder
from sagehop.graph.tables.sampling import sample_of
from sagehop.graph.tables.vocabulary import FEW_VALUES

# The shares that no honest column is thought to reach. Unlike accuracy, they cannot be had by ignoring a rare class.
CLASS_SHARE = 0.93  # that of a column which is right on 98% of two even classes
AMOUNT_SHARE = 0.99  # of the ranks' variance. Last month's amount may well explain 0.95 of this month's.
MAX_OUTPUTS = 128  # the commonest classes or labels
MAX_NODES = 100_000  # of the sample
MAX_CELLS = 1 << 19  # of the sample's outputs, or of one column's numbers
LEAST_EVIDENCE = 12  # random neighbours that would differ. Chance makes them all agree about once in e^12 times.
LEAST_EVIDENCE_IN_ORDER = 30  # an honest number often parts a smaller table's classes perfectly


class Outputs:
    """The labels of some nodes, as an output for each class or label, or as one of ranks."""

    def __init__(self, y: np.ndarray, tries: int) -> None:
        """`tries` is the count of columns that chance has to choose from."""
        self.are_classes = form_of(y) is CLASSES
        self._are_amounts = form_of(y) is AMOUNTS
        self._y = y
        self._tries = tries
        self.values = _as_outputs(y)
        centred = self.values - self.values.mean(0)
        # The squared difference that each node has from a random other one.
        self._chance = np.square(centred) + centred.var(0)
        self._total = self._chance.sum(0, np.float64)
        differing = len(y) * (1 - np.square(_shares(y)).sum()) if self._are_amounts else self._total
        self.is_evident = differing >= LEAST_EVIDENCE + math.log(tries)

    def among(self, nodes: np.ndarray) -> "Outputs":
        return Outputs(self._y[nodes], self._tries)

    def unexplained(self, values: np.ndarray, are_ordered: bool) -> np.ndarray:
        """For each output, the sum of squared differences that is left, by the better rule that applies."""
        left = self._total
        if not are_ordered or len(np.unique(values)) <= max(FEW_VALUES, 2 * len(left)):
            left = self._unexplained_in_groups(values)
        if are_ordered and (self._are_amounts or self._total.max() >= LEAST_EVIDENCE_IN_ORDER):
            left = np.minimum(left, self._unexplained_in_order(values))
        return left

    def _unexplained_in_order(self, values: np.ndarray) -> np.ndarray:
        """With the nodes sorted by these numbers."""
        ordered = self.values[np.argsort(values, kind="stable")]
        steps = np.diff(ordered, axis=0)
        # The steps into a class's run of nodes and out of it, of which there is one if the run is at an end.
        unavoidable = 0 if self._are_amounts else np.maximum(1, 2 - ordered[0] - ordered[-1])
        return np.maximum(0, np.square(steps).sum(0) - unavoidable)

    def _unexplained_in_groups(self, values: np.ndarray) -> np.ndarray:
        """With each node beside another of equal value. One that is alone with its value explains nothing."""
        order = np.argsort(values, kind="stable")
        _, starts, sizes = np.unique(values[order], return_index=True, return_counts=True)
        partners = np.arange(1, len(order) + 1)
        partners[starts + sizes - 1] = starts
        differences = np.square(self.values[order] - self.values[order[partners]]).sum(0)
        return differences + self._chance[order[starts[sizes == 1]]].sum(0)

    def each_given_away(self, unexplained: np.ndarray) -> np.ndarray:
        return self.is_evident & (unexplained <= self._allowance(self._total))

    def are_given_away(self, unexplained: np.ndarray) -> bool:
        """Of classes, all together: an honest column may set one of them apart. Of several labels, any one."""
        if not self.are_classes:
            return bool(self.each_given_away(unexplained).any())
        return bool(self.is_evident.any() and unexplained.sum() <= self._allowance(self._total.sum()))

    def _allowance(self, total: np.ndarray) -> np.ndarray:
        """What a leak may leave unexplained. Of classes that is a count, less its deviation by chance."""
        if self._are_amounts:
            return (1 - AMOUNT_SHARE) * total
        expected = (1 - CLASS_SHARE) * total
        return np.maximum(0, expected - np.sqrt(2 * expected))


def find_leaks(encoders: Sequence[Encoder], y: np.ndarray, train: np.ndarray, hashes: np.ndarray) -> list[Encoder]:
    """Among the nodes `train`, as a model learns from those. `hashes` choose and shuffle a sample of them."""
    sizes = [encoder.size if isinstance(encoder, NumericEncoder) else 1 for encoder in encoders]
    stride = 1 + len(train) // MAX_NODES
    width = _as_outputs(y[train[::stride]]).shape[1]

    @functools.cache
    def sampled(count: int) -> tuple[np.ndarray, np.ndarray, Outputs]:
        sample = sample_of(train, hashes, count)
        shuffled = np.argsort(hashes[sample])
        return sample, shuffled, Outputs(y[sample[shuffled]], sum(sizes))

    leaks = _copies(encoders, y, hashes)
    indicators = {}  # for each class that one column gives away, that column
    for encoder, size in zip(encoders, sizes, strict=True):
        sample, shuffled, outputs = sampled(min(MAX_NODES, max(1000, MAX_CELLS // (width * size))))
        are_ordered = isinstance(encoder, NumericEncoder)
        for values in _variables(encoder, sample, shuffled, outputs):
            unexplained = outputs.unexplained(values, are_ordered)
            if outputs.are_given_away(unexplained) or _leaks_where_given(values, are_ordered, outputs):
                leaks.append(encoder)
                break
            if outputs.are_classes:
                for output in np.flatnonzero(outputs.each_given_away(unexplained)):
                    indicators[output] = encoder
    # The label may also be spread over a column or a token for each class, as by pandas' `get_dummies`.
    is_spread = len(indicators) >= max(2, width - 1)
    found = set(leaks)
    if is_spread:
        found.update(indicators.values())
    return [encoder for encoder in encoders if encoder in found]


def _copies(encoders: Sequence[Encoder], y: np.ndarray, hashes: np.ndarray) -> list[Encoder]:
    """The columns that have one value for each class. That shows in few nodes, and among any number of classes."""
    if form_of(y) is not CLASSES:
        return []
    sample = sample_of(np.flatnonzero(is_labelled(y)), hashes, MAX_NODES)
    _, classes, counts = np.unique(y[sample], return_inverse=True, return_counts=True)
    surprise = ((counts - 1) * np.log(len(sample) / counts)).sum()  # minus the log of the chance of a copy
    if surprise < LEAST_EVIDENCE + math.log(max(1, len(encoders))):
        return []
    copies = []
    for encoder in encoders:
        if isinstance(encoder.feature, schema.Number | schema.Boolean | schema.Category):
            codes = np.unique(_single_values(encoder, sample), return_inverse=True)[1]
            is_copy = codes.max() + 1 == len(counts) == len(np.unique(codes * len(counts) + classes))
            is_common = codes == np.bincount(codes).argmax()  # such as zero, in an amount that one class alone has
            if is_copy or (len(counts) == 2 and len(np.unique(is_common == classes)) == 1):
                copies.append(encoder)
    return copies


def _single_values(encoder: Encoder, sample: np.ndarray) -> np.ndarray:
    """Each node's number, or its category's place. A missing one is NaN."""
    if isinstance(encoder, NumericEncoder):
        return encoder.values(sample)[:, 0]
    assert isinstance(encoder, OneHotEncoder)
    rows, places = encoder.places(sample)
    categories = np.full(len(sample), np.nan)
    categories[rows] = places
    return categories


def _leaks_where_given(values: np.ndarray, are_ordered: bool, outputs: Outputs) -> bool:
    """A copy of the label with gaps in it."""
    given = np.flatnonzero(~np.isnan(values))
    if not LEAST_EVIDENCE < len(given) < len(values):
        return False
    there = outputs.among(given)
    return there.are_given_away(there.unexplained(values[given], are_ordered))


def _variables(encoder: Encoder, sample: np.ndarray, shuffled: np.ndarray, outputs: Outputs) -> Iterator[np.ndarray]:
    """For the shuffled sample: each number; or the category; or whether it has any token, and each output's best."""
    if isinstance(encoder, NumericEncoder):
        yield from encoder.values(sample)[shuffled].T
        return
    assert isinstance(encoder, OneHotEncoder)
    if isinstance(encoder.feature, schema.Category):
        yield _single_values(encoder, sample)[shuffled]
        return
    tokens = encoder.ones(*encoder.places(sample), len(sample))[shuffled].tocsc()
    yield tokens.sum(1) > 0
    counts = tokens.sum(0)
    covariances = tokens.T @ (outputs.values - outputs.values.mean(0))
    fits = np.square(covariances) / np.maximum(1, counts * (len(sample) - counts))[:, None]
    for token in np.unique(fits.argmax(0)):
        yield tokens[:, [token]].toarray()[:, 0]


def _as_outputs(y: np.ndarray) -> np.ndarray:
    if form_of(y) is AMOUNTS:
        ranks = np.unique(y, return_inverse=True)[1]  # of distinct values, so that many zeros do not outweigh the rest
        return (ranks / len(y)).astype(np.float32)[:, None]
    if form_of(y) is LABEL_SETS:
        return y[:, _commonest(y.sum(0))].astype(np.float32)
    classes, counts = np.unique(y, return_counts=True)
    return (y[:, None] == classes[_commonest(counts)]).astype(np.float32)


def _commonest(counts: np.ndarray) -> np.ndarray:
    return np.argsort(-counts, kind="stable")[:MAX_OUTPUTS]


def _shares(y: np.ndarray) -> np.ndarray:
    return np.unique(y, return_counts=True)[1] / len(y)
