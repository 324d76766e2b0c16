"""`to_hetero`, TorchScript, `torch.compile`, `torch.export` and ONNX."""

import io
from unittest import mock

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch_geometric.utils import to_undirected

from sagehop.model import GraphSAGE, SAGEConv, ops
from sagehop.model.scaling import FeatureScaling
from sagehop.runtime import InputError
from tests.model.comparing import assert_same, twin_convs

MODELS = {
    "layer": lambda: SAGEConv(6, 5),
    "plain": lambda: GraphSAGE(6, 8, 2, 3, dropout=0.5),
    "PyG's options": lambda: GraphSAGE(6, 8, 2, 3, act="elu", act_first=True, norm="batch", jk="cat", aggr="max"),
    "our options": lambda: GraphSAGE(
        *(6, 8, 3, 3),
        norm="layer",
        residual=True,
        degree=True,
        normalize_features=True,
        input_dropout=0.2,
        scaling=FeatureScaling([1, 4], [0.5, -1.0], [0.1, 2.0], [1.0, 0.5]),
    ),
}
NODES, EDGES = torch.export.Dim("nodes"), torch.export.Dim("edges")
SHAPES = ({0: NODES}, {1: EDGES})
A_TO_B, B_TO_A, A_TO_A = ("a", "to", "b"), ("b", "to", "a"), ("a", "to", "a")


def graph(num_nodes):
    """The last node has no edges."""
    return torch.randn(num_nodes, 6), to_undirected(torch.randint(num_nodes - 1, (2, 2 * num_nodes)))


@pytest.fixture
def typed():
    x = {"a": torch.randn(30, 6), "b": torch.randn(20, 4)}
    edges = torch.stack([torch.randint(30, (70,)), torch.randint(20, (70,))])
    return x, {A_TO_B: edges, B_TO_A: edges.flip(0), A_TO_A: torch.randint(30, (2, 50))}


@pytest.fixture
def fused(monkeypatch):
    monkeypatch.setattr("sagehop.model.conv.TINY", 0)
    monkeypatch.setattr(ops, "aggregate", mock.Mock(wraps=ops.aggregate))
    return ops.aggregate


@pytest.mark.parametrize("options", [{}, {"norm": "batch_norm", "jk": "cat"}, {"norm": "graph_norm"}], ids=str)
def test_to_hetero_is_fused_and_matches_pyg(typed, fused, options):
    x, edges = typed
    ours, theirs = (
        pyg.to_hetero(kind((-1, -1), 8, 2, 3, 0.5, **options), (list(x), list(edges))).eval()
        for kind in (GraphSAGE, pyg.GraphSAGE)
    )

    out = ours(x, edges)

    assert fused.call_count == 6
    theirs.load_state_dict(ours.state_dict())
    assert_close(out, theirs(x, edges))
    assert not torch.equal(ours.train()(x, edges)["a"], ours(x, edges)["a"])
    with pytest.raises(InputError, match="edge_weight"):
        ours(x, edges, {A_TO_B: torch.ones(70)})


def test_to_hetero_trims():
    x = {"a": torch.randn(3, 6), "b": torch.randn(2, 4)}
    edges = {B_TO_A: torch.tensor([[0, 1], [0, 0]]), A_TO_B: torch.tensor([[1, 2], [0, 1]])}
    model = pyg.to_hetero(GraphSAGE(-1, 8, 2), (list(x), list(edges)))

    out = model(
        x,
        edges,
        num_sampled_nodes_per_hop={"a": [1, 0, 2], "b": [0, 2, 0]},
        num_sampled_edges_per_hop={B_TO_A: [2, 0], A_TO_B: [0, 2]},
    )

    assert_close(out["a"], model(x, edges)["a"][:1])


def test_hetero_conv_is_fused_and_matches_pyg(typed, fused):
    x, edges = typed
    ours, theirs = (pyg.HeteroConv({each: kind((-1, -1), 5) for each in edges}) for kind in (SAGEConv, pyg.SAGEConv))

    out = ours(x, edges)

    assert fused.call_count == 3
    theirs.load_state_dict(ours.state_dict())
    assert_close(out, theirs(x, edges))


@pytest.mark.parametrize("name", MODELS)
def test_a_script_can_be_saved_and_gives_the_same(name):
    model = MODELS[name]().eval()
    inputs = graph(12)
    file = io.BytesIO()

    torch.jit.save(torch.jit.script(model), file)

    file.seek(0)
    assert_close(torch.jit.load(file)(*inputs), model(*inputs))


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_it_compiles_as_one_graph(name):
    torch.compiler.reset()
    model = MODELS[name]().eval()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)

    for num_nodes in (12, 31):
        x, edge_index = graph(num_nodes)
        assert_same(compiled, model, [x], lambda module, x, edges=edge_index: module(x, edges))


@pytest.mark.slow
@pytest.mark.skipif(torch.__version__ < "2.8", reason="this torch takes every compilation for an export")
@pytest.mark.parametrize("aggr", ["mean", "sum", "max"])
def test_a_compiled_layer_keeps_the_kernel_and_its_checks(typed, aggr):
    torch.compiler.reset()
    x, edges = typed
    ours, theirs = twin_convs((6, 4), 5, aggr, project=aggr != "max")
    graphs = []

    def recording(module, inputs):
        graphs.append(module.code)
        return module

    compiled = torch.compile(ours, backend=recording, fullgraph=True)

    assert_same(compiled, theirs, list(x.values()), lambda conv, *pair: conv(pair, edges[A_TO_B].unique(dim=1)))
    assert "sagehop.aggregate" in graphs[0]
    with pytest.raises(InputError, match="out of range"):
        compiled(tuple(x.values()), edges[A_TO_B] + 30)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_an_export_serves_other_sizes_with_torchs_operations_alone(name):
    model = MODELS[name]().eval()

    program = torch.export.export(model, graph(12), dynamic_shapes=SHAPES)

    inputs = graph(31)
    assert_close(program.module()(*inputs), model(*inputs))
    assert not any("sagehop" in str(node.target) for node in program.graph.nodes)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_onnxruntime_gives_the_same(name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = MODELS[name]().eval()

    torch.onnx.export(model, graph(12), tmp_path / "model.onnx", dynamic_shapes=SHAPES, dynamo=True)

    x, edge_index = graph(31)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    (out,) = session.run(None, {"x": x.numpy(), "edge_index": edge_index.numpy()})
    assert_close(torch.from_numpy(out), model(x, edge_index))
