import os
import signal
import subprocess
from pathlib import Path

import pytest

RESUMABLE = Path(__file__).parents[1] / "docker/resumable"
SBATCH = RESUMABLE.with_name("train.sbatch")
SAVE = "touch run/checkpoints/00000002.safetensors"


@pytest.fixture(autouse=True)
def _earlier_checkpoint(_isolated):
    Path("run/checkpoints").mkdir(parents=True)
    Path("run/checkpoints/00000001.safetensors").touch()


@pytest.mark.parametrize(("job", "code"), [("exit 1", 1), (f"{SAVE}; exit 1", 75), (SAVE, 0)])
def test_the_run_folder_decides(job, code):
    assert subprocess.run([RESUMABLE, "run", "sh", "-c", job], check=False).returncode == code


def test_a_signal_is_passed_on_and_the_save_is_waited_for():
    job = f"trap 'sleep 0.2; {SAVE}; exit 1' TERM; sleep 0.2; echo; while :; do sleep 0.05; done"
    with subprocess.Popen([RESUMABLE, "run", "sh", "-c", job], stdout=subprocess.PIPE) as wrapper:
        wrapper.stdout.readline()
        wrapper.send_signal(signal.SIGUSR1)
    assert wrapper.returncode == 75


def array(job, task):
    return {"SLURM_ARRAY_JOB_ID": job, "SLURM_ARRAY_TASK_ID": task}


@pytest.mark.parametrize(
    ("variables", "requeued", "seed"),
    [
        ({"SLURM_JOB_ID": "10"}, "10", "%a"),
        ({"SLURM_JOB_ID": "10"} | array("10", "0"), "10_0", "0"),
        ({"SLURM_JOB_ID": "12"} | array("10", "1"), "12", "1"),
    ],
)
def test_the_batch_script_requeues_only_its_own_task(variables, requeued, seed):
    for program, body in {"srun": f"{SAVE}; exit 75", "scontrol": ""}.items():
        Path(program).write_text(f'#!/bin/sh\necho "$@" > {program}.arguments\n{body}\n')
        Path(program).chmod(0o755)
    variables = {**variables, "PATH": f"{os.getcwd()}:{os.defpath}"}
    assert subprocess.run(["bash", SBATCH, "store", "run", "--seed", "%a"], env=variables, check=False).returncode == 75
    assert Path("scontrol.arguments").read_text() == f"requeue {requeued}\n"
    assert Path("srun.arguments").read_text().endswith(f"--seed {seed}\n")
