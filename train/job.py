"""`fit`: the epochs, early stopping and final scores, recorded in a run folder."""

import copy
import dataclasses
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import psutil
import torch

from sagehop.graph import Graph
from sagehop.runtime import InputError
from sagehop.runtime.jit import thread_count
from sagehop.runtime.limits import cpu_limit
from sagehop.train.config import Config
from sagehop.train.machine import hardware, versions
from sagehop.train.metrics import is_better
from sagehop.train.placement import LOWER
from sagehop.train.run_folder import Result, RunFolder
from sagehop.train.trainer import Trainer

log = logging.getLogger(__name__)

SAVE_INTERVAL = 10.0  # seconds between writes of the best weights so far

OnStep = Callable[[int, int], None]


def fit(graph: Graph, config: Config | None = None, *, on_step: OnStep | None = None, **settings: Any) -> Result:
    """Train GraphSAGE on `graph`, and return the exact scores of the best validation epoch.

    A run that has finished already is not repeated: its result is returned. Progress goes to the
    `sagehop` logger at the INFO level.

    Args:
        graph: It needs features, labels, and train and valid splits.
        config: The settings. By default `Config()`.
        on_step: Called after each step with the steps done and the most that there will be.
        **settings: Overrides of `config`.
    """
    config = dataclasses.replace(config or Config(), **settings)
    with _threads(config.threads), torch.inference_mode(False), torch.enable_grad(), ExitStack() as ending:
        try:
            trainer = Trainer(graph, config)
            ending.callback(trainer.stop)
            run = RunFolder.find(trainer.config, graph.digest())
            with run.claim():
                if run.finished:
                    log.info("This run has finished already.")
                else:
                    _train(trainer, run, on_step)
            return run.result()
        except torch.OutOfMemoryError as error:
            raise InputError(f"The GPU ran out of memory. {LOWER} or --placement host.") from error


def _train(trainer: Trainer, run: RunFolder, on_step: OnStep | None) -> None:
    config, graph, model = trainer.config, trainer.graph, trainer.model
    log.info(
        f"Training {sum(p.numel() for p in model.parameters()):,} parameters on {graph.num_nodes:,} nodes and "
        f"{graph.num_edges:,} edges ({graph.device.type}, {config.precision}, {thread_count()} threads) in {run.path}"
    )
    for note in trainer.plan.notes:
        log.info(note)
    started = saved_at = time.perf_counter()
    best_score, best_epoch, best_weights = None, 0, {}
    saved_epoch = run.saved_epoch()  # an interrupted attempt's weights stay until this one has passed them
    with run.recording(graph.encoding) as record:
        for epoch in range(1, config.epochs + 1):
            line = _epoch(trainer, epoch, on_step)
            record(line)
            log.info(
                f"epoch {epoch}/{config.epochs}  loss {line['loss']:.4f}  valid {line['valid']:.4f}  "
                f"{line['train_seconds'] + line['valid_seconds']:.2f} s"
            )
            if is_better(config.metric, line["valid"], best_score):
                best_score, best_epoch, best_weights = line["valid"], epoch, copy.deepcopy(model.state_dict())
            if best_epoch > saved_epoch and time.perf_counter() > saved_at + SAVE_INTERVAL:
                run.save_weights(model, best_weights, best_epoch, trainer.meaning)
                saved_epoch, saved_at = best_epoch, time.perf_counter()
            if 0 < config.patience <= epoch - best_epoch:
                log.info(f"Stopping early: no better validation score for {config.patience} epochs.")
                break

    model.load_state_dict(best_weights)
    run.save_weights(model, best_weights, best_epoch, trainer.meaning)
    log.info(f"Scoring the weights of epoch {best_epoch} with every neighbour.")
    valid, test = trainer.final_scores()
    run.finish(
        metric=config.metric,
        best_epoch=best_epoch,
        valid=valid,
        test=test,
        epochs=epoch,
        seconds=time.perf_counter() - started,
        versions=versions(),
        hardware=hardware(graph.device),
    )


def _epoch(trainer: Trainer, epoch: int, on_step: OnStep | None) -> dict[str, Any]:
    steps, losses = len(trainer.loader), []
    started = time.perf_counter()
    for done, loss in enumerate(trainer.steps(epoch - 1), (epoch - 1) * steps + 1):
        losses.append(loss)
        if on_step:
            on_step(done, trainer.config.epochs * steps)
    mean_loss = trainer.mean_loss(losses, epoch - 1)  # here the host waits for a GPU
    trained = time.perf_counter()
    return {
        "epoch": epoch,
        "loss": mean_loss,
        "steps": steps,
        "train_seconds": trained - started,
        "valid": trainer.validate(),
        "valid_seconds": time.perf_counter() - trained,
        "memory_gb": round(psutil.Process().memory_info().rss / 1e9, 3),
        **({"gpu_memory_gb": round(torch.cuda.memory_reserved(trainer.device) / 1e9, 3)} if trainer.x.is_cuda else {}),
    }


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(min(count or before, cpu_limit()))
    try:
        yield
    finally:
        torch.set_num_threads(before)
