"""Every order in which the SAGE layer can be computed gives PyG's output and gradients."""

import pytest
import torch
from torch.testing import assert_close

from sagehop.graph import SparseRows
from sagehop.graph.types import EDGE
from sagehop.model.layers.general import Densified
from sagehop.model.layers.neighbourhood import Neighbourhood
from sagehop.model.layers.sage import FusedSAGE, MultiplyFirst, Premultiplied, SparseSAGE
from sagehop.model.tables import as_table
from sagehop.sampler import Block
from sagehop.sampler.hop import sample_block
from tests.model.comparing import SEEDS, gradients, twin_convs

IN_CHANNELS = 9
OUT_CHANNELS = 4
CLOSE = {"atol": 1e-4, "rtol": 1e-4}

LINEAR = [{"aggr": "mean"}, {"aggr": "sum"}, {"bias": False}]
COMMUTING = [{"project": True}, {"normalize": True}, {"root_weight": False}]  # but not linear
MAX = [{"aggr": "max"}, {"aggr": "max", "project": True}]


def dense_layer(conv):
    return conv.as_layer(IN_CHANNELS, sparse_input=False)


@pytest.fixture
def x(awkward):
    return awkward.x.relu()  # half zeros


@pytest.fixture(params=["whole graph", "seeds"])
def neighbourhood(request, awkward):
    """All the edges into some targets: those that are the input's first rows, or those that name their rows."""
    if request.param == "whole graph":
        return Neighbourhood({EDGE: Block(awkward.indptr, awkward.indices, awkward.num_nodes)})
    seeds = torch.tensor(SEEDS, dtype=torch.int32)
    return Neighbourhood({EDGE: sample_block(awkward.relation, seeds)}, rows=seeds, nodes=seeds)


def output_of(layer, features, neighbourhood):
    return layer.update(layer.messages(as_table(features)), neighbourhood).compute()


def pygs_output(conv, x, graph, neighbourhood):
    out = conv(x, graph.to_pyg().edge_index)
    return out if neighbourhood.rows is None else out[neighbourhood.rows]


def assert_is_pygs(out, ours, expected, theirs):
    assert_close(out, expected, **CLOSE)
    assert_close(gradients(out, ours), gradients(expected, theirs), **CLOSE)


@pytest.mark.parametrize("options", LINEAR + COMMUTING + MAX, ids=str)
def test_aggregating_first(awkward, x, neighbourhood, options):
    ours, theirs = twin_convs(IN_CHANNELS, OUT_CHANNELS, **options)
    layer = dense_layer(ours)

    out = output_of(layer, x, neighbourhood)

    assert type(layer) is FusedSAGE
    assert_is_pygs(out, ours, pygs_output(theirs, x, awkward, neighbourhood), theirs)


@pytest.mark.parametrize("options", LINEAR + COMMUTING, ids=str)
def test_multiplying_first(awkward, x, neighbourhood, options):
    ours, theirs = twin_convs(IN_CHANNELS, OUT_CHANNELS, **options)
    layer = MultiplyFirst(dense_layer(ours).weights)

    out = output_of(layer, x, neighbourhood)

    assert_is_pygs(out, ours, pygs_output(theirs, x, awkward, neighbourhood), theirs)


@pytest.mark.parametrize("options", LINEAR + COMMUTING + MAX, ids=str)
def test_sparse_input_stays_sparse_only_for_linear_weights(awkward, x, neighbourhood, options):
    ours, theirs = twin_convs(IN_CHANNELS, OUT_CHANNELS, **options)
    layer = ours.as_layer(IN_CHANNELS, sparse_input=True)

    out = output_of(layer, SparseRows.from_matrix(x), neighbourhood)

    assert type(layer) is (SparseSAGE if options in LINEAR else Densified)
    assert_is_pygs(out, ours, pygs_output(theirs, x, awkward, neighbourhood), theirs)


@pytest.mark.parametrize("neighbourhood", ["seeds"], indirect=True)
@pytest.mark.parametrize("options", LINEAR, ids=str)
@torch.no_grad()
def test_premultiplied_messages_serve_one_chunk_after_another(awkward, x, neighbourhood, options):
    ours, theirs = twin_convs(IN_CHANNELS, OUT_CHANNELS, **options)
    expected = pygs_output(theirs, x, awkward, neighbourhood)
    layer = dense_layer(ours).narrowed()

    messages = layer.messages(as_table(x))

    assert type(layer) is Premultiplied
    assert messages.sources.width == messages.roots.width == OUT_CHANNELS
    for _ in range(2):
        assert_close(layer.update(messages, neighbourhood).compute(), expected, **CLOSE)


@pytest.mark.parametrize("options", COMMUTING + MAX, ids=str)
def test_only_linear_weights_are_premultiplied(options):
    ours, _ = twin_convs(IN_CHANNELS, OUT_CHANNELS, **options)

    assert dense_layer(ours).narrowed() is None


@pytest.mark.parametrize("options", [{"aggr": "mean"}, {"aggr": "sum"}, {"project": True}, *MAX], ids=str)
def test_the_two_parts_of_a_cut_make_the_layer(awkward, x, neighbourhood, options):
    ours, theirs = twin_convs(IN_CHANNELS, OUT_CHANNELS, **options)
    cut = dense_layer(ours).cut_before_product()
    operands = cut.operands.fastest_for(neighbourhood.size)

    aggregates, roots = output_of(operands, x, neighbourhood).split(IN_CHANNELS, dim=1)
    out = aggregates @ cut.neighbour_weight.T + roots @ cut.root_weight.T + cut.bias

    assert_is_pygs(out, ours, pygs_output(theirs, x, awkward, neighbourhood), theirs)


@pytest.mark.parametrize("options", [{"bias": False}, {"root_weight": False}, {"normalize": True}], ids=str)
def test_a_layer_that_does_not_end_in_the_whole_product_has_no_cut(options):
    ours, _ = twin_convs(IN_CHANNELS, OUT_CHANNELS, **options)

    assert dense_layer(ours).cut_before_product() is None
