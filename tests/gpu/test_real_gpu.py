"""What only a real GPU can show."""

import contextlib

import pytest
import torch
from torch.testing import assert_close

from sagehop.graph import generate
from sagehop.model import GraphSAGE
from sagehop.sampler import BlockLoader
from sagehop.train import Config
from sagehop.train.placement import PLACEMENTS
from sagehop.train.scoring import final_scores
from tests.jobs import trainer_for

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

FANOUTS = [15, 10, 5]


@pytest.fixture(scope="module")
def medium():
    return generate(0.03)


@contextlib.contextmanager
def no_waiting():
    """Inside, it is an error for the host to wait for the GPU."""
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
    trainer = trainer_for(medium, Config(precision="bf16", placement=placement, validation="sampled"))
    memory_by_epoch = []

    for epoch in range(6):
        captures = epoch == 0  # and a capture waits
        with contextlib.nullcontext() if captures else no_waiting():
            losses = list(trainer.steps(epoch))
        assert trainer.add_losses(0, losses, epoch) < 4 * len(medium.train)
        assert trainer.validate() > 0
        memory_by_epoch.append((torch.cuda.memory_allocated(), torch.cuda.memory_reserved()))
    trainer.close()

    assert len(set(memory_by_epoch[2:])) == 1


@pytest.mark.parametrize("settings", [{}, {"precision": "bf16"}, {"aggr": "max"}], ids=str)
def test_two_runs_are_equal_where_threads_could_race(medium, settings):
    def weights_and_scores():
        trainer = trainer_for(medium, Config(**settings))
        for epoch in range(3):
            list(trainer.steps(epoch))
        return trainer.model.state_dict(), final_scores(trainer.job, trainer.resident, trainer.ranks).by_split

    assert_close(weights_and_scores(), weights_and_scores(), atol=0, rtol=0)


def test_samples_are_the_cpus_on_a_larger_graph(medium):
    graph = medium.to("cuda")
    on_gpu = BlockLoader(graph, FANOUTS, graph.train, seed=1)
    on_cpu = BlockLoader(medium, FANOUTS, medium.train, seed=1)

    for batch, expected in zip(on_gpu, on_cpu, strict=True):
        assert torch.equal(batch.n_id.cpu(), expected.n_id)
        for block, expected_block in zip(batch.blocks, expected.blocks, strict=True):
            assert torch.equal(block.transposed().edge_index.cpu(), expected_block.transposed().edge_index)


def test_inference_is_the_cpus_on_a_larger_graph(medium):
    model = GraphSAGE(100, 256, 3, 47)
    expected = model.inference(medium)

    out = model.cuda().inference(medium.to("cuda"))

    assert_close(out.cpu(), expected, atol=1e-4, rtol=1e-4)


def test_a_users_own_loop_waits_only_as_an_epoch_starts(medium):
    graph = medium.to("cuda")
    model = GraphSAGE(100, 256, 3, 47, dropout=0.5).cuda()
    batches = iter(BlockLoader(graph, FANOUTS, graph.train, shuffle=True))
    model(graph.x, next(batches)).sum().backward()

    with no_waiting():
        for batch in batches:
            loss = torch.nn.functional.cross_entropy(model(graph.x, batch), graph.y[batch.seeds])
            loss.backward()
