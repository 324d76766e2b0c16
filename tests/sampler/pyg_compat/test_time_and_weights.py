import itertools
from collections import Counter

import pytest
import torch
from scipy.stats import chisquare
from torch_geometric.data import Data

from sagehop.sampler import NeighborLoader
from tests.sampler.pyg_compat.shop import assert_sliced, edges_around, edges_in, shop


def star(degree, **attributes):
    """Edge e goes from node e + 1 into node 0."""
    edge_index = torch.stack([torch.arange(degree) + 1, torch.zeros(degree, dtype=torch.int64)])
    return Data(edge_index=edge_index, num_nodes=degree + 1, **attributes)


def draws(data, fanout, count=3000, **options):
    """How often the star's centre gets each set of edges, as `count` seeds of one disjoint batch."""
    (batch,) = NeighborLoader(data, [fanout], [0] * count, batch_size=count, disjoint=True, **options)
    return Counter(tuple(sorted(ids)) for ids in batch.e_id.view(count, -1).tolist())


def assert_law(seen, chances):
    assert set(seen) <= set(chances)
    expected = [chance * seen.total() for chance in chances.values()]
    assert chisquare([seen[outcome] for outcome in chances], expected).pvalue > 1e-4


@pytest.mark.parametrize(
    ("timed", "times"), [(None, None), ("nodes", None), ("nodes", [0, 4, 2, 2]), ("edges", [0, 4, 2, 2])]
)
def test_each_seed_gets_its_own_neighbourhood_up_to_and_at_its_time(timed, times):
    data = shop(timed)
    seeds = [3, 3, 8, 0]
    options = {"time_attr": "time", "input_time": times} if timed else {"disjoint": True}

    (batch,) = NeighborLoader(data, [-1] * 3, ("user", seeds), batch_size=4, **options)

    assert_sliced(batch, data)
    assert batch["user"].batch[:4].tolist() == [0, 1, 2, 3]
    assert batch["user"].seed_time.tolist() == times if times else "seed_time" not in batch["user"]
    for example, seed in enumerate(seeds):
        time = times[example] if times else data["user"].time[seed] if timed else None
        assert edges_in(batch, example) == edges_around(data, [("user", seed)], 3, time)


@pytest.mark.parametrize(
    ("times", "now", "seen"),
    [
        (torch.tensor([2, 0, 1]) + 2**60, 2**60 + 1, [1, 2]),
        (torch.tensor([2, 0, 1]), 2**63 - 1, [1, 2, 0]),
        (torch.tensor([2, -1, 0]).int(), -0.5, [1]),
        (torch.tensor([2, 0, 1]), torch.inf, [1, 2, 0]),
        (torch.tensor([0.3, 0.1, 0.2]), 0.2, [1, 2]),
    ],
    ids=["nanoseconds", "the latest", "a fraction", "infinity", "floats"],
)
def test_times_are_compared_exactly(times, now, seen):
    loader = NeighborLoader(star(3, edge_time=times), [-1], [0], torch.tensor([now]), time_attr="edge_time")
    assert loader([0]).e_id.tolist() == seen


def test_each_strategy_draws_among_the_edges_that_it_should():
    data = star(5, edge_time=torch.tensor([3, 9, 1, 2, 0]))
    timed = {"time_attr": "edge_time", "input_time": torch.full((3000,), 3)}

    assert_law(draws(data, 2, **timed), dict.fromkeys(itertools.combinations([0, 2, 3, 4], 2), 1 / 6))
    assert set(draws(data, 2, temporal_strategy="last", **timed)) == {(0, 3)}
    with_replacement = draws(data, 2, temporal_strategy="last", replace=True, **timed)
    assert_law(with_replacement, {(0, 0): 0.25, (0, 3): 0.5, (3, 3): 0.25})


@pytest.mark.parametrize("weights", [[1, 2, 0, 3, 4], [1e30, 1, 2, 3], [40, 1, 2, 3]], ids=str)
@pytest.mark.parametrize("fanout", [2, 3])
def test_weighted_draws_are_among_the_edges_that_are_left(weights, fanout):
    chances = Counter()
    for order in itertools.permutations(range(len(weights)), fanout):
        chance = 1
        for turn, edge in enumerate(order):
            chance *= weights[edge] / sum(weight for other, weight in enumerate(weights) if other not in order[:turn])
        chances[tuple(sorted(order))] += chance

    seen = draws(star(len(weights), w=torch.tensor(weights)), fanout, weight_attr="w")

    assert_law(seen, {outcome: chance for outcome, chance in chances.items() if chance > 1e-9})


def test_edges_of_no_weight_only_fill_up_a_sample():
    data = star(3, w=torch.tensor([0.0, 1, 0]))

    assert_law(draws(data, 2, weight_attr="w"), {(0, 1): 0.5, (1, 2): 0.5})
    assert set(draws(data, 3, weight_attr="w")) == {(0, 1, 2)}
    assert set(draws(data, 4, weight_attr="w", replace=True)) == {(1, 1, 1, 1)}


def test_weighted_draws_with_replacement_are_independent():
    seen = draws(star(2, w=torch.tensor([1.0, 3])), 2, weight_attr="w", replace=True)
    assert_law(seen, {(0, 0): 1 / 16, (0, 1): 6 / 16, (1, 1): 9 / 16})


def test_weights_follow_unsorted_edges_even_if_there_are_as_many_nodes():
    data = Data(edge_index=torch.tensor([[0, 1, 2, 3], [1, 0, 1, 0]]), w=torch.tensor([0.0, 1, 1, 0]), num_nodes=4)
    assert NeighborLoader(data, [1], weight_attr="w")([0, 1]).e_id.tolist() == [1, 2]
