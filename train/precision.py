"""What the setting `precision` means on a device."""

from contextlib import AbstractContextManager
from typing import NamedTuple

import torch

from sagehop.runtime import backends
from sagehop.runtime.process.precision import matmul_precision


def dtype_of(precision: str) -> torch.dtype:
    """The type of features and activations."""
    return torch.bfloat16 if precision == "bf16" else torch.float32


class Precision(NamedTuple):
    name: str
    device: torch.device

    def products(self) -> AbstractContextManager[None]:
        """For both passes."""
        return matmul_precision(tf32=self.name == "tf32" and backends.is_gpu(self.device))

    def autocast(self) -> torch.autocast:
        """For the forward pass. It keeps no cache, which a CUDA graph's capture forbids."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.name == "bf16", cache_enabled=False)
