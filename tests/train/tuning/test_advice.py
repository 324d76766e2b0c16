import dataclasses

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.utils import grid

from sagehop.graph import Graph
from sagehop.train import Config
from sagehop.train.job import prepare
from sagehop.train.tuning.advisor import Advisor
from sagehop.train.tuning.cost import Costs
from sagehop.train.tuning.record import Record, State, Trial
from sagehop.train.tuning.request import VARIED
from sagehop.train.tuning.space import Space

START = Config(hidden=128, batch_size=64, norm="layer", epochs=100)


@pytest.fixture(scope="module")
def board():
    """A grid of 30 by 30 nodes."""
    edge_index, _ = grid(30, 30)
    nodes = torch.arange(900)
    data = Data(x=torch.ones(900, 4), y=nodes % 2, edge_index=edge_index)
    return Graph.from_pyg(data, train=nodes[:600], valid=nodes[600:])


def space_on(graph, allowance):
    costs = Costs(prepare(graph, START))
    return Space(START, (), costs, allowance * costs.epoch(START))


def record_of(curves, direction=1):
    """Complete trials with these curves."""
    settings = {name: START.identity()[name] for name in VARIED}
    trials = [Trial(1, settings, State.COMPLETE, curve[-1], curve=curve) for curve in curves]
    return Record("", {}, [], {}, direction, trials)


def proposals(space, count, score):
    record = record_of([])
    configs = []
    for number in range(1, count + 1):
        config = Advisor(record, START, space).propose()
        settings = {name: config.identity()[name] for name in VARIED}
        record.trials.append(Trial(number, settings, State.COMPLETE, score(config)))
        configs.append(config)
    return configs


def test_a_grid_gets_deep_models_with_every_neighbour(board):
    recipe, deep, *others = proposals(space_on(board, allowance=8), 6, lambda config: 0.5)

    assert recipe == START
    assert (deep.fanouts, deep.residual) == ((-1,) * 12, True)
    assert all(set(config.fanouts) == {-1} for config in others)


def test_a_dense_graph_gets_only_what_it_can_afford(small):
    costs = Costs(prepare(small, START))

    configs = proposals(space_on(small, allowance=1), 8, lambda config: len(config.fanouts))

    assert max(map(costs.epoch, configs)) == costs.epoch(START)
    assert len(set(configs)) == len(configs)
    assert any(-1 not in config.fanouts for config in configs[1:])
    assert all(config.residual and config.norm != "none" for config in configs if len(config.fanouts) > 4)


def test_the_search_moves_toward_what_scores_well(board):
    configs = proposals(space_on(board, allowance=100), 16, lambda config: config.dropout)

    latest = [config.dropout for config in configs[-6:]]
    assert sum(latest) / len(latest) > 0.45  # random draws have a mean of 0.35


@pytest.mark.parametrize("direction", [1, -1])
def test_a_trial_is_hopeless_only_once_it_has_had_time_for_its_depth(board, direction):
    def curve(*scores):
        return [direction * score for score in scores]

    record = record_of([curve(0.7, 0.8, 0.9)], direction)
    advisor = Advisor(record, START, space_on(board, allowance=1))
    deep = dataclasses.replace(START, fanouts=(-1,) * 12)

    assert advisor.is_hopeless(START, curve(0.6) * 10, steps_an_epoch=5)
    assert not advisor.is_hopeless(deep, curve(0.6) * 10, steps_an_epoch=5)
    assert advisor.is_hopeless(deep, curve(0.6) * 40, steps_an_epoch=5)
    assert not advisor.is_hopeless(START, curve(0.6, 0.7, 0.85), steps_an_epoch=100)  # behind, but by one epoch
