"""Positions past 2**31. The tables are untouched zeros, which take no memory, and only their ends are worked on."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from sagehop.graph import Graph, SparseRows, store
from sagehop.model.kernels import Activation, cpu, cpu_bags, cpu_dense, cpu_norm, cpu_order, cpu_sparse, plain
from sagehop.model.kernels.cpu_activation import epilogue
from sagehop.runtime.cpu import jit
from sagehop.sampler import Block, BlockLoader
from sagehop.sampler.kernels import cpu as sampling

FAR, WIDTH = 2**31 + 6, 256
ROWS = 2**31 // WIDTH + 3


def ending_with(values, count):
    table = torch.from_numpy(np.zeros(count * values[0].nbytes, np.uint8)).view(values.dtype)
    table = table.view(count, *values.shape[1:])
    table[-len(values) :] = values
    return table


@pytest.fixture
def only_the_end(monkeypatch):
    def last_chunk(kernel, count, chunk, *args):
        args = [jit.as_array(arg) if isinstance(arg, torch.Tensor) else arg for arg in args]
        for start in range(0, count, chunk) if count < 1000 else [max(0, count - chunk)]:
            kernel._body(start, min(count, start + chunk), *args)

    monkeypatch.setattr(jit.Kernel, "__call__", last_chunk)
    for module in (cpu_dense, cpu_sparse, cpu_norm):
        monkeypatch.setattr(module, "thread_count", lambda: 1000)


def test_edges():
    ends = torch.tensor([3, 1, 0, 2, 2, 1], dtype=torch.int32)
    indices, indptr = ending_with(ends, FAR + 6), torch.tensor([FAR, FAR + 4, FAR + 6])
    nodes, near = torch.tensor([1, 0], dtype=torch.int32), indptr - FAR
    for fanout in (-1, 3):
        assert_close(*(sampling.sample(*csr, nodes, fanout, 7) for csr in ((indptr, indices), (near, ends))))
    positions = sampling.sample(indptr, None, nodes, -1, 0)[1]
    assert sampling.look_up(indices, positions, torch.int64).tolist() == [2, 1, 3, 1, 0, 2]
    pairs = torch.from_numpy(np.zeros((2, FAR + 6), np.int32))
    assert sampling.pairs(indptr, indices, 5, pairs)[:, FAR:].tolist() == [ends.tolist(), [5, 5, 5, 5, 6, 6]]
    cpu_order._vote(2, 2, indptr, indices, torch.arange(4).int(), chosen := torch.zeros(2).int())
    assert chosen.tolist() == [0, 1]

    x, weight, grad = torch.randn(4, 5), torch.randn(3, 4), torch.randn(2, 3)
    arguments = "mean", None, None, torch.float32, False
    ours = cpu.aggregate(x, Block.trusted(indptr, indices, 4), *arguments)
    assert_close(ours, plain.aggregate(x, Block(near, ends, 4), *arguments))
    words = SparseRows(indptr, indices, ending_with(torch.ones(6), FAR + 6), 4)
    dense = torch.tensor([[0.0, 1, 1, 0], [1, 1, 1, 1]])
    assert_close(cpu_bags.multiply(words, nodes, weight, torch.float32), dense @ weight.T)
    assert_close(cpu_bags.multiply_back(words, nodes, grad), grad.T @ dense)


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_rows_that_are_aggregated(only_the_end, reduce):
    """The last three nodes are a graph of their own."""
    x, grad = torch.randn(3, WIDTH), torch.randn(3, 2 * WIDTH)
    near = Block([0, 2, 2, 3], [2, 1, 0], 3)
    far = Block.trusted(ending_with(near.indptr, ROWS + 1), near.indices + (ROWS - 3), ROWS)
    table = ending_with(x, ROWS)
    out, winners = cpu.aggregate(table, far, reduce, table, None, torch.float32, True)
    expected, theirs = plain.aggregate(x, near, reduce, x, None, torch.float32, True)
    assert_close(out[-3:], expected)
    back = cpu.aggregate_backward(ending_with(grad, ROWS), far, reduce, winners, WIDTH, True)
    assert_close(back[-3:], plain.aggregate_backward(grad, near, reduce, theirs, WIDTH, True))


def test_rows_that_are_multiplied_normalised_and_activated(only_the_end, monkeypatch):
    x, grad, weight = torch.randn(3, WIDTH), torch.randn(3, WIDTH), torch.randn(WIDTH, WIDTH) / 16
    table, grads, ones = ending_with(x, ROWS), ending_with(grad, ROWS), torch.ones(WIDTH)
    dropout = Activation(0.5, 9)
    nodes = torch.arange(ROWS - 3, ROWS)
    assert_close(cpu.activate(table, dropout)[-3:], plain.activate(x, dropout._replace(nodes=nodes)))
    assert_close(cpu.activate_backward(grads, table, 2.0)[-3:], gated := plain.activate_backward(grad, x, 2.0))

    arguments = {"right": weight, "paired": None, "gate": table, "scale": 2.0}
    assert_close(cpu_dense.products(grads, epilogue(WIDTH, None, None), **arguments)[0][-3:], gated @ weight)
    assert_close(cpu_sparse.products(grads, **arguments)[0][-3:], gated @ weight)

    out, rows = cpu_norm.normalise(table, None, 1e-5, ones, 0 * ones, Activation())
    expected = torch.nn.functional.layer_norm(x.requires_grad_(), [WIDTH]).relu()
    rows[:-3] = 0
    back = cpu_norm.backward(grads, 1.0, table, out, rows, None, ones, None, True)[0]
    assert_close((out[-3:], back[-3:]), (expected, torch.autograd.grad(expected, x, grad)[0]))
    assert_close(cpu_norm.moments(table)[1], x.double().sum(0))


def test_a_store(tmp_path):
    with store.building(tmp_path / "store") as draft:
        indices = np.lib.format.open_memmap(draft.folder / "indices.npy", "w+", np.int32, (FAR + 3,))  # a sparse file
        indices[FAR:] = 2, 1, 2
        indices.flush()
        nothing = np.empty(0, np.int64)
        draft.save(indptr=np.array([0, FAR, FAR + 2, FAR + 3]), x=np.eye(3, dtype=np.float32), y=np.arange(3))
        draft.save(train=nothing, valid=nothing, test=nothing)
    graph = Graph.open(tmp_path / "store")
    batch = next(iter(BlockLoader(graph, [2], [1, 2, 0])))
    assert graph.max_degree == FAR and batch.n_id[batch.blocks[0].indices].tolist() == [2, 1, 2, 0, 0]
