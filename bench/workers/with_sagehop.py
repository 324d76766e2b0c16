"""sagehop, through each interface that users call."""

import dataclasses
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sagehop.bench.workers.protocol import Job, Work, forever, serve
from sagehop.bench.workers.pyg_script import Script
from sagehop.bench.workers.shared import Learner, adam, autocast, descend
from sagehop.graph import Graph, import_dataset, import_tables, load_dataset
from sagehop.model import GraphSAGE, SAGEConv
from sagehop.sampler import BlockLoader, NeighborLoader, NeighborSampler
from sagehop.train import Config, fit, predict, weights
from sagehop.train.trainer import Trainer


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
        for _ in trainer.steps(number):
            yield None


def own_loop(job: Job) -> Iterator[None]:
    """The README's loop, on a mapped store."""
    graph = Graph.open(job.store)
    model = GraphSAGE(graph.num_features, job.hidden, len(job.fanouts), graph.num_classes, job.dropout)
    optimizer, loader = adam(job, model), _loader(job, graph)
    x = graph.x.bfloat16() if job.precision == "bf16" else graph.x
    yield None
    for batch in forever(loader):
        with autocast(job):
            logits = model(x, batch)
        descend(optimizer, logits, graph.y[batch.seeds])
        yield None


def own_model(job: Job) -> Iterator[None]:
    """A model of one's own: `SAGEConv` on pairs, with torch's gather, ReLU and dropout."""
    graph = Graph.open(job.store)
    learner, loader = Learner(job, graph.x, graph.y, SAGEConv), _loader(job, graph)
    yield None
    for batch in forever(loader):
        h = learner.x[batch.n_id]
        learner.learn(learner.forward(h, lambda conv, h, b: conv((h, h[: b.num_dst]), b), batch.blocks), batch.seeds)
        yield None


def epochs_then_inference(job: Job) -> Iterator[None]:
    """`job.epochs` epochs with no validation, and from then on exact inference in the same precision."""
    trainer = _trainer(job)
    for number in range(job.epochs):
        yield None
        trainer.add_losses(0, list(trainer.steps(number)), number)
    while True:
        yield None
        with autocast(job):
            trainer.model.inference(trainer.graph, x=trainer.x)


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
        weights.save(Path(folder, weights.FILE), model, model.state_dict(), trainer.config, 0, trainer.meaning)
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


def _trainer(job: Job) -> Trainer:
    return Trainer(load_dataset(job.store), _config(dataclasses.replace(job, epochs=1)))  # it counts no epochs


def _loader(job: Job, graph: Graph) -> BlockLoader:
    return BlockLoader(graph, job.fanouts, graph.train, job.batch_size, shuffle=True, seed=job.seed)


WORKS: list[Work] = [
    sample,
    step,
    own_loop,
    own_model,
    epochs_then_inference,
    epoch,
    inference,
    kernels,
    best_score,
    accuracy,
    show_help,
]
WORKS += [from_ogb, from_tables, to_parquet]
WORKS += Script(NeighborLoader, NeighborSampler, SAGEConv, GraphSAGE).works()

if __name__ == "__main__":
    serve(*WORKS)
