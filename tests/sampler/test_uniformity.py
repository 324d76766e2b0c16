"""Chi-square tests. The seeds are fixed, so none fails by chance."""

import itertools
import math

import numpy as np
import pytest
from scipy.stats import chi2, chisquare

from sagehop.graph import Graph
from sagehop.sampler import BlockLoader

NODES = 60_000
ALPHA = 1e-4


def loader(degree, fanouts, seed=0):
    """One batch of every node, where each node's neighbours are the nodes 0 to degree - 1."""
    graph = Graph.from_csr(np.arange(NODES + 1) * degree, np.tile(np.arange(degree), NODES))
    return BlockLoader(graph, fanouts, batch_size=NODES, seed=seed)


def picks(batch, block=0):
    """(nodes, fanout): the neighbours that each node got."""
    return batch.n_id[batch.blocks[block].indices].numpy().reshape(NODES, -1)


def squared_z_scores(counts, chance):
    """For counts of an event that each node has with this chance."""
    return (counts - NODES * chance) ** 2 / (NODES * chance * (1 - chance))


@pytest.mark.parametrize(("degree", "fanout"), [(2, 1), (7, 3), (16, 15), (100, 5), (50, 40)])
def test_single_neighbours_and_pairs_are_uniform(degree, fanout):
    (batch,) = loader(degree, [fanout])
    chosen = np.zeros((NODES, degree))
    np.put_along_axis(chosen, picks(batch), 1, axis=1)
    assert (chosen.sum(1) == fanout).all()

    single_chance = fanout / degree
    fixed_total = (degree - 1) / degree  # the counts have a fixed sum, so they are not independent
    statistic = squared_z_scores(chosen.sum(0), single_chance).sum() * fixed_total
    assert ALPHA < chi2.sf(statistic, degree - 1) < 1 - ALPHA

    if fanout > 1:
        pair_chance = single_chance * (fanout - 1) / (degree - 1)
        pair_counts = (chosen.T @ chosen)[np.triu_indices(degree, 1)]
        worst = squared_z_scores(pair_counts, pair_chance).max()
        assert chi2.sf(worst, 1) > ALPHA / len(pair_counts)  # Bonferroni's correction


@pytest.mark.parametrize(("degree", "fanout"), [(12, 2), (9, 4), (36, 34)])
def test_whole_subsets_are_uniform(degree, fanout):
    (batch,) = loader(degree, [fanout])

    subsets = (1 << picks(batch)).sum(1)  # as bit masks
    _, counts = np.unique(subsets, return_counts=True)

    assert len(counts) == math.comb(degree, fanout)
    assert chisquare(counts).pvalue > ALPHA


def test_hops_steps_seeds_and_nodes_are_independent():
    epochs = loader(8, [1, 1])
    (first,) = epochs
    (second,) = epochs
    (reseeded,) = loader(8, [1, 1], seed=1)

    draws = [picks(batch, block)[:, 0] for batch in (first, second, reseeded) for block in (0, 1)]
    of_other_nodes = [np.roll(draws[0], 1), np.roll(draws[1], 1024)]

    for one, other in itertools.combinations(draws + of_other_nodes, 2):
        joint_counts = np.bincount(one * 8 + other, minlength=64)
        assert chisquare(joint_counts).pvalue > ALPHA


def test_the_shuffle_is_uniform():
    four_nodes = Graph.from_csr([0] * 5, [])
    epochs = BlockLoader(four_nodes, [1], shuffle=True, seed=0)

    orders = [next(iter(epochs)).seeds.tolist() for _ in range(1200)]
    _, counts = np.unique(orders, axis=0, return_counts=True)

    assert len(counts) == math.factorial(4)
    assert chisquare(counts).pvalue > ALPHA
