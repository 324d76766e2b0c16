"""A generated graph with the shape of ogbn-products.

It is a degree-corrected block model with two levels. Nodes lie in a hidden order, by class and
then by community; each draws neighbours, in proportion to their degree, from its community, its
class or anywhere. The ids are then shuffled, so that the cache gains nothing from that order.
"""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from sagehop.graph.generating import CHUNK, check_request, measurements
from sagehop.graph.graph import Graph
from sagehop.runtime import InputError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# ogbn-products' own figures.
NODES = 2_449_029
UNDIRECTED_EDGES = 61_859_140
MAX_DEGREE = 17_481
TRAIN = 196_615
VALID = 39_323
FEATURES = 100
CLASSES = 47

# Fitted to its spread of degrees, its edge homophily (0.81) and the nodes that a batch reaches.
COMMUNITY = 5_000
COMMUNITY_SIGMA = 1.235  # the deviation of log degree between communities
HUB_TAIL = 2.3  # the Pareto exponent of degree within one
ISOLATED = 0.01  # the share of nodes with no edge
IN_COMMUNITY = 0.93  # the share of edges within a community
IN_CLASS = 0.945  # and within a class, those included
RANK_NOISE = 0.48  # blurs the order of log degree that gives the split
STRAY_LABELS = 0.08  # nodes labelled at random, which caps accuracy near 93%
SIGNAL = 0.16  # a class mean's deviation in each feature, beside noise of 1
WORDS = 56  # draws for each node, of which about 50 differ
TOPICAL = 0.05  # the share of them that tell its class
TOPIC_STRIDE = 997  # between the commonest topical words of one class and of the next

MAX_VOCABULARY = 1_000_000
BYTES_AT_SCALE_ONE = 1_900_000_000


def generate(scale: float = 1.0, seed: int = 0, vocabulary: int = 0) -> Graph:
    """A graph with `scale` times the nodes and edges of ogbn-products. Its labels need its edges.

    With a `vocabulary`, each node's features are a bag of about 50 words out of that many.
    """
    if not 0 <= vocabulary <= MAX_VOCABULARY:
        raise InputError(f"The vocabulary must be between 0 and {MAX_VOCABULARY:,}, not {vocabulary}.")
    check_request(scale, seed, NODES, BYTES_AT_SCALE_ONE)
    rng = np.random.default_rng(seed)
    num_nodes = round(NODES * scale)
    num_edges = round(UNDIRECTED_EDGES * scale)
    classes = _classes_in_hidden_order(num_nodes)
    ids = rng.permutation(num_nodes)  # of the node at each place in the hidden order
    pairs = np.empty(2 * num_edges, np.int64)  # its second half costs nothing until the reverse edges go there
    _draw_edges(rng, classes, ids, pairs[:num_edges])
    indptr, indices = _symmetric_csr(pairs, num_nodes)
    del pairs

    is_stray = rng.random(num_nodes) < STRAY_LABELS
    y = np.empty(num_nodes, np.int64)
    y[ids] = np.where(is_stray, rng.permutation(classes), classes)
    x = _words(rng, y, vocabulary) if vocabulary else measurements(rng, y, CLASSES, FEATURES, SIGNAL)

    # The real split is by sales rank, which follows degree loosely.
    by_rank = np.argsort(-np.log1p(np.diff(indptr)) + rng.normal(0, RANK_NOISE, num_nodes), kind="stable")
    cuts = [round(TRAIN * scale), round((TRAIN + VALID) * scale)]
    train, valid, test = map(np.sort, np.split(by_rank, cuts))
    return Graph.from_csr(indptr, indices, x=x, y=y, train=train, valid=valid, test=test)


def _classes_in_hidden_order(num_nodes: int) -> np.ndarray:
    """The classes' sizes fall as 1/2, 1/3, 1/4 and so on."""
    shares = 1 / np.arange(2, CLASSES + 2)
    shares /= shares.sum()
    return np.searchsorted(shares.cumsum(), (np.arange(num_nodes) + 0.5) / num_nodes)


def _words(rng: Generator, y: np.ndarray, vocabulary: int) -> "csr_array":
    """Words follow Zipf's law. A few of each node's are shifted by an amount that depends on its class."""
    import scipy.sparse

    pieces = []
    for classes in np.array_split(y, len(y) * WORDS // CHUNK + 1):
        ranks = ((vocabulary + 1) ** rng.random((len(classes), WORDS))).astype(np.int32) - 1
        is_topical = rng.random(ranks.shape) < TOPICAL
        shifts = np.where(is_topical, (classes[:, None] + 1) * TOPIC_STRIDE, 0)
        words = ((ranks + shifts) % vocabulary).astype(np.int32).ravel()
        rows = np.arange(len(classes), dtype=np.int32).repeat(WORDS)
        pieces.append(scipy.sparse.csr_array((np.ones(len(words), bool), (rows, words)), (len(classes), vocabulary)))
    return scipy.sparse.vstack(pieces, "csr", np.float32)


def _draw_edges(rng: Generator, classes: np.ndarray, ids: np.ndarray, pairs: np.ndarray) -> None:
    """Fill `pairs` with distinct pairs of node ids, each packed as `smaller << 32 | larger`."""
    num_nodes = len(classes)
    num_edges = len(pairs)
    max_degree = round(MAX_DEGREE * min(1.0, num_nodes / NODES) ** 0.5)
    degree = _draw_degrees(rng, num_nodes, num_edges, max_degree)

    # Repeats thin out a hub's edges, so the largest hub takes no part in the draw and gets its own.
    degree[0] = 0
    pairs[:max_degree] = _pack(ids[0], ids[1 + rng.choice(num_nodes - 1, max_degree, replace=False)])
    found = max_degree

    # A stub is one end of an edge. Each scope is a range of stubs, so a uniform draw from it follows degree.
    owner = np.repeat(np.arange(num_nodes, dtype=np.int32), degree)
    first_stubs, end_stubs = _scopes(classes, degree)
    in_community = IN_COMMUNITY
    while found < num_edges:  # draw again for what self-loops and repeats took away
        for start in range(found, num_edges, CHUNK):
            size = min(CHUNK, num_edges - start)
            evenly_spread = (start - found + np.arange(size) + rng.random(size)) / (num_edges - found)
            one = owner.take((evenly_spread * len(owner)).astype(np.int64), mode="clip")
            scope = np.digitize(rng.random(size), [in_community, IN_CLASS])
            other = owner[rng.integers(first_stubs[one, scope], end_stubs[one, scope])]
            # A self-loop becomes a repeat of the first pair, and is dropped as one.
            pairs[start : start + size] = np.where(one == other, pairs[0], _pack(ids[one], ids[other]))
        pairs[found:].sort()
        pairs.sort(kind="stable")  # merges the sorted runs
        found = _move_distinct_to_front(pairs)
        in_community = 0  # within their communities, the hubs have run out of new neighbours


def _draw_degrees(rng: Generator, num_nodes: int, num_edges: int, max_degree: int) -> np.ndarray:
    # A small graph has few communities. Popularity then varies within them, or one class would fill the train split.
    group = min(COMMUNITY, round(COMMUNITY * num_nodes / NODES))
    popularity = rng.lognormal(0, COMMUNITY_SIGMA, math.ceil(num_nodes / group)).repeat(group)[:num_nodes]
    weight = popularity * (1 + rng.pareto(HUB_TAIL, num_nodes))
    weight[rng.random(num_nodes) <= ISOLATED] = 0
    degree = np.ceil(weight * (2 * num_edges / weight.sum()))
    return np.minimum(degree, 0.9 * max_degree).astype(np.int64)


def _scopes(classes: np.ndarray, degree: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two (nodes, 3) arrays: where the stubs of each node's community, its class and the whole graph start and end."""
    num_nodes = len(classes)
    first_stub = np.concatenate([[0], degree.cumsum()])
    class_start = np.searchsorted(classes, classes)
    class_end = np.searchsorted(classes, classes, "right")
    community_start = np.arange(num_nodes) // COMMUNITY * COMMUNITY
    starts = [np.maximum(community_start, class_start), class_start, np.zeros_like(classes)]
    ends = [np.minimum(community_start + COMMUNITY, class_end), class_end, np.full_like(classes, num_nodes)]
    return first_stub[np.stack(starts, 1)], first_stub[np.stack(ends, 1)]


def _move_distinct_to_front(pairs: np.ndarray) -> int:
    """In place, for sorted pairs. Returns how many are distinct."""
    is_first = np.concatenate([[True], pairs[1:] != pairs[:-1]])
    count = 0
    for start in range(0, len(pairs), CHUNK):
        kept = pairs[start : start + CHUNK][is_first[start : start + CHUNK]]
        pairs[count : count + len(kept)] = kept
        count += len(kept)
    return count


def _pack(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.minimum(one, other) << 32 | np.maximum(one, other)


def _symmetric_csr(both: np.ndarray, num_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """`indptr` and `indices`, from packed pairs in the first half of `both`. Their reverses go in the second."""
    pairs, reverses = np.split(both, 2)
    for start in range(0, len(pairs), CHUNK):
        part = pairs[start : start + CHUNK]
        reverses[start : start + CHUNK] = part >> 32 | (part & 0xFFFFFFFF) << 32
    both.sort()
    indptr = np.searchsorted(both, np.arange(num_nodes + 1) << 32)
    return indptr, both.astype(np.int32)
