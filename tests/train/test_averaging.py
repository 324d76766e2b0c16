import dataclasses

import pytest
import torch
from torch.testing import assert_close

from sagehop.train import averaging, fit
from tests.jobs import QUICK, trainer_for

AVERAGED = dataclasses.replace(QUICK, average_weights=True)


def copy_of(model):
    return {name: weight.detach().clone() for name, weight in model.named_parameters()}


def test_the_kept_weights_are_a_weighted_mean_of_the_steps_and_training_does_not_see_them(awkward):
    plain = trainer_for(awkward, QUICK)
    averaged = trainer_for(awkward, AVERAGED)
    after_each_step = []

    for epoch in range(4):
        after_each_step += [copy_of(plain.model) for _ in plain.steps(epoch)]
        list(averaged.steps(epoch))
        averaged.validate()

    assert_close(averaged.model.state_dict(), plain.model.state_dict(), atol=0, rtol=0)
    shares = torch.stack([torch.arange(step, step + 8).double().prod() for step in range(1, 13)])
    kept = averaged.kept_weights()
    for name in after_each_step[0]:
        steps = torch.stack([weights[name].double() for weights in after_each_step], dim=-1)
        assert_close(kept[name], (steps @ shares / shares.sum()).float())


def test_batch_norm_gets_the_statistics_of_the_average_with_no_dropout(awkward):
    config = dataclasses.replace(AVERAGED, fanouts=(-1, -1), batch_size=64, input_dropout=0.5, epochs=20)

    model = fit(awkward, config).model

    edge_index = awkward.to_pyg().edge_index
    reached = torch.cat([awkward.train, edge_index[0, torch.isin(edge_index[1], awkward.train)]]).unique()
    variance, mean = torch.var_mean(model.convs[0](awkward.x, edge_index)[reached], dim=0)
    assert_close(model.norms[0].module.running_mean, mean)
    assert_close(model.norms[0].module.running_var, variance)


def test_the_saved_model_is_the_one_that_was_validated(small):
    result = fit(small, AVERAGED, batch_size=256, epochs=3)
    assert result.valid == result.history[result.best_epoch - 1]["valid"]


def test_a_stop_while_the_weights_are_put_back_loses_none(awkward, monkeypatch):
    trainer = trainer_for(awkward, AVERAGED)
    list(trainer.steps(0))
    latest = copy_of(trainer.model)
    copy = averaging._copy  # noqa: SLF001
    calls = []

    def interrupted_the_second_time(*arguments, **keywords):
        calls.append(None)
        if len(calls) == 2:
            raise KeyboardInterrupt
        copy(*arguments, **keywords)

    monkeypatch.setattr(averaging, "_copy", interrupted_the_second_time)
    with pytest.raises(KeyboardInterrupt):
        trainer.validate()

    saved = trainer.state()["model"]
    assert_close({name: saved[name] for name in latest}, latest, atol=0, rtol=0)


def test_learned_rows_of_links_are_averaged_from_a_few_steps_of_each_epoch(awkward):
    config = dataclasses.replace(AVERAGED, task="links", id_embeddings=4, batch_size=4, epoch_size=64)
    trainer = trainer_for(awkward, config)
    (embedding,) = trainer.model.embeddings.values()

    after_each_step = [embedding.weight.double() for epoch in range(2) for _ in trainer.steps(epoch)]

    taken_in = torch.stack(after_each_step[1::2], dim=-1).repeat_interleave(2, dim=-1)  # 8 of an epoch's 16 steps
    shares = torch.stack([torch.arange(step, step + 8).double().prod() for step in range(1, 33)])
    assert_close(trainer.kept_weights()["ids.0.weight"], (taken_in @ shares / shares.sum()).float())
    assert_close(embedding.weight.double(), after_each_step[-1], atol=0, rtol=0)


def test_a_checkpoint_with_no_average_of_the_rows_goes_on_from_the_rows(awkward):
    config = dataclasses.replace(AVERAGED, task="links", id_embeddings=4)
    stopped, resumed = trainer_for(awkward, config), trainer_for(awkward, config)
    list(stopped.steps(0))
    state = stopped.state()

    resumed.restore(state | {"average": {name: each for name, each in state["average"].items() if "rows" not in name}})

    assert_close(resumed.kept_weights()["ids.0.weight"], state["model"]["ids.0.weight"])
