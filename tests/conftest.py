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
from tests.standin import poison, some_gpu

# Test processes that run side by side share the cores: OpenMP's threads spin while they wait.
torch.set_num_threads(max(1, torch.get_num_threads() // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))))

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


for number in stopping.SIGNALS:  # a shell's background job inherits an ignored SIGINT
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
    """Else a later test would fail, and only when it is dealt to the same process."""
    before = process_state()
    yield
    assert process_state() == before


@pytest.fixture(autouse=True)
def _isolated(_leaves_the_process_as_it_was, tmp_path, monkeypatch):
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
    card = some_gpu(monkeypatch)
    yield card
    if card.pinned and not card.real:
        gc.collect()  # so that they are unlocked while CUDA is still played


@pytest.fixture
def standin(gpu):
    if gpu.real:
        pytest.skip("needs the stand-in, and Triton cannot both interpret and compile in one process")
    return gpu


@pytest.fixture
def poisoned(monkeypatch):
    """Uninitialised tensors start as NaN, or as a huge integer."""
    empty = torch.empty

    def filled(*args, **kwargs):
        poison(tensor := empty(*args, **kwargs))
        return tensor

    monkeypatch.setattr(torch, "empty", filled)


@pytest.fixture
def set_threads(monkeypatch):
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
    data = Data(x=torch.from_numpy(file["node_features"]), edge_index=torch.cat([edges, edges.flip(0)], 1))
    data.y = torch.from_numpy(file["node_labels"])
    return Graph.from_pyg(data, train=file["train_masks"][0], valid=file["val_masks"][0], test=file["test_masks"][0])


@pytest.fixture(scope="session")
def small():
    """A generated graph of 4,898 nodes. Do not edit it."""
    return generate(0.002)


@pytest.fixture
def awkward():
    """A directed graph of 60 nodes, with self-loops, repeated edges, a hub (0) and isolated nodes (50 up)."""
    edges = torch.randint(50, (2, 200))
    hub = torch.stack([torch.arange(50), torch.zeros(50, dtype=torch.long)])
    edge_index = torch.cat([edges, edges[:, :20], torch.arange(5).expand(2, 5), hub], 1)
    data = Data(x=torch.randn(60, 9), y=torch.arange(60) % 3, edge_index=edge_index)
    ids = torch.randperm(60)
    return Graph.from_pyg(data, train=ids[:33], valid=ids[33:45], test=ids[45:])
