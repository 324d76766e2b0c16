"""Compiles recorded launches for GPUs that are not here, through the same path as a real launch.

    python -m tests.compile_for_cards LAUNCHES.json 80 90

It prints a JSON line for each. Triton must not be interpreting.
"""

import importlib
import json
import sys
import types

import torch
import triton
from triton.backends.compiler import GPUTarget


def compiled(launches, capability):
    triton.runtime.driver.set_active(
        types.SimpleNamespace(
            get_current_device=lambda: capability,  # Triton keeps one cache for each device
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
    )
    for module, name, kinds, constants in launches:
        args = [torch.empty(1, dtype=getattr(torch, arg["tensor"])) if isinstance(arg, dict) else arg for arg in kinds]
        kernel = getattr(importlib.import_module(module), name).compiled
        yield name, kernel.warmup(*args, grid=(1,), **constants, enable_fp_fusion=True)


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        recorded = json.load(file)
    for card in map(int, sys.argv[2:]):
        for name, binary in compiled(recorded, card):
            target = next(line for line in binary.asm["ptx"].splitlines() if line.startswith(".target"))
            print(json.dumps({"name": name, "target": target.split()[1], "bytes": len(binary.asm["cubin"])}))
