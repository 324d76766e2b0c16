"""However a run is stopped, it goes on to the very weights of an undisturbed one."""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sagehop.runtime import InputError, stopping
from sagehop.runtime.stopping import Stopped
from sagehop.train import Config, fit
from sagehop.train.scoring import Scorer
from sagehop.train.step import TrainingStep
from tests.jobs import QUICK, outcome
from tests.train.watching import TRY_AGAIN, Steps, saved_position, stop_after, undisturbed

KILLS = int(os.environ.get("SAGEHOP_TEST_KILLS", 4))
CHECKPOINTS = Path("run/checkpoints")
STEPS = 12  # of QUICK on the awkward graph: four epochs of three


@pytest.mark.parametrize(
    ("settings", "stops"),
    [
        pytest.param({}, range(1, STEPS + 1), id="every step"),
        pytest.param({"precision": "bf16", "aggr": "lstm"}, [1, 3, 8, STEPS], id="an lstm in bf16"),
        pytest.param({"average_weights": True, "degree": True}, [1, 3, 8, STEPS], id="averaged weights"),
        pytest.param({"epochs": 99, "patience": 5}, [1, 3, 8, STEPS], id="early stopping"),
    ],
)
def test_a_run_stopped_after_any_step_ends_as_an_undisturbed_one(awkward, settings, stops):
    for step in stops:
        number = signal.SIGUSR1 if step % 2 else signal.SIGTERM
        stop_after(step, awkward, number, **settings)
    steps = Steps()

    result = fit(awkward, QUICK, on_step=steps, **settings)

    epochs = [line["epoch"] for line in result.history]
    assert steps.taken == list(range(STEPS + 1, 3 * len(epochs) + 1))
    assert outcome("run") == undisturbed(awkward, **settings)
    assert len(os.listdir(CHECKPOINTS)) == 2
    events = EventAccumulator("run/tensorboard").Reload().Scalars("train/loss")
    assert [event.step for event in events] == epochs


@pytest.mark.parametrize(
    ("owner", "method", "call", "position"),
    [
        pytest.param(TrainingStep, "__call__", 1, None, id="the first step"),
        pytest.param(TrainingStep, "__call__", 2, (0, 2), id="a later step"),
        pytest.param(Scorer, "validate", 2, (1, 3), id="a validation"),
        pytest.param(Scorer, "exact_scores", 1, (4, 0), id="the final scores"),
    ],
)
def test_signals_inside_a_step_or_an_evaluation_spoil_nothing(awkward, monkeypatch, owner, method, call, position):
    original = getattr(owner, method)
    calls = 0

    def signalled_twice(*args):
        nonlocal calls
        out = original(*args)
        calls += 1
        if calls == call:
            signal.raise_signal(signal.SIGUSR1)
            signal.raise_signal(signal.SIGUSR1)
        return out

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(owner, method, signalled_twice)
        fit(awkward, QUICK)

    assert saved_position() == position
    fit(awkward, QUICK)
    assert outcome("run") == undisturbed(awkward)


def test_more_epochs_go_on_from_a_finished_run(awkward):
    shorter = fit(awkward, QUICK, epochs=2, out=None)
    steps = Steps()

    longer = fit(awkward, QUICK, out=None, time_budget=999, checkpoint_seconds=0, on_step=steps)

    assert longer.folder == shorter.folder
    assert steps.taken[0] == 7
    assert outcome(longer.folder) == undisturbed(awkward)


def test_a_resume_with_other_settings_or_data_is_refused(awkward):
    stop_after(2, awkward)

    with pytest.raises(InputError, match="batch_size 12, not 5"):
        fit(awkward, QUICK, batch_size=5)
    with pytest.raises(InputError, match="other data"):
        fit(awkward.with_features(awkward.x + 1), QUICK)


def wait_to_be_stopped(done, most):
    """In short sleeps, as Python runs a signal's handler only between them."""
    for _ in range(2000):
        time.sleep(0.05)


def test_the_time_budget_stops_a_run(awkward):
    with pytest.raises(Stopped) as stop:
        fit(awkward, QUICK, time_budget=0.5, on_step=wait_to_be_stopped)
    assert stop.value.reason == "the time budget"


def test_a_launchers_restart_does_not_reset_the_time_budget(awkward, monkeypatch):
    assert stopping.spent_by_launcher() == 0
    monkeypatch.setenv("TORCHELASTIC_RESTART_COUNT", "1")
    monkeypatch.setattr(psutil.Process, "create_time", lambda launcher: time.time() - 4000)

    with pytest.raises(Stopped):
        fit(awkward, QUICK, time_budget=3600, on_step=wait_to_be_stopped)


def test_a_programs_own_handler_stays(awkward):
    handled = []
    before = signal.signal(signal.SIGUSR1, lambda number, frame: handled.append(number))
    try:
        fit(awkward, QUICK, on_step=lambda *_: signal.raise_signal(signal.SIGUSR1))
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert len(handled) == STEPS


def checkpoints_written():
    return max((int(file.stem) for file in CHECKPOINTS.glob("[0-9]*.safetensors")), default=0)


def drafts():
    return set(CHECKPOINTS.glob(".*.partial"))


def signal_a_real_job(command, number, *, after_checkpoints, inside_a_write):
    """Start the command, send it the signal once it has written so many checkpoints, and return its exit code."""
    target = checkpoints_written() + after_checkpoints
    old_drafts = drafts()
    with subprocess.Popen([*command, "--checkpoint-seconds", "0"], stderr=subprocess.DEVNULL) as job:
        while job.poll() is None and checkpoints_written() < target:
            time.sleep(0.002)
        if inside_a_write:
            while job.poll() is None and drafts() <= old_drafts:
                pass  # a draft is gone too soon for a sleep
        job.send_signal(number)
    return job.returncode


@pytest.mark.slow
def test_a_job_that_is_really_killed_ends_as_an_undisturbed_one(small):
    small.save("store")
    command = [sys.executable, "-m", "sagehop", "train", "store", "--out", "run", "--threads", "1", "--device", "cpu"]
    command += ["--hidden", "32", "--fanouts", "3,3", "--batch-size", "16", "--patience", "0"]
    command += ["--epochs", str(2 * KILLS)]
    moments = random.Random(0)

    code = signal_a_real_job(command, signal.SIGINT, after_checkpoints=moments.randint(1, 30), inside_a_write=False)
    assert code == TRY_AGAIN
    for kill in range(1, KILLS):
        moment = moments.randint(1, 30)
        code = signal_a_real_job(command, signal.SIGKILL, after_checkpoints=moment, inside_a_write=kill % 2 == 1)
        assert code == -signal.SIGKILL
    subprocess.run(command, check=True, capture_output=True)

    fit(small, Config.read("run/config.toml"), out="undisturbed")
    assert outcome("run") == outcome("undisturbed")
    assert not list(CHECKPOINTS.glob(".*"))
