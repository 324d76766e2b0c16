import errno
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

from sagehop.cli import main
from sagehop.graph import store
from sagehop.runtime.disk.files import locked
from sagehop.train.runs.checkpoints import Checkpoints
from sagehop.train.trainer import Trainer

QUICK = "--fanouts -1,3 --hidden 8 --epochs 2"
RELEASED = Path(__file__).parents[1] / "released"


class Outcome(NamedTuple):
    code: int
    out: str
    log: str


@pytest.fixture
def sagehop(monkeypatch, capsys):
    """Runs a command line in this process."""

    def run(line):
        monkeypatch.setattr(sys, "argv", ["sagehop", *line.split()])
        monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # Typer puts its own there
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        return Outcome(stop.value.code, printed.out, printed.err)

    return run


def read_until_closed(terminal):
    shown = b""
    with suppress(OSError):  # how Linux says that the terminal has closed
        while chunk := os.read(terminal, 4096):
            shown += chunk
    os.close(terminal)
    return shown.decode()


@pytest.mark.parametrize("words", [[], ["train"], ["tune"], ["bench"]])
def test_help_imports_nothing_heavy(words):
    command = [sys.executable, "-X", "importtime", "-m", "sagehop", *words, "--help"]

    done = subprocess.run(command, capture_output=True, text=True)

    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "Usage: sagehop" in done.stdout
    assert "typer" in imported
    assert imported.isdisjoint({"torch", "numpy", "numba"})


def test_info_describes_a_generated_store(sagehop):
    assert sagehop("generate --scale 0.001 --out store").code == 0

    assert json.loads(sagehop("info store --json").out)["num_edges"] == 123_718
    assert "123,718" in sagehop("info store").out
    assert json.loads(sagehop("info store --json").out)["recipe"] == "plain"


def rows_of(table):
    """The words after the first, of each line by its first word."""
    return {line.split()[0]: line.split()[1:] for line in table.splitlines() if line}


def test_info_puts_runs_side_by_side_and_imports_no_torch():
    runs = [*RELEASED.glob("runs-1/*"), RELEASED / "checkpoint-1"]
    command = [sys.executable, "-X", "importtime", "-m", "sagehop", "info", *runs]

    done = subprocess.run(command, capture_output=True, text=True)

    rows = rows_of(done.stdout)
    assert rows["state"] == ["finished", "stopped"]
    assert rows["batch_size"] == ["1024", "10"]
    assert "hidden" not in rows
    assert "different data" in done.stdout
    assert "different metrics" in done.stdout
    assert "torch" not in {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_info_takes_a_store_among_runs_of_which_one_is_damaged(sagehop):
    shutil.copytree(RELEASED / "store-1", "store")
    for name in ("whole\x1b[2J", "damaged"):
        shutil.copytree(RELEASED / "checkpoint-1", name)
    Path("damaged/run.json").write_text("{")

    shown = sagehop("info whole\x1b[2J store damaged").out
    whole, graph, damaged = json.loads(sagehop("info whole\x1b[2J store damaged --json").out)

    assert rows_of(shown)["run"] == [r"whole\x1b[2J", "damaged"]
    assert "run.json is cut off" in shown
    assert rows_of(shown)["recipe"] == [graph["recipe"]] == ["plain"]
    assert (whole["state"], damaged["state"]) == ("stopped", "damaged")


def test_tune_leaves_a_run_that_the_other_commands_take(sagehop, awkward):
    awkward.save("store")
    Path("fixed.toml").write_text("dropout = 0.25")
    command = f"tune store {QUICK} --config fixed.toml --trials 2 --time-budget 1000 --out best"

    tuned = sagehop(command)
    again = sagehop(command)

    assert tuned.code == 0
    assert tuned.log.count(" trial ") == 2
    assert tuned.out.count("dropout 0.25") == 2
    assert (tuned.out + tuned.log).count("test ") == 1
    assert (again.out, "finished already" in again.log) == (tuned.out, True)
    assert sagehop("train --config best/config.toml --out best").out in tuned.out
    assert sagehop("predict best --out predictions.csv").code == 0
    assert "Search: 2 trial(s)" in sagehop("info best").out


def test_a_released_search_is_summarised_and_goes_on(sagehop):
    shutil.copytree(RELEASED / "store-1", "store")
    shutil.copytree(RELEASED / "search-1", "best")
    released = json.loads(Path("best/search/search.json").read_text())

    assert "(2 complete); the best is trial 2" in sagehop("info best").out

    assert sagehop("tune store --fanouts 2,2 --hidden 4 --epochs 2 --trials 3 --out best").code == 0
    *earlier, added = json.loads(sagehop("info best --json").out)["search"]["trials"]
    assert earlier == released["trials"]
    assert (added["number"], added["state"]) == (3, "complete")


def test_tune_saves_on_a_signal(sagehop, monkeypatch, awkward):
    awkward.save("store")
    monkeypatch.setattr(Trainer, "validate", lambda _: signal.raise_signal(signal.SIGUSR1))

    stopped = sagehop(f"tune store {QUICK} --time-budget 1000 --out best")

    assert stopped.code == 75
    assert "Stopped by SIGUSR1" in stopped.log
    assert Checkpoints(Path("best/search/trial-1/checkpoints")).latest()[0].steps == 1
    assert rows_of(sagehop("info best").out)["state"] == ["stopped"]


def test_train_prints_the_score_that_it_saved_and_logs_plain_lines(sagehop, awkward):
    awkward.save("store")

    trained = sagehop(f"train store {QUICK}")

    (run,) = Path("runs").glob("store-*")
    score = json.loads((run / "result.json").read_text())["test"]
    assert trained.code == 0
    assert f"test {score:.4f}" in trained.out
    assert "epoch 2/2" in trained.log
    assert "\x1b" not in trained.log
    assert "\r" not in trained.log


def test_a_runs_config_finds_the_run_and_repeats_it_from_another_folder(sagehop, monkeypatch):
    sagehop("generate --scale 0.001 --out store")
    first = sagehop(f"train store {QUICK} --residual")
    (run,) = Path("runs").absolute().glob("store-*")

    again = sagehop(f"train --config {run}/config.toml")
    monkeypatch.chdir("runs")
    copy = sagehop(f"train --config {run}/config.toml --out copy")

    assert again.out == first.out
    assert "finished already" in again.log
    assert copy.out.splitlines()[0] == first.out.splitlines()[0]


def test_a_terminal_gets_a_bar():
    terminal, stderr = pty.openpty()
    command = [sys.executable, "-m", "sagehop", "train", *QUICK.split()]

    with subprocess.Popen(command, stderr=stderr, env={**os.environ, "TERM": "xterm"}) as job:
        os.close(stderr)
        shown = read_until_closed(terminal)

    assert job.returncode == 0
    assert "━" in shown
    assert "epoch 2/2" in shown


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --fanouts 5,0", "fanout of 0"),
        ("train --config missing.toml", "missing.toml"),
        ("train ~nobody-at-all/store", "neither a store's path nor"),
        ("train nowhere", "neither a store's path nor"),
        ("train .", "not a sagehop store"),
        ("train --out .", "not a sagehop run"),
        ("train --lr 1e30", "lower the learning rate"),
        ("info notes.txt", "not a sagehop store"),
        ("info .", "not a sagehop store or run"),
        ("info nowhere", "is not a run's folder, a store's path or"),
        ("tune", "needs an end"),
        ("tune --time-budget -5", "time_budget must be"),
        ("tune --trials 1 --out .", "not a sagehop search"),
        ("generate --out notes.txt", "never overwritten"),
        ("generate --scale 0 --out store", "scale"),
        ("generate --shape mag --vocabulary 10 --out store", "--shape products"),
        ("generate --history 10 --out store", "--shape events"),
        ("bench --tasks smaple", "Did you mean 'sample'"),
        ("bench --dgl nowhere/python", "is not a program"),
    ],
)
def test_bad_input_gets_one_message_and_exit_code_2(sagehop, line, message):
    Path("notes.txt").write_text("precious")

    refused = sagehop(line)

    assert refused.code == 2
    assert refused.out == ""
    assert refused.log.count("error: ") == 1
    assert message in refused.log.splitlines()[-1]
    assert Path("notes.txt").read_text() == "precious"


def test_a_held_run_exits_with_the_code_that_schedulers_retry(sagehop, awkward):
    awkward.save("store")

    with locked(Path("run"), ""):
        held = sagehop(f"train store {QUICK} --out run")
    retried = sagehop(f"train store {QUICK} --out run")

    assert held.code == 75
    assert "Another job is training" in held.log
    assert retried.code == 0


@pytest.fixture
def on_hangup():
    """Sets SIGHUP's handler for one test."""
    before = signal.getsignal(signal.SIGHUP)
    yield lambda handler: signal.signal(signal.SIGHUP, handler)
    signal.signal(signal.SIGHUP, before)


@pytest.mark.parametrize(
    ("number", "handler", "code", "left"),
    [
        (signal.SIGTERM, signal.SIG_DFL, 143, []),
        (signal.SIGHUP, signal.SIG_DFL, 129, []),
        (signal.SIGHUP, signal.SIG_IGN, 0, ["store"]),
    ],
)
def test_a_signal_leaves_no_draft_though_a_hangup_follows(sagehop, monkeypatch, on_hangup, number, handler, code, left):
    def signalled(*_):
        try:
            signal.raise_signal(number)
        finally:
            signal.raise_signal(signal.SIGHUP)

    on_hangup(handler)
    monkeypatch.setattr(store, "write_encoding", signalled)

    generated = sagehop("generate --scale 0.001 --out store")

    assert generated.code == code
    assert os.listdir() == left
    assert signal.getsignal(signal.SIGHUP) == handler


def test_training_saves_on_a_hangup(sagehop, monkeypatch, on_hangup, awkward):
    on_hangup(signal.SIG_DFL)
    awkward.save("store")
    monkeypatch.setattr(Trainer, "validate", lambda _: signal.raise_signal(signal.SIGHUP))

    stopped = sagehop(f"train store {QUICK} --out run")

    assert stopped.code == 75
    assert "Stopped by SIGHUP" in stopped.log
    assert Checkpoints(Path("run/checkpoints")).latest()[0].steps == 1


def test_a_terminal_that_has_gone_does_not_end_training(sagehop, awkward):
    awkward.save("store")

    with mock.patch.object(sys.stderr, "write", side_effect=OSError(errno.EIO, "Input/output error")):
        trained = sagehop(f"train store {QUICK} --out run")

    assert trained.code == 0
    assert Path("run/result.json").exists()
