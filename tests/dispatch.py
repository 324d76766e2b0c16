"""Watching torch's operations as they run. torch has no public name for this, so its private ones are here alone."""

import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes  # noqa: PLC2701
from torch.utils._pytree import tree_leaves  # noqa: PLC2701

__all__ = ["PeakMemory", "TorchDispatchMode", "tensors_in", "unwatched"]


def unwatched():
    """A context in which no dispatch mode sees the operations."""
    return _disable_current_modes()


def tensors_in(nested):
    """The tensors among an operation's arguments or results."""
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, torch.Tensor)]


class PeakMemory(TorchDispatchMode):
    """`bytes` is the most that was alive at once, of the tensors made under it."""

    def __init__(self):
        super().__init__()
        self.bytes = 0
        self._alive = {}  # each storage's size, by its address

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        out = func(*args, **(kwargs or {}))
        input_addresses = {tensor.untyped_storage().data_ptr() for tensor in tensors_in((args, kwargs))}
        for tensor in tensors_in(out):
            storage = tensor.untyped_storage()
            address = storage.data_ptr()
            if address not in input_addresses:
                self._alive[address] = storage.nbytes()
                weakref.finalize(storage, self._alive.pop, address, None)
        self.bytes = max(self.bytes, sum(self._alive.values()))
        return out
