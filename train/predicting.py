"""`predict`: a trained model's answer for each node, by the user's own ids and label values."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from sagehop.graph import Graph
from sagehop.model.head import largest
from sagehop.model.layers.building import MakeConv
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import PathLike, as_path
from sagehop.runtime.disk.manifest import Json
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.runtime.distributed.rendezvous import joined, require_same
from sagehop.runtime.memory import pool
from sagehop.runtime.process.precision import matmul_precision
from sagehop.train import arguments, prediction_files
from sagehop.train.applying import Answers, AppliedRun
from sagehop.train.config import Config
from sagehop.train.runs import model_file
from sagehop.train.runs.result import Result
from sagehop.train.tasks import Task

CELLS = 1 << 22  # of outputs and embeddings, turned into rows at once


def predict(
    run: Result | PathLike,
    graph: Graph | PathLike | None = None,
    out: PathLike | None = None,
    *,
    nodes: object = None,
    embeddings: bool = False,
    conv: MakeConv | None = None,
    device: str = "auto",
    data_root: PathLike | None = None,
    scratch: PathLike | None = None,
    distributed: bool = False,
) -> pa.Table | None:
    """Exact predictions, with the columns id, prediction and probability, and embedding on request.

    Args:
        run: A run's folder, or the `Result` of `fit`.
        graph: A `Graph`, a store or a dataset's name, encoded as the run's was. By default the very
            one that the run trained on, which is refused if its path or name now gives another.
        out: A .parquet or .csv file, which replaces only earlier predictions. With none, the table is returned.
        nodes: The ids wanted, in order: a list, a data frame or a file. By default every node.
        embeddings: Whether to add the last hidden layer's output.
        conv: The one that `fit` was given, if any: our files hold no code. A `Result` remembers it.
        device: auto, cpu or cuda.
        data_root: Where a named dataset's downloads lie. By default where the run's did.
        scratch: Where to put what does not fit in memory. By default the run's folder.
        distributed: Whether the processes that torchrun or srun started share the work. Then each must call it,
            and the first writes `out`.
    """
    arguments.check_predict(run, graph, out)
    if out is not None:
        prediction_files.check_path(as_path(out))
    applied = AppliedRun.open(run, graph, conv, data_root)
    graph = applied.graph
    if embeddings and applied.model.num_layers == 1:
        raise InputError("A model of one layer has no hidden layer to take embeddings from.")
    ids = pa.chunked_array([np.arange(graph.num_nodes)]) if graph.ids is None else graph.ids
    rows = None if nodes is None else _rows_of(nodes, ids, graph.encoding)

    settings = Config(device=device)
    try:
        with joined(distributed, settings.device, 0, settings.rank_timeout) as ranks:
            _require_same_request(ranks, applied.folder, graph, rows, embeddings)
            answers = applied.answers(rows, settings.device, embeddings=embeddings, ranks=ranks, scratch=scratch)
        pool.release()
        batches = _batches(
            ids if rows is None else ids.take(rows), answers, applied.task, pa.array(applied.class_names)
        )
        if out is None:
            return pa.Table.from_batches(batches)
        if ranks.leads:
            prediction_files.write(as_path(out), batches)
        return None
    finally:
        pool.release()


def _rows_of(nodes: object, ids: pa.ChunkedArray, encoding: Json | None) -> np.ndarray:
    from sagehop.graph.tables.selection import select_rows

    id_column = (encoding or {}).get("names", {}).get("id")
    return select_rows(nodes, ids, id_column)


def _require_same_request(ranks: Ranks, folder: Path, graph: Graph, rows: np.ndarray | None, embeddings: bool) -> None:
    if ranks.alone:
        return
    request = {
        "data": graph.digest(),
        "model": (folder / model_file.FILE).read_bytes(),
        "embeddings": embeddings,
        "nodes": None if rows is None else rows.tobytes(),
    }
    require_same(ranks, request)


def _batches(ids: pa.ChunkedArray, answers: Answers, task: Task, classes: pa.Array) -> Iterator[pa.RecordBatch]:
    """At least one, which may be empty."""
    outputs, embeddings = answers
    cells_each = outputs.width + (0 if embeddings is None else embeddings.width)
    count = max(1, CELLS // cells_each)
    for start in range(0, max(1, len(outputs)), count):
        rows = slice(start, start + count)
        with matmul_precision(tf32=False):
            part = outputs.part(rows)
        if len(part) and not largest(part).isfinite():
            first_bad = start + int((~part.isfinite()).any(1).nonzero()[0])
            raise InputError(
                f"The output for the node {ids[first_bad]} is not finite. Its features may be far too large."
            )
        columns = {"id": ids[rows].combine_chunks(), **task.predictions(part, classes)._asdict()}
        if embeddings is not None:
            values = embeddings.run(rows.start, rows.stop).dense().cpu().numpy()
            columns["embedding"] = pa.FixedSizeListArray.from_arrays(values.reshape(-1), embeddings.width)
        yield pa.record_batch(columns)
