"""`SAGEConv` against PyG's."""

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
from tests.model.comparing import assert_same, twin_convs

OPTIONS = ("normalize", "root_weight", "project", "bias")
WIDTHS = st.sampled_from([1, 7, 31, 32, 33, 64, 100, 105, 130, 257])


def forbid_pygs_path(conv):
    conv.aggr_module.forward = lambda *args, **kwargs: pytest.fail("PyG's path was taken")


def aggregator_alone(width, aggr):
    """A layer whose output is just the aggregate."""
    conv = SAGEConv(width, width, aggr, root_weight=False, bias=False)
    torch.nn.init.eye_(conv.lin_l.weight)
    return conv


@pytest.mark.parametrize("aggr", ["mean", "sum", "add", "max"])
@pytest.mark.parametrize("out_channels", [2, 20])  # 2 multiplies first
def test_every_option_matches_pyg_on_graphs_and_blocks(backend, awkward, aggr, out_channels):
    edge_index = awkward.to_pyg().edge_index
    batch = next(iter(BlockLoader(awkward, [4], [0, 7, 7, 55, 3, 0])))
    (sampled,) = batch.blocks
    block = Block(sampled.indptr, sampled.indices, sampled.num_src)  # which has no scale for a sum
    sources = awkward.x[batch.n_id]

    def pyg_on_the_block(conv, h):
        return conv((h, h[: block.num_dst]), block.edge_index)

    for flags in itertools.product([False, True], repeat=len(OPTIONS)):
        ours, theirs = twin_convs(9, out_channels, aggr, **dict(zip(OPTIONS, flags, strict=True)))
        forbid_pygs_path(ours)
        assert_same(ours, theirs, [awkward.x], lambda conv, x: conv(x, edge_index))
        assert_same(ours, theirs, [sources], lambda conv, h: conv((h, h[: block.num_dst]), block), pyg_on_the_block)
        assert_same(ours, theirs, [sources], lambda conv, h: conv(h, block), pyg_on_the_block)


@given(
    sizes=st.tuples(st.integers(1, 300), st.integers(1, 700), st.integers(0, 2000)),
    widths=st.tuples(WIDTHS, WIDTHS, WIDTHS),
    aggr=st.sampled_from(["mean", "sum", "max"]),
    with_target=st.booleans(),
)
def test_any_bipartite_shape_matches_pyg(backend, sizes, widths, aggr, with_target):
    torch.manual_seed(sum(sizes))
    num_src, num_dst, num_edges = sizes
    src_channels, dst_channels, out_channels = widths
    edge_index = torch.stack([torch.randint(num_src, (num_edges,)), torch.randint(num_dst, (num_edges,))])
    ours, theirs = twin_convs((src_channels, dst_channels), out_channels, aggr)
    forbid_pygs_path(ours)
    strided_sources = torch.randn(src_channels, num_src).T
    targets = torch.randn(num_dst, dst_channels)

    def run(conv, x_src, x_dst):
        return conv((x_src, x_dst if with_target else None), edge_index, (num_src, num_dst))

    assert_same(ours, theirs, [strided_sources, targets], run)


@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_lazy_widths_are_taken_from_the_first_input(awkward, aggr):
    edge_index = awkward.to_pyg().edge_index
    pair = (awkward.x, torch.randn(60, 4))
    ours = SAGEConv((-1, -1), 5, aggr)
    forbid_pygs_path(ours)

    out = ours(pair, edge_index)

    theirs = pyg.SAGEConv((9, 4), 5, aggr)
    theirs.load_state_dict(ours.state_dict())
    assert_close(out, theirs(pair, edge_index))


def test_the_first_maximal_neighbour_takes_the_gradient(backend):
    x = torch.tensor([[1.0, 5], [3, 5], [3, 5], [0, 0]], requires_grad=True)
    block = Block([0, 4, 4], [0, 2, 2, 1], num_src=4)

    out = aggregator_alone(2, "max")((x, None), block)
    out.sum().backward()

    assert out.tolist() == [[3, 5], [0, 0]]
    assert x.grad.tolist() == [[0, 1], [0, 0], [1, 0], [0, 0]]


def test_ties_in_max_match_torchs_csr_product(backend):
    adjacency = (torch.rand(30, 30) < 0.3).float().to_sparse_csr()
    block = Block(adjacency.crow_indices(), adjacency.col_indices(), 30)
    x = torch.randint(3, (30, 40)).float()
    ours, theirs = twin_convs(40, 4, "max")

    assert_same(ours, theirs, [x], lambda conv, x: conv(x, block), lambda conv, x: conv(x, adjacency))


@pytest.mark.parametrize("width", [8, 100])
def test_a_bf16_mean_over_a_hub_stays_within_rounding(backend, width):
    x = (torch.rand(17_000, width) + 1).bfloat16()
    hub = Block([0, 17_000], torch.arange(17_000), 17_000)

    out = aggregator_alone(width, "mean")((x, None), hub)

    assert out.dtype == torch.bfloat16
    assert_close(out[0].double(), x.double().mean(0), rtol=2**-8, atol=0)


@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_float64_passes_gradcheck(awkward, aggr):
    conv = SAGEConv(9, 3, aggr).double()
    edge_index = awkward.to_pyg().edge_index
    x = awkward.x.double().requires_grad_()

    assert torch.autograd.gradcheck(lambda x: conv(x, edge_index), x, fast_mode=True)


@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_nan_is_not_hidden(backend, aggr):
    x = torch.tensor([[1.0], [torch.nan], [2.0]])
    block = Block([0, 3, 4], [0, 1, 2, 2], 3)

    out = SAGEConv(1, 1, aggr)((x, None), block)

    assert out.isnan().tolist() == [[True], [False]]


def no_change(conv):
    pass


def hook_on_the_message(conv):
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
        ({"aggr": "min"}, no_change),
        ({"aggr": ["mean", "max"]}, no_change),
        ({"flow": "target_to_source"}, no_change),
        ({}, hook_on_the_message),
        ({}, hook_on_a_linear),
        ({}, overridden_message),
        ({}, overridden_propagate),
        ({}, replaced_message),
    ],
)
def test_what_is_not_fused_takes_pygs_path(awkward, monkeypatch, options, change):
    monkeypatch.setattr("sagehop.model.conv.TINY", 0)  # or the graph's size alone would choose that path
    edge_index = awkward.to_pyg().edge_index
    ours, theirs = twin_convs(9, 4, **options)
    change(ours)
    change(theirs)

    assert_same(ours, theirs, [awkward.x], lambda conv, x: conv(x, edge_index))
    if "flow" not in options:  # a block runs only from sources to targets
        block = Block.from_edge_index(edge_index, 60, 60)
        assert_close(ours(awkward.x, block), theirs(awkward.x, edge_index))


def test_a_copy_works_and_its_output_can_be_edited(small):
    conv = copy.deepcopy(SAGEConv(100, 64))
    block = Block(small.indptr, small.indices, small.num_nodes)

    def gradient_through(relu):
        return torch.autograd.grad(relu(conv(small.x, block)).sum(), conv.lin_l.weight)

    assert_close(gradient_through(torch.relu_), gradient_through(torch.relu))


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


def test_a_second_derivative_is_refused():
    x = torch.ones(3, 4, requires_grad=True)
    out = SAGEConv(4, 4)(x, Block([0, 2], [1, 2], 3))

    with pytest.raises(NotImplementedError, match="second derivative"):
        torch.autograd.grad(out.sum(), x, create_graph=True)


def test_edges_that_are_edited_before_the_backward_pass_are_noticed():
    block = Block([0, 2], [1, 2], 3)
    out = SAGEConv(4, 4)(torch.ones(3, 4, requires_grad=True), block)

    block.indices.zero_()

    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_a_bias_of_the_wrong_shape_is_refused():
    conv = SAGEConv(4, 4)
    conv.lin_l.bias = torch.nn.Parameter(torch.ones(1))

    with pytest.raises(InputError, match="do not fit together"):
        conv(torch.ones(3, 4), Block([0, 2], [1, 2], 3))


def test_function_transforms_take_pygs_path(awkward):
    edge_index = awkward.to_pyg().edge_index
    ours, theirs = twin_convs(9, 4)

    def gradient(conv):
        return torch.func.grad(lambda x: conv(x, edge_index).sum())(awkward.x)

    assert_close(gradient(ours), gradient(theirs))
