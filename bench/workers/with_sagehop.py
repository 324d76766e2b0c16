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

import torch
from torch import Tensor

from sagehop.bench import ceiling
from sagehop.bench.workers.protocol import PHASES, Job, Work, forever, serve
from sagehop.bench.workers.pyg_script import Script
from sagehop.bench.workers.pyg_typed_script import TypedScript
from sagehop.bench.workers.racer import Racer, legs
from sagehop.bench.workers.shared import Learner, adam, autocast, descend, new_model
from sagehop.bench.workers.top_products import sources_of, top_products
from sagehop.graph import Graph, import_dataset, import_tables, load_dataset
from sagehop.model import GraphSAGE, SAGEConv, dropout
from sagehop.model.inference import infer
from sagehop.runtime.distributed.rendezvous import joined
from sagehop.sampler import Batch, BlockLoader, LinkNeighborLoader, NeighborLoader, NeighborSampler
from sagehop.train import Config, fit, predict
from sagehop.train.job import prepare
from sagehop.train.runs import model_file
from sagehop.train.scoring import final_scores
from sagehop.train.trainer import Trainer

TOP = 20  # targets for each source

_until_exit = ExitStack()  # a worker is a process of its own, which stays among its ranks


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
    trainer = _trainer(job, capture=False)
    marks: list[float] = []
    batches: list[Batch] = []

    def mark(*_: object) -> None:
        if job.device == "cuda":
            torch.cuda.synchronize()
        marks.append(time.perf_counter())

    def after_sampling(_model: object, inputs: tuple[object, Batch]) -> None:
        batches.append(inputs[1])
        mark()

    trainer.model.register_forward_pre_hook(after_sampling)
    trainer.model.register_forward_hook(mark)
    trainer.optimizer.register_step_pre_hook(mark)
    yield None
    for epoch in itertools.count():
        steps = trainer.steps(epoch)
        for _ in range(len(trainer.loader)):
            marks.clear()
            mark()
            next(steps)
            mark()
            durations = [after - before for before, after in itertools.pairwise(marks)]
            yield dict(zip(PHASES, durations, strict=True)) | _work_of_all_ranks(trainer, batches.pop())


def _work_of_all_ranks(trainer: Trainer, batch: Batch) -> dict[str, float]:
    sizes = {"seeds": len(batch.seeds), "edges": sum(block.num_edges for block in batch.blocks)}
    everyones = trainer.ranks.gather(sizes | ceiling.work(trainer.job.graph, trainer.job.config, batch))
    return {name: sum(theirs[name] for theirs in everyones) for name in everyones[0]}


def machine_speeds(job: Job) -> Iterator[dict[str, float] | None]:
    yield None
    yield ceiling.speeds(job.device, job.precision)


def own_loop(job: Job) -> Iterator[None]:
    """The README's loop, on a mapped store."""
    graph = Graph.open(job.store).to(job.device)
    model = new_model(GraphSAGE, job, graph.num_features, graph.num_classes)
    optimizer = adam(job, model)
    loader = _loader(job, graph)
    x = graph.x.bfloat16() if job.precision == "bf16" and isinstance(graph.x, Tensor) else graph.x
    yield None
    for batch in forever(loader):
        with autocast(job):
            logits = model(x, batch)
        descend(optimizer, logits, graph.y[batch.seeds])
        yield None


def own_model(job: Job, dropout: Callable[..., Tensor] = Learner.dropout) -> Iterator[None]:
    """A model of one's own: `SAGEConv` on pairs, with torch's gather, ReLU and dropout."""
    graph = Graph.open(job.store)
    learner = Learner(job, graph.x.to_dense(), graph.y, SAGEConv)
    loader = _loader(job, graph)
    learner.dropout = dropout
    yield None
    for batch in forever(loader):
        h = learner.x.index_select(0, batch.n_id)
        logits = learner.forward(h, lambda conv, h, block: conv((h, h[: block.num_dst]), block), batch.blocks)
        learner.learn(logits, batch.seeds)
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
            features = trainer.step.features
            infer(trainer.model.eval().network(features), trainer.step.graph, None, features, ranks=trainer.ranks)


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


def gpu_operations(job: Job) -> Iterator[int | None]:
    from sagehop.bench.gpu_counts import operations  # it needs Triton

    yield None
    yield len(operations(_trainer(job)))


def gpu_bytes(job: Job) -> Iterator[int | None]:
    from sagehop.bench.gpu_counts import operations

    yield None
    yield sum(each.moved for each in operations(_trainer(job)))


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
    trainer.close()
    yield final_scores(trainer.job, trainer.resident, trainer.ranks).test


def race(job: Job) -> Iterator[float | None]:
    def prepared(job: Job) -> Racer:
        trainer = _trainer(job)
        return itertools.chain.from_iterable(map(trainer.steps, range(job.epochs))), trainer.kept_weights

    return legs(job, prepared)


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
    graph = load_dataset(job.store)
    with tempfile.TemporaryDirectory() as folder:
        _save_untrained(job, graph, folder)
        yield None
        predict(folder, graph, f"{folder}/predictions.parquet", device=job.device)
        yield None


def top(job: Job) -> Iterator[None]:
    """All of `predict --top`, from the store to the file."""
    sources = list(sources_of(Graph.open(job.store)))
    with tempfile.TemporaryDirectory() as folder:
        _save_untrained(dataclasses.replace(job, task="links"), Graph.open(job.store), folder)
        yield None
        predict(folder, job.store, f"{folder}/top.parquet", top=TOP, nodes=sources, device=job.device)
        yield None


def show_help(_: Job) -> Iterator[None]:
    while True:
        yield None
        subprocess.run([sys.executable, "-m", "sagehop", "--help"], check=True, stdout=subprocess.DEVNULL)


def _config(job: Job) -> Config:
    settings = dataclasses.asdict(job)
    left_out = ["work", "store", "inputs"]
    left_out += [name for name in ("id_embeddings", "neighbours") if not settings[name]]  # which only some graphs take
    return Config(**{name: value for name, value in settings.items() if name not in left_out})


def _save_untrained(job: Job, graph: Graph, folder: str) -> None:
    untrained = prepare(graph, _config(job))
    model_file.save(Path(folder, model_file.FILE), untrained, untrained.model.state_dict(), 0)


def _trainer(job: Job, *, capture: bool = True) -> Trainer:
    config = _config(dataclasses.replace(job, epochs=1))  # a trainer counts no epochs, and a job may have none
    if not capture:
        config = dataclasses.replace(config, capture=False)
    ranks = _until_exit.enter_context(joined(True, job.device, job.threads, config.rank_timeout))
    return Trainer(prepare(load_dataset(job.store), config), ranks)


def _loader(job: Job, graph: Graph) -> BlockLoader:
    return BlockLoader(graph, job.fanouts, graph.train, job.batch_size, shuffle=True, seed=job.seed)


WORKS: list[Work] = [sample, step, phases, own_loop, own_model, epochs_then_inference, epoch, inference, kernels]
WORKS += [own_model_our_dropout, machine_speeds, best_score, accuracy, show_help, from_ogb, from_tables, to_parquet]
WORKS += [top, top_products, race, gpu_operations, gpu_bytes]
WORKS += Script(NeighborLoader, LinkNeighborLoader, NeighborSampler, SAGEConv, GraphSAGE).works()
WORKS += TypedScript(NeighborLoader, LinkNeighborLoader, GraphSAGE).works()

if __name__ == "__main__":
    serve(*WORKS)
