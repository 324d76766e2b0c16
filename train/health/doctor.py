"""Whether this machine is fit to train, and what to do where it is not."""

import shutil
import subprocess
from collections.abc import Iterator
from typing import NamedTuple

import psutil
import torch

from sagehop.runtime import limits
from sagehop.runtime.cpu.jit import thread_count
from sagehop.runtime.cuda import devices
from sagehop.runtime.disk.files import cache_folder, is_writable
from sagehop.train.health import self_test
from sagehop.train.health.trial import Trial
from sagehop.train.machine import hardware, triton_version, versions
from sagehop.train.placement import gigabytes

OF_KIND = {"plain": "", "typed": ", with types and time", "links": ", for links"}


class Finding(NamedTuple):
    """`fix` is given only for what would stop or slow a job on this machine."""

    topic: str
    fact: str
    fix: str | None = None


def examine() -> Iterator[Finding]:
    """The findings, each as soon as it is known."""
    for name, version in versions().items():
        yield Finding(name, version)
    yield Finding("triton", triton_version())
    yield Finding("cpu", hardware(torch.device("cpu"))["cpu"])
    yield Finding("threads", f"{thread_count()} in use, {limits.cpu_limit()} allowed, of {psutil.cpu_count()}")
    total = psutil.virtual_memory().total
    yield Finding("memory", f"{gigabytes(limits.free_memory())} free within this job's limits, of {gigabytes(total)}")
    fix = "It cannot be written, so kernels compile at every start. Set SAGEHOP_CACHE to a writable folder."
    yield Finding("cache", str(cache_folder()), None if is_writable(cache_folder()) else fix)
    yield _try(torch.device("cpu"), Trial())

    driver = _driver()
    yield Finding("driver", driver or "nvidia-smi finds none")
    if not torch.cuda.is_available():
        reason = devices.why_no_gpu()
        if driver:
            yield Finding("gpu", "not usable", reason)
        else:
            yield Finding("gpu", f"none. If there is one: {reason}")
        return
    yield Finding("cuda", str(torch.version.cuda))
    for index in range(torch.cuda.device_count()):
        yield from examine_gpu(torch.device("cuda", index))


def examine_gpu(device: torch.device) -> Iterator[Finding]:
    gpu = torch.cuda.get_device_properties(device)
    has_bf16 = gpu.major >= devices.BF16_CAPABILITY
    facts = f"{gpu.name}, {gigabytes(gpu.total_memory)}, capability {gpu.major}.{gpu.minor}"
    yield Finding(str(device), f"{facts}, {'with' if has_bf16 else 'no'} bf16")
    trials = [Trial(), Trial(placement="host"), Trial(kind="typed"), Trial(kind="links")]
    if has_bf16:
        trials.append(Trial("bf16"))
    for trial in trials:
        finding = _try(device, trial)
        yield finding
        if finding.fix and trial == Trial():  # the others would only repeat it
            return


def _driver() -> str | None:
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=driver_version,name", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return "; ".join(answer.stdout.strip().splitlines()) if answer.returncode == 0 else None


def _try(device: torch.device, trial: Trial) -> Finding:
    """The self-test that `fit` and `predict` go by, run afresh."""
    topic = f"kernels on {device}"
    label = trial.precision + OF_KIND[trial.kind] + (", from host memory" if trial.placement == "host" else "")
    failure = self_test.examine(device, trial)
    return Finding(topic, f"failed in {label}", failure) if failure else Finding(topic, f"ok in {label}")
