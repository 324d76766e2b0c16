"""The stacked model, against PyG's."""

import itertools

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch_geometric.explain.algorithm.utils import set_masks

from sagehop.model import GraphSAGE
from sagehop.model.inference import passes, targets
from sagehop.runtime import InputError
from sagehop.sampler import BlockLoader
from tests.model.comparing import SEEDS, gradients, twin_models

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


@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_graphs_batches_and_inference_match_pygs_whole_graph_forward(backend, awkward, monkeypatch, layers, options):
    ours, theirs = twin_models(layers, **options)
    edge_index = awkward.to_pyg().edge_index
    expected = theirs(awkward.x, edge_index)
    close = {"atol": 1e-4, "rtol": 1e-3}

    assert_close(ours(awkward.x, awkward), expected, **close)
    assert_close(ours(awkward.x, edge_index), expected, **close)

    loader = BlockLoader(awkward, [-1] * layers, SEEDS, batch_size=3)
    batched = torch.cat([ours(awkward.x, batch) for batch in loader])
    assert_close(batched, expected[SEEDS], **close)
    assert_close(gradients(batched, ours), gradients(expected[SEEDS], theirs), atol=1e-2, rtol=1e-2)

    monkeypatch.setattr(passes, "REORDER_DEGREE", 0)
    monkeypatch.setattr(passes, "REORDER_BYTES", 0)
    for reordered, chunk_elements in itertools.product([False, True], [10**6, 100]):
        monkeypatch.setattr(passes, "REORDER_EDGES", 0 if reordered else 10**6)
        monkeypatch.setattr(targets, "CPU_CHUNK", chunk_elements)
        for nodes in (SEEDS, [55], [12], [], torch.randperm(60)):
            assert_close(ours.inference(awkward, nodes), expected[nodes], **close)
        assert_close(ours.inference(awkward), expected, **close)


def forward_through_pygs_layers(model, x, batch):
    h = x[batch.n_id]
    for depth, (conv, block) in enumerate(zip(model.convs, batch.blocks, strict=True)):
        own_rows = h[: block.num_dst]
        h = pyg.SAGEConv.forward(conv, (h, own_rows), block.edge_index)
        if depth < model.num_layers - 1:
            h = model.norms[depth](h).relu()
            if model.residual is not None:
                h = h + (model.residual(own_rows) if depth == 0 else own_rows)
    return h


@pytest.mark.parametrize("norm", [None, "batch"])
@pytest.mark.parametrize("residual", [False, True])
def test_training_on_samples_matches_pygs_layers(backend, small, norm, residual):
    model = GraphSAGE(100, 48, 3, 47, norm=norm, residual=residual)
    batch = next(iter(BlockLoader(small, [6, 4, 3], small.train)))
    learned_x = small.x.clone().requires_grad_()
    expected = forward_through_pygs_layers(model, learned_x, batch)
    expected_gradients = gradients(expected, model, learned_x)

    with_fixed_x = model(small.x, batch)
    with_learned_x = model(learned_x, batch)

    assert (model.residual is not None) == residual
    assert_close(with_fixed_x, expected, atol=1e-4, rtol=1e-4)
    assert_close(gradients(with_fixed_x, model), expected_gradients[1:], atol=5e-3, rtol=1e-3)
    assert_close(gradients(with_learned_x, model, learned_x), expected_gradients, atol=5e-3, rtol=1e-3)
    assert_close(model.inference(small), model.eval()(small.x, small), atol=1e-4, rtol=1e-4)


def test_kept_activations_stay_intact(small):
    model = GraphSAGE(100, 128, 3, 47, dropout=0.5)
    parameters = list(model.parameters())
    batches = list(BlockLoader(small, [8, 5, 5], batch_size=2000, seed=0))

    def loss_at(step):
        return model(small.x, batches[step], dropout_key=(step,)).square().mean()

    for step in range(len(batches)):
        loss_at(step).backward()
    one_at_a_time = [parameter.grad for parameter in parameters]

    total = sum(loss_at(step) for step in range(len(batches)))

    for _ in range(2):  # the second backward pass finds the saved tensors as they were
        assert_close(torch.autograd.grad(total, parameters, retain_graph=True), one_at_a_time)


def test_dropout_is_fresh_for_each_forward_and_follows_torchs_seed(awkward):
    model = GraphSAGE(9, 32, 2, dropout=0.5)

    torch.manual_seed(1)
    first = model(awkward.x, awkward)
    second = model(awkward.x, awkward)
    torch.manual_seed(1)
    first_again = model(awkward.x, awkward)

    assert torch.equal(first, first_again)
    assert not torch.equal(first, second)


def test_input_dropout_masks_features_and_their_gradient_in_training_only(backend):
    model = GraphSAGE(50, 50, 1, input_dropout=0.75, bias=False)
    torch.nn.init.eye_(model.convs[0].lin_r.weight)  # so that with no edges, the output is the input
    x = torch.randn(400, 50, requires_grad=True)
    no_edges = torch.empty(2, 0, dtype=torch.long)

    out = model(x, no_edges)
    out.sum().backward()

    kept = out != 0
    factors = torch.where(kept, 4.0, 0.0)
    assert kept.float().mean() == pytest.approx(0.25, abs=0.01)
    assert_close(out, x * factors)
    assert_close(x.grad, factors)
    assert_close(model.eval()(x, no_edges), x)


def test_keyed_dropout_does_not_depend_on_the_batch(awkward):
    model = GraphSAGE(9, 32, 3, dropout=0.5, input_dropout=0.3)
    batch = next(iter(BlockLoader(awkward, [-1] * 3, SEEDS)))

    on_the_batch = model(awkward.x, batch, dropout_key=(1, 2))
    on_the_graph = model(awkward.x, awkward, dropout_key=(1, 2))

    assert_close(on_the_batch, on_the_graph[SEEDS])


@pytest.mark.parametrize("options", [{}, {"aggr": "max", "norm": "layer", "residual": True}], ids=str)
def test_bf16_stays_near_fp32(backend, small, set_threads, options):
    set_threads(1)  # one thread has the longest sums
    model = GraphSAGE(100, 64, 2, 47, **options)
    batch = next(iter(BlockLoader(small, [5, 5], small.train)))
    expected = model(small.x, batch)

    with torch.autocast("cpu", torch.bfloat16):
        out = model(small.x, batch)

    assert out.dtype == torch.bfloat16
    assert_close(out.float(), expected, atol=0.05, rtol=0.02)
    for gradient, in_fp32 in zip(gradients(out.float(), model), gradients(expected, model), strict=True):
        assert gradient.dtype == torch.float32
        assert (gradient - in_fp32).norm() < 0.1 * in_fp32.norm()


def test_a_lazy_model_with_a_hook_runs_on_a_lone_isolated_seed(awkward):
    model = GraphSAGE(-1, 8, 2, 3, norm="batch", residual=True)
    seen = []
    model.convs[1].register_forward_hook(lambda module, inputs, out: seen.append(out))

    out = model(awkward.x, next(iter(BlockLoader(awkward, [2, 2], [55]))))

    assert out.shape == (1, 3)
    assert seen == [out]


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


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_learned_features_can_be_evaluated(awkward, mode):
    model = GraphSAGE(9, 16, 2)
    x = torch.nn.Parameter(awkward.x)
    expected = model(x, awkward)

    with mode():
        batch = next(iter(BlockLoader(awkward, [-1, -1])))
        assert_close(model(x, batch), expected)
        assert_close(model.inference(awkward, x=x), expected)


def test_edge_masks_follow_the_users_edge_order(awkward):
    edge_index = awkward.to_pyg().edge_index[:, torch.randperm(awkward.num_edges)]
    ours, theirs = twin_models(2)
    mask = torch.rand(awkward.num_edges)
    for model in (ours, theirs):
        set_masks(model, mask, edge_index, apply_sigmoid=False)

    assert_close(ours(awkward.x, edge_index), theirs(awkward.x, edge_index))


def test_a_reparametrised_residual_trains(awkward):
    model = GraphSAGE(9, 16, 2, residual=True)
    torch.nn.utils.spectral_norm(model.residual)

    model(awkward.x, awkward).sum().backward()

    assert model.residual.weight_orig.grad.any()


def test_it_runs_under_compile(awkward):
    model = GraphSAGE(9, 16, 2)
    batch = next(iter(BlockLoader(awkward, [2, 2])))

    compiled = torch.compile(model, backend="eager")

    assert_close(compiled(awkward.x, batch), model(awkward.x, batch))
