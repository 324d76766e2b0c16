import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.utils import k_hop_subgraph

from sagehop.graph import Graph, SparseRows
from sagehop.model import GraphSAGE
from sagehop.model.inference import passes, targets
from sagehop.model.kernels.cpu_order import community_labels
from sagehop.runtime import InputError
from sagehop.sampler import BlockLoader

SEEDS = [0, 7, 7, 55, 3, 0, 12]  # a hub, repeats and an isolated node
VARIANTS = [
    {},
    {"aggr": "sum"},
    {"aggr": "max"},
    {"aggr": "min"},
    {"project": True},
    {"normalize": True},
    {"root_weight": False},
    {"norm": "layer_norm", "norm_kwargs": {"mode": "node"}},
    {"norm": "batch_norm"},
]


def twins(layers, **options):
    ours, theirs = GraphSAGE(9, 16, layers, 3, **options), pyg.GraphSAGE(9, 16, layers, 3, **options)
    for tensor in ours.norms.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    theirs.load_state_dict(ours.state_dict())
    return ours.eval(), theirs.eval()


def gradients(out, model, *inputs):
    return torch.autograd.grad(out.sin().sum(), [*inputs, *model.parameters()])


@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_every_way_in_matches_pygs_whole_graph_forward(backend, awkward, monkeypatch, layers, options):
    ours, theirs = twins(layers, **options)
    x, edge_index = awkward.x, awkward.to_pyg().edge_index
    expected, close = theirs(x, edge_index), {"atol": 1e-4, "rtol": 1e-3}
    assert_close(ours(x, awkward), expected, **close)
    assert_close(ours(x, edge_index), expected, **close)

    batched = torch.cat([ours(x, batch) for batch in BlockLoader(awkward, [-1] * layers, SEEDS, batch_size=3)])
    assert_close(batched, expected[SEEDS], **close)
    assert_close(gradients(batched, ours), gradients(expected[SEEDS], theirs), atol=1e-2, rtol=1e-2)

    monkeypatch.setattr(passes, "REORDER_DEGREE", 0)
    monkeypatch.setattr(passes, "REORDER_BYTES", 0)
    for elements, reorder_from in ((10**6, 10**6), (100, 10**6), (10**6, 0), (100, 0)):
        monkeypatch.setattr(passes, "REORDER_EDGES", reorder_from)
        monkeypatch.setattr(targets, "CPU_CHUNK", elements)
        for nodes in (SEEDS, [55], [12], [], torch.randperm(60)):
            assert_close(ours.inference(awkward, nodes), expected[nodes], **close)
        assert_close(ours.inference(awkward), expected, **close)


@pytest.mark.parametrize("norm", ["layer_norm", "LayerNorm", "layernorm", "Layer", "BatchNorm", "batch-norm", "batch"])
def test_pygs_spelling_of_a_norm_gives_pygs_result_or_is_refused(awkward, norm):
    over_the_graph = "layer" in norm.lower()
    if over_the_graph:
        with pytest.raises(InputError, match="over the whole graph"):
            GraphSAGE(9, 16, 2, norm=norm)
    ours, theirs = twins(2, norm=norm, norm_kwargs={"mode": "node"} if over_the_graph else None)
    edge_index = awkward.to_pyg().edge_index
    assert_close(ours(awkward.x, edge_index), theirs(awkward.x, edge_index))


@pytest.mark.parametrize(
    "options",
    [
        {"norm": "layer", "norm_kwargs": {"mode": "graph"}},
        {"norm": "batch_norm", "norm_kwargs": {"eps": 0.1}},
        {"norm": "graph_norm"},
        {"norm": pyg.LayerNorm(16)},
    ],
    ids=str,
)
def test_other_norms_of_pygs_are_refused(options):
    with pytest.raises(InputError, match="norm"):
        GraphSAGE(9, 16, 2, **options)


@pytest.mark.parametrize("norm", [None, "batch"])
@pytest.mark.parametrize("residual", [False, True])
def test_training_on_samples_matches_pygs_layers(backend, small, norm, residual):
    model = GraphSAGE(100, 48, 3, 47, norm=norm, residual=residual)
    batch = next(iter(BlockLoader(small, [6, 4, 3], small.train)))
    x = small.x.clone().requires_grad_()
    h = x[batch.n_id]
    for index, (conv, block) in enumerate(zip(model.convs, batch.blocks, strict=True)):
        own = h[: block.num_dst]
        h = pyg.SAGEConv.forward(conv, (h, own), block.edge_index)
        if index < 2:
            h = model.norms[index](h).relu() + ((own if index else model.residual(own)) if residual else 0)
    expected = gradients(h, model, x)
    assert_close(model(small.x, batch), h, atol=1e-4, rtol=1e-4)
    assert_close(gradients(model(x, batch), model, x), expected, atol=5e-3, rtol=1e-3)
    assert_close(gradients(model(small.x, batch), model), expected[1:], atol=5e-3, rtol=1e-3)
    assert_close(model.inference(small), model.eval()(small.x, small), atol=1e-4, rtol=1e-4)


def test_inference_computes_only_what_is_needed(awkward):
    model, rows = GraphSAGE(9, 8, 3, norm="layer"), []
    for norm in model.norms[:2]:
        norm.register_forward_hook(lambda module, inputs, out: rows.append(len(out)))
    model.inference(awkward, [12])
    assert rows == [len(k_hop_subgraph(12, hops, awkward.to_pyg().edge_index)[0]) for hops in (2, 1)]
    assert rows[0] < 60 and model.training


def test_threads_that_share_inference_change_neither_the_mode_nor_each_others_results(awkward):
    model = GraphSAGE(9, 8, 3, dropout=0.5, norm="batch")
    expected = model.inference(awkward)
    second_is_inside, first_is_done = threading.Event(), threading.Event()

    def overlap(*_):
        """The second thread starts after the first, and ends after it."""
        if threading.current_thread() is threading.main_thread():
            seconds.append(pool.submit(model.inference, awkward))
            assert second_is_inside.wait(60)
        else:
            second_is_inside.set()
            assert first_is_done.wait(60)

    model.convs[0].register_forward_hook(overlap)
    with ThreadPoolExecutor(1) as pool:
        seconds = []
        first = model.inference(awkward)
        first_is_done.set()
        assert_close([first, seconds[0].result()], [expected] * 2)
    assert all(module.training for module in model.modules())
    assert model.norms[0].module.num_batches_tracked == 0


def test_inference_runs_the_users_own_modules_and_gives_each_its_mode_back(awkward):
    model, called = GraphSAGE(9, 8, 2, norm="batch"), []
    expected = model.inference(awkward)
    model.convs[0].register_forward_hook(lambda module, *_: called.append(module))
    model.norms[0].forward = model.norms[0].forward  # bound to it, as by torch.compile and other wrappers
    model.convs[1].eval()
    assert_close(model.inference(awkward), expected)
    assert called == [model.convs[0]] and [conv.training for conv in model.convs] == [True, False]


def test_inference_gives_a_lazy_model_its_width(awkward):
    model = GraphSAGE(-1, 8, 2, residual=True)
    assert_close(model.inference(awkward), model.eval()(awkward.x, awkward))
    assert model.convs[0].lin_l.in_channels == model.residual.in_channels == 9


def test_communities_are_found_whatever_the_ids():
    clique = torch.randperm(600) % 20
    labels = community_labels(Graph.from_pyg(Data(edge_index=(clique[:, None] == clique).nonzero().T, num_nodes=600)))
    assert len(clique[labels.argsort()].unique_consecutive()) < 60  # 20 at best, and 570 in the order of the ids


def test_kept_activations_stay_intact(small):
    model = GraphSAGE(100, 128, 3, 47, dropout=0.5)
    batches = list(BlockLoader(small, [8, 5, 5], batch_size=2000, seed=0))

    def losses():
        return (model(small.x, batch, dropout_key=(step,)).square().mean() for step, batch in enumerate(batches))

    for loss in losses():
        loss.backward()
    accumulated = [parameter.grad for parameter in model.parameters()]
    total = sum(losses())
    for _ in range(2):  # the second backward finds the saved tensors as they were
        assert_close(list(torch.autograd.grad(total, list(model.parameters()), retain_graph=True)), accumulated)


def test_dropout_is_fresh_for_each_forward_and_follows_torchs_seed(awkward):
    model = GraphSAGE(9, 32, 2, dropout=0.5)
    torch.manual_seed(1)
    first, second = model(awkward.x, awkward), model(awkward.x, awkward)
    torch.manual_seed(1)
    assert torch.equal(model(awkward.x, awkward), first) and not torch.equal(first, second)


def test_input_dropout_masks_features_and_their_gradient_in_training_only(backend):
    model = GraphSAGE(50, 50, 1, input_dropout=0.75, bias=False)
    torch.nn.init.eye_(model.convs[0].lin_r.weight)
    x, no_edges = torch.randn(400, 50, requires_grad=True), torch.empty(2, 0, dtype=torch.long)
    out = model(x, no_edges)
    kept = out != 0
    assert kept.float().mean() == pytest.approx(0.25, abs=0.01)
    assert_close((out, *torch.autograd.grad(out.sum(), x)), (4 * x * kept, 4.0 * kept))
    assert_close(model.eval()(x, no_edges), x)


def test_keyed_dropout_does_not_depend_on_the_batch(awkward):
    model = GraphSAGE(9, 32, 3, dropout=0.5, input_dropout=0.3)
    batch = next(iter(BlockLoader(awkward, [-1] * 3, SEEDS)))
    assert_close(model(awkward.x, batch, dropout_key=(1, 2)), model(awkward.x, awkward, dropout_key=(1, 2))[SEEDS])


@pytest.mark.parametrize("options", [{}, {"aggr": "max", "norm": "layer", "residual": True}], ids=str)
def test_bf16_stays_near_fp32(backend, small, set_threads, options):
    set_threads(1)  # whose sums are the longest
    model, batch = GraphSAGE(100, 64, 2, 47, **options), next(iter(BlockLoader(small, [5, 5], small.train)))
    expected = model(small.x, batch)
    with torch.autocast("cpu", torch.bfloat16):
        out = model(small.x, batch)
    assert out.dtype == torch.bfloat16
    assert_close(out.float(), expected, atol=0.05, rtol=0.02)
    for ours, exact in zip(gradients(out.float(), model), gradients(expected, model), strict=True):
        assert ours.dtype == torch.float32 and (ours - exact).norm() < 0.1 * exact.norm()


def test_lazy_width_hooks_and_a_lone_isolated_seed(awkward):
    model, seen = GraphSAGE(-1, 8, 2, 3, norm="batch", residual=True), []
    model.convs[1].register_forward_hook(lambda module, inputs, out: seen.append(out))
    out = model(awkward.x, next(iter(BlockLoader(awkward, [2, 2], [55]))))
    assert out.shape == (1, 3) and seen == [out]


def test_bad_input_is_named(awkward):
    batch = next(iter(BlockLoader(awkward, [2, 2], [0])))
    with pytest.raises(InputError, match="one row for each of the graph's 60 nodes"):
        GraphSAGE(9, 4, 2)(awkward.x[batch.n_id], batch)
    with pytest.raises(InputError, match=r"2 hop.* 3 layer"):
        GraphSAGE(9, 4, 3)(awkward.x, batch)
    with pytest.raises(InputError, match="takes 8 floating-point channels"):
        GraphSAGE(8, 4, 2)(awkward.x, batch)
    with pytest.raises(InputError, match="out of range"):
        GraphSAGE(9, 4, 2).inference(awkward, [60])


TABLES = {
    "the graph's": lambda x: x,
    "a copy": torch.clone,
    "bf16": lambda x: x.bfloat16(),
    "standardised": lambda x: (x - x.mean(0)) / x.std(0) + 5,
    "squashed": torch.sigmoid,
    "learned": lambda x: torch.nn.Parameter(torch.randn_like(x)),
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("seeds", [torch.arange(60).flip(0), [1, 0, *range(2, 60)]], ids=["reversed", "swapped"])
def test_gathered_features_are_refused_when_a_batch_reaches_every_node(awkward, name, seeds):
    x, batch = TABLES[name](awkward.x), next(iter(BlockLoader(awkward, [-1, -1], seeds)))
    model = GraphSAGE(9, 4, 2).to(x.dtype)
    assert len(batch.n_id) == awkward.num_nodes
    with pytest.raises(InputError, match=r"not graph.x\[batch.n_id\]"):
        model(x[batch.n_id], batch)
    assert_close(model(x, batch), model(x, awkward)[batch.seeds])


@pytest.mark.parametrize("change", [lambda x: 1 - x, torch.square, lambda x: x @ torch.randn(9, 9)])
def test_so_is_any_other_function_of_them(awkward, change):
    batch = next(iter(BlockLoader(awkward, [-1], shuffle=True)))
    with pytest.raises(InputError, match="reaches every node"):
        GraphSAGE(9, 4, 1)(change(awkward.x)[batch.n_id], batch)


def test_sparse_features_are_told_apart_too(awkward):
    graph, model = dataclasses.replace(awkward, x=SparseRows.from_matrix(awkward.x)), GraphSAGE(9, 4, 1)
    batch = next(iter(BlockLoader(graph, [-1], shuffle=True)))
    for gathered in (graph.x[batch.n_id], graph.x.take(batch.n_id)):
        with pytest.raises(InputError, match="reaches every node"):
            model(gathered, batch)
    assert_close(model(graph.x.to_dense(), batch), model(graph.x, batch))


def test_an_unrelated_table_is_taken_until_n_id_could_have_gathered_it(awkward):
    x, model = torch.randn(60, 5), GraphSAGE(5, 4, 1)
    shuffled, in_order = (next(iter(BlockLoader(awkward, [-1], shuffle=shuffle))) for shuffle in (True, False))
    expected = model(x, awkward)
    assert_close([model(x, shuffled), model(x[in_order.n_id], in_order)], [expected[shuffled.seeds], expected])
    with pytest.raises(InputError, match="reaches every node"):
        model(x[shuffled.n_id], shuffled)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_learned_features_can_be_evaluated(awkward, mode):
    model, x = GraphSAGE(9, 16, 2), torch.nn.Parameter(awkward.x)
    expected = model(x, awkward)
    with mode():
        assert_close(model(x, next(iter(BlockLoader(awkward, [-1, -1])))), expected)
        assert_close(model.inference(awkward, x=x), expected)


def test_edge_masks_follow_the_users_edge_order(awkward):
    edge_index = awkward.to_pyg().edge_index[:, torch.randperm(awkward.num_edges)]
    models, mask = twins(2), torch.rand(awkward.num_edges)
    for model in models:
        set_masks(model, mask, edge_index, apply_sigmoid=False)
    assert_close(*[model(awkward.x, edge_index) for model in models])


def test_a_reparametrised_residual_trains(awkward):
    model = GraphSAGE(9, 16, 2, residual=True)
    torch.nn.utils.spectral_norm(model.residual)
    model(awkward.x, awkward).sum().backward()
    assert model.residual.weight_orig.grad.abs().sum() > 0


def test_it_runs_under_compile(awkward):
    model, batch = GraphSAGE(9, 16, 2), next(iter(BlockLoader(awkward, [2, 2])))
    assert_close(torch.compile(model, backend="eager")(awkward.x, batch), model(awkward.x, batch))
