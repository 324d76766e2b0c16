"""`predict`: a trained model's answer for each node, by the user's own ids and label values."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from sagehop.graph import Graph
from sagehop.model.layers.building import MakeConv
from sagehop.runtime import InputError, backends
from sagehop.runtime.cuda import devices
from sagehop.runtime.disk.files import PathLike, as_path
from sagehop.runtime.disk.manifest import Json
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.runtime.distributed.rendezvous import joined, require_same
from sagehop.runtime.memory import pool
from sagehop.train import arguments, prediction_files
from sagehop.train.applied_links.applying import AppliedLinks
from sagehop.train.applied_links.predicting import Question
from sagehop.train.applying import AppliedRun, OpenedRun
from sagehop.train.as_of import as_of
from sagehop.train.config import Config
from sagehop.train.kept import Kept
from sagehop.train.prediction_rows import PredictionRows, probability_columns
from sagehop.train.runs import model_file
from sagehop.train.runs.result import Result
from sagehop.train.threshold_rule import Threshold

if TYPE_CHECKING:
    from sagehop.graph.tables.ids import IdIndex


def predict(
    run: Result | PathLike,
    graph: Graph | PathLike | None = None,
    out: PathLike | None = None,
    *,
    top: int | None = None,
    pairs: object = None,
    nodes: object = None,
    at: object = None,
    embeddings: bool = False,
    probabilities: bool = False,
    threshold: Threshold | None = None,
    conv: MakeConv | None = None,
    device: str = "auto",
    data_root: PathLike | None = None,
    scratch: PathLike | None = None,
    distributed: bool = False,
) -> pa.Table | None:
    """Predictions, with the columns id, prediction, probability, split and label, and more on request.

    A run that learned links gives src, dst, rank and score with `top`; src, dst and score with `pairs`; and otherwise
    id and embedding. Its messages pass along all the graph's edges.

    They are exact, unless the graph has times: then each node's past is sampled as in training, with a fixed key.

    Args:
        run: A run's folder, or the `Result` of `fit`.
        graph: A `Graph`, a store or a dataset's name, encoded as the run's was. By default the very
            one that the run trained on, which is refused if its path or name now gives another.
        out: A .parquet or .csv file, which replaces only earlier predictions. With none, the table is returned.
        top: For links, so many of the best targets for each source, without itself and those that it is linked to.
        pairs: For links, the pairs of ids to score: a list of them, a data frame or a file.
        nodes: The ids wanted, in order: a list, a data frame or a file. By default every node. For links, sources.
        at: For a timed graph, a date or a number: each node sees only what is earlier. By default it sees everything,
            unless its label is as of its own time. The column `time` says which, and later nodes are left out.
        embeddings: Whether to add the last hidden layer's output.
        probabilities: Whether to add a column `probability_<name>` for each class or label.
        threshold: A rule in place of the run's: 0.3, "macro-f1", "precision=0.9" or "recall=0.8". All but a number
            are applied on the graph's validation nodes. The run stays as it is.
        conv: The one that `fit` was given, if any: our files hold no code. A `Result` remembers it.
        device: auto, cpu or cuda.
        data_root: Where a named dataset's downloads lie. By default where the run's did.
        scratch: Where to put what does not fit in memory. By default the run's folder.
        distributed: Whether the processes that torchrun or srun started share the work. Then each must call it,
            and the first writes `out`.
    """
    arguments.check_predict(run, graph, out)
    if out is not None:
        prediction_files.check_path(as_path(out), inputs=[pairs, nodes])
    settings = Config(device=device)
    is_held = isinstance(graph, Graph)
    kept = _kept_for(graph, settings.device)
    opened = OpenedRun.of(run, graph, conv, data_root, kept.model)
    if opened.learned_links:
        _refuse_for_links(top is not None or pairs is not None, embeddings, probabilities, threshold)
        links = AppliedLinks.of(opened, hold_out=False)
        question = Question.of(links, top, pairs, nodes, at)
        with _tidily(), joined(distributed, settings.device, 0, settings.rank_timeout) as ranks:
            _require_same_request(ranks, opened.folder, opened.graph, {"question": question.fingerprint()})
            with links.embedding(settings.device, ranks, scratch) as embedder:
                return _delivered(question.answered(links, embedder), out, ranks)

    for flag, value in (("--top", top), ("--pairs", pairs)):
        if value is not None:
            raise InputError(f"{flag} needs a run that learned links, but this one learned labels. See --task links.")
    applied = AppliedRun.of(opened)
    graph = applied.graph
    if embeddings and applied.model.num_layers == 1:
        raise InputError("A model of one layer has no hidden layer to take embeddings from.")
    columns = probability_columns(applied) if probabilities else []
    ids = pa.chunked_array([np.arange(len(graph.nodes[graph.labelled]))]) if graph.ids is None else graph.ids
    rows = None if nodes is None else _rows_of(nodes, kept.index(ids), graph.encoding)
    graph, rows = as_of(graph, at, rows)

    # A next call for some nodes would reuse the idle buffers, which go back by themselves if none comes.
    may_come_again = rows is not None and is_held and not distributed
    tidily = nullcontext() if may_come_again else _tidily()
    with tidily, joined(distributed, settings.device, 0, settings.rank_timeout) as ranks:
        wanted = None if rows is None else rows.tobytes()
        request = {"embeddings": embeddings, "threshold": str(threshold), "nodes": wanted}
        _require_same_request(ranks, applied.folder, graph, request)
        applied = applied.settled(threshold, settings.device, ranks=ranks, scratch=scratch)
        applied = dataclasses.replace(applied, graph=graph)
        if rows is None:
            table = PredictionRows(applied, np.arange(len(ids)), ids, columns)
        else:
            table = PredictionRows(applied, rows, ids.take(rows), columns)
        with applied.answering(rows, settings.device, embeddings=embeddings, ranks=ranks, scratch=scratch) as answers:
            return _delivered(table.batches(answers), out, ranks)


def _kept_for(graph: Graph | PathLike | None, device: str) -> Kept:
    """Nothing is kept for a graph that the caller does not hold, or on a GPU, whose memory is scarce."""
    if isinstance(graph, Graph) and not backends.is_gpu(devices.choose(device, graph.device)):
        return Kept.beside(graph)
    return Kept()


@contextmanager
def _tidily() -> Iterator[None]:
    """Idle buffers go back to the system at the end."""
    try:
        yield
    finally:
        pool.release()


def _delivered(batches: Iterator[pa.RecordBatch], out: PathLike | None, ranks: Ranks) -> pa.Table | None:
    """Every rank goes through the batches, as making one may be work that they share."""
    if out is None:
        return pa.Table.from_batches(batches)
    if ranks.leads:
        prediction_files.write(as_path(out), batches)
    for _ in batches:
        pass
    return None


def _refuse_for_links(
    asks_for_scores: bool, embeddings: bool, probabilities: bool, threshold: Threshold | None
) -> None:
    if probabilities or threshold is not None:
        flag = "--probabilities" if probabilities else "--threshold"
        raise InputError(f"{flag} needs a run that learned labels, but this one learned links. Leave it out.")
    if embeddings and asks_for_scores:
        raise InputError("--embeddings goes with neither --top nor --pairs. Write them to a file of their own.")


def _rows_of(nodes: object, index: "IdIndex", encoding: Json | None) -> np.ndarray:
    from sagehop.graph.tables.selection import select_rows

    id_column = (encoding or {}).get("names", {}).get("id")
    return select_rows(nodes, index, id_column)


def _require_same_request(ranks: Ranks, folder: Path, graph: Graph, request: Json) -> None:
    if not ranks.alone:
        require_same(ranks, {"data": graph.digest(), "model": (folder / model_file.FILE).read_bytes(), **request})
