"""Ids that are edited through NumPy, which torch does not count as an edit, by every way in."""

import pytest
import torch
from torch.testing import assert_close

from sagehop.graph import Graph, SparseRows
from sagehop.model import GraphSAGE, SAGEConv
from sagehop.runtime import InputError
from sagehop.sampler import Block, BlockLoader, NeighborLoader, NeighborSampler
from sagehop.train import fit
from tests.jobs import QUICK

BAD_INDEX = "out of range|negative|decreases"
EDITS = pytest.mark.parametrize(
    ("name", "value"), [("indices", 2 * 10**9), ("indices", -7), ("indptr", 2 * 10**9), ("indptr", -7)]
)


def whole_graph_loader(graph):
    return BlockLoader(graph, [-1, 60])


GRAPH_USES = {
    "batches": lambda graph, model, loader: list(loader),
    "forward": lambda graph, model, loader: model(graph.x, graph),
    "inference": lambda graph, model, loader: model.inference(graph),
    "inference of some": lambda graph, model, loader: model.inference(graph, range(10)),
    "fit": lambda graph, model, loader: fit(graph, QUICK),
    "save": lambda graph, model, loader: graph.save("store"),
    "to_pyg": lambda graph, model, loader: graph.to_pyg(),
}


@EDITS
@pytest.mark.parametrize("use", GRAPH_USES)
def test_every_use_of_a_graph_refuses_edited_edges(awkward, use, name, value):
    arrays = {"indptr": awkward.indptr.numpy().copy(), "indices": awkward.indices.numpy().copy()}
    graph = Graph.from_csr(**arrays, x=awkward.x, y=awkward.y, train=awkward.train, valid=awkward.valid)
    model = GraphSAGE(9, 4, 2)
    loader = iter(whole_graph_loader(graph))
    arrays[name][3] = value
    with pytest.raises(InputError, match=BAD_INDEX):
        GRAPH_USES[use](graph, model, loader)


@pytest.mark.parametrize("name", ["train", "valid", "test", "y"])
def test_fit_refuses_edited_splits_and_labels(awkward, name):
    getattr(awkward, name).numpy()[0] = -2
    with pytest.raises(InputError, match="is -2"):
        fit(awkward, QUICK)


def test_an_edit_of_a_loaders_seeds_spares_this_epoch_and_is_refused_in_the_next(awkward):
    loader = BlockLoader(awkward, [2], batch_size=30)
    batches = iter(loader)
    next(batches)
    loader.nodes.numpy()[-1] = 10**9
    assert next(batches).seeds.tolist() == list(range(30, 60))
    with pytest.raises(InputError, match="out of range"):
        list(loader)


BLOCKS = {
    "made": lambda graph: Block(graph.indptr, graph.indices, 60),
    "converted": lambda graph: Block.from_edge_index(graph.to_pyg().edge_index, 60, 60),
    "outermost": lambda graph: next(iter(whole_graph_loader(graph))).blocks[0],
    "inner": lambda graph: next(iter(whole_graph_loader(graph))).blocks[1],
    "moved": lambda graph: Block(graph.indptr, graph.indices, 60).to("cpu"),
    "transposed": lambda graph: Block(graph.indptr, graph.indices, 60).transposed(),
}


@EDITS
@pytest.mark.parametrize("kind", BLOCKS)
def test_every_use_of_a_block_refuses_edited_indices(awkward, kind, name, value):
    block = BLOCKS[kind](awkward)
    conv = SAGEConv(9, 4)
    out = conv(awkward.x.clone().requires_grad_(), block)
    getattr(block, name).numpy()[3] = value
    for use in (out.sum().backward, lambda: conv(awkward.x, block), lambda: block.edge_index, block.transposed):
        with pytest.raises(InputError, match=BAD_INDEX):
            use()


@pytest.mark.parametrize("options", [{}, {"normalize_features": True}], ids=str)
@pytest.mark.parametrize("layer", [0, 1])
def test_the_model_refuses_a_batch_whose_block_was_edited(awkward, layer, options):
    batch = next(iter(whole_graph_loader(awkward)))
    batch.blocks[layer].indptr.numpy()[3] = 10**9
    with pytest.raises(InputError, match=BAD_INDEX):
        GraphSAGE(9, 4, 2, **options)(awkward.x, batch)


def test_the_gradient_follows_a_valid_edit_of_a_block():
    block = Block([0, 1], [0], 3)
    conv = SAGEConv(1, 1, root_weight=False)
    x = torch.ones(3, 1, requires_grad=True)
    for source in range(3):
        block.indices.numpy()[0] = source
        (grad,) = torch.autograd.grad(conv((x, None), block).sum(), x)
        assert grad.nonzero()[:, 0].tolist() == [source]


@EDITS
@pytest.mark.parametrize(
    "options", [{}, {"aggr": "max"}, {"normalize_features": True}, {"input_dropout": 0.5}], ids=str
)
def test_every_use_of_sparse_features_refuses_edited_indices(backend, awkward, options, name, value):
    graph = awkward.with_features(SparseRows.from_matrix(awkward.x))
    model = GraphSAGE(9, 4, 2, **options)
    batch = next(iter(whole_graph_loader(graph)))
    getattr(graph.x, name).numpy()[3] = value
    uses = [
        lambda: model(graph.x, batch),
        lambda: model(graph.x, graph),
        lambda: model.inference(graph),
        lambda: graph.x[:5],
    ]
    for use in uses:
        with pytest.raises(InputError, match=BAD_INDEX):
            use()


@EDITS
def test_the_backward_pass_refuses_sparse_features_edited_since_the_forward_pass(awkward, name, value):
    x = SparseRows.from_matrix(awkward.x)
    out = GraphSAGE(9, 4, 2)(x, awkward)
    getattr(x, name).numpy()[3] = value
    with pytest.raises(InputError, match=BAD_INDEX):
        out.sum().backward()


def test_an_edge_index_is_checked_at_each_call_and_the_loaders_keep_their_own(backend, awkward):
    data = awkward.to_pyg()
    conv = SAGEConv(9, 4)
    loader = NeighborLoader(data, [-1], batch_size=60)
    sampler = NeighborSampler(data.edge_index, [-1], num_nodes=60)
    expected = data.edge_index.clone()
    conv(data.x, data.edge_index)
    data.edge_index.numpy()[0, 3] = 10**9
    with pytest.raises(InputError, match="out of range"):
        conv(data.x, data.edge_index)
    assert_close(next(iter(loader)).edge_index, expected)
    _, _, adjacency = sampler.sample(range(60))
    assert_close(adjacency.edge_index, expected)
