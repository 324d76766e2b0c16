"""PyG's arguments of `GraphSAGE`, beside PyG's own model."""

import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

from sagehop.model import GraphSAGE
from sagehop.runtime import InputError
from sagehop.sampler import BlockLoader, NeighborLoader
from tests.model.comparing import SEEDS, assert_same, twin_models

BY_ROW = [
    {"act": None},
    {"act": "leaky_relu", "act_kwargs": {"negative_slope": 0.3}, "norm": "batch_norm"},
    {"act": "prelu", "jk": "last"},
    {"act": torch.relu_, "act_first": True, "norm": "batch_norm", "norm_kwargs": {"eps": 0.1}},
    {"act": torch.nn.ELU(inplace=True), "act_first": True, "jk": "cat"},
    {"norm": torch.nn.LayerNorm(16), "jk": "max"},
    {"norm": "batch_norm", "jk": "lstm"},
]
BY_GRAPH = [{"norm": "layer_norm"}, {"norm": "graph_norm", "act": "tanh", "jk": "cat"}, {"norm": "instance_norm"}]


@pytest.mark.parametrize("options", BY_ROW + BY_GRAPH, ids=lambda options: "-".join(options))
def test_results_and_gradients_are_pygs(awkward, options):
    ours, theirs = twin_models(3, **options)
    edge_index = awkward.to_pyg().edge_index
    graph_of_node = torch.arange(60) // 20

    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_same(ours, theirs, [awkward.x], lambda model, x: model(x, edge_index))
    assert_same(
        ours.train(), theirs.train(), [awkward.x], lambda model, x: model(x, edge_index, None, None, graph_of_node, 3)
    )


@pytest.mark.parametrize("options", BY_ROW, ids=lambda options: "-".join(options))
def test_every_way_to_a_nodes_output_agrees(awkward, options):
    ours, theirs = twin_models(2, **options)
    data = awkward.to_pyg()
    expected = theirs(data.x, data.edge_index)
    (batch,) = BlockLoader(awkward, [-1, -1], SEEDS)
    (sample,) = NeighborLoader(data, [-1, -1], [12, 55, 7], batch_size=3)
    counts = sample.num_sampled_nodes, sample.num_sampled_edges

    assert_close(ours(awkward.x, batch=batch), expected[SEEDS])
    assert_close(ours.inference(awkward, SEEDS), expected[SEEDS])
    assert_close(ours.inference(NeighborLoader(data, [-1], batch_size=25, shuffle=True)), expected)
    assert_close(ours(sample.x, sample.edge_index, None, None, None, None, *counts)[:3], expected[[12, 55, 7]])


def test_a_norm_over_the_graph_sees_the_rows_that_pygs_trimming_leaves(awkward):
    ours, theirs = twin_models(3, norm="graph_norm")
    (sample,) = NeighborLoader(awkward.to_pyg(), [2, 2, 2], [12, 55, 7], batch_size=3)
    counts = sample.num_sampled_nodes, sample.num_sampled_edges

    assert_same(ours, theirs, [sample.x], lambda model, x: model(x, sample.edge_index, None, None, None, None, *counts))
    with pytest.raises(InputError, match="GraphNorm takes statistics over the whole graph"):
        ours.inference(awkward)


def test_the_same_seed_and_positions_give_pygs_weights():
    arguments = (9, 16, 2, 3, 0.5, "elu", True, {"alpha": 2.0}, "batch_norm", {"momentum": 0.2}, "lstm")
    torch.manual_seed(0)
    ours = GraphSAGE(*arguments)
    torch.manual_seed(0)

    assert_close(ours.state_dict(), pyg.GraphSAGE(*arguments).state_dict())


@pytest.mark.parametrize("widths", [(9, 4), (-1, -1)])
def test_a_pair_of_widths_takes_a_pair_of_inputs(awkward, widths):
    ours, theirs = GraphSAGE(widths, 8, 2), pyg.GraphSAGE(widths, 8, 2)
    x = awkward.x, torch.randn(60, 4)
    edge_index = awkward.to_pyg().edge_index

    out = ours(x, edge_index)

    theirs.load_state_dict(ours.state_dict())
    assert_close(out, theirs(x, edge_index))


def test_dropout_follows_another_activation(awkward):
    model = GraphSAGE(9, 400, 1, dropout=0.25, act="sigmoid", jk="last")
    hidden = []
    model.lin.register_forward_pre_hook(lambda _, inputs: hidden.append(inputs[0]))

    model(awkward.x, awkward)
    model.eval()(awkward.x, awkward)

    dropped, whole = hidden
    kept = dropped != 0
    assert kept.float().mean() == pytest.approx(0.75, abs=0.02)
    assert_close(dropped[kept], whole[kept] / 0.75)


def test_inference_takes_pygs_options_and_needs_every_node(awkward, capsys):
    model = GraphSAGE(9, 8, 2, dropout=0.5, normalize_features=True, residual=True)
    data = awkward.to_pyg()

    out = model.inference(NeighborLoader(data, [-1], batch_size=25), "cpu", "cpu", progress_bar=True, cache=True)

    assert_close(out, model.inference(graph=awkward))
    assert "Inference" in capsys.readouterr().out
    with pytest.raises(InputError, match="every node"):
        model.inference(loader=NeighborLoader(data, [-1], [0, 1]))


def test_it_survives_pickling(awkward):
    model, _ = twin_models(2, act="gelu", norm="batch", jk="cat")

    assert_close(pickle.loads(pickle.dumps(model))(awkward.x, awkward), model(awkward.x, awkward))


@pytest.mark.parametrize(
    "options", [{"act": "rely"}, {"act": 3}, {"act_kwargs": {"slope": 1}}, {"jk": "sum"}, {"in_channels": (1, 2, 3)}]
)
def test_a_bad_argument_is_refused_by_name(options):
    with pytest.raises(InputError, match=next(iter(options))):
        GraphSAGE(**{"in_channels": 9, "hidden_channels": 8, "num_layers": 2, **options})


@pytest.mark.parametrize("name", ["edge_weight", "edge_attr"])
def test_values_on_edges_are_refused_and_not_ignored(awkward, name):
    edge_index = awkward.to_pyg().edge_index

    with pytest.raises(InputError, match=name):
        GraphSAGE(9, 8, 2)(awkward.x, edge_index, **{name: torch.ones(edge_index.size(1))})
