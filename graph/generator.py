"""A generated graph with the shape of ogbn-products.

It is a degree-corrected block model with two levels. Nodes lie in a hidden order, by class and
then by community; each draws neighbours, in proportion to their degree, from its community, its
class or anywhere. The ids are then shuffled, so that the cache gains nothing from that order.
"""

from typing import Any

import numpy as np
from numpy.random import Generator

from sagehop.graph.checks import MAX_NODES
from sagehop.graph.graph import Graph
from sagehop.runtime import InputError
from sagehop.runtime.limits import free_memory

# ogbn-products' own figures.
NODES, UNDIRECTED_EDGES, MAX_DEGREE = 2_449_029, 61_859_140, 17_481
TRAIN, VALID, FEATURES, CLASSES = 196_615, 39_323, 100, 47

# Fitted to its spread of degrees, its edge homophily (0.81) and the nodes that a batch reaches.
COMMUNITY = 5_000
COMMUNITY_SIGMA = 1.235  # the deviation of log degree between communities
HUB_TAIL = 2.3  # the Pareto exponent of degree within one
ISOLATED = 0.01
IN_COMMUNITY, IN_CLASS = 0.93, 0.945  # shares of edges; the second includes the first
RANK_NOISE = 0.48  # blurs the order of log degree that gives the split
STRAY_LABELS = 0.08  # nodes labelled at random, which caps accuracy near 93%
SIGNAL = 0.16  # a class mean's deviation in each feature, beside noise of 1
WORDS, TOPICAL = 56, 0.05  # draws for each node, of which about 50 differ; the share that tell its class

MAX_VOCABULARY = 1_000_000
MIN_SCALE = 0.001
BYTES_AT_SCALE_ONE = 1_900_000_000
CHUNK = 1 << 21


def generate(scale: float = 1.0, seed: int = 0, vocabulary: int = 0) -> Graph:
    """A graph with `scale` times the nodes and edges of ogbn-products. Its labels need its edges.

    With a `vocabulary`, each node's features are a bag of about 50 words out of that many.
    """
    if not MIN_SCALE <= scale <= MAX_NODES / NODES:
        raise InputError(f"The scale must be between {MIN_SCALE} and {MAX_NODES // NODES}, not {scale}.")
    if seed < 0:
        raise InputError(f"The seed must not be negative, but is {seed}.")
    if not 0 <= vocabulary <= MAX_VOCABULARY:
        raise InputError(f"The vocabulary must be between 0 and {MAX_VOCABULARY:,}, not {vocabulary}.")
    if (needed := scale * BYTES_AT_SCALE_ONE) > (free := free_memory()):
        raise InputError(f"Scale {scale} needs {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is free.")
    rng = np.random.default_rng(seed)
    count, edges = round(NODES * scale), round(UNDIRECTED_EDGES * scale)
    share = 1 / np.arange(2, CLASSES + 2)
    share /= share.sum()
    home = np.searchsorted(share.cumsum(), (np.arange(count) + 0.5) / count)  # class, in hidden order
    ids = rng.permutation(count)  # hidden place: node id
    pairs = np.empty(2 * edges, np.int64)  # its second half costs nothing until the reverse edges go there
    _draw_edges(rng, home, ids, pairs[:edges])
    indptr, indices = _symmetric_csr(pairs, count)
    del pairs

    y = np.empty(count, np.int64)
    y[ids] = np.where(rng.random(count) < STRAY_LABELS, rng.permutation(home), home)
    x = _words(rng, y, vocabulary) if vocabulary else _measurements(rng, y)

    # The real split is by sales rank, which follows degree loosely.
    rank = np.argsort(-np.log1p(np.diff(indptr)) + rng.normal(0, RANK_NOISE, count), kind="stable")
    cuts = [round(TRAIN * scale), round((TRAIN + VALID) * scale)]
    train, valid, test = map(np.sort, np.split(rank, cuts))
    return Graph.from_csr(indptr, indices, x=x, y=y, train=train, valid=valid, test=test)


def _measurements(rng: Generator, y: np.ndarray) -> np.ndarray:
    means = SIGNAL * rng.standard_normal((CLASSES, FEATURES), np.float32)
    x = rng.standard_normal((len(y), FEATURES), np.float32)
    for start in range(0, len(y), rows := CHUNK // FEATURES):
        x[start : start + rows] += means[y[start : start + rows]]
    return x


def _words(rng: Generator, y: np.ndarray, vocabulary: int) -> Any:
    """Words follow Zipf's law, which a few of each node's do in an order that is its class's own."""
    import scipy.sparse

    pieces = []
    for classes in np.array_split(y, len(y) * WORDS // CHUNK + 1):
        ranks = ((vocabulary + 1) ** rng.random((len(classes), WORDS))).astype(np.int32) - 1
        words = (ranks + (rng.random(ranks.shape) < TOPICAL) * (classes[:, None] + 1) * 997) % vocabulary
        cells = np.arange(len(classes), dtype=np.int32).repeat(WORDS), words.astype(np.int32).ravel()
        pieces.append(scipy.sparse.csr_array((np.ones(words.size, bool), cells), (len(classes), vocabulary)))
    return scipy.sparse.vstack(pieces, "csr", np.float32)


def _draw_edges(rng: Generator, home: np.ndarray, ids: np.ndarray, pairs: np.ndarray) -> None:
    """Fill `pairs` with distinct pairs of node ids, each packed as `smaller << 32 | larger`."""
    count, edges = len(home), len(pairs)
    largest = round(MAX_DEGREE * min(1.0, count / NODES) ** 0.5)
    # A small graph has few communities. Popularity then varies within them, or one class would fill the train split.
    run = min(COMMUNITY, round(COMMUNITY * count / NODES))
    popularity = rng.lognormal(0, COMMUNITY_SIGMA, -(-count // run)).repeat(run)[:count]
    weight = popularity * (1 + rng.pareto(HUB_TAIL, count)) * (rng.random(count) > ISOLATED)
    degree = np.minimum(np.ceil(weight * (2 * edges / weight.sum())), 0.9 * largest).astype(np.int64)

    # Repeats thin out a hub's edges, so the largest hub takes no part in the draw and gets its own.
    found, degree[0] = largest, 0
    pairs[:found] = _pack(ids[0], ids[1 + rng.choice(count - 1, largest, replace=False)])

    # A stub is one end of an edge. Each scope is a range of stubs, so a uniform draw from it follows degree.
    owner = np.repeat(np.arange(count, dtype=np.int32), degree)
    first_stub = np.concatenate([[0], degree.cumsum()])
    class_start, class_stop = np.searchsorted(home, home), np.searchsorted(home, home, "right")
    community_start = np.arange(count) // COMMUNITY * COMMUNITY
    starts = [np.maximum(community_start, class_start), class_start, np.zeros_like(home)]
    stops = [np.minimum(community_start + COMMUNITY, class_stop), class_stop, np.full_like(home, count)]
    low, high = first_stub[np.stack(starts, 1)], first_stub[np.stack(stops, 1)]
    del starts, stops, class_start, class_stop, community_start, popularity, weight

    in_community = IN_COMMUNITY
    while found < edges:  # draw again for what self-loops and repeats took away
        for start in range(found, edges, CHUNK):
            size = min(CHUNK, edges - start)
            spread = (start - found + np.arange(size) + rng.random(size)) / (edges - found)
            one = owner.take((spread * len(owner)).astype(np.int64), mode="clip")
            scope = np.digitize(rng.random(size), [in_community, IN_CLASS])
            other = owner[rng.integers(low[one, scope], high[one, scope])]
            pairs[start : start + size] = np.where(one == other, pairs[0], _pack(ids[one], ids[other]))
        pairs[found:].sort()
        pairs.sort(kind="stable")  # merges the sorted runs
        distinct, found = np.concatenate([[True], pairs[1:] != pairs[:-1]]), 0
        for start in range(0, edges, CHUNK):
            kept = pairs[start : start + CHUNK][distinct[start : start + CHUNK]]
            pairs[found : (found := found + len(kept))] = kept
        in_community = 0  # there, the hubs have run out of new neighbours


def _pack(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.minimum(one, other) << 32 | np.maximum(one, other)


def _symmetric_csr(both: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """From packed pairs in the first half of `both`."""
    pairs, reverses = np.split(both, 2)
    for start in range(0, len(pairs), CHUNK):
        part = pairs[start : start + CHUNK]
        reverses[start : start + CHUNK] = part >> 32 | (part & 0xFFFFFFFF) << 32
    both.sort()
    return np.searchsorted(both, np.arange(count + 1) << 32), both.astype(np.int32)
