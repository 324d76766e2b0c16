"""What a result was measured with."""

import platform
import re
from pathlib import Path

import numba
import numpy as np
import psutil
import torch
import torch_geometric

import sagehop
from sagehop.runtime.cpu.jit import thread_count
from sagehop.runtime.disk.manifest import Json


def versions() -> dict[str, str]:
    modules = (sagehop, torch, torch_geometric, numba, np)
    return {"python": platform.python_version(), **{module.__name__: str(module.__version__) for module in modules}}


def triton_version() -> str:
    """From the module, as torch's builds bring it under several names."""
    try:
        import triton
    except ImportError:
        return "not installed"
    return str(triton.__version__)


def hardware(device: torch.device) -> Json:
    cpuinfo = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "cpu": name[1] if name else platform.machine(),
        "threads": thread_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
    }
