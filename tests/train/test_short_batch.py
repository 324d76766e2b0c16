"""An epoch's last batch, against PyG's layers and torch's batch norm."""

import copy
import dataclasses
from typing import NamedTuple

import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from sagehop.graph import Graph
from sagehop.model import GraphSAGE
from sagehop.model.norms import covariance
from sagehop.runtime.distributed.rendezvous import joined
from sagehop.sampler import BlockLoader
from sagehop.train import Config
from tests.jobs import as_ranks, trainer_for

CONFIG = Config(fanouts=(3, 2), hidden=8, dropout=0.0, lr=0.02, device="cpu")
MOMENTUM = 0.1  # torch's default for batch norm


class Epoch(NamedTuple):
    weights: dict  # as lists, which a rank can send back
    mean_loss: float


def weights_of(model):
    return {name: tensor.tolist() for name, tensor in model.state_dict().items()}


def new_trainer(graph, config, ranks=None):
    trainer = trainer_for(graph, config, ranks)
    if config.norm == "batch":
        # Batch norm cancels this bias, whose gradient is then rounding, which Adam scales up.
        trainer.model.convs[0].lin_l.bias.requires_grad_(False)
    return trainer


def plain_forward(model, x, batch, momentum):
    h = x[batch.n_id]
    for conv, norm, block in zip(model.convs, model.norms, batch.blocks, strict=True):
        h = pyg.SAGEConv.forward(conv, (h, h[: block.num_dst]), block.edge_index)
        if isinstance(norm, pyg.BatchNorm):
            norm.module.momentum = momentum
        if conv is not model.convs[-1]:
            h = norm(h).relu()
    return h


def plain_epoch(graph, config):
    """A short batch's loss and its batch norm's momentum are in proportion to its share of a full one."""
    model = new_trainer(graph, config).model
    optimizer = torch.optim.Adam(model.parameters(), config.lr)
    loader = BlockLoader(graph, config.fanouts, graph.train, config.batch_size, shuffle=True, seed=config.seed)
    full_size = min(config.batch_size, len(graph.train))
    total = 0.0
    for batch in loader:
        logits = plain_forward(model, graph.x, batch, momentum=MOMENTUM * len(batch.seeds) / full_size)
        summed = cross_entropy(logits, graph.y[batch.seeds], reduction="sum")
        optimizer.zero_grad()
        (summed / full_size).backward()
        optimizer.step()
        total += summed.item()
    return Epoch(weights_of(model), total / len(graph.train))


def our_epoch(graph, config, ranks=None):
    trainer = new_trainer(graph, config, ranks)
    losses = list(trainer.steps(epoch=0))
    total = trainer.add_losses(0.0, losses, epoch=0)
    trainer.close()
    return Epoch(weights_of(trainer.model), total / len(graph.train))


@pytest.mark.parametrize("norm", ["none", "batch"])
@pytest.mark.parametrize("batch_size", [16, 13, 11, 100])  # of 33 seeds, the last batch has 1, 7, 11 and all
def test_a_seed_counts_the_same_in_every_batch(backend, awkward, norm, batch_size):
    config = dataclasses.replace(CONFIG, norm=norm, batch_size=batch_size)
    assert_close(our_epoch(awkward, config), plain_epoch(awkward, config), atol=2e-5, rtol=1e-4)


def test_a_seed_counts_the_same_in_a_replayed_step(gpu, awkward):
    gpu.hurry(4096)
    config = dataclasses.replace(CONFIG, norm="batch", batch_size=15)
    with gpu.off():
        expected = plain_epoch(awkward, config)

    replayed = our_epoch(awkward, dataclasses.replace(config, device="auto"))

    assert_close(replayed, expected, atol=1e-4, rtol=1e-3)


def epoch_of_a_rank(rank, graph, config):
    with joined(True, "cpu", 0, 60) as ranks:
        return our_epoch(graph, config, ranks)


def test_a_seed_counts_the_same_where_a_rank_gets_none_of_the_last_batch():
    # Each node has two neighbours of its own, as batch norm counts one that two ranks reach twice.
    indptr = (2 * torch.arange(121)).clamp(max=80)
    splits = {"train": range(33), "valid": range(33, 40)}
    graph = Graph.from_csr(indptr, range(40, 120), x=torch.randn(120, 9), y=torch.arange(120) % 3, **splits)
    config = dataclasses.replace(CONFIG, norm="batch", batch_size=16)

    epochs = as_ranks(2, epoch_of_a_rank, graph, config)

    assert_close(epochs, [plain_epoch(graph, config)] * 2, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("path", ["folded", "fused", "float64", "hooked"])
def test_in_ones_own_loop_batch_norm_tracks_in_proportion(awkward, monkeypatch, path):
    monkeypatch.setattr(covariance, "LEAST_ROWS", 0 if path == "folded" else 10**6)
    x = awkward.x.double() if path == "float64" else awkward.x
    model = GraphSAGE(9, 16, 3, 3, norm="batch").to(x.dtype)
    oracle = copy.deepcopy(model)
    if path == "hooked":
        model.norms[0].register_forward_hook(lambda *_: None)
    _, short = BlockLoader(awkward, [3, 3, 3], batch_size=50)  # of 60 nodes, it has 10

    model(x, short).sum().backward()

    plain_forward(oracle, x, short, momentum=MOMENTUM * 10 / 50)
    assert_close(model.state_dict(), oracle.state_dict())


def test_one_row_leaves_the_statistics_alone(backend, awkward):
    model = GraphSAGE(9, 16, 2, 3, norm="batch")
    before = copy.deepcopy(model.state_dict())
    _, isolated = BlockLoader(awkward, [3, 3], [0, 1, 55], batch_size=2)

    model(awkward.x, isolated).sum().backward()

    assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
