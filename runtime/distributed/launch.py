"""This process's place in a job that torchrun or srun started. It imports no torch."""

import os
import re
import sys
from typing import NamedTuple

import psutil

from sagehop.runtime.errors import InputError

PORTS = range(15000, 30000)  # below those that the kernel hands out


class Launch(NamedTuple):
    """`host` and `port` are where the ranks find each other."""

    rank: int
    size: int
    local_rank: int
    host: str
    port: int


def find_launch() -> Launch | None:
    """None for a process on its own. torchrun's variables come first, as srun may have started torchrun."""
    try:
        launch = _from_torchrun() if "RANK" in os.environ and "WORLD_SIZE" in os.environ else _from_srun()
    except (KeyError, ValueError) as error:
        raise InputError(f"A variable of the launcher is missing or is no number: {error}.") from error
    if launch and not 0 <= launch.rank < launch.size:
        raise InputError(f"The launcher's variables make this rank {launch.rank} of {launch.size}.")
    return launch


def _from_torchrun() -> Launch | None:
    env = os.environ
    size = int(env["WORLD_SIZE"])
    if size == 1:
        return None
    rank = int(env["RANK"])
    return Launch(rank, size, int(env.get("LOCAL_RANK", rank)), env["MASTER_ADDR"], int(env["MASTER_PORT"]))


def _from_srun() -> Launch | None:
    env = os.environ
    size = int(env.get("SLURM_STEP_NUM_TASKS", 1))
    if size <= 1 or _in_batch_script() or _typed_at_prompt():
        return None
    step_number = int(env["SLURM_JOB_ID"]) * 101 + int(env["SLURM_STEP_ID"])  # steps that share a node differ in it
    return Launch(
        rank=int(env["SLURM_PROCID"]),
        size=size,
        local_rank=int(env["SLURM_LOCALID"]),
        host=env.get("MASTER_ADDR") or first_host(env["SLURM_STEP_NODELIST"]),
        port=int(env.get("MASTER_PORT", PORTS[step_number % len(PORTS)])),
    )


def _in_batch_script() -> bool:
    """A batch script is one process, though it inherits the variables of a step in which sbatch was typed.

    srun gives every task SLURM_UMASK, and Slurm takes that from a batch script, whose only task is number 0.
    """
    env = os.environ
    return env.get("ENVIRONMENT") == "BATCH" and env.get("SLURM_GTIDS") == "0" and "SLURM_UMASK" not in env


def _typed_at_prompt() -> bool:
    """Whether someone started this process at the prompt of `srun --pty`, so that the other tasks do not run it.

    SLURM_PTY_PORT alone does not tell, as the steps and jobs that are started from that prompt inherit it.
    But their tasks have no terminal.
    """
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    try:
        task = psutil.Process(int(os.environ["SLURM_TASK_PID"]))
        if task.terminal() is None:
            return False
        # An interactive shell gives each command a process group of its own, and a script does not.
        from_shell = os.getpgid(task.pid) != os.getpgrp()
    except (KeyError, psutil.Error, OSError):  # a container can hide the task
        return os.isatty(0)
    from_python_prompt = hasattr(sys, "ps1")
    return from_shell or from_python_prompt


def first_host(hosts: str) -> str:
    """Of a list in Slurm's notation, such as `gpu[03-05,09],cpu1`."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", hosts).split(",")[0]
