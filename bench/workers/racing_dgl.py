"""DGL in a race to a score, with the model of any of sagehop's recipes for a plain graph."""

import itertools

import dgl
import torch
from dgl.nn import SAGEConv
from torch import Tensor, nn

from sagehop.bench.workers.protocol import Job
from sagehop.bench.workers.racer import Racer
from sagehop.bench.workers.shared import NORMS, adam, autocast, count_classes, read

RECENCY = 9  # as in `train/averaging.py`, which a peer's interpreter cannot import


class Model(nn.Module):
    """As sagehop's `GraphSAGE`."""

    def __init__(self, job: Job, inputs: int, outputs: int) -> None:
        super().__init__()
        self.job = job
        hidden = [job.hidden] * (len(job.fanouts) - 1)
        shapes = zip([inputs, *hidden], [*hidden, outputs], strict=True)
        self.convs = nn.ModuleList(SAGEConv(*shape, "mean") for shape in shapes)
        self.norms = nn.ModuleList(NORMS[job.norm](width) for width in hidden)
        self.residual = nn.Linear(inputs, job.hidden, bias=False) if job.residual else None
        self.degree = nn.Linear(1, job.hidden, bias=False) if job.degree else None

    def forward(self, h: Tensor, blocks: list[dgl.DGLGraph], log_degrees: Tensor | None) -> Tensor:
        """`log_degrees` are those of the first block's targets."""
        if self.job.input_dropout:
            h = nn.functional.dropout(h, self.job.input_dropout)
        for depth, norm in enumerate(self.norms):
            out = self.convs[depth](blocks[depth], h)
            if depth == 0 and self.degree is not None:
                out = out + self.degree(log_degrees)
            out = nn.functional.dropout(norm(out).relu_(), self.job.dropout)
            if self.residual is not None:
                own = h[: len(out)]
                out = out + (self.residual(own) if depth == 0 else own)
            h = out
        return self.convs[-1](blocks[-1], h)


def racer(job: Job, graph: dgl.DGLGraph, loader: dgl.dataloading.DataLoader) -> Racer:
    torch.manual_seed(job.seed)
    x, y = read(job, "x"), read(job, "y")
    if job.precision == "bf16":
        x = x.bfloat16()
    log_degrees = graph.in_degrees().log1p()[:, None] if job.degree else None
    is_amount = y.is_floating_point()
    loss = nn.functional.mse_loss if is_amount else nn.functional.cross_entropy
    model = Model(job, x.size(1), 1 if is_amount else count_classes(y))
    optimizer = adam(job, model)
    latest = {_in_our_words(name): weight.detach() for name, weight in model.named_parameters()}
    kept = {name: weight.clone() for name, weight in latest.items()} if job.average_weights else latest

    def learn(step: int, batch: tuple[Tensor, Tensor, list[dgl.DGLGraph]]) -> None:
        sources, seeds, blocks = batch
        degrees = None if log_degrees is None else log_degrees[sources[: blocks[0].num_dst_nodes()]]
        with autocast(job):
            outputs = model(x.index_select(0, sources), blocks, degrees)
        optimizer.zero_grad()
        (loss(outputs.float(), y[seeds], reduction="sum") / job.batch_size).backward()
        optimizer.step()
        if job.average_weights:
            for name, average in kept.items():
                average.lerp_(latest[name], RECENCY / (step + RECENCY))

    batches = (batch for _ in range(job.epochs) for batch in loader)
    return map(learn, itertools.count(), batches), lambda: kept


def _in_our_words(name: str) -> str:
    if name.startswith("norms."):
        norm, _, parameter = name.rpartition(".")
        return f"{norm}.module.{parameter}"
    return name.replace("fc_self.bias", "lin_l.bias").replace("fc_neigh", "lin_l").replace("fc_self", "lin_r")
