"""Whether a kernel may stand in for a module's call, or someone would notice that the call was skipped."""

import torch
import torch_geometric.nn as pyg
from torch import nn

# Neither torch nor PyG has a public way to ask for a module's hooks.
_TORCH_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_PYG_HOOKS = tuple(
    f"_{method}_{kind}_hooks"
    for method in ("propagate", "message", "aggregate", "message_and_aggregate")
    for kind in ("forward", "forward_pre")
)
_PYG_METHODS = ("message", "aggregate", "message_and_aggregate", "update")


def being_traced(x: object = None) -> bool:
    """Whether torch is recording or transforming operations, and so would not see into a kernel."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or isinstance(x, torch.fx.Proxy)
        or torch._C._are_functorch_transforms_active()  # noqa: SLF001
    )


def being_compiled() -> bool:
    """Whether only `torch.compile` is at work. Its graph stays in this process, and so may hold our operators."""
    return (
        torch.compiler.is_compiling()
        and not torch.compiler.is_exporting()
        and not torch._C._are_functorch_transforms_active()  # noqa: SLF001
    )


def has_hooks(module: nn.Module) -> bool:
    return _has_any(module, _TORCH_HOOKS)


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
        and not _overrides_a_method(conv)
        and not _has_any(conv, _PYG_HOOKS)
        and not has_hooks(conv.aggr_module)
    )


# These two are plain loops, which `torch.compile` can follow, and which are faster than `any` for a tiny layer.
def _has_any(module: nn.Module, hook_names: tuple[str, ...]) -> bool:
    for name in hook_names:  # noqa: SIM110
        if getattr(module, name):
            return True
    return False


def _overrides_a_method(conv: pyg.SAGEConv) -> bool:
    for name in _PYG_METHODS:
        if name in conv.__dict__ or getattr(type(conv), name) is not getattr(pyg.SAGEConv, name):
            return True
    return False
