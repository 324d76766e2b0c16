"""The time to an accuracy. One judge scores every entrant's weights, exactly and off the clock."""

import logging
from pathlib import Path

import numpy as np
import torch

from sagehop.bench.process import Ask, WorkerError
from sagehop.bench.workers.protocol import Answer, Job
from sagehop.bench.workers.racer import WEIGHTS
from sagehop.graph import load_dataset
from sagehop.model import GraphSAGE
from sagehop.model.base import Model
from sagehop.runtime import InputError
from sagehop.train import Config
from sagehop.train.job import prepare
from sagehop.train.trainer import Trainer

log = logging.getLogger(__name__)

WITHIN = 0.005  # of the reference job's best validation accuracy
# An entrant that is further than this from the goal runs so many legs before it is judged again.
STRIDES = ((0.1, 6), (0.03, 3), (0.015, 2), (0.0, 1))


class Judge:
    """The goal follows from `epochs` of the reference job, each validated exactly."""

    def __init__(self, store: str, epochs: int) -> None:
        self._graph = load_dataset(store)
        if self._graph.y.dim() != 1 or self._graph.y.is_floating_point() or not self._graph.has_labels:
            raise InputError(f"time-to-accuracy needs a graph whose label is a class, which that of {store} is not.")
        trainer = Trainer(prepare(self._graph, Config(device="cpu")))
        scores = []
        for epoch in range(epochs):
            list(trainer.steps(epoch))
            scores.append(self._accuracy(trainer.model))
            log.info(f"The reference job's epoch {epoch + 1}: validation accuracy {scores[-1]:.2%}")
        trainer.close()
        self.goal = max(scores) - WITHIN

    def race(self, ask: Ask, job: Job) -> Answer:
        """The answer of the leg at whose end the worker's weights first reached the goal."""
        graph = self._graph
        model = GraphSAGE(graph.num_features, job.hidden, len(job.fanouts), graph.num_classes)
        best = 0.0
        legs = STRIDES[0][1]
        while True:
            answer = ask(legs)
            with np.load(Path(job.inputs, WEIGHTS)) as arrays:
                model.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
            accuracy = self._accuracy(model)
            seconds = max(answer.values)
            log.info(f"{accuracy:.2%} after {seconds:.1f} s")
            if accuracy >= self.goal:
                return Answer([seconds], answer.peak_bytes)
            best = max(best, accuracy)
            if answer.values[-1] < 0:
                raise WorkerError(f"its best in {job.epochs} epochs was {best:.2%}, short of {self.goal:.2%}", "")
            legs = next(count for gap, count in STRIDES if self.goal - accuracy > gap)

    def _accuracy(self, model: Model) -> float:
        graph = self._graph
        return float((model.inference(graph, graph.valid).argmax(1) == graph.y[graph.valid]).double().mean())
