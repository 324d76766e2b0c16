import json
import shutil
import tomllib
from pathlib import Path

import pytest

from sagehop.runtime.disk.files import locked
from sagehop.train import fit
from sagehop.train.runs import summary
from sagehop.train.runs.summary import summarise

RELEASED = Path(__file__).parents[2] / "released"
RELEASED_RUNS = sorted(file.parent for file in RELEASED.rglob("run.json"))


@pytest.fixture
def finished():
    return Path(shutil.copytree(next((RELEASED / "runs-1").iterdir()), "run"))


@pytest.mark.parametrize("folder", RELEASED_RUNS, ids=lambda folder: str(folder.relative_to(RELEASED)))
def test_every_released_run_has_a_summary(folder):
    found = summarise(folder)

    assert found.state == ("finished" if (folder / "result.json").exists() else "stopped")
    assert found.epochs == len((folder / "metrics.jsonl").read_text().splitlines())
    assert found.settings["hidden"] == tomllib.loads((folder / "config.toml").read_text())["hidden"]
    assert found.task in ("binary", "multi-class", "multi-label", "regression", "links")
    assert bool(found.problems) == ("unscaled" in str(folder))


def test_a_run_is_running_and_then_finished_with_its_threshold(awkward):
    awkward.y.clamp_(max=1)
    states = []

    def look(line):
        found = summarise(Path("run"))
        states.append((found.state, found.epochs))

    result = fit(awkward, hidden=8, epochs=2, threshold=0.3, out="run", on_epoch=look)

    found = summarise(Path("run"))
    assert states == [("running", 1), ("running", 2)]
    assert (found.state, found.valid, found.test, found.threshold) == ("finished", result.valid, result.test, 0.3)
    assert result.threshold == 0.3
    assert found.scores == result.scores == json.loads(Path("run/result.json").read_text())["scores"]
    assert found.changed_settings() == {"hidden": 8, "epochs": 2, "threshold": 0.3, "metric": result.metric}


def test_looking_does_not_hold_the_folder(finished):
    with locked(finished, ""):
        assert summary.is_in_use(finished)

    assert not summary.is_in_use(finished)
    with locked(finished, ""):
        assert summary.is_in_use(finished)


@pytest.mark.parametrize("file", ["result.json", "model.safetensors", "config.toml", "metrics.jsonl"])
def test_a_damaged_file_is_named_and_the_rest_is_read(finished, file):
    (finished / file).write_text("[]\n")

    found = summarise(finished)

    assert found.state == "damaged"
    assert [file in problem for problem in found.problems] == [True]
    assert found.epochs == 2
