"""Chi-square tests. The seeds are fixed, so none fails by chance."""

import numpy as np
import pytest
from scipy.stats import chi2, chisquare

from sagehop.graph import Graph
from sagehop.sampler import BlockLoader

NODES = 60_000
ALPHA = 1e-4


def loader(degree, fanouts, seed=0):
    """Every node's neighbours are the nodes 0 to degree - 1."""
    graph = Graph.from_csr(np.arange(NODES + 1) * degree, np.tile(np.arange(degree), NODES))
    return BlockLoader(graph, fanouts, batch_size=NODES, seed=seed)


def picks(batch, block=0):
    return batch.n_id[batch.blocks[block].indices].numpy().reshape(NODES, -1)


@pytest.mark.parametrize(("degree", "fanout"), [(2, 1), (7, 3), (16, 15), (100, 5), (50, 40)])
def test_single_neighbours_and_pairs_are_uniform(degree, fanout):
    chosen = np.zeros((NODES, degree))
    np.put_along_axis(chosen, picks(next(iter(loader(degree, [fanout])))), 1, axis=1)
    assert (chosen.sum(1) == fanout).all()
    share = fanout / degree
    singles = ((chosen.sum(0) - NODES * share) ** 2).sum() / (NODES * share * (1 - share)) * (degree - 1) / degree
    assert ALPHA < chi2.sf(singles, degree - 1) < 1 - ALPHA
    if fanout > 1:
        both = share * (fanout - 1) / (degree - 1)
        pairs = (chosen.T @ chosen)[np.triu_indices(degree, 1)]
        assert chi2.sf(((pairs - NODES * both) ** 2).max() / (NODES * both * (1 - both)), 1) > ALPHA / len(pairs)


@pytest.mark.parametrize(("degree", "fanout", "subsets"), [(12, 2, 66), (9, 4, 126), (36, 34, 630)])
def test_whole_subsets_are_uniform(degree, fanout, subsets):
    _, counts = np.unique((1 << picks(next(iter(loader(degree, [fanout]))))).sum(1), return_counts=True)
    assert len(counts) == subsets and chisquare(counts).pvalue > ALPHA


def test_hops_steps_seeds_and_nodes_are_independent():
    epochs = loader(8, [1, 1])
    first, second, reseeded = (next(iter(each)) for each in (epochs, epochs, loader(8, [1, 1], seed=1)))
    draws = [picks(batch, block)[:, 0] for batch in (first, second, reseeded) for block in (0, 1)]
    draws += [np.roll(draws[0], 1), np.roll(draws[1], 1024)]
    for index, one in enumerate(draws):
        for other in draws[:index]:
            assert chisquare(np.bincount(one * 8 + other, minlength=64)).pvalue > ALPHA


def test_the_shuffle_is_uniform():
    epochs = BlockLoader(Graph.from_csr([0] * 5, []), [1], shuffle=True, seed=0)
    _, counts = np.unique([next(iter(epochs)).seeds.tolist() for _ in range(1200)], axis=0, return_counts=True)
    assert len(counts) == 24 and chisquare(counts).pvalue > ALPHA
