import errno
import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from sagehop.cli import main
from sagehop.graph import store
from sagehop.runtime.disk.files import locked
from sagehop.train.runs.checkpoints import Checkpoints
from sagehop.train.trainer import Trainer

COMMAND = [sys.executable, "-m", "sagehop"]
QUICK = "--fanouts -1,3 --hidden 8 --epochs 2"


@pytest.fixture
def sagehop(monkeypatch, capsys):
    def run(line):
        monkeypatch.setattr(sys, "argv", ["sagehop", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("words", [[], ["train"], ["bench"]])
def test_help_imports_nothing_heavy(words):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *words, "--help"], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "Usage: sagehop" in done.stdout and "typer" in imported and not imported & {"torch", "numpy", "numba"}


def test_generate_info_train_and_train_again(sagehop, monkeypatch):
    assert sagehop("generate --scale 0.001 --out store")[0] == 0
    assert json.loads(sagehop("info store --json")[1])["num_edges"] == 123_718
    assert "123,718" in sagehop("info store")[1]
    code, result, log = sagehop(f"train store {QUICK} --residual")
    (run,) = Path("runs").absolute().glob("store-*")
    assert code == 0 and f"test {json.loads((run / 'result.json').read_text())['test']:.4f}" in result
    assert "epoch 2/2" in log and "\x1b" not in log and "\r" not in log
    again = sagehop(f"train --config {run}/config.toml")
    assert again[1] == result and "finished already" in again[2]
    monkeypatch.chdir("runs")
    assert sagehop(f"train --config {run}/config.toml --out copy")[1].splitlines()[0] == result.splitlines()[0]


def test_a_terminal_gets_a_bar():
    leader, follower = pty.openpty()
    shown = b""
    with subprocess.Popen(
        [*COMMAND, "train", *QUICK.split()], stderr=follower, env={**os.environ, "TERM": "xterm"}
    ) as job:
        os.close(follower)
        try:
            while chunk := os.read(leader, 4096):
                shown += chunk
        except OSError:  # how Linux says that the terminal has closed
            pass
    os.close(leader)
    assert job.returncode == 0 and "━" in shown.decode() and b"epoch 2/2" in shown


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
        ("generate --out notes.txt", "never overwritten"),
        ("generate --scale 0 --out store", "scale"),
        ("bench --tasks smaple", "Did you mean 'sample'"),
        ("bench --dgl nowhere/python", "is not a program"),
    ],
)
def test_bad_input_gets_one_message_and_exit_code_2(sagehop, line, message):
    Path("notes.txt").write_text("precious")
    code, out, log = sagehop(line)
    assert (code, out) == (2, "") and log.count("error: ") == 1 and message in log.splitlines()[-1]
    assert Path("notes.txt").read_text() == "precious"


def test_a_held_run_exits_with_the_code_that_schedulers_retry(sagehop, awkward):
    awkward.save("store")
    with locked(Path("run"), ""):
        code, _, log = sagehop(f"train store {QUICK} --out run")
    assert code == 75 and "Another job is training" in log
    assert sagehop(f"train store {QUICK} --out run")[0] == 0


@pytest.fixture
def on_hangup():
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
    assert sagehop("generate --scale 0.001 --out store")[0] == code and os.listdir() == left
    assert signal.getsignal(signal.SIGHUP) == handler


def test_training_saves_on_a_hangup(sagehop, monkeypatch, on_hangup, awkward):
    on_hangup(signal.SIG_DFL)
    awkward.save("store")
    monkeypatch.setattr(Trainer, "validate", lambda _: signal.raise_signal(signal.SIGHUP))
    code, _, log = sagehop(f"train store {QUICK} --out run")
    assert code == 75 and "Stopped by SIGHUP" in log
    assert Checkpoints(Path("run/checkpoints")).latest()[0].steps == 1


def test_a_terminal_that_has_gone_does_not_end_training(sagehop, awkward):
    awkward.save("store")
    with mock.patch.object(sys.stderr, "write", side_effect=OSError(errno.EIO, "Input/output error")):
        code, *_ = sagehop(f"train store {QUICK} --out run")
    assert code == 0 and Path("run/result.json").exists()
