"""The table of predictions: its columns, and its rows a batch at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.graph.store_layout import SPLITS
from sagehop.graph.tables.times import times_as_arrow
from sagehop.model.head import largest
from sagehop.runtime import InputError
from sagehop.train.applying import Answers, AppliedRun
from sagehop.train.prediction_files import PROBABILITY_OF

CELLS = 1 << 22  # of outputs and embeddings, turned into rows at once
MAX_PROBABILITY_COLUMNS = 10_000
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")  # a line break in a header stops many readers of CSV


def probability_columns(applied: AppliedRun) -> list[str]:
    """A name for each class or label, no two alike."""
    task = applied.task
    if task.probabilities(torch.zeros(1, task.num_outputs)) is None:
        raise InputError("--probabilities needs classes or labels, but this run predicts amounts. Leave it out.")
    if task.num_outputs > MAX_PROBABILITY_COLUMNS:
        raise InputError(
            f"--probabilities writes at most {MAX_PROBABILITY_COLUMNS:,} columns, but this run has "
            f"{task.num_outputs:,} classes or labels. Leave it out, or in Python call load_model(run).inference(graph)."
        )
    exact = [f"{PROBABILITY_OF}{name}" for name in applied.class_names]
    taken = set(exact)
    columns = []
    for name in exact:
        column = UNPRINTABLE.sub("_", name)
        while column != name and column in taken:
            column += "_"
        taken.add(column)
        columns.append(column)
    return columns


@dataclass(frozen=True)
class PredictionRows:
    """A row for each of `nodes`.

    Attributes:
        ids: Those of `nodes`, in their order.
        probability_columns: The names of those wanted, one for each output or none.
    """

    applied: AppliedRun
    nodes: np.ndarray
    ids: pa.ChunkedArray
    probability_columns: Sequence[str]

    def batches(self, answers: Iterable[Answers]) -> Iterator[pa.RecordBatch]:
        """At least one, which may be empty. `answers` are for one run of the nodes after another."""
        task, graph = self.applied.task, self.applied.graph
        classes = self._classes()
        splits = _splits_of(graph, self.nodes)
        times = _times_of(graph, self.nodes)
        done = 0
        for outputs, embeddings in _a_few_at_a_time(answers):
            rows = slice(done, done + len(outputs))
            done = rows.stop
            self._require_finite(outputs, rows)
            columns = {"id": self.ids[rows].combine_chunks(), **task.predictions(outputs, classes)._asdict()}
            if embeddings is not None:
                values = embeddings.cpu().numpy().reshape(-1)
                columns["embedding"] = pa.FixedSizeListArray.from_arrays(values, embeddings.size(1))
            if times is not None:
                columns["time"] = times[rows]
            columns["split"] = splits[rows]
            if task.can_read_labels_of(graph):
                columns["label"] = task.known_labels(graph.y[torch.tensor(self.nodes[rows])], classes)
            else:
                columns["label"] = pa.nulls(len(outputs), columns["prediction"].type)
            yield pa.record_batch(columns | self._probabilities(outputs))

    def _classes(self) -> pa.Array:
        """A graph whose classes have no names may know more of them than the model does."""
        names = self.applied.class_names
        return pa.array([*names, *range(len(names), self.applied.graph.num_classes)])

    def _require_finite(self, outputs: Tensor, rows: slice) -> None:
        if len(outputs) and not largest(outputs).isfinite():
            first_bad = rows.start + int((~outputs.isfinite()).any(1).nonzero()[0])
            raise InputError(
                f"The output for the node {self.ids[first_bad]} is not finite. Its features may be far too large."
            )

    def _probabilities(self, outputs: Tensor) -> dict[str, pa.Array]:
        probabilities = self.applied.task.probabilities(outputs) if self.probability_columns else None
        if probabilities is None:
            return {}
        by_class = probabilities.T.contiguous().cpu().numpy()
        return {name: pa.array(values) for name, values in zip(self.probability_columns, by_class, strict=True)}


def _a_few_at_a_time(answers: Iterable[Answers]) -> Iterator[tuple[Tensor, Tensor | None]]:
    """Outputs and embeddings, of at most `CELLS` cells."""
    for outputs, embeddings in answers:
        cells_each = outputs.width + (0 if embeddings is None else embeddings.width)
        count = max(1, CELLS // cells_each)
        for start in range(0, max(1, len(outputs)), count):
            stop = start + count
            yield outputs.part(slice(start, stop)), None if embeddings is None else embeddings.run(start, stop).dense()


def _times_of(graph: Graph, nodes: np.ndarray) -> pa.Array | None:
    """All at once, as their values decide their type, which every batch must share."""
    if not graph.is_timed:
        return None
    times = graph.seeds(torch.tensor(nodes, device=graph.device)).times
    assert times is not None
    return times_as_arrow(times.numpy(force=True), graph.dated)


def _splits_of(graph: Graph, nodes: np.ndarray) -> pa.Array:
    """The name of each node's split, or null."""
    places = np.full(len(graph.y), len(SPLITS), np.int8)
    for place, split in enumerate(SPLITS):
        places[getattr(graph, split).numpy(force=True)] = place
    return pa.array([*SPLITS, None]).take(places[nodes])
