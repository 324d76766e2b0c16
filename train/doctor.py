"""Whether this machine is fit to train, and what to do where it is not."""

import importlib.metadata
import shutil
import subprocess
from collections.abc import Iterator
from typing import NamedTuple

import psutil
import torch

from sagehop.graph import Graph
from sagehop.model import GraphSAGE
from sagehop.runtime import cards, limits
from sagehop.runtime.files import cache_folder, is_writable
from sagehop.runtime.jit import thread_count
from sagehop.sampler import BlockLoader
from sagehop.train.machine import hardware, versions
from sagehop.train.placement import gigabytes


class Finding(NamedTuple):
    """`fix` is given only for what would stop or slow a job on this machine."""

    topic: str
    fact: str
    fix: str | None = None


def examine() -> Iterator[Finding]:
    """The findings, each as soon as it is known."""
    for name, version in versions().items():
        yield Finding(name, version)
    triton = next((found.version for found in importlib.metadata.distributions(name="triton")), "not installed")
    yield Finding("triton", triton)
    yield Finding("cpu", hardware(torch.device("cpu"))["cpu"])
    yield Finding("threads", f"{thread_count()} in use, {limits.cpu_limit()} allowed, of {psutil.cpu_count()}")
    total = psutil.virtual_memory().total
    yield Finding("memory", f"{gigabytes(limits.free_memory())} free within this job's limits, of {gigabytes(total)}")
    fix = "It cannot be written, so kernels compile at every start. Set SAGEHOP_CACHE to a writable folder."
    yield Finding("cache", str(cache_folder()), None if is_writable(cache_folder()) else fix)
    yield _try_kernels(torch.device("cpu"))

    driver = _driver()
    yield Finding("driver", driver or "nvidia-smi finds none")
    if not torch.cuda.is_available():
        reason = cards.why_no_gpu()
        yield Finding("gpu", "not usable", reason) if driver else Finding("gpu", f"none. If there is one: {reason}")
        return
    yield Finding("cuda", str(torch.version.cuda))
    for index in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(index)
        bf16 = "with" if card.major >= cards.BF16_CAPABILITY else "no"
        facts = f"{card.name}, {gigabytes(card.total_memory)}, capability {card.major}.{card.minor}, {bf16} bf16"
        yield Finding(f"cuda:{index}", facts)
        yield _try_kernels(torch.device("cuda", index))


def _driver() -> str | None:
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=driver_version,name", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return "; ".join(answer.stdout.strip().splitlines()) if answer.returncode == 0 else None


def _try_kernels(device: torch.device) -> Finding:
    """Sample and apply one layer on three nodes, beside the same in float64, which plain torch computes."""
    topic = f"kernels on {device}"
    graph = Graph.from_csr([0, 2, 3, 3], [1, 2, 0], x=torch.arange(12).view(3, 4) / 8)
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]), cards.products(tf32=False):
            model = GraphSAGE(4, 4, 1)
            expected = model.double()(graph.x.double(), graph).float()
            graph = graph.to(device)
            out = model.float().to(device)(graph.x, next(iter(BlockLoader(graph, [2])))).cpu()
    except Exception as error:  # the point is to report whatever goes wrong
        return Finding(topic, "failed", f"{type(error).__name__}: {error}")
    if not torch.allclose(out, expected, atol=1e-4):
        return Finding(topic, "gave a wrong result", "Empty the cache folder, and reinstall Numba and Triton.")
    return Finding(topic, "ok")
