import copy
import pickle

import pytest
import torch

from sagehop.sampler import Batch, BlockLoader
from tests.sampler.batches import contents

COPIERS = {"pickle": lambda batch: pickle.loads(pickle.dumps(batch)), "copy": copy.copy, "deepcopy": copy.deepcopy}


@pytest.fixture
def loader(awkward):
    """Its 60 seeds make batches of 48 and of 12."""
    return BlockLoader(awkward, [3, 2], batch_size=48, seed=0)


def test_only_the_last_batch_of_each_epoch_is_not_full(loader):
    two_epochs = [*loader, *loader]
    assert [batch.fullness for batch in two_epochs] == [1, 0.25, 1, 0.25]


def test_a_step_that_is_a_tensor_is_read_for_the_fullness_at_its_first_use(loader):
    step = torch.tensor([0])
    batch = loader.sample(torch.arange(12), step)

    step.fill_(1)
    at_first_use = batch.fullness.item()
    step.fill_(0)

    assert at_first_use == 0.25
    assert batch.fullness.item() == 0.25


@pytest.mark.parametrize("step", [1, torch.tensor([1])], ids=["number", "tensor"])
@pytest.mark.parametrize("copier", COPIERS)
def test_a_copy_has_the_same_blocks_and_fullness(loader, copier, step):
    batch = loader.sample(torch.arange(12), step)

    copied = COPIERS[copier](batch)

    assert contents(copied) == contents(batch)
    assert copied.fullness == 0.25


@pytest.mark.parametrize("step", [1, torch.tensor([1])], ids=["number", "tensor"])
def test_a_moved_batch_has_the_same_blocks_and_fullness(loader, step):
    batch = loader.sample(torch.arange(12), step)

    moved = batch.to("cpu:0")  # torch copies to a device of another name

    assert moved is not batch
    assert contents(moved) == contents(batch)
    assert moved.fullness == 0.25


def test_a_batch_knows_whether_its_n_id_was_read(loader):
    batch = next(iter(loader))
    assert len(batch.blocks) == 2
    assert not batch.n_id_was_read

    assert len(batch.n_id) >= 48
    assert batch.n_id_was_read


def test_a_batch_made_from_hops_is_full(loader):
    sampled = loader.sample(torch.arange(12), step=1)
    assert Batch(sampled.seeds, sampled.hops).fullness == 1
