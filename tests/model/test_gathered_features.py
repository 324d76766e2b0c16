"""Passing `x[batch.n_id]` for `x` is refused, even when the batch reaches every node and the shape cannot tell."""

import pytest
import torch
from torch.testing import assert_close

from sagehop.graph import SparseRows
from sagehop.model import GraphSAGE
from sagehop.runtime import InputError
from sagehop.sampler import BlockLoader

TABLES = {
    "the graph's": lambda x: x,
    "a copy": torch.clone,
    "bf16": lambda x: x.bfloat16(),
    "standardised": lambda x: (x - x.mean(0)) / x.std(0) + 5,
    "squashed": torch.sigmoid,
    "learned": lambda x: torch.nn.Parameter(torch.randn_like(x)),
}


def batch_of_every_node(graph, shuffle):
    return next(iter(BlockLoader(graph, [-1], shuffle=shuffle)))


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("seeds", [torch.arange(60).flip(0), [1, 0, *range(2, 60)]], ids=["reversed", "swapped"])
def test_gathered_features_are_refused_and_the_whole_table_is_taken(awkward, name, seeds):
    x = TABLES[name](awkward.x)
    batch = next(iter(BlockLoader(awkward, [-1, -1], seeds)))
    model = GraphSAGE(9, 4, 2).to(x.dtype)
    assert len(batch.n_id) == awkward.num_nodes

    with pytest.raises(InputError, match=r"not graph.x\[batch.n_id\]"):
        model(x[batch.n_id], batch)
    assert_close(model(x, batch), model(x, awkward)[batch.seeds])


@pytest.mark.parametrize("change", [lambda x: 1 - x, torch.square, lambda x: x @ torch.randn(9, 9)])
def test_any_other_function_of_the_features_is_refused_when_gathered(awkward, change):
    batch = batch_of_every_node(awkward, shuffle=True)

    with pytest.raises(InputError, match="reaches every node"):
        GraphSAGE(9, 4, 1)(change(awkward.x)[batch.n_id], batch)


def test_gathered_sparse_features_are_refused_too(awkward):
    graph = awkward.with_features(SparseRows.from_matrix(awkward.x))
    model = GraphSAGE(9, 4, 1)
    batch = batch_of_every_node(graph, shuffle=True)

    for gathered in (graph.x[batch.n_id], graph.x.take(batch.n_id)):
        with pytest.raises(InputError, match="reaches every node"):
            model(gathered, batch)
    assert_close(model(graph.x.to_dense(), batch), model(graph.x, batch))


def test_an_unrelated_table_is_taken_until_n_id_could_have_gathered_it(awkward):
    x = torch.randn(60, 5)
    model = GraphSAGE(5, 4, 1)
    shuffled = batch_of_every_node(awkward, shuffle=True)
    in_order = batch_of_every_node(awkward, shuffle=False)
    expected = model(x, awkward)

    assert_close(model(x, shuffled), expected[shuffled.seeds])
    assert_close(model(x[in_order.n_id], in_order), expected)
    with pytest.raises(InputError, match="reaches every node"):
        model(x[shuffled.n_id], shuffled)
