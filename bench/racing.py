"""The time to a validation score. One judge scores every entrant's weights, exactly and off the clock."""

import dataclasses
import logging
import tempfile
from pathlib import Path

import numpy as np
import torch

from sagehop.bench.process import Ask, WorkerError
from sagehop.bench.workers.protocol import Answer, Job
from sagehop.bench.workers.racer import weights_file
from sagehop.graph import load_dataset
from sagehop.graph.types import NODE
from sagehop.runtime import InputError, backends
from sagehop.runtime.disk.manifest import PLAIN_RECIPE
from sagehop.train import Config, fit
from sagehop.train.job import outline_of, prepare
from sagehop.train.precision import chosen_precision
from sagehop.train.tasks.metrics import metric_named
from sagehop.train.trainer import Trainer

log = logging.getLogger(__name__)

POINTS = 0.005  # the goal is this far from the reference job's best score
SHARE = 0.01  # or this part of the best score of a graph's own recipe
STRIDE = 8  # legs between two checks, until the goal is passed
PATIENCE = 2  # checks with no better score, after which an entrant has failed
SETTINGS = {field.name for field in dataclasses.fields(Job)} & set(Config().identity()) - {"neighbours"}


class Judge:
    """The goal follows from the graph's recipe, validated exactly. The reference job gets `epochs`.

    Attributes:
        usual: That recipe's settings, from which each entrant's are made.
    """

    def __init__(self, store: str, epochs: int, goal: float | None = None) -> None:
        self._store = store
        self._graph = graph = load_dataset(store)
        if not graph.has_labels or not graph.is_plain or graph.is_weighted or graph.y.dim() != 1:
            raise InputError(f"time-to-accuracy needs a plain graph with one label and no weights, unlike {store}.")
        self._is_reference = graph.recipe == PLAIN_RECIPE
        config = Config.following(outline_of(graph), device="cpu", validation="exact", distributed=False)
        self._job = prepare(graph, dataclasses.replace(config, epochs=epochs) if self._is_reference else config)
        config = self._job.config
        self.usual = Job(store=store, epochs=config.epochs, **{name: getattr(config, name) for name in SETTINGS})
        self._sign = -1 if metric_named(config.metric).lower_is_better else 1
        self.goal = self._goal_from_a_run() if goal is None else goal
        log.info(f"The goal is a validation {config.metric} of {self.goal:.4f}.")

    def entered(self, job: Job, folder: Path, *, as_peer: bool) -> Job:
        """An entrant's job as it runs on this machine. A peer has the work done for it that only sagehop could do."""
        precision = chosen_precision(Config(precision=job.precision, device="cpu"), backends.CPU)
        store = self._store_for_peers(folder) if as_peer else self._store
        return dataclasses.replace(job, precision=precision, store=store, inputs=str(folder))

    def race(self, ask: Ask, job: Job) -> Answer:
        """The seconds at the end of the first leg whose weights reach the goal, if scores rise between two checks."""
        scorer = self._scorer(job)
        seconds: list[float] = []
        scores: list[float] = []

        def score_after(leg: int) -> float:
            score = _score(scorer, weights_file(job, leg))
            log.info(f"{score:.4f} after {seconds[leg]:.1f} s")
            return self._sign * score

        goal = self._sign * self.goal
        while not scores or scores[-1] < goal:
            short = len(seconds) - 1  # the last leg that is known to fall short
            answer = ask(STRIDE)
            seconds += [value for value in answer.values if value >= 0]
            has_stalled = len(scores) > PATIENCE and max(scores[-PATIENCE:]) < max(scores)
            if len(seconds) - 1 == short or has_stalled:
                raise WorkerError(f"its best was {self._sign * max(scores):.4f}, short of {self.goal:.4f}", "")
            scores.append(score_after(len(seconds) - 1))

        enough = len(seconds) - 1
        while enough - short > 1:
            middle = (short + enough) // 2
            if score_after(middle) >= goal:
                enough = middle
            else:
                short = middle
        return Answer([seconds[enough]], answer.peak_bytes)

    def _goal_from_a_run(self) -> float:
        with tempfile.TemporaryDirectory() as folder:
            best = fit(self._graph, self._job.config, out=folder).valid
        return best - self._sign * (POINTS if self._is_reference else SHARE * abs(best))

    def _scorer(self, job: Job) -> Trainer:
        """It has the entrant's model, and samples only to measure batch norms."""
        config = dataclasses.replace(self._job.config, fanouts=job.fanouts, average_weights=False, precision="fp32")
        return Trainer(prepare(self._graph, config).without_means())

    def _store_for_peers(self, folder: Path) -> str:
        """With dense, scaled features, and labels as the loss takes them."""
        if self._is_reference and not self._graph.y.is_floating_point() and not self._job.features[NODE].is_sparse:
            return self._store
        graph = self._graph
        x = self._job.features_for(backends.CPU)[NODE].dense()
        y = self._job.node_task.targets(graph.y)
        arrays = {"indptr": graph.indptr, "indices": graph.indices, "x": x, "y": y, "train": graph.train}
        for name, tensor in arrays.items():
            np.save(folder / f"{name}.npy", tensor.numpy())
        return str(folder)


def _score(scorer: Trainer, file: Path) -> float:
    with np.load(file) as arrays, torch.no_grad():
        for name, weight in scorer.model.named_parameters():
            weight.copy_(torch.from_numpy(arrays[name]))
    scorer.step.measure_norms()
    return scorer.validate()
