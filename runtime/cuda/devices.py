"""Choosing a GPU, and what it and its software can do."""

import functools
import importlib.util
import os
import re
import shutil
import sysconfig
from pathlib import Path

import torch

from sagehop.runtime.errors import InputError
from sagehop.runtime.limits import MAPS
from sagehop.runtime.splitmix import StepKey, draw_each, signed

BF16_CAPABILITY = 8
KERNEL_MODULE = Path("/proc/driver/nvidia/version")


def choose(name: str, near: torch.device) -> torch.device:
    """The device that auto, cpu or cuda means. Among GPUs, the one that the data is on, else the current one."""
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError(f"The device cuda was asked for, but {why_no_gpu()}")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    return near if near.type == "cuda" else torch.device("cuda", torch.cuda.current_device())


def why_no_gpu() -> str:
    """The cause and its fix, for when torch has no CUDA device."""
    if not torch.version.cuda:
        return f"torch {torch.__version__} is a CPU build. Install a CUDA build: pip install --force-reinstall torch"
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        return f"torch sees no GPU, and CUDA_VISIBLE_DEVICES is '{visible}'. Name a GPU in it, or unset it."
    return (
        f"torch sees no GPU. Check that nvidia-smi lists one, that its driver supports CUDA {torch.version.cuda}, "
        "and that a container was started with --gpus."
    )


def driver() -> str:
    """The kernel module's version, and the path of the CUDA library in use, whose name holds its version.

    CUDA must have started. Torch gives neither version, and nvidia-smi would slow every start.
    """
    libraries = re.findall(r"/\S*/libcuda\.so\S*", MAPS.read_text())
    module = KERNEL_MODULE.read_text().splitlines()[:1] if KERNEL_MODULE.exists() else []  # WSL has none
    return "; ".join([*module, *sorted(set(libraries))])


def missing_for_triton() -> list[str]:
    """What Triton needs at run time and cannot find, each with its fix."""
    missing = []
    if importlib.util.find_spec("triton") is None:
        missing.append("Triton is not installed: pip install triton.")
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        missing.append("Triton needs a C compiler: install gcc, or set CC to one.")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        missing.append("Triton needs Python's headers: install python3-dev, or its like.")
    return missing


@functools.cache
def require_triton(device: torch.device) -> None:
    """Run one tiny kernel, so that a broken set-up is one clear error."""
    try:
        from sagehop.runtime.cuda import triton_hashing

        key = int(triton_hashing.as_tensor(StepKey(3, torch.full((1,), 5, device=device), 7)))
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton raises whatever its compiler, the linker or the driver does
        cause = " ".join(missing_for_triton()) or f"{type(error).__name__}: {error}"
        raise InputError(f"The GPU's kernels cannot run. {cause} See sagehop doctor, or use --device cpu.") from error
    if key != signed(draw_each(3, 5, 7)):
        raise InputError("A test kernel gave a wrong result on the GPU. See sagehop doctor, or use --device cpu.")


def has_bf16(device: torch.device) -> bool:
    return torch.cuda.get_device_capability(device)[0] >= BF16_CAPABILITY


def require_bf16(device: torch.device) -> None:
    if not has_bf16(device):
        major, minor = torch.cuda.get_device_capability(device)
        raise InputError(
            f"The {torch.cuda.get_device_name(device)} has no bf16: its compute capability is {major}.{minor}, and "
            "bf16 needs 8.0. Use --precision fp32."
        )


def free_memory(device: torch.device, enough: float = float("inf")) -> int:
    """Bytes that this process can still allocate. Torch's cache is given up only if there are not `enough`."""
    if _uncached_free(device) < enough:
        torch.cuda.empty_cache()
    return _uncached_free(device)


def _uncached_free(device: torch.device) -> int:
    free, total = torch.cuda.mem_get_info(device)
    allowed = int(total * torch.cuda.get_per_process_memory_fraction(device))
    return max(0, min(free, allowed - torch.cuda.memory_reserved(device)))
