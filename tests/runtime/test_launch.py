import subprocess
import sys

import pytest

from sagehop.graph import load_dataset
from sagehop.runtime import InputError
from sagehop.runtime.launch import Launch, find_launch, first_host

SBATCH = {"SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_JOB_ID": "7"}
SRUN = SBATCH | {"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_ID": "0", "SLURM_STEP_NODELIST": "gpu[03-04]"}
TORCHRUN = {"RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1", "MASTER_ADDR": "head", "MASTER_PORT": "29500"}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, None),
        (SBATCH, None),
        (SRUN | {"SLURM_PTY_PORT": "1"}, None),
        (SRUN | {"SLURM_PROCID": "3", "SLURM_LOCALID": "1"}, Launch(3, 4, 1, "gpu03", 15707)),
        (SRUN | {"MASTER_ADDR": "other", "MASTER_PORT": "9"}, Launch(0, 4, 0, "other", 9)),
        (SRUN | TORCHRUN, Launch(5, 8, 1, "head", 29500)),
        (SRUN | TORCHRUN | {"RANK": "0", "WORLD_SIZE": "1"}, None),
    ],
)
def test_the_launchers_variables(monkeypatch, variables, expected):
    monkeypatch.setattr("os.environ", variables)
    assert find_launch() == expected


@pytest.mark.parametrize(
    ("variables", "message"),
    [({"RANK": "0", "WORLD_SIZE": "2"}, "MASTER_ADDR"), (TORCHRUN | {"RANK": "8"}, "rank 8 of 8")],
)
def test_variables_that_make_no_job(monkeypatch, variables, message):
    monkeypatch.setattr("os.environ", variables)
    with pytest.raises(InputError, match=message):
        find_launch()


@pytest.mark.parametrize(
    ("hosts", "first"), [("a", "a"), ("b,a", "b"), ("n[007,009-011],m1", "n007"), ("r[1-2]n[03,5]-ib,x", "r1n03-ib")]
)
def test_slurms_host_lists(hosts, first):
    assert first_host(hosts) == first


def test_a_rank_that_waits_on_its_card_for_ever_is_ended():
    code = """
import time
from sagehop.runtime.ranks import Ranks
ranks = Ranks(timeout=0.1)
ranks._on_nccl = True
with ranks.watched():
    time.sleep(60)
"""
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert ended.returncode == 1 and "Lost a rank" in ended.stderr and "No step has ended for 0.1 s" in ended.stderr


def test_a_store_loads_whatever_the_variables(awkward, monkeypatch):
    awkward.save("store")
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert load_dataset("store").num_nodes == 60
