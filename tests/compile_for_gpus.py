"""Compiles recorded launches for a GPU that is not here, through the same path as a real launch.

    python -m tests.compile_for_gpus LAUNCHES.json 80

The number is a compute capability. It prints a JSON line for each launch. Triton must not be interpreting.
"""

import importlib
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

WARP_SIZE = 32


def target_a_gpu(capability):
    driver = SimpleNamespace(
        get_current_device=lambda: capability,  # Triton keeps one cache for each device
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, WARP_SIZE),
    )
    triton.runtime.driver.set_active(driver)


def as_argument(recorded):
    """A tensor was recorded as its type alone, which is all that the compiler needs."""
    if isinstance(recorded, dict):
        return torch.empty(1, dtype=getattr(torch, recorded["tensor"]))
    return recorded


def main(launches_file, capability):
    target_a_gpu(int(capability))
    for module, name, arguments, constants in json.loads(Path(launches_file).read_text()):
        kernel = getattr(importlib.import_module(module), name).compiled
        binary = kernel.warmup(*map(as_argument, arguments), grid=(1,), **constants, enable_fp_fusion=True)
        directive = next(line for line in binary.asm["ptx"].splitlines() if line.startswith(".target"))
        print(json.dumps({"name": name, "target": directive.split()[1], "bytes": len(binary.asm["cubin"])}))


if __name__ == "__main__":
    main(*sys.argv[1:])
