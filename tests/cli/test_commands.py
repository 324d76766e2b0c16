import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from sagehop.cli import main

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
