"""What a program can see of its own process, before and after it uses sagehop."""

import json
import subprocess
import sys

PROGRAM = """
import gc, json, logging, multiprocessing, os, signal, sys, threading, warnings

# What these libraries change when they load is their own doing. Torch's optimizers load `_dynamo`.
import matplotlib.figure, numba, numpy, sklearn.metrics, torch, torch._dynamo, torch.utils.tensorboard, torch_geometric
import filelock, pyarrow.compute, pyarrow.parquet

def state():
    return {
        "environment": dict(os.environ),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "exception hook": sys.excepthook,
        "running threads": [thread.name for thread in threading.enumerate()],
        "warnings": list(warnings.filters),
        "log handlers": logging.root.handlers + logging.getLogger("sagehop").handlers,
        "collector": (gc.isenabled(), gc.get_freeze_count()),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "Numba's settings": (numba.config.CACHE_DIR, list(numba.config.THREADING_LAYER_PRIORITY)),
        "torch's threads": torch.get_num_threads(),
        "gradients": torch.is_grad_enabled(),
        "products": torch.get_float32_matmul_precision(),
        "torch's generator": torch.get_rng_state().tolist(),
        "NumPy's generator": numpy.random.get_state()[1].tolist(),
        "process group": torch.distributed.is_initialized(),
    }

def changes():
    return {name: [repr(before[name]), repr(value)] for name, value in state().items() if value != before[name]}

torch.set_num_threads(1)
torch.set_float32_matmul_precision("medium")
before = state()

import sagehop.model, sagehop.sampler
from sagehop.graph import generate
from sagehop.runtime.memory import pool
from sagehop.train import fit
after_import = changes()

fit(generate(0.002), fanouts=(3, 3), hidden=32, epochs=1, threads=2, device="cpu", time_budget=3600, out="run")
print(json.dumps({"import": after_import, "fit": changes(), "idle bytes": pool.idle_bytes()}))
"""


def test_importing_and_a_finished_fit_change_nothing():
    changes = json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM]))
    assert changes == {"import": {}, "fit": {}, "idle bytes": 0}
