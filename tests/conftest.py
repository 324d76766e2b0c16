import gc
import os
import signal
import sys
from pathlib import Path

# Before Numba loads, so that four threads can be tested on a smaller machine.
os.environ.setdefault("NUMBA_NUM_THREADS", str(max(4, os.cpu_count() or 1)))

os.environ.pop("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", None)  # some containers set it, and the oracles need fp32

import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # before PyG loads Triton

import hypothesis
import numpy as np
import pytest
from torch_geometric.data import Data

from sagehop.graph import Graph, generate, load_dataset
from sagehop.runtime import backends, stopping
from sagehop.runtime.cpu import jit
from tests.frozen_graph import poison
from tests.standin import some_gpu

# Test processes that run side by side share the cores: OpenMP's threads spin while they wait.
WORKERS = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
torch.set_num_threads(max(1, torch.get_num_threads() // WORKERS))

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")
DATA = Path(os.environ.get("SAGEHOP_TEST_DATA", Path(__file__).parents[2] / "shared/data")).absolute()


# The tests need the default handlers, but a shell's background job inherits an ignored SIGINT.
for number in stopping.SIGNALS:
    signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)


def process_state():
    """What is cheap to look at around every test. tests/runtime/process/test_left_as_it_was.py looks at more."""
    return {
        "signals": [signal.getsignal(number) for number in stopping.SIGNALS],
        "threads": torch.get_num_threads(),
        "gradients": torch.is_grad_enabled(),
        "products": torch.get_float32_matmul_precision(),
        "process group": torch.distributed.is_initialized(),
        "exception hook": sys.excepthook,
        "collector": gc.isenabled(),
    }


@pytest.fixture(autouse=True)
def _leaves_the_process_as_it_was():
    """A leaked change would fail some later test, and only if that ran in the same process."""
    before = process_state()
    yield
    assert process_state() == before


@pytest.fixture(autouse=True)
def _isolated(_leaves_the_process_as_it_was, tmp_path, monkeypatch):
    """Each test starts from the same seed, in an empty folder of its own."""
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))


@pytest.fixture(params=["numba", "plain"])
def backend(request, monkeypatch):
    """Runs a test on the CPU kernels, and on the plain torch ones that serve other types."""
    monkeypatch.setattr("sagehop.model.conv.TINY", 0)
    if request.param == "plain":
        monkeypatch.setattr(backends, "on_numba", lambda *tensors: False)


@pytest.fixture
def gpu(monkeypatch):
    """A GPU, or else its stand-in."""
    pytest.importorskip("triton")
    gpu = some_gpu(monkeypatch)
    yield gpu
    if gpu.pinned and not gpu.real:
        gc.collect()  # pinned tensors must be unregistered while the stand-in's CUDA runtime is still in place


@pytest.fixture
def standin(gpu):
    """The stand-in. Where there is a GPU, the test is skipped."""
    if gpu.real:
        pytest.skip("needs the stand-in, and Triton cannot both interpret and compile in one process")
    return gpu


@pytest.fixture
def poisoned(monkeypatch):
    """Uninitialised tensors start as NaN, or as a huge integer."""
    empty = torch.empty

    def poisoned_empty(*args, **kwargs):
        tensor = empty(*args, **kwargs)
        poison(tensor)
        return tensor

    monkeypatch.setattr(torch, "empty", poisoned_empty)


@pytest.fixture
def set_threads(monkeypatch):
    """A function that sets the threads of torch and the kernels for this test, up to four on any machine."""
    before = torch.get_num_threads()
    monkeypatch.setattr(jit, "cpu_limit", lambda: 4)

    def choose(count):
        torch.set_num_threads(count)
        assert jit.thread_count() == count

    yield choose
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def data_root():
    if not DATA.is_dir():
        pytest.skip(f"no real graphs in {DATA}; set SAGEHOP_TEST_DATA to a folder with Cora/raw and tolokers.npz")
    return DATA


@pytest.fixture(scope="session")
def cora(data_root):
    return load_dataset("cora", data_root)


@pytest.fixture(scope="session")
def tolokers(data_root):
    file = np.load(data_root / "tolokers.npz")
    edges = torch.from_numpy(file["edges"]).T
    both_ways = torch.cat([edges, edges.flip(0)], dim=1)
    data = Data(
        x=torch.from_numpy(file["node_features"]), y=torch.from_numpy(file["node_labels"]), edge_index=both_ways
    )
    return Graph.from_pyg(data, train=file["train_masks"][0], valid=file["val_masks"][0], test=file["test_masks"][0])


@pytest.fixture(scope="session")
def small():
    """A generated graph of 4,898 nodes. Do not edit it."""
    return generate(0.002)


@pytest.fixture
def awkward():
    """A directed graph of 60 nodes, with self-loops, repeated edges, a hub (0) and isolated nodes (50 up)."""
    edges = torch.randint(50, (2, 200))
    repeats = edges[:, :20]
    self_loops = torch.arange(5).expand(2, 5)
    into_the_hub = torch.stack([torch.arange(50), torch.zeros(50, dtype=torch.long)])
    edge_index = torch.cat([edges, repeats, self_loops, into_the_hub], dim=1)
    data = Data(x=torch.randn(60, 9), y=torch.arange(60) % 3, edge_index=edge_index)
    ids = torch.randperm(60)
    return Graph.from_pyg(data, train=ids[:33], valid=ids[33:45], test=ids[45:])
