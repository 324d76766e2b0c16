"""Host memory that a GPU's kernels read and write in place.

It is handed out as a CUDA tensor, so every kernel and torch operation takes it as it is. Torch's own
pinned allocator is not used, as it rounds sizes up to a power of two and never gives memory back.
"""

import contextlib
import math
import mmap
import weakref

import torch
from torch import Tensor

from sagehop.runtime.errors import InputError
from sagehop.runtime.limits import free_memory

PORTABLE_AND_MAPPED = 3  # cudaHostRegister's flags


class _Region:
    """Locked pages, in the form that `torch.as_tensor` adopts. The tensor keeps this alive."""

    def __init__(self, mapping: mmap.mmap, device: torch.device) -> None:
        size = len(mapping)
        with contextlib.suppress(OSError):  # a kernel without huge pages
            mapping.madvise(mmap.MADV_HUGEPAGE)  # random reads of small rows would miss the TLB each time
        pages = torch.frombuffer(mapping, dtype=torch.uint8)
        address = pages.data_ptr()
        code = int(torch.cuda.cudart().cudaHostRegister(address, size, PORTABLE_AND_MAPPED))
        if code != 0:
            raise InputError(f"CUDA refused to pin {size / 1e9:.1f} GB of host memory, with error {code}.")
        weakref.finalize(self, _unlock, pages, device).atexit = False
        self.__cuda_array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}


def empty(*shape: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """An uninitialised tensor of `device`, whose memory is the host's."""
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return torch.empty(shape, dtype=dtype, device=device)
    free = free_memory()
    if size > free:
        raise InputError(f"A table of {size / 1e9:.1f} GB must go in host memory, where {free / 1e9:.1f} GB is free.")
    return of_mapping(mmap.mmap(-1, size, mmap.MAP_PRIVATE), device).view(dtype).view(shape)


def of_mapping(mapping: mmap.mmap, device: torch.device) -> Tensor:
    """Its bytes, as a tensor of `device`."""
    with torch.cuda.device(device):
        return torch.as_tensor(_Region(mapping, device), device=device)


def _unlock(pages: Tensor, device: torch.device) -> None:
    torch.cuda.synchronize(device)  # kernels may still be reading
    torch.cuda.cudart().cudaHostUnregister(pages.data_ptr())
