"""The epochs of one attempt at a run, from its last checkpoint to its final scores."""

import copy
import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from datetime import timedelta
from typing import Any

import psutil
import torch
from torch import Tensor

from sagehop.runtime.stopping import Stopper
from sagehop.train.machine import hardware, versions
from sagehop.train.metrics import format_score, is_better
from sagehop.train.runs.checkpoints import Progress, State
from sagehop.train.runs.run_folder import RunFolder
from sagehop.train.trainer import Trainer

log = logging.getLogger(__name__)

SAVING_SHARE = 0.01  # of the time, at most; a slow disk or a large model stretches the interval

OnStep = Callable[[int, int], None]


class Attempt:
    """A stop is held back while a step changes the model. Anywhere else it takes effect at once.

    Every rank runs one. Only the first has the `run`, and touches files.
    """

    def __init__(self, trainer: Trainer, run: RunFolder | None, stopper: Stopper, on_step: OnStep | None) -> None:
        self._trainer, self._config, self._ranks, self._run = trainer, trainer.config, trainer.ranks, run
        self._stopper, self._on_step = stopper, on_step
        latest: tuple[Progress, State] | None = self._ranks.from_lead(run and run.checkpoints.latest())
        self._progress, state = latest or (Progress(), {})
        self._best = state.pop("best", {})
        self._losses: list[Tensor] = []  # of the steps that `_progress` does not count yet
        self._unsaved, self._saved_epoch = False, run.saved_epoch() if run else 0
        self._clock = self._saved_at = time.perf_counter()
        self._pause, self._warm = 0.0, False
        if state:
            trainer.restore(state)
            log.info(f"Resuming after {len(self._progress.history)} epoch(s) and {self._progress.steps} step(s).")

    def run(self) -> None:
        run, history = self._run, self._progress.history
        with run.recording(self._trainer.graph.encoding, history) if run else nullcontext(lambda _: None) as record:
            if self._progress.best_epoch > self._saved_epoch:  # the model's file is damaged, missing or behind
                self._save_best()
            try:
                while not self._is_over():
                    with self._ranks.watched():
                        self._train()
                    self._validate(record)
            except KeyboardInterrupt:
                self._save()
                raise
            self._save()
        self._finish()

    def _is_over(self) -> bool:
        done, patience = len(self._progress.history), self._config.patience
        if done < self._config.epochs and 0 < patience <= done - self._progress.best_epoch:
            log.info(f"Stopping early: no better validation score for {patience} epochs.")
            return True
        return done >= self._config.epochs

    def _train(self) -> None:
        epoch, count = len(self._progress.history), len(self._trainer.loader)
        steps = self._trainer.steps(epoch, self._progress.steps)
        done = self._progress.steps
        while done < count:
            # An attempt's first step compiles, which is slow. It may be cut short, as there is nothing to save yet.
            numbers = range(done, min(count, done + (self._trainer.stride if self._warm else 1)))
            with self._stopper.held(self._warm):
                self._ranks.meet()
                losses = [next(steps) for _ in numbers]
                with self._stopper.held():
                    self._losses += losses
                    self._unsaved = self._warm = True
            done = numbers.stop
            if self._on_step:
                for number in numbers:
                    self._on_step(epoch * count + number + 1, self._config.epochs * count)
            self._save_if_due()
        with self._stopper.held():
            self._settle(training=True)
        self._stopper.check()

    def _validate(self, record: Callable[[dict[str, Any]], None]) -> None:
        trainer, progress = self._trainer, self._progress
        score = trainer.validate()
        with self._stopper.held():
            line = {
                "epoch": len(progress.history) + 1,
                "loss": progress.loss_sum / len(trainer.graph.train),
                "steps": progress.steps,
                "train_seconds": progress.train_seconds,
                "valid": score,
                "valid_seconds": self._settle(training=False),
                "memory_gb": round(psutil.Process().memory_info().rss / 1e9, 3),
            }
            if trainer.device.type == "cuda":
                line["gpu_memory_gb"] = round(torch.cuda.memory_reserved(trainer.device) / 1e9, 3)
            if is_better(self._config.metric, score, progress.best_score):
                progress.best_score, progress.best_epoch = score, line["epoch"]
                self._best = copy.deepcopy(trainer.model.state_dict())
            progress.history.append(line)
            progress.steps, progress.loss_sum, progress.train_seconds, self._unsaved = 0, 0.0, 0.0, True
            record(line)
            self._report(line)
        self._save_if_due()
        self._stopper.check()

    def _report(self, line: dict[str, Any]) -> None:
        seconds, epochs = line["train_seconds"] + line["valid_seconds"], self._config.epochs
        log.info(
            f"epoch {line['epoch']}/{epochs}  loss {line['loss']:.4f}  valid {format_score(line['valid'])}  "
            f"{seconds:.2f} s  {len(self._trainer.graph.train) / line['train_seconds']:,.0f} seeds/s  "
            f"{timedelta(seconds=round(seconds * (epochs - line['epoch'])))} left"
        )

    def _settle(self, *, training: bool) -> float:
        """Count the pending losses, for which the host waits, and the time since the last call, which is returned."""
        progress = self._progress
        if self._losses:
            epoch = len(progress.history)
            progress.loss_sum = self._trainer.add_losses(progress.loss_sum, self._losses, epoch, progress.steps)
            progress.steps += len(self._losses)
            self._losses.clear()
        before, self._clock = self._clock, time.perf_counter()
        progress.seconds += self._clock - before
        progress.train_seconds += (self._clock - before) * training
        return self._clock - before

    def _save_if_due(self) -> None:
        interval = self._config.checkpoint_seconds
        if time.perf_counter() >= self._saved_at + (interval and max(interval, self._pause / SAVING_SHARE)):
            self._save()

    def _save(self) -> None:
        if not (self._unsaved and self._run):
            return
        with self._stopper.held():
            self._settle(training=bool(self._losses))
            self._run.checkpoints.save(self._progress, {**self._trainer.state(), "best": self._best})
            if self._progress.best_epoch > self._saved_epoch:  # an earlier attempt's stay until this one is past them
                self._save_best()
            self._pause, self._saved_at, self._unsaved = self._settle(training=False), self._clock, False

    def _save_best(self) -> None:
        self._saved_epoch = self._progress.best_epoch
        if self._run:
            self._run.save_weights(self._trainer.model, self._best, self._saved_epoch, self._trainer.meaning)

    def _finish(self) -> None:
        trainer, progress = self._trainer, self._progress
        self._stopper.check()
        self._save_best()
        log.info(f"Scoring the weights of epoch {progress.best_epoch} with every neighbour.")
        trainer.model.load_state_dict(self._best)
        valid, test = trainer.final_scores()
        if not self._run:
            return
        with self._stopper.held():
            self._settle(training=False)
            self._run.finish(
                metric=self._config.metric,
                best_epoch=progress.best_epoch,
                valid=valid,
                test=test,
                epochs=len(progress.history),
                seconds=progress.seconds,
                versions=versions(),
                hardware={**hardware(trainer.device), "ranks": self._ranks.size},
            )
