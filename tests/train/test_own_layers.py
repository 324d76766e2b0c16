"""`fit(graph, conv=...)`, against PyG's layers in a plain loop."""

import dataclasses
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
from sklearn.metrics import f1_score
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from sagehop.graph import Graph, SparseRows
from sagehop.model import GraphSAGE, SAGEConv
from sagehop.runtime import InputError
from sagehop.sampler import BlockLoader
from sagehop.train import Config, fit, load_model, predict
from tests.jobs import QUICK, as_ranks, assert_same_within_rounding, outcome

PLAIN = dataclasses.replace(QUICK, norm="none", dropout=0.0, epochs=2)
RELEASED = Path(__file__).parents[1] / "released"


def attention(in_channels, out_channels, **options):
    return pyg.GATConv(in_channels, out_channels, heads=2, concat=False, **options)


def attention_with_dropout(in_channels, out_channels):
    return attention(in_channels, out_channels, dropout=0.5)


def lazy_attention(in_channels, out_channels):
    return pyg.GATConv((-1, -1), out_channels)


def tied_attention(in_channels, out_channels):
    return pyg.GATv2Conv(in_channels, out_channels, share_weights=True)


def with_batch_norm_inside(in_channels, out_channels):
    return pyg.EdgeConv(pyg.MLP([2 * in_channels, 6, out_channels]))


def unseeded(in_channels, out_channels):
    conv = attention(in_channels, out_channels)
    conv.bias.data += torch.from_numpy(np.random.default_rng().normal(size=out_channels)).float()
    return conv


class Blend(pyg.MessagePassing):
    """`share` is a setting, but `_gain` is known only by what it does."""

    def __init__(self, in_channels, out_channels, share=0.5, gain=1.0):
        super().__init__(aggr="mean")
        self.linear = torch.nn.Linear(in_channels, out_channels)
        self.share = share
        self._gain = gain

    def forward(self, x, edge_index):
        neighbours = self.propagate(edge_index, x=x)
        return self.linear(self.share * x[1] + self._gain * neighbours)


def on_whole_graph(model, graph):
    edge_index = graph.to_pyg().edge_index
    hidden = model.convs[0]((graph.x, graph.x), edge_index).relu()
    return model.convs[1]((hidden, hidden), edge_index).detach()


def stop_after(step):
    def on_step(done, _total):
        if done == step:
            raise KeyboardInterrupt

    return on_step


def test_training_is_a_plain_loop_over_pygs_layers(awkward):
    torch.manual_seed(PLAIN.seed)
    first, second = attention(9, 8), attention(8, 3)
    optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()], PLAIN.lr)
    loader = BlockLoader(awkward, PLAIN.fanouts, awkward.train, PLAIN.batch_size, shuffle=True, seed=PLAIN.seed)
    expected = []
    for _ in range(PLAIN.epochs):
        total = 0
        for batch in loader:
            outer, inner = batch.blocks
            h = awkward.x[batch.n_id]
            h = first((h, h[: outer.num_dst]), outer.edge_index).relu()
            h = second((h, h[: inner.num_dst]), inner.edge_index)
            loss = cross_entropy(h, awkward.y[batch.seeds], reduction="sum")
            optimizer.zero_grad()
            (loss / PLAIN.batch_size).backward()
            optimizer.step()
            total += loss.item()
        expected.append(total / len(awkward.train))

    result = fit(awkward, PLAIN, conv=attention)

    assert [line["loss"] for line in result.history] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "conv", [attention, lazy_attention, tied_attention, with_batch_norm_inside, pyg.TransformerConv, pyg.GraphConv]
)
def test_scores_and_predictions_are_those_of_the_whole_graph(awkward, monkeypatch, conv):
    monkeypatch.setattr("sagehop.model.inference.targets.CPU_CHUNK", 500)
    result = fit(awkward, PLAIN, conv=conv)
    logits = on_whole_graph(result.model, awkward)
    with_a_loop_twice = [3, 55, 3, 0]

    predictions = predict("run", awkward, nodes=with_a_loop_twice, conv=conv)

    is_right = logits.argmax(1) == awkward.y
    assert result.test == pytest.approx(float(is_right[awkward.test].double().mean()))
    assert_close(load_model("run", conv=conv).inference(awkward), logits)
    expected = logits[with_a_loop_twice].softmax(1).amax(1)
    assert predictions["probability"].to_pylist() == pytest.approx(expected.tolist(), rel=1e-5)
    assert predict(result, awkward, nodes=with_a_loop_twice) == predictions


@pytest.mark.parametrize("conv", [attention_with_dropout, tied_attention, with_batch_norm_inside])
def test_a_resume_is_exact_and_the_users_generator_is_left_alone(awkward, conv):
    fit(awkward, QUICK, conv=conv, out="undisturbed")
    torch.manual_seed(123)
    generator = torch.get_rng_state()

    with pytest.raises(KeyboardInterrupt):
        fit(awkward, QUICK, conv=conv, on_step=stop_after(5))
    fit(awkward, QUICK, conv=conv)

    assert outcome("run") == outcome("undisturbed")
    assert torch.equal(torch.get_rng_state(), generator)


def test_a_layers_own_dropout_differs_from_step_to_step(awkward):
    draws = []

    class Drawing(Blend):
        def forward(self, x, edge_index):
            if self.training and x[0].size(1) == 9:
                draws.append(float(torch.rand(())))
            return super().forward(x, edge_index)

    at_each_step = []
    fit(awkward, PLAIN, conv=Drawing, on_step=lambda *_: at_each_step.append(draws[-1]))

    assert len(set(at_each_step)) == 6


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (None, "other layers: Blend, Blend, not sagehop's"),
        (attention, "other layers: Blend, Blend, not GATConv, GATConv"),
        (lambda *widths: Blend(*widths, share=0.25), "Blend 1 has share 0.5, not 0.25"),
        (lambda *widths: Blend(*widths, gain=1.01), "Blend 1 computes something else"),
    ],
)
def test_other_layers_neither_resume_nor_predict(awkward, other, message):
    with pytest.raises(KeyboardInterrupt):
        fit(awkward, PLAIN, conv=Blend, on_step=stop_after(4))
    files = {file: file.read_bytes() for file in Path("run").rglob("*.safetensors")}

    with pytest.raises(InputError, match=message):
        fit(awkward, PLAIN, conv=other)
    with pytest.raises(InputError, match=r"was trained with (other layers|layers of your own).*conv="):
        predict("run", awkward, conv=other)

    assert {file: file.read_bytes() for file in Path("run").rglob("*.safetensors")} == files


def gin(dropout=0.0, act="relu"):
    return lambda inputs, outputs: pyg.GINConv(pyg.MLP([inputs, 6, outputs], dropout=dropout, act=act))


def behind(step):
    return lambda *widths: pyg.GINConv(torch.nn.Sequential(torch.nn.Linear(*widths), step))


@pytest.mark.parametrize(
    ("conv", "other"),
    [
        (gin(), gin(dropout=0.5)),
        (gin(act=lambda x: x.relu()), gin(act=lambda x: x.clamp(0, 20))),
        (behind(torch.nn.Dropout()), behind(torch.nn.AlphaDropout())),
    ],
    ids=["a rate in a list", "only on large values", "only in training"],
)
def test_a_small_change_makes_another_run(awkward, conv, other):
    fit(awkward, PLAIN, conv=conv, epochs=1, batch_size=16)  # the last batch has one seed, and gin a batch norm

    with pytest.raises(InputError, match="other layers: GINConv 1"):
        fit(awkward, PLAIN, conv=other, epochs=1, batch_size=16)


class RandomFeatures(Blend):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)
        self.register_buffer("saved", torch.randn(out_channels))
        self.unsaved = torch.randn(out_channels)

    def forward(self, x, edge_index):
        return super().forward(x, edge_index) * self.saved + self.unsaved


def test_a_layer_that_draws_its_constants_is_the_same_when_it_is_loaded(awkward):
    result = fit(awkward, PLAIN, conv=RandomFeatures, seed=1)

    is_right = on_whole_graph(load_model("run", conv=RandomFeatures), awkward).argmax(1) == awkward.y

    assert result.test == pytest.approx(float(is_right[awkward.test].double().mean()))
    assert fit(awkward, PLAIN, conv=RandomFeatures, seed=1) == pickle.loads(pickle.dumps(result))


def test_its_config_file_does_not_silently_train_other_layers(awkward):
    fit(awkward, PLAIN, conv=Blend, epochs=1)

    with pytest.raises(InputError, match="layers or a loss of your own"):
        Config.resolve(file="run/config.toml")


def test_a_run_with_our_layers_takes_no_conv(awkward):
    fit(awkward, PLAIN)

    with pytest.raises(InputError, match="other layers: sagehop's, not Blend"):
        fit(awkward, PLAIN, conv=Blend)
    with pytest.raises(InputError, match="takes no conv"):
        predict("run", awkward, conv=Blend)


def test_each_kind_of_layer_gets_a_default_folder_and_finds_it_again(awkward):
    convs = [None, attention, attention_with_dropout]

    first = [fit(awkward, PLAIN, out=None, epochs=1, conv=conv) for conv in convs]
    again = [fit(awkward, PLAIN, out=None, epochs=1, conv=conv, on_step=stop_after(1)) for conv in convs]

    assert len({result.folder for result in first}) == 3
    assert again == first


def train_as_a_rank(rank, graph):
    fit(graph, PLAIN, conv=attention, batch_size=16)  # the last batch leaves one rank with no seed
    scores = []
    for name, conv in (("inside", with_batch_norm_inside), ("unseeded", unseeded)):
        scores.append(fit(graph, PLAIN, conv=conv, out=name, metric="f1", epochs=1).valid)
    with pytest.raises(InputError, match="Ranks 0 and 1 of this job differ"):
        fit(graph, PLAIN, conv=[attention, attention_with_dropout][rank], out="mixed")
    return scores


def test_ranks_train_one_model(awkward):

    answers = as_ranks(2, train_as_a_rank, awkward)

    fit(awkward, PLAIN, conv=attention, batch_size=16, out="alone")
    assert_same_within_rounding("run", "alone")
    expected = []
    for name, conv in (("inside", with_batch_norm_inside), ("unseeded", unseeded)):
        logits = on_whole_graph(load_model(name, conv=conv), awkward)[awkward.valid]
        expected.append(pytest.approx(f1_score(awkward.y[awkward.valid], logits.argmax(1), average="macro")))
    assert answers == [expected, expected]


@pytest.mark.parametrize("aggr", ["sum", ["max", "sum"], "mean"], ids=str)
def test_a_sampled_sum_is_scaled_as_in_our_own_layer(awkward, aggr):
    ours = GraphSAGE(9, 8, 2, 3, aggr=aggr)
    theirs = GraphSAGE(9, 8, 2, 3, conv=lambda *widths: pyg.SAGEConv(*widths, aggr))
    theirs.load_state_dict(ours.state_dict())
    batch = next(iter(BlockLoader(awkward, [2, 2], [0, 7, 55])))

    assert_close(theirs(awkward.x, batch), ours(awkward.x, batch), atol=1e-4, rtol=1e-4)


class Summing(pyg.MessagePassing):
    """`finish(sum, degree)`, where each message has a weight that starts at `start`."""

    def __init__(self, finish, start=1.0):
        super().__init__(aggr="add")
        self.finish = finish
        self.weight = torch.nn.Parameter(torch.tensor(start))

    def forward(self, x, edge_index):
        degree = torch.bincount(edge_index[1], minlength=len(x[1])).clamp(min=1)[:, None]
        return self.finish(self.propagate(edge_index, x=x), degree)

    def message(self, x_j):
        return self.weight * x_j


@pytest.mark.parametrize(
    "conv",
    [
        lambda *_: Summing(lambda total, degree: total / degree),
        lambda *_: Summing(lambda total, degree: total, start=0.0),
        lambda *widths: pyg.FiLMConv(*widths, aggr="add"),
        pyg.TransformerConv,
    ],
    ids=["a mean written as a sum", "a sum that starts at zero", "a gated sum", "attention"],
)
def test_where_all_neighbours_are_alike_a_sample_gives_the_exact_output(awkward, conv):
    model = GraphSAGE(1, 1, 1, conv=conv)
    for weight in model.parameters():
        torch.nn.init.ones_(weight)
    x = torch.ones(60, 1)
    batch = next(iter(BlockLoader(awkward, [2])))

    assert_close(model(x, batch), model.inference(awkward, x=x))


@pytest.mark.parametrize(
    "conv",
    [
        lambda *widths: pyg.SAGEConv(*widths, ["sum", "mean"], aggr_kwargs={"mode": "sum"}),
        lambda *widths: pyg.SAGEConv(*widths, pyg.DegreeScalerAggregation("mean", "amplification", torch.ones(9))),
    ],
    ids=["a sum among others", "a logarithm of the degree"],
)
def test_an_output_that_no_sample_can_estimate_needs_every_neighbour(awkward, conv):
    batch = next(iter(BlockLoader(awkward, [2])))

    with pytest.raises(InputError, match="Use fanouts of -1"):
        GraphSAGE(9, 4, 1, conv=conv)(awkward.x, batch)
    with pytest.raises(InputError, match="Use fanouts of -1"):
        fit(awkward, PLAIN, conv=conv, fanouts=(-1, 3))
    assert os.listdir() == []
    assert len(fit(awkward, PLAIN, conv=conv, fanouts=(-1, -1)).history) == 2


def test_a_layer_that_is_swapped_in_later_is_scaled_too(awkward):
    model = GraphSAGE(9, 8, 2, 3, aggr="sum")
    batch = next(iter(BlockLoader(awkward, [2, 2], [0, 7, 55])))
    expected = model(awkward.x, batch)

    model.convs[0] = pyg.Sequential("x, edge_index", [(model.convs[0], "x, edge_index -> x")])

    assert_close(model(awkward.x, batch), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [{"norm": "batch", "residual": True, "input_dropout": 0.3, "dropout": 0.3}, {"validation": "sampled"}],
    ids=str,
)
def test_pygs_sage_layer_trains_as_ours_does(awkward, settings):
    settings = {"weight_decay": 1e-3, **settings}  # or Adam would scale up the rounding in a bias before a batch norm
    fit(awkward, PLAIN, **settings, conv=pyg.SAGEConv, out="theirs")
    fit(awkward, PLAIN, **settings, conv=SAGEConv, out="fused")
    fit(awkward, PLAIN, **settings, out="ours")

    assert outcome("fused") == outcome("ours")
    assert_same_within_rounding("theirs", "ours", slack=10)


def test_sparse_features_and_half_precision(awkward):
    sparse = awkward.with_features(SparseRows.from_matrix(awkward.x))

    dense = fit(awkward, PLAIN, conv=attention, out="dense")
    fit(sparse, PLAIN, conv=attention, out="sparse")
    half = fit(awkward, PLAIN, conv=attention, out="half", precision="bf16")

    assert_same_within_rounding("sparse", "dense")
    assert half.history[-1]["loss"] == pytest.approx(dense.history[-1]["loss"], rel=0.03)


def test_on_a_gpu_the_step_is_not_replayed(gpu, awkward):
    gpu.hurry(4096)
    with gpu.off():
        fit(awkward, PLAIN, conv=attention, out="cpu")

    fit(awkward, PLAIN, conv=attention, device="auto", placement="host")

    assert gpu.launches and not gpu.replays
    assert_same_within_rounding("run", "cpu", slack=10)


class SeesTheBatch(Blend):
    def __init__(self, *widths):
        super().__init__(*widths)
        self.gate = torch.nn.Parameter(torch.zeros(1))

    def forward(self, x, edge_index):
        return super().forward(x, edge_index) + self.gate * x[1].mean()


class KnowsRowNumbers(Blend):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index) + torch.arange(len(x[1]))[:, None]


class WarmsUp(Blend):
    steps = 0

    def forward(self, x, edge_index):
        if not self.training:
            return super().forward(x, edge_index)
        self.steps += 1
        return super().forward(x, edge_index) * min(1, self.steps / 100)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"conv": pyg.GATConv(9, 8)}, "must be a function that makes each layer.*not a GATConv"),
        ({"conv": lambda: None}, r"conv\(9, 8\) failed.*two widths"),
        ({"conv": lambda *_: None}, "must return a torch module"),
        ({"conv": pyg.GCNConv}, "GCNConv must be a bipartite layer"),
        ({"conv": lambda *widths: pyg.GATConv(*widths, heads=2)}, "16 channels where out_channels is 8.*concat=False"),
        ({"conv": lambda *widths: pyg.SAGEConv(*widths, "lstm")}, "changes with the other nodes in its batch"),
        ({"conv": SeesTheBatch}, "changes with the other nodes in its batch"),
        ({"conv": KnowsRowNumbers}, "changes with the other nodes in its batch"),
        ({"conv": WarmsUp}, "its state_dict does not hold"),
        ({"conv": lambda *widths: Blend(*widths).double()}, "must be float32"),
        ({"conv": lambda *widths: Blend(*widths).requires_grad_(False)}, "no weight to train"),
        ({"conv": attention, "aggr": "max"}, "aggr is 'max', but conv makes the layers"),
    ],
)
def test_a_layer_that_cannot_serve_is_refused_before_any_file(awkward, settings, message):
    with pytest.raises(InputError, match=message):
        fit(awkward, PLAIN, **settings)

    assert os.listdir() == []


def test_a_released_run_with_own_layers_and_loss_predicts_and_goes_on():
    shutil.copytree(RELEASED / "own-code-2", "run")
    graph = Graph.open(RELEASED / "store-1", mmap=False)
    settings = json.loads(Path("run/run.json").read_text())["settings"]

    def smoothed(outputs, labels):
        return cross_entropy(outputs, labels, reduction="none", label_smoothing=0.1)

    model = load_model("run", conv=Blend)
    result = fit(graph, **settings, conv=Blend, loss=smoothed, epochs=3, out="run")

    assert_close(model.inference(graph)[0], torch.tensor([-0.4373, -0.1274, -0.0667]), atol=1e-4, rtol=0)
    assert [line["epoch"] for line in result.history] == [1, 2, 3]
