"""What the setting `precision` means on a device."""

from contextlib import AbstractContextManager
from typing import NamedTuple

import torch

from sagehop.model.kernels.cpu_dense import BF16_PAIRS
from sagehop.runtime import backends
from sagehop.runtime.cuda import devices
from sagehop.runtime.process.precision import matmul_precision
from sagehop.train.config import Config


def chosen_precision(config: Config, near: torch.device) -> str:
    """What auto means on the job's device. `near` is the graph's."""
    if config.precision != "auto":
        return config.precision
    if config.device == "cuda" and not torch.cuda.is_available():  # a dry run, for a GPU that is not here
        return "bf16"
    device = devices.choose(config.device, near)
    has_bf16 = devices.has_bf16(device) if backends.is_gpu(device) else BF16_PAIRS
    return "bf16" if has_bf16 else "fp32"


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
