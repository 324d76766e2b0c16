"""Positions past 2**31. The tables are untouched zeros, which take no memory, and only their ends are worked on."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from sagehop.graph import Graph, SparseRows, store
from sagehop.model.kernels import Activation, cpu, cpu_bags, cpu_dense, cpu_norm, cpu_order, cpu_sparse, plain
from sagehop.model.kernels.cpu_activation import epilogue
from sagehop.model.kernels.normalisation import Normalisation
from sagehop.runtime.cpu import jit
from sagehop.sampler import Block, BlockLoader
from sagehop.sampler.kernels import cpu as sampling

FAR = 2**31 + 6
WIDTH = 256
ROWS = 2**31 // WIDTH + 3  # the last three rows of such a table start at or past 2**31

# Two rows of edges among four nodes, which the tests place at the position FAR.
INDPTR = torch.tensor([0, 4, 6])
INDICES = torch.tensor([3, 1, 0, 2, 2, 1], dtype=torch.int32)
BOTH_ROWS = torch.tensor([1, 0], dtype=torch.int32)


def ending_with(values, count):
    """A table of `count` rows, of which the last are `values` and the others zeros."""
    memory = np.zeros(count * values[0].nbytes, np.uint8)
    table = torch.from_numpy(memory).view(values.dtype).view(count, *values.shape[1:])
    table[-len(values) :] = values
    return table


@pytest.fixture
def far():
    """The two rows, after FAR edges that belong to none."""
    return Block.trusted(INDPTR + FAR, ending_with(INDICES, FAR + 6), num_src=4)


@pytest.fixture
def only_the_end(monkeypatch):
    """Has a kernel over many items run its last chunk alone."""

    def last_chunk(kernel, count, chunk, *args):
        args = [jit.as_array(arg) if isinstance(arg, torch.Tensor) else arg for arg in args]
        starts = range(0, count, chunk) if count < 1000 else [max(0, count - chunk)]
        for start in starts:
            kernel.serial(start, min(count, start + chunk), *args)

    monkeypatch.setattr(jit.Kernel, "__call__", last_chunk)
    for module in (cpu_dense, cpu_sparse, cpu_norm):  # these give each thread one part of the rows
        monkeypatch.setattr(module, "thread_count", lambda: 1000)


@pytest.mark.parametrize("fanout", [-1, 3])
def test_edges_are_sampled(far, fanout):
    expected = sampling.sample(INDPTR, INDICES, BOTH_ROWS, fanout, key=7)
    assert_close(sampling.sample(far.indptr, far.indices, BOTH_ROWS, fanout, key=7), expected)


def test_positions_are_sampled_and_looked_up(far):
    _, positions = sampling.sample(far.indptr, None, BOTH_ROWS, fanout=-1, key=0)
    assert sampling.look_up(far.indices, positions, torch.int64).tolist() == [2, 1, 3, 1, 0, 2]


def test_edges_become_pairs(far):
    out = torch.from_numpy(np.zeros((2, FAR + 6), np.int32))

    sources, targets = sampling.pairs(far.indptr, far.indices, first_target=5, out=out)[:, FAR:]

    assert sources.tolist() == INDICES.tolist()
    assert targets.tolist() == [5, 5, 5, 5, 6, 6]


def test_neighbours_vote_on_a_community(monkeypatch):
    """Node 0 has the neighbours 3, 2 and 3. In node 1's tie between 3 and 2, the smaller wins."""
    graph = Graph.from_csr([0, 3, 5, 5, 5], [3, 2, 3, 3, 2])
    indices = ending_with(graph.indices, FAR + 5)

    def far_block(relation, targets, fanout):
        indptr = graph.indptr[targets[0] : targets[-1] + 2] + FAR  # the targets are a run of ids
        return Block.trusted(indptr, indices, graph.num_nodes)

    monkeypatch.setattr(cpu_order, "sample_block", far_block)

    assert cpu_order.community_labels(graph).tolist() == [3, 2, 2, 3]


def test_edges_are_aggregated(far):
    x = torch.randn(4, 5)
    arguments = ("mean", None, None, torch.float32, False)

    expected = plain.aggregate(x, Block(INDPTR, INDICES, 4), *arguments)

    assert_close(cpu.aggregate(x, far, *arguments), expected)


def test_sparse_features_are_multiplied(far):
    words = SparseRows(far.indptr, far.indices, ending_with(torch.ones(6), FAR + 6), 4)
    dense = torch.tensor([[0.0, 1, 1, 0], [1, 1, 1, 1]])  # the rows 1 and 0
    weight = torch.randn(3, 4)
    grad = torch.randn(2, 3)

    assert_close(cpu_bags.multiply(words, BOTH_ROWS, weight, torch.float32), dense @ weight.T)
    assert_close(cpu_bags.multiply_back(words, BOTH_ROWS, grad), grad.T @ dense)


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_rows_are_aggregated(only_the_end, reduce):
    """The last three nodes are a graph of their own."""
    x = torch.randn(3, WIDTH)
    grad = torch.randn(3, 2 * WIDTH)
    near = Block([0, 2, 2, 3], [2, 1, 0], 3)
    expected, expected_winners = plain.aggregate(x, near, reduce, x, None, torch.float32, True)
    expected_back = plain.aggregate_backward(grad, near, reduce, expected_winners, WIDTH, True)

    block = Block.trusted(ending_with(near.indptr, ROWS + 1), near.indices + (ROWS - 3), ROWS)
    table = ending_with(x, ROWS)
    out, winners = cpu.aggregate(table, block, reduce, table, None, torch.float32, True)
    back = cpu.aggregate_backward(ending_with(grad, ROWS), block, reduce, winners, WIDTH, True)

    assert_close(out[-3:], expected)
    assert_close(back[-3:], expected_back)


def test_rows_are_activated(only_the_end):
    x = torch.randn(3, WIDTH)
    grad = torch.randn(3, WIDTH)
    table = ending_with(x, ROWS)
    dropout = Activation(0.5, 9)
    dropout_of_last_rows = dropout._replace(nodes=torch.arange(ROWS - 3, ROWS))

    out = cpu.activate(table, dropout)
    back = cpu.activate_backward(ending_with(grad, ROWS), table, 2.0)

    assert_close(out[-3:], plain.activate(x, dropout_of_last_rows))
    assert_close(back[-3:], plain.activate_backward(grad, x, 2.0))


def test_rows_are_multiplied(only_the_end):
    x = torch.randn(3, WIDTH)
    grad = torch.randn(3, WIDTH)
    weight = torch.randn(WIDTH, WIDTH) / 16
    expected = plain.activate_backward(grad, x, 2.0) @ weight

    grads = ending_with(grad, ROWS)
    arguments = {"right": weight, "paired": None, "gate": ending_with(x, ROWS), "scale": 2.0}
    dense = cpu_dense.products(grads, epilogue(WIDTH, None, None), **arguments)[0]
    sparse = cpu_sparse.products(grads, **arguments)[0]

    assert_close(dense[-3:], expected)
    assert_close(sparse[-3:], expected)


def test_rows_are_normalised(only_the_end):
    x = torch.randn(3, WIDTH, requires_grad=True)
    grad = torch.randn(3, WIDTH)
    expected = torch.nn.functional.layer_norm(x, [WIDTH]).relu()
    (expected_back,) = torch.autograd.grad(expected, x, grad)

    table = ending_with(x.detach(), ROWS)
    norm = Normalisation(torch.ones(WIDTH), torch.zeros(WIDTH), eps=1e-5, columns=None)
    passed = cpu_norm.normalise(table, norm, Activation())
    passed.rows[:-3] = 0  # the rows that were skipped have no statistics
    back = cpu_norm.normalise_backward(ending_with(grad, ROWS), passed, norm, Activation(), pull=None).x

    assert_close(passed.out[-3:], expected)
    assert_close(back[-3:], expected_back)
    assert_close(cpu_norm.column_moments(table, None)[1], x.double().sum(0))


@pytest.mark.slow
def test_a_store_is_opened_and_sampled(tmp_path):
    with store.building(tmp_path / "store") as draft:
        indices = np.lib.format.open_memmap(draft.folder / "indices.npy", "w+", np.int32, (FAR + 3,))  # a sparse file
        indices[FAR:] = [2, 1, 2]
        indices.flush()
        nothing = np.empty(0, np.int64)
        draft.save(indptr=np.array([0, FAR, FAR + 2, FAR + 3]), x=np.eye(3, dtype=np.float32), y=np.arange(3))
        draft.save(train=nothing, valid=nothing, test=nothing)

    graph = Graph.open(tmp_path / "store")
    (batch,) = BlockLoader(graph, [2], [1, 2, 0])

    assert graph.max_degree == FAR
    assert batch.n_id[batch.blocks[0].indices].tolist() == [2, 1, 2, 0, 0]
