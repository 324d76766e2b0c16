"""model.safetensors: its checksum, its restoration, and the files of earlier releases."""

import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

from sagehop.graph import Graph
from sagehop.runtime import InputError
from sagehop.train import fit, load_model, predict
from tests.jobs import QUICK, outcome

RELEASED = Path(__file__).parents[1] / "released"
MODEL = Path("run/model.safetensors")


def flipped(content, at):
    changed = bytearray(content)
    changed[at] ^= 1
    return bytes(changed)


DAMAGE = {
    "flipped": lambda: MODEL.write_bytes(flipped(MODEL.read_bytes(), -2)),
    "other metadata": lambda: MODEL.write_bytes(MODEL.read_bytes().replace(b"num_layers", b"num_layerr")),
    "cut": lambda: MODEL.write_bytes(MODEL.read_bytes()[:-9]),
    "empty": lambda: MODEL.write_bytes(b""),
    "missing": MODEL.unlink,
}


def remove_checksum():
    with safetensors.safe_open(MODEL, "pt") as file:
        metadata = file.metadata()
    del metadata["digest"]
    MODEL.write_bytes(safetensors.torch.save(safetensors.torch.load(MODEL.read_bytes()), metadata))


def test_no_flipped_byte_changes_a_prediction(awkward):
    fit(awkward, QUICK, epochs=1, norm="none", hidden=2)
    whole, expected = MODEL.read_bytes(), predict("run", awkward)
    for at in range(len(whole)):
        MODEL.write_bytes(flipped(whole, at))
        try:
            predictions = predict("run", awkward)
        except InputError as error:
            assert "damaged" in str(error)
        else:
            assert predictions == expected, at


@pytest.mark.parametrize(
    ("damage", "checksum"), [*((name, True) for name in DAMAGE), ("flipped", False), ("other metadata", False)]
)
def test_training_again_restores_it_with_no_step(awkward, damage, checksum):
    first, before, steps = fit(awkward, QUICK), outcome("run"), []
    if not checksum:
        remove_checksum()
    DAMAGE[damage]()
    with pytest.raises(InputError, match="restores it from a checkpoint"):
        predict("run", awkward)
    assert fit(awkward, QUICK, on_step=lambda done, _: steps.append(done)) == first
    assert outcome("run") == before and not steps


def test_with_no_whole_checkpoint_it_is_trained_again(awkward):
    fit(awkward, QUICK)
    before = outcome("run")
    shutil.rmtree("run/checkpoints")
    DAMAGE["flipped"]()
    fit(awkward, QUICK)
    assert outcome("run") == before


def test_a_stopped_run_restores_it_before_its_next_step(awkward, caplog):
    def stop(done, _):
        if done == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(awkward, QUICK, on_step=stop)
    expected, seen = load_model("run").state_dict(), []
    DAMAGE["cut"]()
    fit(awkward, QUICK, on_step=lambda *_: seen.append(load_model("run").state_dict()))
    assert_close(seen[0], expected, atol=0, rtol=0)
    assert "is damaged, and will be written again" in caplog.text


def test_a_released_run_of_unscaled_sums_opens_but_does_not_pass_for_a_new_one(caplog):
    """It has a layer norm too, whose metadata is PyG's spelling."""
    shutil.copytree(RELEASED / "unscaled-sums-1", "runs")
    graph, (old,) = Graph.open(RELEASED / "store-1", mmap=False), Path("runs").iterdir()
    files = {file: file.read_bytes() for file in old.rglob("*") if file.is_file()}
    assert_close(load_model(old).inference(graph)[0], torch.tensor([-0.1024, 0.7436, -1.0221]), atol=1e-4, rtol=0)
    assert len(predict(old, graph)) == 12 and caplog.text.count("did not scale sampled sums") == 2

    settings = {"fanouts": [1, 1], "hidden": 4, "epochs": 2, "aggr": "sum", "norm": "layer"}
    for epochs in (2, 3):
        with pytest.raises(InputError, match="an earlier sagehop did not scale"):
            fit(graph, **settings | {"epochs": epochs}, out=old)
    caplog.clear()
    new = fit(graph, **settings)
    assert new.folder != old.absolute() and fit(graph, **settings) == new
    assert len(predict(new, graph)) == 12 and "did not scale" not in caplog.text
    assert {file: file.read_bytes() for file in old.rglob("*") if file.is_file()} == files
