"""Making a model's layers with the user's own function, and refusing those that we could not serve exactly."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor, nn

from sagehop.model.layers.probe import FEW_TARGETS, agree, few_targets, probing, tiny_graph, with_fixed_weights
from sagehop.model.layers.traits import traits_of
from sagehop.runtime import InputError
from sagehop.runtime.process.generators import seeded

MakeConv = Callable[[int, int], nn.Module]  # from in_channels and out_channels

EXAMPLE = "conv=lambda in_channels, out_channels: GATConv(in_channels, out_channels)"
TRIAL_PASSES = 3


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

    name = type(conv).__name__
    width = traits_of(conv, in_channels).out_channels
    if width != out_channels:
        raise InputError(
            f"{name} gives {width} channels where out_channels is {out_channels}. "
            "With several attention heads, pass concat=False."
        )
    with probing():
        if not _is_local(conv, in_channels):
            raise InputError(
                f"In evaluation, {name}'s output for a node is random, or changes with the other nodes in its batch, "
                "so it has no exact predictions. A layer may read only a target and its own neighbours."
            )
        if not _saves_all_its_state(conv, in_channels):
            raise InputError(
                f"{name} changes as it trains in a way that its state_dict does not hold, so it could be neither "
                "saved nor resumed. Keep that state in a buffer."
            )
    return conv


def _is_local(conv: nn.Module, in_channels: int) -> bool:
    """Whether a target's output is the same when other targets and their sources are left out."""
    twin = with_fixed_weights(conv)
    return agree(few_targets(in_channels).run(twin), tiny_graph(in_channels).run(twin)[FEW_TARGETS])


def _saves_all_its_state(conv: nn.Module, in_channels: int) -> bool:
    """Whether, after some passes in training mode, a fresh copy with the same `state_dict` behaves alike."""
    probe = tiny_graph(in_channels)
    trained = with_fixed_weights(conv).train()
    for _ in range(TRIAL_PASSES):
        probe.run(trained)
    restored = with_fixed_weights(conv)
    restored.load_state_dict(trained.state_dict())

    def output(module: nn.Module, training: bool) -> Tensor:
        with seeded(0):
            return probe.run(module.train(training))

    return all(agree(output(restored, training), output(trained, training)) for training in (False, True))
