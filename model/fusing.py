"""Whether a kernel may stand in for a module's call, or someone would notice that the call was skipped."""

import operator

import torch
import torch_geometric.nn as pyg
from torch import nn

# Neither torch nor PyG has a public way to ask for a module's hooks.
_TORCH_HOOKS = operator.attrgetter("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_PYG_HOOKS = operator.attrgetter(
    *(
        f"_{method}_{kind}_hooks"
        for method in ("propagate", "message", "aggregate", "message_and_aggregate")
        for kind in ("forward", "forward_pre")
    )
)
_PYG_METHOD_NAMES = ("message", "aggregate", "message_and_aggregate", "update")
_PYG_METHODS = operator.attrgetter(*_PYG_METHOD_NAMES)


def being_traced(x: object = None) -> bool:
    """Whether torch is recording or transforming operations, and so would not see into a kernel."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or isinstance(x, torch.fx.Proxy)
        or torch._C._are_functorch_transforms_active()  # noqa: SLF001
    )


def has_hooks(module: nn.Module) -> bool:
    return any(_TORCH_HOOKS(module))


def is_plain_linear(linear: pyg.Linear, in_channels: int) -> bool:
    """Whether `linear`'s weights say all that it does. A lazy one first gets its width, as a call would give it."""
    if type(linear) is not pyg.Linear:
        return False
    if hasattr(linear, "_hook"):  # that of PyG's which would give it the width
        linear.initialize_parameters(linear, (torch.empty(0, in_channels),))
    return not has_hooks(linear)


def passes_plain_messages(conv: pyg.SAGEConv) -> bool:
    """Whether message passing is that of PyG's `SAGEConv`, with nothing hooked or overridden."""
    propagate_module = getattr(conv.propagate, "__module__", None) or ""
    is_generated = propagate_module.endswith("_propagate")  # PyG writes one for each class
    return (
        conv.flow == "source_to_target"
        and conv.node_dim in (0, -2)
        and not conv.explain
        and (is_generated or propagate_module == pyg.MessagePassing.__module__)
        and vars(conv).keys().isdisjoint(_PYG_METHOD_NAMES)
        and _PYG_METHODS(type(conv)) == _PYG_METHODS(pyg.SAGEConv)
        and not any(_PYG_HOOKS(conv))
        and not has_hooks(conv.aggr_module)
    )
