"""Runs, checkpoints and models as earlier releases wrote them, in tests/released. None is ever written again.

The outputs and losses that are expected here are those that the releases themselves gave.

    runs-1           Finished, from before checkpoints. Its model names neither its task nor its aggregator.
    binary-1         The same, for two classes, whose default metric was then accuracy.
    checkpoint-1     A regression on an imported table, stopped. Its model has no checksum.
    unscaled-sums-1  Finished, from before sampled sums were scaled. It has a layer norm, in PyG's spelling.
    scaled-sums-1    The same job from the last release of format 1: with scaled sums, and a checksum in its model.
    stopped-pool-1   From that release too: several labels, stopped in the middle of the second epoch.
    stopped-lstm-1   Likewise, for two classes.
    typed-3          Model 3, on store-4: types, weights, time and learned ids. Stopped in its second epoch.
    links-4          Model 4, on store-5: links between two types. Stopped in its second epoch.
"""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

from sagehop.graph import Graph
from sagehop.runtime import InputError
from sagehop.train import Config, fit, load_model, predict
from sagehop.train.dry_run import dry_run
from sagehop.train.runs.checkpoints import read_tensors
from tests import damage
from tests.jobs import assert_same_within_rounding
from tests.train.watching import Steps, losses, snapshot

RELEASED = Path(__file__).parents[2] / "released"

FIRST = Config(fanouts=(2, 2), hidden=4, epochs=2)
SUMS = Config(fanouts=(1, 1), hidden=4, epochs=2, aggr="sum", norm="layer")
STOPPED = Config(fanouts=(2, 2), hidden=4, epochs=3, batch_size=3, lr=0.05)


def three_classes():
    return Graph.open(RELEASED / "store-1", mmap=False)


def relabelled(y):
    graph = three_classes()
    splits = {"train": graph.train, "valid": graph.valid, "test": graph.test}
    return Graph.from_csr(graph.indptr, graph.indices, x=graph.x, y=y, **splits)


def two_classes():
    return relabelled(torch.arange(12) % 2)


def several_labels():
    return relabelled((three_classes().x > 0).to(torch.int8))


def put_under_runs(sample):
    """A copy of the sample's folder, under the name that its release gave it by default."""
    shutil.copytree(RELEASED / sample, "runs")
    (folder,) = Path("runs").iterdir()
    return folder.absolute()


def assert_first_node_gets(outputs, folder, graph):
    assert_close(load_model(folder).inference(graph)[0], torch.tensor(outputs), atol=1e-4, rtol=0)


# Finished runs.


@pytest.mark.parametrize(
    ("sample", "make_graph", "config", "outputs"),
    [
        ("runs-1", three_classes, FIRST, [-0.3942, 0.2115, 0.0065]),
        ("binary-1", two_classes, dataclasses.replace(FIRST, metric="accuracy"), [0.2953, -0.5911]),
        ("scaled-sums-1", three_classes, SUMS, [-0.0984, 0.7396, -0.9806]),
    ],
    ids=["runs-1", "binary-1", "scaled-sums-1"],
)
def test_a_finished_run_is_found_and_not_repeated(caplog, with_curves, sample, make_graph, config, outputs):
    folder = put_under_runs(sample)
    graph = make_graph()
    before = snapshot(folder)

    result = fit(graph, config)

    assert result.folder == folder
    assert snapshot(folder) == before
    assert dry_run(graph, config).notes[0] == f"Run folder: {folder} (finished)"
    assert_first_node_gets(outputs, folder, graph)
    assert "did not scale" not in caplog.text


def test_a_model_that_names_no_task_predicts_classes():
    first = predict(put_under_runs("runs-1"), three_classes()).select(range(3)).to_pylist()[0]
    assert first == {"id": 0, "prediction": 1, "probability": pytest.approx(0.4236, abs=1e-3)}


def test_a_model_that_names_no_task_and_has_two_outputs_gives_the_probability_of_class_1():
    first = predict(put_under_runs("binary-1"), two_classes()).select(range(3)).to_pylist()[0]
    assert first == {"id": 0, "prediction": 0, "probability": pytest.approx(0.2919, abs=1e-3)}


def test_more_epochs_leave_a_run_alone_that_has_no_checkpoint():
    folder = put_under_runs("runs-1")
    before = snapshot(folder)

    longer = fit(three_classes(), FIRST, epochs=3)

    assert longer.folder.name == f"{folder.name}-3epochs"
    assert snapshot(folder) == before


def test_more_epochs_go_on_from_a_checkpoint_and_write_todays_format():
    folder = put_under_runs("scaled-sums-1")
    steps = Steps()

    longer = fit(three_classes(), SUMS, epochs=3, on_step=steps)

    assert longer.folder == folder
    assert steps.taken == [3]
    assert losses(longer) == pytest.approx([1.890974, 1.401464, 1.268166], rel=1e-4)
    assert json.loads((folder / "run.json").read_text())["version"] > 1
    assert fit(three_classes(), SUMS, epochs=3) == longer


# Stopped runs.


@pytest.mark.parametrize(
    ("sample", "make_graph", "aggr", "undisturbed_losses"),
    [
        ("stopped-pool-1", several_labels, "pool", [0.800267, 0.840967, 0.732201]),
        ("stopped-lstm-1", two_classes, "lstm", [0.692952, 0.616841, 0.798432]),
    ],
    ids=["pool", "lstm"],
)
def test_a_stopped_run_is_found_and_resumes(sample, make_graph, aggr, undisturbed_losses):
    folder = put_under_runs(sample)
    graph = make_graph()
    config = dataclasses.replace(STOPPED, aggr=aggr)
    assert len(predict(folder, graph)) == graph.num_nodes
    assert dry_run(graph, config).notes[0] == f"Run folder: {folder} (to be resumed)"
    steps = Steps()

    resumed = fit(graph, config, on_step=steps)

    assert resumed.folder == folder
    assert steps.taken == [4, 5, 6]
    assert losses(resumed) == pytest.approx(undisturbed_losses, rel=1e-4)
    assert_same_within_rounding(folder, fit(graph, config, out="afresh").folder)


def test_the_first_checkpoint_resumes_from_its_own_config():
    shutil.copytree(RELEASED / "checkpoint-1", "run")
    graph = Graph.open(RELEASED / "store-2", mmap=False)
    config = Config.read("run/config.toml")
    assert predict("run", graph)["id"].to_pylist()[:2] == ["n0", "n1"]
    steps = Steps()

    resumed = fit(graph, config, out="run", on_step=steps)

    afresh = fit(graph, config, out="afresh")
    assert steps.taken[0] == 4
    assert_close(resumed.model.state_dict(), afresh.model.state_dict(), atol=1e-4, rtol=1e-3)


# Damaged models.


def remove_checksum(file):
    """Earlier models have none, and are held to their run's checkpoint."""
    metadata, weights = read_tensors(file)
    del metadata["digest"]
    safetensors.torch.save_file(weights, file, metadata)


@pytest.mark.parametrize("has_checksum", [True, False])
@pytest.mark.parametrize("harm", [damage.flip_a_last_bit, damage.misspell_an_argument])
def test_a_finished_runs_damaged_model_is_restored_with_no_step(harm, has_checksum):
    folder = put_under_runs("scaled-sums-1")
    file = folder / "model.safetensors"
    graph = three_classes()
    expected = predict(folder, graph)
    if not has_checksum:
        remove_checksum(file)
    harm(file)
    with pytest.raises(InputError, match="restores it from a checkpoint"):
        predict(folder, graph)
    steps = Steps()

    fit(graph, SUMS, on_step=steps)

    assert steps.taken == []
    assert predict(folder, graph) == expected


# Sampled sums that were not scaled.


def test_a_model_of_unscaled_sums_opens_with_a_warning(caplog):
    folder = put_under_runs("unscaled-sums-1")

    assert_first_node_gets([-0.1024, 0.7436, -1.0221], folder, three_classes())
    assert len(predict(folder, three_classes())) == 12

    assert caplog.text.count("did not scale sampled sums") == 2


@pytest.mark.parametrize("epochs", [2, 3])
def test_a_run_of_unscaled_sums_is_neither_taken_as_finished_nor_resumed(epochs):
    folder = put_under_runs("unscaled-sums-1")
    before = snapshot(folder)

    with pytest.raises(InputError, match="an earlier sagehop did not scale"):
        fit(three_classes(), SUMS, epochs=epochs, out=folder)
    assert snapshot(folder) == before


def test_the_same_job_today_gets_a_folder_beside_that_of_unscaled_sums(caplog):
    old_folder = put_under_runs("unscaled-sums-1")
    graph = three_classes()
    before = snapshot(old_folder)

    new = fit(graph, SUMS)

    assert new.folder != old_folder
    assert snapshot(old_folder) == before
    assert fit(graph, SUMS) == new
    assert len(predict(new, graph)) == 12
    assert "did not scale" not in caplog.text


# Types and time.


def test_a_released_typed_run_predicts_and_goes_on_as_it_did():
    graph = Graph.open(RELEASED / "store-4", mmap=False)
    shutil.copytree(RELEASED / "typed-3", "run")

    predictions = predict("run", graph, at="2020-02-10")
    result = fit(graph, Config.read("run/config.toml"), out="run")

    assert predictions["id"].to_pylist() == [f"u{number}" for number in range(6)]
    expected = [0.4101, 0.4314, 0.3481, 0.4053, 0.5484, 0.3879]
    assert predictions["probability"].to_pylist() == pytest.approx(expected, abs=1e-4)
    assert [line["loss"] for line in result.history] == pytest.approx([0.7786, 0.857, 0.7396], abs=1e-3)


# Links.


def test_a_released_run_of_links_predicts_as_it_did_and_goes_on():
    graph = Graph.open(RELEASED / "store-5", mmap=False)
    shutil.copytree(RELEASED / "links-4", "run")

    top = predict("run", graph, top=1).to_pydict()
    steps = []
    fit(graph, Config.read("run/config.toml"), out="run", on_step=lambda done, total: steps.append(done))

    assert (top["src"], top["dst"]) == (["bob", "cy"], ["gym", "bar"])
    assert top["score"] == pytest.approx([-0.0597, 0.1683], abs=1e-4)
    assert steps == [3]
