"""sagehop, through each interface that users call."""

import dataclasses
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sagehop.bench.scaling import ceiling
from sagehop.bench.scaling.measuring import PHASES
from sagehop.bench.workers.protocol import Job, Work, forever, serve
from sagehop.bench.workers.pyg_script import Script
from sagehop.bench.workers.shared import Learner, adam, autocast, descend, new_model
from sagehop.graph import Graph, import_dataset, import_tables, load_dataset
from sagehop.model import GraphSAGE, SAGEConv, dropout
from sagehop.model.inference import infer
from sagehop.runtime.distributed.rendezvous import joined
from sagehop.sampler import BlockLoader, NeighborLoader, NeighborSampler
from sagehop.train import Config, fit, predict
from sagehop.train.runs import model_file
from sagehop.train.trainer import Trainer

_for_ever = ExitStack()


def sample(job: Job) -> Iterator[None]:
    loader = _loader(job, load_dataset(job.store))
    yield None
    for batch in forever(loader):
        _ = batch.blocks, batch.n_id  # relabels the outermost hop too
        yield None


def step(job: Job) -> Iterator[None]:
    """The steps of `fit`."""
    trainer = _trainer(job)
    yield None
    for number in itertools.count():
        for done, _ in enumerate(trainer.steps(number)):
            if done % trainer.stride == 0:
                trainer.ranks.meet()
            yield None


def phases(job: Job) -> Iterator[dict[str, float] | None]:
    """The same steps uncaptured, with a clock between their phases, and what each had to do."""
    trainer, marks, batches = _trainer(job, capture=False), [], []

    def mark(*_: object) -> None:
        if job.device == "cuda":
            torch.cuda.synchronize()
        marks.append(time.perf_counter())

    trainer.model.register_forward_pre_hook(lambda _, inputs: batches.append(inputs[1]) or mark())  # type: ignore[func-returns-value]
    trainer.model.register_forward_hook(mark)
    trainer.optimizer.register_step_pre_hook(mark)
    graph = dataclasses.replace(trainer.graph, x=trainer.x)
    yield None
    for number in itertools.count():
        steps = trainer.steps(number)
        for _ in range(len(trainer.loader)):
            marks.clear()
            mark(), next(steps), mark()  # type: ignore[func-returns-value]
            batch = batches.pop()
            sizes = {"seeds": len(batch.seeds), "edges": sum(block.num_edges for block in batch.blocks)}
            everyones = trainer.ranks.gather(sizes | ceiling.work(graph, trainer.config, batch))
            times = dict(zip(PHASES, (after - before for before, after in itertools.pairwise(marks)), strict=True))
            yield times | {name: sum(theirs[name] for theirs in everyones) for name in everyones[0]}


def machine_speeds(job: Job) -> Iterator[dict[str, float] | None]:
    yield None
    yield ceiling.speeds(job.device, job.precision)


def own_loop(job: Job) -> Iterator[None]:
    """The README's loop, on a mapped store."""
    graph = Graph.open(job.store).to(job.device)
    model = new_model(GraphSAGE, job, graph.num_features, graph.num_classes)
    optimizer, loader = adam(job, model), _loader(job, graph)
    x = graph.x.bfloat16() if job.precision == "bf16" else graph.x
    yield None
    for batch in forever(loader):
        with autocast(job):
            logits = model(x, batch)
        descend(optimizer, logits, graph.y[batch.seeds])
        yield None


def own_model(job: Job, dropout: Callable[..., Tensor] = Learner.dropout) -> Iterator[None]:
    """A model of one's own: `SAGEConv` on pairs, with torch's gather, ReLU and dropout."""
    graph = Graph.open(job.store)
    learner, loader = Learner(job, graph.x, graph.y, SAGEConv), _loader(job, graph)
    learner.dropout = dropout
    yield None
    for batch in forever(loader):
        h = learner.x.index_select(0, batch.n_id)
        learner.learn(learner.forward(h, lambda conv, h, b: conv((h, h[: b.num_dst]), b), batch.blocks), batch.seeds)
        yield None


def own_model_our_dropout(job: Job) -> Iterator[None]:
    return own_model(job, dropout)


def epochs_then_inference(job: Job) -> Iterator[None]:
    """`job.epochs` epochs with no validation, and from then on exact inference in the same precision."""
    trainer = _trainer(job)
    for number in range(job.epochs):
        yield None
        trainer.add_losses(0, list(trainer.steps(number)), number)
    while True:
        yield None
        with autocast(job), torch.no_grad():
            infer(trainer.model.eval(), trainer.graph, None, trainer.x, ranks=trainer.ranks)


def epoch(job: Job) -> Iterator[None]:
    """With validation."""
    trainer = _trainer(job)
    for number in itertools.count():
        yield None
        trainer.add_losses(0, list(trainer.steps(number)), number)
        trainer.validate()


def inference(job: Job) -> Iterator[None]:
    return epochs_then_inference(dataclasses.replace(job, epochs=0))


def kernels(job: Job) -> Iterator[str | None]:
    from sagehop.bench.gpu_profile import profile

    yield None
    yield profile(_trainer(job))


def best_score(job: Job) -> Iterator[float | None]:
    graph = load_dataset(job.store)
    yield None
    for seed in itertools.count():
        with tempfile.TemporaryDirectory() as folder:
            score = fit(graph, _config(job), seed=seed, out=folder).test
        yield score


def accuracy(job: Job) -> Iterator[float | None]:
    trainer = _trainer(job)
    yield None
    for number in range(job.epochs):
        list(trainer.steps(number))
    yield trainer.final_scores()[1]


def from_ogb(job: Job) -> Iterator[None]:
    yield None
    with tempfile.TemporaryDirectory() as folder:
        import_dataset("ogbn-products", f"{folder}/store", job.inputs)
    yield None


def from_tables(job: Job) -> Iterator[None]:
    yield None
    with tempfile.TemporaryDirectory() as folder:
        import_tables(f"{job.inputs}/edges.csv", f"{job.inputs}/nodes.csv", f"{folder}/store", label="label")
    yield None


def to_parquet(job: Job) -> Iterator[None]:
    """`predict` with the graph in memory, as `inference` has it."""
    trainer = _trainer(job)
    graph, model = dataclasses.replace(trainer.graph, x=trainer.x), trainer.model
    graph.check()
    with tempfile.TemporaryDirectory() as folder:
        model_file.save(Path(folder, model_file.FILE), model, model.state_dict(), trainer.config, 0, trainer.meaning)
        yield None
        predict(folder, graph, f"{folder}/predictions.parquet", device=job.device)
        yield None


def show_help(_: Job) -> Iterator[None]:
    while True:
        yield None
        subprocess.run([sys.executable, "-m", "sagehop", "--help"], check=True, stdout=subprocess.DEVNULL)


def _config(job: Job) -> Config:
    return Config(
        **{name: value for name, value in dataclasses.asdict(job).items() if name not in ("work", "store", "inputs")}
    )


def _trainer(job: Job, **settings: Any) -> Trainer:
    config = dataclasses.replace(_config(dataclasses.replace(job, epochs=1)), **settings)  # it counts no epochs
    ranks = _for_ever.enter_context(joined(True, job.device, job.threads, config.rank_timeout))
    return Trainer(load_dataset(job.store), config, ranks)


def _loader(job: Job, graph: Graph) -> BlockLoader:
    return BlockLoader(graph, job.fanouts, graph.train, job.batch_size, shuffle=True, seed=job.seed)


WORKS: list[Work] = [sample, step, phases, own_loop, own_model, epochs_then_inference, epoch, inference, kernels]
WORKS += [own_model_our_dropout, machine_speeds, best_score, accuracy, show_help, from_ogb, from_tables, to_parquet]
WORKS += Script(NeighborLoader, NeighborSampler, SAGEConv, GraphSAGE).works()

if __name__ == "__main__":
    serve(*WORKS)
