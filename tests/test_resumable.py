import signal
import subprocess
from pathlib import Path

import pytest

RESUMABLE = Path(__file__).parents[1] / "docker/resumable"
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
