"""What only a real GPU can show."""

import contextlib
import dataclasses

import pytest
import torch

from sagehop.graph import generate
from sagehop.model import GraphSAGE
from sagehop.sampler import BlockLoader
from sagehop.train import Config
from sagehop.train.placement import PLACEMENTS
from sagehop.train.scoring import final_scores
from tests.jobs import trainer_for

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def medium():
    return generate(0.03)


@contextlib.contextmanager
def no_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_a_wait_is_caught():
    with no_waiting(), pytest.raises(RuntimeError, match="synchroniz"):
        torch.ones(1, device="cuda").item()


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_an_epoch_has_no_wait_and_memory_is_flat(medium, placement):
    trainer, memory = trainer_for(medium, Config(precision="bf16", placement=placement, validation="sampled")), []
    for epoch in range(6):
        with no_waiting() if epoch else contextlib.nullcontext():  # the first captures
            losses = list(trainer.steps(epoch))
        assert trainer.add_losses(0, losses, epoch) < 4 * len(medium.train) and trainer.validate() > 0
        memory.append((torch.cuda.memory_allocated(), torch.cuda.memory_reserved()))
    trainer.close()
    assert len(set(memory[2:])) == 1


@pytest.mark.parametrize("settings", [{}, {"precision": "bf16"}, {"aggr": "max"}], ids=str)
def test_two_runs_are_equal_where_threads_could_race(medium, settings):
    weights = []
    for _ in range(2):
        trainer = trainer_for(medium, dataclasses.replace(Config(), **settings))
        for epoch in range(3):
            list(trainer.steps(epoch))
        weights.append((trainer.model.state_dict(), final_scores(trainer.job, trainer.resident, trainer.ranks)))
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_samples_and_inference_are_the_cpus_at_size(medium):
    graph, model = medium.to("cuda"), GraphSAGE(100, 256, 3, 47)
    for ours, theirs in zip(*(BlockLoader(g, [15, 10, 5], g.train, seed=1) for g in (graph, medium)), strict=True):
        assert torch.equal(ours.n_id.cpu(), theirs.n_id)
        for block, twin in zip(ours.blocks, theirs.blocks, strict=True):
            assert torch.equal(block.transposed().edge_index.cpu(), twin.transposed().edge_index)
    expected = model.inference(medium)
    torch.testing.assert_close(model.cuda().inference(graph).cpu(), expected, atol=1e-4, rtol=1e-4)


def test_a_users_own_loop_waits_only_as_an_epoch_starts(medium):
    graph, model = medium.to("cuda"), GraphSAGE(100, 256, 3, 47, 0.5).cuda()
    batches = iter(BlockLoader(graph, [15, 10, 5], graph.train, shuffle=True))
    model(graph.x, next(batches)).sum().backward()
    with no_waiting():
        for batch in batches:
            torch.nn.functional.cross_entropy(model(graph.x, batch), graph.y[batch.seeds]).backward()
