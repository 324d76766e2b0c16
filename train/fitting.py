"""`fit`: a run from its settings to its result."""

import dataclasses
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from sagehop.graph import Graph
from sagehop.model import TypedGraphSAGE
from sagehop.model.layers.building import MakeConv
from sagehop.runtime import InputError
from sagehop.runtime.cpu.jit import thread_count
from sagehop.runtime.disk.files import as_path
from sagehop.runtime.distributed import messages
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.runtime.distributed.rendezvous import joined, require_same
from sagehop.runtime.memory import pool
from sagehop.runtime.stopping import Stopper, stopping
from sagehop.train import arguments, own_code
from sagehop.train.config import Config
from sagehop.train.epochs import Attempt, Callbacks, OnEpoch, OnStep, Trained
from sagehop.train.health import self_test
from sagehop.train.job import Job, outline_of
from sagehop.train.machine import hardware, versions
from sagehop.train.placement import LOWER
from sagehop.train.plan import Plan, make_plan
from sagehop.train.progress import notebook_progress
from sagehop.train.resident import Resident
from sagehop.train.runs.checkpoints import Progress
from sagehop.train.runs.result import Result
from sagehop.train.runs.run_folder import RunFolder
from sagehop.train.scoring import final_scores
from sagehop.train.tasks.own_loss import LossFunction
from sagehop.train.trainer import Trainer
from sagehop.train.warm_start import job_for

log = logging.getLogger(__name__)

messages.allow(Progress, Result)  # the first rank reads them from the run folder, and sends them to the others


def fit(
    graph: Graph,
    config: Config | None = None,
    *,
    conv: MakeConv | None = None,
    loss: LossFunction | None = None,
    on_step: OnStep | None = None,
    on_epoch: OnEpoch | None = None,
    **settings: Any,
) -> Result:
    """Train GraphSAGE on `graph`, and return the exact scores of the best validation epoch.

    A run that was stopped goes on from its last checkpoint, and one that has finished is not repeated.
    SIGTERM, SIGINT, SIGUSR1 and the time budget save it and raise `sagehop.runtime.stopping.Stopped`.
    Progress goes to the `sagehop` logger at the INFO level, and a notebook shows it on one line.
    Under torchrun or srun, every process must call it.

    Args:
        graph: To learn its labels, it needs features, and train and valid splits. With none, it learns its links.
        config: The settings. By default those of the graph's recipe, or of the one that `recipe=` names.
        conv: Makes each layer from `in_channels` and `out_channels`, in place of `SAGEConv`. It may return any of
            PyG's bipartite layers, or a module that is called as they are.
        loss: Gives each seed's loss, from float32 outputs of (seeds, outputs) and the labels. Classes are int64
            (seeds,). Several labels, and amounts, are float32 in the outputs' shape; amounts are standardised, on
            the scale that `target_scale` gives.
        on_step: Called after each step with the steps done and the most that there will be.
        on_epoch: Called after each epoch with its line of metrics.jsonl.
        **settings: Overrides of `config`.
    """
    arguments.check_fit(graph, config, on_step, on_epoch)
    if isinstance(settings.get("init"), Result):
        settings["init"] = settings["init"].folder
    config = dataclasses.replace(config, **settings) if config else Config.following(outline_of(graph), **settings)
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        stopping(config.time_budget) as stopper,
        joined(config.distributed, config.device, config.threads, config.rank_timeout, stopper) as ranks,
        _tidily(),
        notebook_progress(on_step, config.epochs, wanted=ranks.leads) as after_step,
    ):
        job = job_for(graph, config, conv, loss)
        run = _find_run(job, graph.digest(), ranks)
        if _has_finished(run, ranks):
            log.info("This run has finished already.")
        else:
            _complete(_Running(job, run, ranks, stopper, Callbacks(after_step, on_epoch)))
        result = ranks.from_lead(run.result() if ranks.leads else None)
    return dataclasses.replace(result, conv=conv)


class _Running(NamedTuple):
    """One rank's part in a run."""

    job: Job
    run: RunFolder
    ranks: Ranks
    stopper: Stopper
    callbacks: Callbacks

    @property
    def scratch(self) -> Path:
        return as_path(self.job.config.scratch or self.run.path)


@contextmanager
def _tidily() -> Iterator[None]:
    """Running out of GPU memory becomes a clear error, and idle buffers go back to the system at the end."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InputError(f"The GPU ran out of memory. {LOWER} or --placement host.") from error
    finally:
        pool.release()


def _find_run(job: Job, data: str, ranks: Ranks) -> RunFolder:
    """The first rank's folder, once all the ranks are known to have the same job. `data` is the graph's hash."""
    config = job.config
    shared = {"data": data, "init": job.initial_weights, "epochs": config.epochs, "capture": config.capture}
    require_same(ranks, {**config.identity(), **shared})
    differences = own_code.differences(ranks.from_lead(job.own_code), job.own_code)
    if differences:
        raise InputError(f"Ranks 0 and {ranks.rank} of this job differ: the first has {'; '.join(differences)}.")
    path = ranks.from_lead(RunFolder.find(job, data).path if ranks.leads else None)
    return RunFolder(path, job, data)


def _has_finished(run: RunFolder, ranks: Ranks) -> bool:
    """A folder that holds anything but this very run is refused."""
    if ranks.leads:
        run.check()
    return ranks.from_lead(run.finished if ranks.leads else None)


def _complete(running: _Running) -> None:
    job, run, ranks = running.job, running.run, running.ranks
    plan = make_plan(job, ranks)
    self_test.require_sound(  # only now, so that the plan sees the same free memory with it and without
        plan.device,
        precision=job.config.precision,
        in_host=plan.placement.features_in_host,
        capture=plan.replays.training is not None,
        typed=job.graph.is_weighted or isinstance(job.model, TypedGraphSAGE),
        links=job.graph.links is not None,
    )
    with ExitStack() as claim:
        with closing(Trainer(job, ranks, plan, scratch=running.scratch)) as trainer:
            ranks.meet()  # every rank is ready before the folder is made, so that a job which is refused leaves none
            if ranks.leads:
                claim.enter_context(run.locked())
            if _has_finished(run, ranks):  # another job has come and gone before the lock
                return
            _announce(running, plan)
            trained = Attempt(trainer, run, running.stopper, running.callbacks).run()
        resident = trainer.resident
        del trainer  # and with it the optimizer's state, and features in half precision
        _score_and_finish(running, resident, trained)


def _announce(running: _Running, plan: Plan) -> None:
    job, ranks = running.job, running.ranks
    if not ranks.leads:
        return
    parameters = sum(parameter.numel() for parameter in job.model.parameters())
    threads = f"{thread_count()} threads" if ranks.alone else f"{ranks.size} ranks of {thread_count()} threads"
    log.info(
        f"Training {parameters:,} parameters on {job.graph.num_nodes:,} nodes and {job.graph.num_edges:,} edges "
        f"({plan.device.type}, {job.config.precision}, {threads}) in {running.run.path}"
    )
    reached = job.graph.types.reached(job.model.num_layers)[-1]
    unread = [name for name in job.graph.nodes if name not in reached]
    if unread:
        log.info(f"The model reads nothing of {', '.join(unread)}: no seed is within {job.model.num_layers} hop(s).")
    for name, embedding in job.model.embeddings.items():
        log.info(f"Each of {len(embedding.weight):,} nodes of the type {name} gets a learned row.")
    for note in plan.notes:
        log.info(note)
    if job.config.init is not None:
        log.info(f"The first weights are those of {job.config.init}")
    if job.scalings:
        count = sum(len(scaling.columns) for scaling in job.scalings.values())
        log.info(f"{count:,} feature(s) have a heavy tail, which the model compresses; --no-scale-features does not.")
    job.task.log_choices()


def _score_and_finish(running: _Running, resident: Resident, trained: Trained) -> None:
    job, ranks, progress = running.job, running.ranks, trained.progress
    started = time.perf_counter()
    how = "on each seed's own past" if job.graph.is_timed else "with every neighbour"
    log.info(f"Scoring the weights of epoch {progress.best_epoch} {how}.")
    job.model.load_state_dict(trained.best_weights)
    scores = final_scores(job, resident, ranks, running.scratch)
    if not ranks.leads:
        return  # the first rank's thresholds and scores are the run's
    with running.stopper.held():
        if not job.task.is_settled:
            scores.task.log_choices()
            running.run.save_model(trained.best_weights, progress.best_epoch, scores.task)
        running.run.finish(
            {
                "metric": job.config.metric,
                "best_epoch": progress.best_epoch,
                "valid": scores.valid,
                "test": scores.test,
                "scores": scores.by_split,
                **scores.task.choices(),
                **scores.method,
                "epochs": len(progress.history),
                "seconds": progress.seconds + time.perf_counter() - started,
                "versions": versions(),
                "hardware": {**hardware(resident.device), "ranks": ranks.size},
            }
        )
