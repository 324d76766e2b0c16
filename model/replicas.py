"""Second modules around a model's own weights, so that one use can change a module and no other use sees it."""

from typing import TypeVar

from torch import nn

M = TypeVar("M", bound=nn.Module)


def replica(module: M, /, **children: nn.Module) -> M:
    """A module with the same weights, buffers, hooks and children, but for those given."""
    twin = object.__new__(type(module))  # `copy.copy` refuses a parametrised module
    vars(twin).update(vars(module))
    vars(twin)["_modules"] = {**module._modules, **children}
    vars(twin).pop("_compiled_call_impl", None)  # it would call the original
    return twin


def evaluating(module: M) -> M:
    """A replica that is in evaluation mode throughout, whatever another thread does with the original's mode."""
    if any(map(nn.parameter.is_lazy, module.parameters(recurse=False))):
        return module  # a lazy linear layer has no mode, and must itself learn its width
    children = {name: evaluating(child) for name, child in module._modules.items() if child is not None}
    twin = replica(module, **children)
    twin.training = False
    return twin
