"""Watching what `fit` does, stopping it, and reading what it wrote."""

import signal
from pathlib import Path

import pytest

from sagehop.runtime.stopping import Stopped
from sagehop.train import fit
from sagehop.train.runs.checkpoints import Checkpoints
from tests.jobs import QUICK, outcome

TRY_AGAIN = 75  # the exit code of a job that has stopped and can be resumed


class Steps:
    """An `on_step` that notes the number of each step that is taken, counted from 1."""

    def __init__(self):
        self.taken = []

    def __call__(self, done, most):
        self.taken.append(done)


def stop_after(step, graph, number=signal.SIGTERM, **settings):
    """Train QUICK until a signal stops it, after this step of the run."""

    def signal_at_the_step(done, most):
        if done == step:
            signal.raise_signal(number)

    with pytest.raises(Stopped) as stop:
        fit(graph, QUICK, on_step=signal_at_the_step, **settings)
    assert stop.value.code == TRY_AGAIN
    assert stop.value.reason == number.name


def undisturbed(graph, **settings):
    """The outcome of QUICK if nothing stops it."""
    result = fit(graph, QUICK, out="undisturbed", **settings)
    return outcome(result.folder)


def saved_position():
    """The finished epochs, and the steps since, in the last checkpoint of QUICK's folder. None if there is none."""
    latest = Checkpoints(Path("run/checkpoints")).latest()
    if latest is None:
        return None
    progress, _ = latest
    return len(progress.history), progress.steps


def losses(result):
    return [line["loss"] for line in result.history]


def snapshot(folder):
    """Each file's content and the time at which it was written."""
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files}
