"""model.safetensors: what PyG makes of it, its checksum, and its restoration."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

from sagehop.runtime import InputError
from sagehop.sampler import BlockLoader
from sagehop.train import Config, fit, load_model, predict
from tests import damage
from tests.jobs import QUICK, outcome
from tests.train.watching import Steps, losses

CONFIG = Config(fanouts=(5, 5), hidden=32, epochs=3, batch_size=128, lr=0.02, device="cpu", out="run")
MODEL = Path("run/model.safetensors")


def load_in_pyg():
    """With none of our code."""
    with safetensors.safe_open(MODEL, "pt") as file:
        arguments = json.loads(file.metadata()["arguments"])
    model = pyg.GraphSAGE(**arguments)
    model.load_state_dict(safetensors.torch.load_file(MODEL))
    return model.eval()


def accuracy(graph, logits, nodes):
    is_right = logits[nodes].argmax(1) == graph.y[nodes]
    return is_right.double().mean().item()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"precision": "bf16"},
        {"norm": "layer", "aggr": "max"},
        {"aggr": "pool"},
        {"norm": "batch", "validation": "sampled"},
    ],
    ids=str,
)
def test_pyg_loads_the_weights_and_gets_the_scores(small, settings):
    result = fit(small, CONFIG, **settings)

    logits = load_in_pyg()(small.x, small.to_pyg().edge_index)

    assert accuracy(small, logits, small.valid) == pytest.approx(result.valid, abs=3e-4)
    assert accuracy(small, logits, small.test) == pytest.approx(result.test, abs=3e-4)
    assert_close(result.model.inference(small), logits, atol=1e-4, rtol=1e-4)


def test_normalised_features_travel_with_the_model(small):
    result = fit(small, CONFIG, normalize_features=True, input_dropout=0.2)
    normalised = small.x / small.x.abs().sum(1, keepdim=True)
    batch = next(iter(BlockLoader(small, [-1, -1], small.valid)))

    logits = load_in_pyg()(normalised, small.to_pyg().edge_index)

    assert accuracy(small, logits, small.test) == pytest.approx(result.test, abs=3e-4)
    assert_close(result.model(small.x, batch), logits[small.valid])
    assert_close(result.model.inference(small), logits)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_an_lstm_trains_and_its_saved_model_gives_its_scores(awkward, precision):
    result = fit(awkward, CONFIG, aggr="lstm", precision=precision, epochs=8)

    assert losses(result)[-1] < losses(result)[0]
    assert accuracy(awkward, result.model.inference(awkward), awkward.test) == pytest.approx(result.test)
    assert type(result.model.convs[0].aggr_module).__name__ == "LastNeighbourLSTM"
    assert isinstance(load_in_pyg().convs[0].aggr_module, pyg.LSTMAggregation)


def test_pyg_refuses_weights_with_residuals(awkward):
    result = fit(awkward, CONFIG, residual=True, hidden=9)

    assert result.model.residual is not None
    with pytest.raises(TypeError, match="residual"):
        load_in_pyg()
    with pytest.raises(RuntimeError, match="residual"):
        pyg.GraphSAGE(9, 9, 2, 3).load_state_dict(safetensors.torch.load_file(MODEL))


def test_no_flipped_byte_changes_a_prediction(awkward):
    fit(awkward, QUICK, epochs=1, norm="none", hidden=2)
    whole = MODEL.read_bytes()
    expected = predict("run", awkward)

    for at in range(len(whole)):
        MODEL.write_bytes(whole)
        damage.flip_a_bit(MODEL, at)
        try:
            predictions = predict("run", awkward)
        except InputError as error:
            assert "damaged" in str(error), at
        else:
            assert predictions == expected, at


@pytest.mark.parametrize(
    "harm", [damage.flip_a_last_bit, damage.misspell_an_argument, damage.cut_off_the_end, damage.empty, damage.remove]
)
def test_training_again_restores_it_with_no_step(awkward, harm):
    first = fit(awkward, QUICK)
    before = outcome("run")
    harm(MODEL)
    with pytest.raises(InputError, match="restores it from a checkpoint"):
        predict("run", awkward)
    steps = Steps()

    again = fit(awkward, QUICK, on_step=steps)

    assert steps.taken == []
    assert again == first
    assert outcome("run") == before


def test_with_no_whole_checkpoint_it_is_trained_again(awkward):
    fit(awkward, QUICK)
    before = outcome("run")
    shutil.rmtree("run/checkpoints")
    damage.flip_a_last_bit(MODEL)

    fit(awkward, QUICK)

    assert outcome("run") == before


def test_a_stopped_run_restores_it_before_its_next_step(awkward, caplog):
    def interrupt(done, most):
        if done == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(awkward, QUICK, on_step=interrupt)
    expected = load_model("run").state_dict()
    damage.cut_off_the_end(MODEL)
    after_each_step = []

    fit(awkward, QUICK, on_step=lambda *_: after_each_step.append(load_model("run").state_dict()))

    assert_close(after_each_step[0], expected, atol=0, rtol=0)
    assert "is damaged, and will be written again" in caplog.text
