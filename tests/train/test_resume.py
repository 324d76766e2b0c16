import dataclasses
import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import safetensors.torch
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sagehop.graph import Graph
from sagehop.runtime import InputError, stopping
from sagehop.runtime.distributed import launch
from sagehop.runtime.stopping import Stopped
from sagehop.train import Config, fit, predict
from sagehop.train.runs.checkpoints import Checkpoints
from sagehop.train.scoring import Scorer
from sagehop.train.step import TrainingStep
from tests.jobs import QUICK, outcome

KILLS = int(os.environ.get("SAGEHOP_TEST_KILLS", 4))
RELEASED = Path(__file__).parents[1] / "released"


def undisturbed(graph, **settings):
    return outcome(fit(graph, QUICK, **{**settings, "out": "undisturbed"}).folder)


def stopped_after(graph, step, number=signal.SIGTERM, **settings):
    with pytest.raises(Stopped) as stop:
        fit(graph, QUICK, on_step=lambda done, _: done == step and signal.raise_signal(number), **settings)
    assert (stop.value.code, stop.value.reason) == (75, number.name)


@pytest.mark.parametrize(
    "settings", [{}, {"precision": "bf16", "aggr": "lstm"}, {"epochs": 99, "patience": 5}], ids=str
)
def test_a_run_stopped_after_any_step_ends_as_an_undisturbed_one(awkward, settings):
    for step in range(1, 13):
        stopped_after(awkward, step, stopping.SIGNALS[step % 2 * 2], **settings)
    seen = []
    fit(awkward, QUICK, on_step=lambda done, _: seen.append(done), **settings)
    assert seen[:1] in ([], [13]) and outcome("run") == undisturbed(awkward, **settings)
    assert len(os.listdir("run/checkpoints")) == 2 and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    events = EventAccumulator("run/tensorboard").Reload().Scalars("train/loss")
    assert [event.step for event in events] == [line[0] for line in outcome("run")[0]]


@pytest.mark.parametrize(
    ("owner", "method", "call", "saved"),
    [
        (TrainingStep, "__call__", 1, None),
        (TrainingStep, "__call__", 2, (0, 2)),
        (Scorer, "validate", 2, (1, 3)),
        (Scorer, "exact_scores", 1, (4, 0)),
    ],
)
def test_a_signal_inside_a_step_or_an_evaluation(awkward, monkeypatch, owner, method, call, saved):
    original, calls = getattr(owner, method), []

    def signalled(*args):
        out = original(*args)
        calls.append(1)
        for _ in range(2 * (len(calls) == call)):
            signal.raise_signal(signal.SIGUSR1)
        return out

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(owner, method, signalled)
        fit(awkward, QUICK)
    latest = Checkpoints(Path("run/checkpoints")).latest()
    assert (latest and (len(latest[0].history), latest[0].steps)) == saved
    assert outcome(fit(awkward, QUICK).folder) == undisturbed(awkward)


def test_more_epochs_go_on_and_other_mathematics_is_refused(awkward):
    first, seen = fit(awkward, QUICK, epochs=2, out=None), []
    longer = fit(
        awkward, QUICK, out=None, time_budget=999, checkpoint_seconds=0, on_step=lambda done, _: seen.append(done)
    )
    assert longer.folder == first.folder and seen[0] == 7 and outcome(longer.folder) == undisturbed(awkward)
    stopped_after(awkward, 2)
    with pytest.raises(InputError, match="batch_size 12, not 5"):
        fit(awkward, QUICK, batch_size=5)
    with pytest.raises(InputError, match="other data"):
        fit(dataclasses.replace(awkward, x=awkward.x + 1), QUICK)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:-1] + bytes([data[-1] ^ 1]), lambda _: b""]
)
@pytest.mark.parametrize("count", [1, 2])
def test_a_damaged_checkpoint_is_reported_and_passed_over(awkward, caplog, damage, count):
    stopped_after(awkward, 8, checkpoint_seconds=0)
    for file in sorted(Path("run/checkpoints").iterdir())[-count:]:
        file.write_bytes(damage(file.read_bytes()))
    seen = []
    fit(awkward, QUICK, on_step=lambda done, _: seen.append(done))
    assert caplog.text.count("is damaged") == count and seen[0] == (8 if count == 1 else 1)
    assert outcome("run") == undisturbed(awkward)


def test_a_full_disk_leaves_the_last_checkpoint_whole(awkward, monkeypatch):
    def half(path, data):
        with path.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    stopped_after(awkward, 5)
    before = {file: file.read_bytes() for file in Path("run/checkpoints").iterdir()}
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"Cannot write .*safetensors: No space left"):
        patch.setattr(Path, "write_bytes", half)
        fit(awkward, QUICK, checkpoint_seconds=0)
    assert {file: file.read_bytes() for file in Path("run/checkpoints").iterdir()} == before
    assert outcome(fit(awkward, QUICK).folder) == undisturbed(awkward)


def test_the_time_budget_which_a_launchers_restart_does_not_reset(awkward, monkeypatch):
    with pytest.raises(Stopped) as stop:
        fit(awkward, QUICK, time_budget=0.5, on_step=lambda *_: [time.sleep(0.05) for _ in range(2000)])
    assert stop.value.reason == "the time budget"
    assert stopping.spent_by_launcher() == 0
    monkeypatch.setenv("TORCHELASTIC_RESTART_COUNT", "1")
    monkeypatch.setattr(launch.psutil.Process, "create_time", lambda _: time.time() - 4000)
    with pytest.raises(Stopped):
        fit(awkward, QUICK, time_budget=3600, on_step=lambda *_: [time.sleep(0.05) for _ in range(2000)])


def test_a_programs_own_handler_stays(awkward):
    seen, before = [], signal.signal(signal.SIGUSR1, lambda *_: seen.append(1))
    try:
        fit(awkward, QUICK, on_step=lambda *_: signal.raise_signal(signal.SIGUSR1))
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert len(seen) == 12


def test_real_kills_at_seeded_moments(small):
    """Every other SIGKILL waits for a checkpoint's draft, and so falls inside a write."""
    small.save("store")
    command = [sys.executable, "-m", "sagehop", "train", "store", "--threads", "1", "--device", "cpu", "--hidden", "32"]
    command += ["--fanouts", "3,3", "--batch-size", "16", "--epochs", str(2 * KILLS), "--patience", "0"]
    moments, folder = random.Random(0), Path("run/checkpoints")

    def written():
        return max(
            (int(name[:8]) for name in (os.listdir(folder) if folder.exists() else ()) if name[0] != "."), default=0
        )

    for number in range(KILLS):
        drafts, target = set(folder.glob(".*.partial")), written() + moments.randint(1, 30)
        with subprocess.Popen(
            [*command, "--out", "run", "--checkpoint-seconds", "0"], stderr=subprocess.DEVNULL
        ) as job:
            while job.poll() is None and written() < target:
                time.sleep(0.002)
            while job.poll() is None and number % 2 and not set(folder.glob(".*.partial")) - drafts:
                pass
            job.send_signal(signal.SIGKILL if number else signal.SIGINT)
        assert job.returncode == (-signal.SIGKILL if number else 75)
    subprocess.run([*command, "--out", "run"], check=True, capture_output=True)
    settings = Config.read("run/config.toml")
    assert outcome("run") == outcome(fit(small, settings, out="undisturbed").folder) and not list(folder.glob(".*"))


def test_a_released_checkpoint_resumes_and_a_newer_one_is_refused():
    shutil.copytree(RELEASED / "checkpoint-1", "run")
    graph, settings = Graph.open(RELEASED / "store-2", mmap=False), Config.read("run/config.toml")
    assert predict("run", graph)["id"].to_pylist()[:2] == ["n0", "n1"]
    shutil.copytree("run", "newer")
    seen = []
    resumed, afresh = (
        fit(graph, settings, out="run", on_step=lambda done, _: seen.append(done)),
        fit(graph, settings, out="b"),
    )
    assert seen[0] == 4
    torch.testing.assert_close(resumed.model.state_dict(), afresh.model.state_dict(), atol=1e-4, rtol=1e-3)
    safetensors.torch.save_file({}, "newer/checkpoints/00000009.safetensors", {"sagehop_checkpoint": "2"})
    with pytest.raises(InputError, match="newer checkpoint format"):
        fit(graph, settings, out="newer")
