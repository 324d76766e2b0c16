"""The epochs of one attempt at a run, from its last checkpoint on."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import timedelta
from typing import NamedTuple

import psutil
import torch
from torch import Tensor

from sagehop.runtime.disk.manifest import Json
from sagehop.runtime.stopping import Stopper
from sagehop.train.runs.checkpoints import Progress, State
from sagehop.train.runs.run_folder import RunFolder
from sagehop.train.spelling import format_score
from sagehop.train.tasks.metrics import is_better
from sagehop.train.trainer import Trainer

log = logging.getLogger(__name__)

SAVING_SHARE = 0.01  # of the time, at most; a slow disk or a large model stretches the interval

OnStep = Callable[[int, int], None]
OnEpoch = Callable[[Json], None]


class Callbacks(NamedTuple):
    """As `fit` describes them."""

    on_step: OnStep | None = None
    on_epoch: OnEpoch | None = None


class Trained(NamedTuple):
    progress: Progress
    best_weights: dict[str, Tensor]


class Attempt:
    """A stop is held back while a step changes the model. Anywhere else it takes effect at once.

    Every rank runs one. Only the first touches the run's files.
    """

    def __init__(self, trainer: Trainer, run: RunFolder, stopper: Stopper, callbacks: Callbacks) -> None:
        self._trainer = trainer
        self._config = trainer.job.config
        self._ranks = trainer.ranks
        self._run = run
        self._stopper = stopper
        self._on_step, self._on_epoch = callbacks

        self._progress = Progress()
        self._best_weights: dict[str, Tensor] = {}
        self._resume()
        self._pending_losses: list[Tensor] = []  # of the steps that `_progress` does not count yet
        self._has_stepped = False
        self._has_unsaved_work = False
        self._saved_epoch = run.saved_epoch() if self._ranks.leads else 0  # that of the model's file
        self._counted_until = time.perf_counter()
        self._saved_at = self._counted_until
        self._saving_seconds = 0.0  # that the last checkpoint took

    def run(self) -> Trained:
        with ExitStack() as files:
            record = None
            if self._ranks.leads:
                record = files.enter_context(self._run.recording(self._progress.history))
            self._save_best_if_ahead()  # the model's file may be damaged or missing
            try:
                while not self._is_over():
                    with self._ranks.watched():
                        self._train_epoch()
                    self._validate(record)
            except KeyboardInterrupt:
                self._save()
                raise
            self._save()
        self._stopper.check()
        self._save_best()
        return Trained(self._progress, self._best_weights)

    def _resume(self) -> None:
        latest: tuple[Progress, State] | None = self._run.checkpoints.latest() if self._ranks.leads else None
        latest = self._ranks.from_lead(latest)
        if latest is not None:
            self._progress, state = latest
            self._best_weights = state.pop("best", {})
            self._trainer.restore(state)
            log.info(f"Resuming after {len(self._progress.history)} epoch(s) and {self._progress.steps} step(s).")

    def _is_over(self) -> bool:
        done = len(self._progress.history)
        patience = self._config.patience
        if done >= self._config.epochs:
            return True
        if 0 < patience <= done - self._progress.best_epoch:
            log.info(f"Stopping early: no better validation score for {patience} epochs.")
            return True
        return False

    def _train_epoch(self) -> None:
        epoch = len(self._progress.history)
        steps_in_epoch = len(self._trainer.loader)
        done = self._progress.steps
        steps = self._trainer.steps(epoch, done)
        while done < steps_in_epoch:
            # An attempt's first step compiles, which is slow. It may be cut short, as there is nothing to save yet.
            count = min(self._trainer.stride, steps_in_epoch - done) if self._has_stepped else 1
            with self._stopper.held(self._has_stepped):
                self._ranks.meet()
                losses = [next(steps) for _ in range(count)]
                with self._stopper.held():
                    self._pending_losses += losses
                    self._has_unsaved_work = True
                    self._has_stepped = True
            for _ in losses:
                done += 1
                if self._on_step:
                    self._on_step(epoch * steps_in_epoch + done, self._config.epochs * steps_in_epoch)
            self._save_if_due()
        with self._stopper.held():
            self._count_training()
        self._stopper.check()

    def _validate(self, record: Callable[[Json], None] | None) -> None:
        progress = self._progress
        score = self._trainer.validate()
        with self._stopper.held():
            line = self._line(score)
            if is_better(self._config.metric, score, progress.best_score):
                progress.best_score = score
                progress.best_epoch = line["epoch"]
                self._best_weights = self._trainer.kept_weights()
            progress.end_epoch(line)
            self._has_unsaved_work = True
            if record is not None:
                record(line)
            self._report(line)
        self._save_if_due()
        if self._on_epoch:
            self._on_epoch(dict(line))
        self._stopper.check()

    def _line(self, score: float) -> Json:
        """That of metrics.jsonl, for the epoch that has just been validated."""
        progress = self._progress
        device = self._trainer.plan.device
        line = {
            "epoch": len(progress.history) + 1,
            "loss": progress.loss_sum / self._trainer.loader.epoch_size,
            "steps": progress.steps,
            "train_seconds": progress.train_seconds,
            "valid": score,
            "valid_seconds": self._count_time(),
            "memory_gb": round(psutil.Process().memory_info().rss / 1e9, 3),
        }
        if device.type == "cuda":
            line["gpu_memory_gb"] = round(torch.cuda.memory_reserved(device) / 1e9, 3)
        return line

    def _report(self, line: Json) -> None:
        epochs = self._config.epochs
        seconds = line["train_seconds"] + line["valid_seconds"]
        seeds_a_second = self._trainer.loader.epoch_size / line["train_seconds"]
        left = timedelta(seconds=round(seconds * (epochs - line["epoch"])))
        log.info(
            f"epoch {line['epoch']}/{epochs}  loss {line['loss']:.4f}  valid {format_score(line['valid'])}  "
            f"{seconds:.2f} s  {seeds_a_second:,.0f} seeds/s  {left} left"
        )

    def _count_training(self) -> None:
        """Add the pending steps to the progress: their losses, for which the host waits, and then their time."""
        progress = self._progress
        if self._pending_losses:
            epoch = len(progress.history)
            progress.loss_sum = self._trainer.add_losses(progress.loss_sum, self._pending_losses, epoch, progress.steps)
            progress.steps += len(self._pending_losses)
            self._pending_losses.clear()
        progress.train_seconds += self._count_time()

    def _count_time(self) -> float:
        """Add the seconds since the last call to the run's, and return them."""
        now = time.perf_counter()
        seconds = now - self._counted_until
        self._counted_until = now
        self._progress.seconds += seconds
        return seconds

    def _save_if_due(self) -> None:
        interval = self._config.checkpoint_seconds
        if interval > 0:
            interval = max(interval, self._saving_seconds / SAVING_SHARE)
        if time.perf_counter() >= self._saved_at + interval:
            self._save()

    def _save(self) -> None:
        if not (self._has_unsaved_work and self._ranks.leads):
            return
        with self._stopper.held():
            if self._pending_losses:
                self._count_training()
            else:
                self._count_time()
            self._run.checkpoints.save(self._progress, {**self._trainer.state(), "best": self._best_weights})
            self._save_best_if_ahead()
            self._has_unsaved_work = False
            self._saving_seconds = self._count_time()
            self._saved_at = time.perf_counter()

    def _save_best_if_ahead(self) -> None:
        """An earlier attempt's weights stay until this one is past them."""
        if self._progress.best_epoch > self._saved_epoch:
            self._save_best()

    def _save_best(self) -> None:
        self._saved_epoch = self._progress.best_epoch
        if self._ranks.leads:
            self._run.save_model(self._best_weights, self._saved_epoch)
