"""What a run's folder says of its training: the graph, the metric and the epochs."""

import dataclasses
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from sagehop.graph import Graph, load_dataset
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import PathLike, as_path
from sagehop.runtime.disk.manifest import Json
from sagehop.train.config import Config
from sagehop.train.runs import history, migrations, model_file, run_folder
from sagehop.train.training_period import count_earlier_than_training

if TYPE_CHECKING:
    import pyarrow as pa

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Origin:
    """`digest` is that of the graph that the run trained on, and `history` is empty if it cannot be read."""

    settings: Config
    digest: str
    metric: str
    history: list[Json]
    best_epoch: int
    has_finished: bool

    @classmethod
    def of(cls, folder: Path) -> "Origin":
        manifest = migrations.upgraded_manifest(run_folder.MANIFEST.read(folder, data=str, settings=dict))
        return cls(
            settings=Config.read(folder / "config.toml") if (folder / "config.toml").exists() else Config(),
            digest=manifest["data"],
            metric=manifest["settings"]["metric"],
            history=_history(folder),
            best_epoch=int(model_file.read(folder / model_file.FILE).metadata["epoch"]),
            has_finished=(folder / run_folder.RESULT).exists(),
        )

    def own_graph(self, scored: Graph, named: Graph | PathLike | None, data_root: PathLike | None) -> Graph | None:
        """The one that the run trained on: the `scored` one, the `named` one, or that in its settings. Else None."""
        is_scored = scored.digest() == self.digest
        if named is not None:
            graph = named.to("cpu") if isinstance(named, Graph) else self._mapped(named, data_root)
            if graph.digest() != self.digest:
                raise InputError("--trained-on is not the graph that this run trained on: its hash differs.")
            return scored if is_scored else graph
        if is_scored:
            return scored
        if self.settings.dataset is None:
            return None
        try:
            graph = self._mapped(self.settings.dataset, data_root)
        except InputError:  # it was moved or deleted, which a run outlives
            return None
        return graph if graph.digest() == self.digest else None

    def notes(self) -> list[str]:
        if self.has_finished:
            return []
        return [f"The run has not finished. These are the weights of its best epoch so far, {self.best_epoch}."]

    def _mapped(self, dataset: PathLike, data_root: PathLike | None) -> Graph:
        return load_dataset(dataset, data_root or self.settings.data_root, mmap=True, verify=False)


def unseen_by(run: PathLike, graph: Graph, data_root: PathLike | None) -> Graph:
    """`graph` without the validation and test nodes whose ids `run` trained on, as their scores would flatter it."""
    own = None
    if (as_path(run) / run_folder.MANIFEST.file).is_file():
        own = Origin.of(as_path(run)).own_graph(graph, None, data_root)
    if own is graph:
        return graph
    if own is not None:
        _warn_of_hindsight(run, graph, own)
    is_seen = None if own is None else among_ids_of(graph, own, own.train)
    if is_seen is None:
        log.warning(f"Whether {run} trained on this graph's validation or test nodes cannot be checked.")
        return graph

    is_seen = is_seen.to(graph.device)
    valid = graph.valid[~is_seen[graph.valid]]
    test = graph.test[~is_seen[graph.test]]
    if len(graph.valid) and not len(valid):
        raise InputError(f"{run} trained on all of this graph's validation nodes. Give the tables another split.")
    left_out = len(graph.valid) + len(graph.test) - len(valid) - len(test)
    if left_out == 0:
        return graph
    log.warning(f"{run} trained on {left_out:,} ids that are validation or test nodes here. They are not scored.")
    return dataclasses.replace(graph, valid=valid, test=test)


def _warn_of_hindsight(run: PathLike, graph: Graph, own: Graph) -> None:
    earlier = count_earlier_than_training(graph, torch.cat([graph.valid, graph.test]), own)
    if earlier:
        log.warning(
            f"{run} trained on labels that are later than {earlier:,} of this graph's validation and test labels. "
            "It has seen their future, which may flatter the scores."
        )


def among_ids_of(graph: Graph, other: Graph, rows: Tensor) -> Tensor | None:
    """A mask of `graph.y`'s rows whose ids are those of these rows of `other`, or None unless both have ids.

    Where labels have times of their own, the times must be the same too.
    """
    if other.ids is None or graph.ids is None:
        return None
    import pyarrow.compute as pc  # training need not load it

    is_among = pc.is_in(_keys(graph), _keys(other).take(rows.numpy(force=True)).combine_chunks())
    return torch.tensor(is_among.to_numpy())


def _keys(graph: Graph) -> "pa.ChunkedArray":
    """Text that names each row of `graph.y`."""
    import pyarrow as pa
    import pyarrow.compute as pc

    assert graph.ids is not None
    ids = graph.ids.cast(pa.large_string())
    if graph.label_rows is None or graph.label_rows.times is None:
        return ids
    times = pa.array(graph.label_rows.times.numpy(force=True)).cast(pa.large_string())
    separator = pa.scalar(" ", pa.large_string())
    return pc.binary_join_element_wise(ids.take(graph.label_rows.nodes.numpy(force=True)), times, separator)


def _history(folder: Path) -> list[Json]:
    try:
        return [{key: line[key] for key in ("epoch", "loss", "valid")} for line in history.read(folder)]
    except (OSError, ValueError, KeyError, TypeError):
        log.warning(f"The run's {history.FILE} cannot be read, so the report has no training curves.")
        return []
