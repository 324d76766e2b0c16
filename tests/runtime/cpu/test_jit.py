import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import torch

from sagehop.model import GraphSAGE
from sagehop.sampler import BlockLoader

SAMPLE = """
import torch
torch.set_num_threads(2)
from sagehop.graph import generate
from sagehop.sampler import BlockLoader
batch = next(iter(BlockLoader(generate(0.002), [3], batch_size=4000)))
print(f"{len(batch.seeds)} seeds, {torch.get_num_threads()} threads")
"""


def test_kernels_run_with_no_writable_cache_and_leave_torchs_threads(tmp_path):
    (tmp_path / "file").touch()
    environment = {**os.environ, "SAGEHOP_CACHE": str(tmp_path / "file/cache")}
    output = subprocess.check_output([sys.executable, "-c", SAMPLE], env=environment, text=True)
    assert output == "4000 seeds, 2 threads\n"


def test_kernels_run_from_several_threads_at_once(small):
    model = GraphSAGE(100, 64, 2)

    def run(_):
        batch = next(iter(BlockLoader(small, [5, 5], batch_size=4000, seed=1)))
        return model(small.x, batch).detach()

    with ThreadPoolExecutor(4) as threads:
        for out in threads.map(run, range(12)):
            torch.testing.assert_close(out, run(None))
