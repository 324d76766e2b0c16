"""The hashed dropout masks, under chi-squared tests."""

import itertools

import pytest
import torch
from scipy.stats import chi2
from torch.testing import assert_close

from sagehop.model import ops
from sagehop.model.kernels import Activation, cpu
from sagehop.runtime.hashing import Purpose, derive

ALPHA = 1e-4  # the significance level
NODES = 20_000


def dropped_ones(rate, width, step=0, layer=0, seed=0, nodes=None):
    ones = torch.ones(NODES if nodes is None else len(nodes), width)
    return ops.activate(ones, Activation(rate, derive(Purpose.DROPOUT, seed, step, layer), nodes))


def p_value(scores):
    """The chance that independent standard normal scores would have a larger sum of squares than these."""
    return chi2.sf(float(scores.square().sum()), scores.numel())


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_is_uniform_and_every_pair_of_channels_is_independent(rate):
    width = 256
    out = dropped_ones(rate, width)

    assert out.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    standardised = ((out == 0).double() - rate) / (rate * (1 - rate)) ** 0.5
    by_channel = standardised.sum(0) / NODES**0.5
    by_node = standardised.sum(1) / width**0.5
    one, other = torch.triu_indices(width, width, offset=1)
    by_pair = (standardised.T @ standardised)[one, other] / NODES**0.5
    assert ALPHA < p_value(by_channel) < 1 - ALPHA
    assert ALPHA < p_value(by_node) < 1 - ALPHA
    assert ALPHA < p_value(by_pair) < 1 - ALPHA
    assert p_value(by_pair.abs().max()) > ALPHA / len(by_pair)


def test_dropout_is_independent_over_steps_layers_seeds_and_nodes():
    def signs(**key):
        return dropped_ones(0.5, 64, **key) - 1

    first = signs()
    of_other_nodes = [first.roll(1, dims=0), first.roll(256, dims=0)]
    masks = [first, signs(step=1), signs(layer=1), signs(seed=1), *of_other_nodes]

    for one, other in itertools.combinations(masks, 2):
        assert p_value(one.T @ other / NODES**0.5) > ALPHA


def test_dropout_follows_the_node_on_every_backend(backend):
    nodes = torch.tensor([NODES - 1, 3, 3], dtype=torch.int32)
    of_every_node = cpu.activate(torch.ones(NODES, 50), Activation(0.3, derive(Purpose.DROPOUT, 0, 0, 0)))

    assert_close(dropped_ones(0.3, 50, nodes=nodes), of_every_node[nodes])
