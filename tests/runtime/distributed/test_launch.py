import os
import pty
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from sagehop.graph import load_dataset
from sagehop.runtime import InputError
from sagehop.runtime.distributed.launch import Launch, find_launch, first_host

SBATCH = {
    "SLURM_NTASKS": "4",
    "SLURM_PROCID": "0",
    "SLURM_LOCALID": "0",
    "SLURM_JOB_ID": "7",
    "SLURM_GTIDS": "0",
    "ENVIRONMENT": "BATCH",
}
STEP = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_ID": "0", "SLURM_STEP_NODELIST": "gpu[03-04]"}
SBATCH_FROM_A_STEP = SBATCH | STEP
SRUN = SBATCH | STEP | {"SLURM_UMASK": "0022"}
TORCHRUN = {"RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1", "MASTER_ADDR": "head", "MASTER_PORT": "29500"}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, None),
        (SBATCH, None),
        (SBATCH_FROM_A_STEP, None),
        (SBATCH_FROM_A_STEP | {"SLURM_PTY_PORT": "1"}, None),
        (SRUN, Launch(0, 4, 0, "gpu03", 15707)),
        (SRUN | {"SLURM_PROCID": "3", "SLURM_LOCALID": "1"}, Launch(3, 4, 1, "gpu03", 15707)),
        (SRUN | {"MASTER_ADDR": "other", "MASTER_PORT": "9"}, Launch(0, 4, 0, "other", 9)),
        (SRUN | TORCHRUN, Launch(5, 8, 1, "head", 29500)),
        (SRUN | TORCHRUN | {"RANK": "0", "WORLD_SIZE": "1"}, None),
    ],
)
def test_the_launchers_variables_give_this_process_its_place(monkeypatch, variables, expected):
    monkeypatch.setattr("os.environ", variables)
    assert find_launch() == expected


PROBE = (
    "from sagehop.runtime.distributed.launch import find_launch; "
    "open('answer', 'w').write(str(find_launch() is not None))"
)
PYTHON = shlex.join([sys.executable, "-c", PROBE])


@pytest.mark.parametrize(
    ("task", "typed", "joins"),
    [
        (PYTHON, None, True),
        (shlex.join(["bash", "-c", f"{PYTHON}; true"]), None, True),
        (PYTHON, "", True),
        (shlex.join(["bash", "-c", f"{PYTHON}; true"]), "", True),
        ("bash --norc", f"{PYTHON}; exit\n", False),
        ("bash --norc", f"setsid --wait {PYTHON} </dev/null &>/dev/null; exit\n", False),
        ("bash --norc", f"SLURM_TASK_PID=99999999 {PYTHON}; exit\n", False),
        (sys.executable, f"{PROBE}; exit()\n", False),
    ],
    ids=["inherited", "inherited script", "pty", "pty script", "shell", "detached", "container", "python prompt"],
)
def test_only_what_is_typed_at_the_prompt_of_srun_pty_is_alone(task, typed, joins):
    """Starts the task as Slurm does: with a terminal, into which `typed` goes, only if its own step has --pty."""
    take_terminal = [] if typed is None else ["--ctty"]
    command = ["setsid", "--wait", *take_terminal, "bash", "-c", f"export SLURM_TASK_PID=$$; exec {task}"]
    variables = os.environ | SRUN | {"SLURM_PTY_PORT": "1", "HOME": os.getcwd()}
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal, "wb") as screen:
        keys.write((typed or "").encode())
        stdin = subprocess.DEVNULL if typed is None else screen
        subprocess.run(command, stdin=stdin, stdout=screen, stderr=screen, env=variables, check=True, timeout=60)
    assert Path("answer").read_text() == str(joins)


@pytest.mark.parametrize(
    ("variables", "message"),
    [({"RANK": "0", "WORLD_SIZE": "2"}, "MASTER_ADDR"), (TORCHRUN | {"RANK": "8"}, "rank 8 of 8")],
)
def test_variables_that_make_no_job_are_refused(monkeypatch, variables, message):
    monkeypatch.setattr("os.environ", variables)
    with pytest.raises(InputError, match=message):
        find_launch()


@pytest.mark.parametrize(
    ("hosts", "first"), [("a", "a"), ("b,a", "b"), ("n[007,009-011],m1", "n007"), ("r[1-2]n[03,5]-ib,x", "r1n03-ib")]
)
def test_the_first_host_of_a_slurm_list_is_found(hosts, first):
    assert first_host(hosts) == first


def test_a_store_loads_whatever_the_variables(awkward, monkeypatch):
    awkward.save("store")
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert load_dataset("store").num_nodes == 60
