"""What a run's folder holds, how it is found again, and that nothing in it is overwritten."""

import json
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sagehop.runtime import InputError
from sagehop.train import Config, fit
from sagehop.train.dry_run import dry_run
from sagehop.train.own_code import RESPONSE_SIZE
from tests.jobs import QUICK
from tests.train.watching import snapshot

CONFIG = Config(fanouts=(5, 5), hidden=32, epochs=3, batch_size=128, lr=0.02, device="cpu")
RESPONSE = [0.5] * RESPONSE_SIZE


def test_it_holds_the_settings_the_history_and_the_result(small, with_curves):
    folder = fit(small, CONFIG).folder

    assert folder.parent == Path("runs").absolute()
    assert Config.resolve(file=folder / "config.toml").identity() == CONFIG.identity() | {"metric": "accuracy"}

    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    assert [line["epoch"] for line in lines] == [1, 2, 3]
    assert [line["steps"] for line in lines] == [4, 4, 4]
    assert lines[-1]["loss"] < lines[0]["loss"]
    assert lines[0]["train_seconds"] > 0

    report = json.loads((folder / "result.json").read_text())
    assert report["valid"] == max(line["valid"] for line in lines)
    assert report["valid"] == lines[report["best_epoch"] - 1]["valid"]
    assert report["versions"]["torch"] == torch.__version__
    assert report["hardware"]["threads"] >= 1

    assert (folder / "curves.png").read_bytes().startswith(b"\x89PNG")
    events = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("train/loss")
    assert [event.value for event in events] == pytest.approx([line["loss"] for line in lines])


def test_a_finished_run_is_found_and_not_repeated(awkward):
    first = fit(awkward, CONFIG)
    before = snapshot(first.folder)

    again = fit(awkward, CONFIG, threads=1)

    assert again == first
    assert snapshot(first.folder) == before


def test_fewer_epochs_get_a_folder_of_their_own(awkward):
    longer = fit(awkward, CONFIG)
    before = snapshot(longer.folder)

    shorter = fit(awkward, CONFIG, epochs=2)

    assert len(shorter.history) == 2
    assert fit(awkward, CONFIG, epochs=2) == shorter
    assert snapshot(longer.folder) == before


def test_out_overwrites_no_other_run(awkward, small):
    fit(awkward, CONFIG, out="run")
    before = snapshot(".")

    with pytest.raises(InputError, match=r"another run, with lr 0\.02, not 0\.5"):
        fit(awkward, CONFIG, out="run", lr=0.5)
    with pytest.raises(InputError, match="epochs 3, not 2"):
        fit(awkward, CONFIG, out="run", epochs=2)
    with pytest.raises(InputError, match="other data"):
        fit(small, CONFIG, out="run")
    assert snapshot(".") == before


@pytest.mark.parametrize(("out", "message"), [("mine", "not a sagehop run"), ("mine/result.json", "Not a directory")])
def test_out_overwrites_none_of_the_users_files(awkward, out, message):
    Path("mine").mkdir()
    Path("mine/result.json").write_text("precious")
    before = snapshot(".")

    with pytest.raises(InputError, match=message):
        fit(awkward, CONFIG, out=out)
    assert snapshot(".") == before


def test_a_second_job_on_a_folder_is_refused(awkward):
    def start_a_second_job(done, most):
        fit(awkward, CONFIG, out="run")

    with pytest.raises(InputError, match="Another job is training"):
        fit(awkward, CONFIG, out="run", on_step=start_a_second_job)


def test_a_damaged_description_of_own_code_is_named(awkward):
    file = fit(awkward, QUICK, epochs=1).folder / "run.json"
    others = json.loads(file.read_text())
    del others["own_code"]
    damaged = [
        None,
        "GATConv",
        {"layers": None},
        {"layers": ["GATConv"]},
        {"layers": [{"name": "GATConv", "settings": {}, "buffers": RESPONSE, "responses": []}]},  # no weights
        {"layers": [{"name": "GATConv", "settings": {}, "weights": {}, "buffers": RESPONSE[1:], "responses": []}]},
        {"loss": {}},
        {"loss": {"settings": {}, "responses": [["0.5"] * RESPONSE_SIZE]}},
    ]
    message = r"run\.json is damaged: it has no valid 'own_code'"

    for manifest in [others, *(others | {"own_code": value} for value in damaged)]:
        file.write_text(json.dumps(manifest))
        before = snapshot("run")
        with pytest.raises(InputError, match=message):
            fit(awkward, QUICK)
        with pytest.raises(InputError, match=message):
            dry_run(awkward, QUICK)
        assert snapshot("run") == before
