"""Making a model's layers with the user's own function, and refusing those that exact inference could not serve."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from sagehop.model.layers import probing
from sagehop.model.modes import evaluating
from sagehop.runtime import InputError

MakeConv = Callable[[int, int], nn.Module]  # from in_channels and out_channels

EXAMPLE = "conv=lambda in_channels, out_channels: GATConv(in_channels, out_channels)"


def build_convs(make_conv: MakeConv, widths: Sequence[int]) -> list[nn.Module]:
    """A layer from each width to the next, with its lazy weights made and its traits found."""
    if isinstance(make_conv, nn.Module) or not callable(make_conv):
        given = type(make_conv).__name__
        raise InputError(f"conv must be a function that makes each layer, such as {EXAMPLE}, not a {given}.")
    if widths[0] < 0:
        raise InputError("With conv, in_channels must be given, and cannot be -1.")
    return [_build(make_conv, in_channels, out_channels) for in_channels, out_channels in pairwise(widths)]


def _build(make_conv: MakeConv, in_channels: int, out_channels: int) -> nn.Module:
    call = f"conv({in_channels}, {out_channels})"
    try:
        conv = make_conv(in_channels, out_channels)
    except TypeError as error:
        raise InputError(f"{call} failed: {error}. It gets two widths, as in {EXAMPLE}.") from error
    if not isinstance(conv, nn.Module):
        raise InputError(f"{call} must return a torch module, as in {EXAMPLE}, not a {type(conv).__name__}.")

    probe = probing.tiny_graph(conv, in_channels)
    with evaluating(conv), torch.no_grad(), torch.autocast(probe.x.device.type, enabled=False):
        _check_output(conv, probe, out_channels)
        if not probing.is_local(conv, probe):
            raise InputError(
                f"In evaluation, {type(conv).__name__}'s output for a node is random, or changes with the other nodes "
                "in its batch, so it has no exact predictions. A layer may read only a target and its own neighbours."
            )
        sums = probing.find_sums(conv, probe)
        edge_elements = probing.bytes_of_each(conv, in_channels).edge // torch.float32.itemsize
    for name, value in conv.state_dict().items():
        if not isinstance(value, Tensor):
            raise InputError(f"{type(conv).__name__}'s state has {name}, which is no tensor, and could not be saved.")
    setattr(conv, probing.TRAITS, probing.Traits(sums, edge_elements))
    return conv


def _check_output(conv: nn.Module, probe: probing.Probe, out_channels: int) -> None:
    name = type(conv).__name__
    try:
        out = probe.run(conv)
    except Exception as error:  # the user's code may raise anything
        raise InputError(
            f"{name} must be a bipartite layer, which is called as conv((x_src, x_dst), edge_index). With "
            f"{probe.x.size(1)} channels, that call raised {type(error).__name__}: {error}"
        ) from error
    if not isinstance(out, Tensor) or out.dim() != 2 or len(out) != probe.num_dst:
        found = f"the shape {tuple(out.shape)}" if isinstance(out, Tensor) else f"a {type(out).__name__}"
        raise InputError(f"{name} must return a row for each of its {probe.num_dst} targets, but gave {found}.")
    if out.size(1) != out_channels:
        raise InputError(
            f"{name} gives {out.size(1)} channels where out_channels is {out_channels}. "
            "With several attention heads, pass concat=False."
        )
