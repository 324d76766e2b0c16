import copy
import itertools

import pytest
import torch
import torch_geometric.nn as pyg
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from sagehop.model import SAGEConv
from sagehop.runtime import InputError
from sagehop.sampler import Block, BlockLoader

OPTIONS = ("normalize", "root_weight", "project", "bias")


def twins(*args, **kwargs):
    ours, theirs = SAGEConv(*args, **kwargs), pyg.SAGEConv(*args, **kwargs)
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs


def assert_same(ours, theirs, inputs, run_ours, run_theirs):
    """The outputs agree, and so do the gradients of the inputs and of every parameter."""
    results = []
    for conv, run in ((ours, run_ours), (theirs, run_theirs)):
        leaves = [x.clone().requires_grad_() for x in inputs]
        out = run(conv, *leaves)
        weights = torch.randn(out.shape, generator=torch.Generator().manual_seed(1), dtype=out.dtype)
        results.append((out, torch.autograd.grad(out, [*leaves, *conv.parameters()], weights, materialize_grads=True)))
    assert_close(*results, atol=2e-4, rtol=1e-4)


def forbid_pygs_path(conv):
    conv.aggr_module.forward = lambda *args, **kwargs: pytest.fail("PyG's path was taken")


@pytest.mark.parametrize("aggr", ["mean", "sum", "add", "max"])
@pytest.mark.parametrize("out_channels", [2, 20])  # 2 multiplies first
def test_every_option_matches_pyg_on_graphs_and_blocks(backend, awkward, aggr, out_channels):
    edge_index = awkward.to_pyg().edge_index
    batch = next(iter(BlockLoader(awkward, [4], [0, 7, 7, 55, 3, 0])))
    sampled, count = batch.blocks[0], len(batch.seeds)
    block = Block(sampled.indptr, sampled.indices, sampled.num_src)  # which has no scale for a sum
    for flags in itertools.product([False, True], repeat=4):
        ours, theirs = twins(9, out_channels, aggr, **dict(zip(OPTIONS, flags, strict=True)))
        forbid_pygs_path(ours)
        assert_same(ours, theirs, [awkward.x], *[lambda conv, x: conv(x, edge_index)] * 2)
        for run in (lambda conv, h: conv((h, h[:count]), block), lambda conv, h: conv(h, block)):
            assert_same(
                ours, theirs, [awkward.x[batch.n_id]], run, lambda conv, h: conv((h, h[:count]), block.edge_index)
            )


@given(
    sizes=st.tuples(st.integers(1, 300), st.integers(1, 700), st.integers(0, 2000)),
    widths=st.tuples(*[st.sampled_from([1, 7, 31, 32, 33, 64, 100, 105, 130, 257])] * 3),
    aggr=st.sampled_from(["mean", "sum", "max"]),
    with_target=st.booleans(),
)
def test_any_bipartite_shape_matches_pyg(backend, sizes, widths, aggr, with_target):
    torch.manual_seed(sum(sizes))
    num_src, num_dst, edges = sizes
    edge_index = torch.stack([torch.randint(num_src, (edges,)), torch.randint(num_dst, (edges,))])
    ours, theirs = twins(widths[:2], widths[2], aggr)
    forbid_pygs_path(ours)

    def run(conv, x_src, x_dst):
        return conv((x_src, x_dst if with_target else None), edge_index, (num_src, num_dst))

    assert_same(ours, theirs, [torch.randn(widths[0], num_src).T, torch.randn(num_dst, widths[1])], run, run)


@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_lazy_widths(awkward, aggr):
    edge_index, pair = awkward.to_pyg().edge_index, (awkward.x, torch.randn(60, 4))
    ours, theirs = SAGEConv((-1, -1), 5, aggr), pyg.SAGEConv((9, 4), 5, aggr)
    forbid_pygs_path(ours)
    out = ours(pair, edge_index)
    theirs.load_state_dict(ours.state_dict())
    assert_close(out, theirs(pair, edge_index))


def test_the_first_maximal_neighbour_takes_the_gradient(backend):
    x = torch.tensor([[1.0, 5], [3, 5], [3, 5], [0, 0]], requires_grad=True)
    conv = SAGEConv(2, 2, "max", root_weight=False, bias=False)
    torch.nn.init.eye_(conv.lin_l.weight)
    block = Block([0, 4, 4], [0, 2, 2, 1], num_src=4)
    out = conv((x, None), block)
    assert out.tolist() == [[3, 5], [0, 0]]
    assert torch.autograd.grad(out.sum(), x)[0].tolist() == [[0, 1], [0, 0], [1, 0], [0, 0]]


def test_ties_in_max_match_torchs_csr_product(backend):
    dense = (torch.rand(30, 30) < 0.3).float()
    adjacency, x = dense.to_sparse_csr(), torch.randint(3, (30, 40)).float()
    block = Block(adjacency.crow_indices(), adjacency.col_indices(), 30)
    assert_same(*twins(40, 4, "max"), [x], lambda conv, x: conv(x, block), lambda conv, x: conv(x, adjacency))


@pytest.mark.parametrize("width", [8, 100])
def test_a_bf16_mean_over_a_hub_stays_within_rounding(backend, width):
    x = (torch.rand(17_000, width) + 1).bfloat16()
    conv = SAGEConv(width, width, root_weight=False, bias=False)
    torch.nn.init.eye_(conv.lin_l.weight)
    out = conv((x, None), Block([0, 17_000], torch.arange(17_000), 17_000))
    assert out.dtype == torch.bfloat16
    assert_close(out[0].double(), x.double().mean(0), rtol=2**-8, atol=0)


@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_float64_passes_gradcheck(awkward, aggr):
    conv, edge_index = SAGEConv(9, 3, aggr).double(), awkward.to_pyg().edge_index
    assert torch.autograd.gradcheck(lambda x: conv(x, edge_index), awkward.x.double().requires_grad_(), fast_mode=True)


@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_nan_is_not_hidden(backend, aggr):
    x = torch.tensor([[1.0], [torch.nan], [2.0]])
    assert SAGEConv(1, 1, aggr)((x, None), Block([0, 3, 4], [0, 1, 2, 2], 3)).isnan()[:, 0].tolist() == [True, False]


def doubling_hook(conv):
    conv.register_message_forward_hook(lambda module, inputs, out: 2 * out)


def hook_on_a_linear(conv):
    conv.lin_l.register_forward_hook(lambda module, inputs, out: 2 * out)


def replaced_message(conv):
    conv.message = lambda x_j: 2 * x_j


def overridden_propagate(conv):
    def propagate(self, *args, **kwargs):
        return 2 * pyg.MessagePassing.propagate(self, *args, **kwargs)

    conv.__class__ = type("Doubling", (type(conv),), {"propagate": propagate})


def overridden_message(conv):
    conv.__class__ = type("Doubling", (type(conv),), {"message": lambda self, x_j: 2 * x_j})


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ({"aggr": "min"}, None),
        ({"aggr": ["mean", "max"]}, None),
        ({"flow": "target_to_source"}, None),
        ({}, doubling_hook),
        ({}, hook_on_a_linear),
        ({}, overridden_message),
        ({}, overridden_propagate),
        ({}, replaced_message),
    ],
)
def test_what_is_not_fused_takes_pygs_path(awkward, options, change):
    convs, edge_index = twins(9, 4, **options), awkward.to_pyg().edge_index
    for conv in convs if change else ():
        change(conv)
    assert_same(*convs, [awkward.x], *[lambda conv, x: conv(x, edge_index)] * 2)
    if "flow" not in options:
        assert_close(convs[0](awkward.x, Block.from_edge_index(edge_index, 60, 60)), convs[1](awkward.x, edge_index))


def test_a_copy_works_and_its_output_can_be_edited(small):
    conv, block = copy.deepcopy(SAGEConv(100, 64)), Block(small.indptr, small.indices, small.num_nodes)
    gradients = [
        torch.autograd.grad(relu(conv(small.x, block)).sum(), conv.lin_l.weight) for relu in (torch.relu, torch.relu_)
    ]
    assert_close(*gradients)


@pytest.mark.parametrize(
    ("x", "graph", "message"),
    [
        (torch.ones(2, 4), Block([0, 1], [2], 3), "needs 3 rows"),
        ((torch.ones(3, 4), torch.ones(2, 4)), Block([0, 1], [2], 3), "x_dst"),
        (torch.ones(1, 4), Block([0, 1, 1], [0], 1), "x_dst"),
        (torch.ones(3, 5), Block([0, 1], [2], 3), "takes 4 floating-point channels"),
        (torch.ones(3, 4).long(), Block([0, 1], [2], 3), "floating-point"),
        (torch.ones(3, 4), torch.tensor([[3], [0]]), "out of range"),
        (torch.ones(3, 4), torch.tensor([[0], [-1]]), "negative"),
    ],
)
def test_bad_input_is_named(x, graph, message):
    with pytest.raises(InputError, match=message):
        SAGEConv(4, 2)(x, graph)


def test_what_backward_cannot_do_right_is_an_error():
    conv, block, x = SAGEConv(4, 4), Block([0, 2], [1, 2], 3), torch.ones(3, 4, requires_grad=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        torch.autograd.grad(conv(x, block).sum(), x, create_graph=True)
    out = conv(x, block)
    block.indices.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()
    conv.lin_l.bias = torch.nn.Parameter(torch.ones(1))
    with pytest.raises(InputError, match="do not fit together"):
        conv(x, block)


def test_function_transforms_take_pygs_path(awkward):
    edge_index = awkward.to_pyg().edge_index
    assert_close(*[torch.func.grad(lambda x, c=c: c(x, edge_index).sum())(awkward.x) for c in twins(9, 4)])
