"""A batch whose last nodes have no edges takes two products, and gives what one would."""

from unittest import mock

import pytest
import torch
from torch.testing import assert_close

from sagehop.model import GraphSAGE
from sagehop.model.layers import edgeless
from tests.model.comparing import assert_same, twin_convs, twin_models


@pytest.fixture
def edge_index():
    return torch.stack([torch.randint(90, (150,)), torch.randint(21, (150,))]).unique(dim=1)


@pytest.fixture
def split(monkeypatch):
    """Counts the outputs that are made in two parts, which even tiny input now is."""
    monkeypatch.setattr("sagehop.model.conv.TINY", 0)
    monkeypatch.setattr(edgeless, "LEAST_ROWS", 0)
    monkeypatch.setattr(edgeless, "TwoProducts", mock.Mock(wraps=edgeless.TwoProducts))
    return edgeless.TwoProducts


@pytest.mark.parametrize("options", [{}, {"aggr": "max", "bias": False}, {"project": True, "normalize": True}], ids=str)
@pytest.mark.parametrize("share_of_zeros", [0, 0.95])
def test_a_layer_matches_pygs(edge_index, split, options, share_of_zeros):
    ours, theirs = twin_convs((9, 20), 5, **options)
    x_dst = torch.randn(70, 20) * (torch.rand(70, 20) >= share_of_zeros)

    assert_same(ours, theirs, [torch.randn(90, 9), x_dst], lambda conv, *pair: conv(pair, edge_index))
    assert split.call_count == 1


@pytest.mark.parametrize(("norm", "splits"), [(None, 3), ("batch_norm", 1)])
def test_a_model_matches_pygs(edge_index, split, norm, splits):
    ours, theirs = twin_models(3, norm=norm)

    assert_same(ours, theirs, [torch.randn(90, 9)], lambda model, x: model(x, edge_index))
    assert split.call_count == splits


def test_dropout_still_follows_the_node(edge_index, split, monkeypatch):
    model = GraphSAGE(9, 16, 2, dropout=0.5)
    x = torch.randn(90, 9)

    in_two_parts = model(x, edge_index, dropout_key=(1, 2))
    monkeypatch.setattr(edgeless, "LEAST_ROWS", 1000)

    assert_close(in_two_parts, model(x, edge_index, dropout_key=(1, 2)))
    assert split.call_count == 2
