import os
import signal
import subprocess
from pathlib import Path

import pytest

RESUMABLE = Path(__file__).parents[1] / "docker/resumable"
SBATCH = RESUMABLE.with_name("train.sbatch")
SAVE = "touch run/checkpoints/00000002.safetensors"


@pytest.fixture(autouse=True)
def earlier_checkpoint(tmp_path):
    checkpoints = tmp_path / "run/checkpoints"
    checkpoints.mkdir(parents=True)
    (checkpoints / "00000001.safetensors").touch()


def array_task(job, task):
    """The variables that Slurm sets for a task of a job array."""
    return {"SLURM_ARRAY_JOB_ID": job, "SLURM_ARRAY_TASK_ID": task}


def fake_program(name, body=""):
    """Write a program that notes its arguments in `<name>.arguments`, and then runs `body`."""
    Path(name).write_text(f'#!/bin/sh\necho "$@" > {name}.arguments\n{body}\n')
    Path(name).chmod(0o755)


@pytest.mark.parametrize(("job", "code"), [("exit 1", 1), (f"{SAVE}; exit 1", 75), (SAVE, 0)])
def test_a_failed_job_is_resumable_only_if_it_saved_a_new_checkpoint(job, code):
    done = subprocess.run([RESUMABLE, "run", "sh", "-c", job], check=False)

    assert done.returncode == code


def test_a_signal_is_passed_on_and_the_save_is_waited_for():
    job = f"trap 'sleep 0.2; {SAVE}; exit 1' TERM; sleep 0.2; echo; while :; do sleep 0.05; done"

    with subprocess.Popen([RESUMABLE, "run", "sh", "-c", job], stdout=subprocess.PIPE) as wrapper:
        wrapper.stdout.readline()  # the job has set its trap
        wrapper.send_signal(signal.SIGUSR1)

    assert wrapper.returncode == 75


@pytest.mark.parametrize(
    ("variables", "requeued", "seed"),
    [
        ({"SLURM_JOB_ID": "10"}, "10", "%a"),
        ({"SLURM_JOB_ID": "10"} | array_task("10", "0"), "10_0", "0"),
        ({"SLURM_JOB_ID": "12"} | array_task("10", "1"), "12", "1"),
    ],
)
def test_the_batch_script_requeues_only_its_own_task(variables, requeued, seed):
    fake_program("srun", f"{SAVE}; exit 75")
    fake_program("scontrol")
    environment = {**variables, "PATH": f"{os.getcwd()}:{os.defpath}"}

    done = subprocess.run(["bash", SBATCH, "store", "run", "--seed", "%a"], env=environment, check=False)

    assert done.returncode == 75
    assert Path("scontrol.arguments").read_text() == f"requeue {requeued}\n"
    assert Path("srun.arguments").read_text().endswith(f"--seed {seed}\n")
