"""Evaluation mode for a while, on a model that threads may share."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from sagehop.runtime.process import forking

_lock = forking.new_lock()
_users: Counter[nn.Module] = Counter()
_was_training: dict[nn.Module, bool] = {}  # before the first of its users came


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Each module gets its own mode back when the last thread leaves."""
    modules = list(model.modules())
    with _lock:
        for module in modules:
            _was_training.setdefault(module, module.training)
        _users.update(modules)
    try:
        model.eval()
        yield
    finally:
        with _lock:
            _users.subtract(modules)
            for module in modules:
                if _users[module] == 0:
                    del _users[module]
                    module.training = _was_training.pop(module)
