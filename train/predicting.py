"""`predict`: a trained model's answer for each node, by the user's own ids and label values."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from sagehop.graph import Graph, load_dataset
from sagehop.graph.encoding import difference, read_encoding
from sagehop.model import GraphSAGE
from sagehop.model.head import Head, Outputs, largest
from sagehop.model.inference import infer
from sagehop.model.inference.storage import fits
from sagehop.model.layers.building import MakeConv
from sagehop.model.tables import Table
from sagehop.runtime import InputError
from sagehop.runtime.cuda import devices
from sagehop.runtime.disk.files import PathLike, as_path
from sagehop.runtime.disk.manifest import Json
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.runtime.distributed.rendezvous import joined, require_same
from sagehop.runtime.memory import pool
from sagehop.runtime.process.precision import matmul_precision
from sagehop.train import arguments, prediction_files
from sagehop.train.config import Config
from sagehop.train.health import self_test
from sagehop.train.placement import Placement
from sagehop.train.resident import Resident
from sagehop.train.runs import model_file, run_folder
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
    folder = run.folder if isinstance(run, Result) else as_path(run)
    if conv is None and isinstance(run, Result):
        conv = run.conv
    _require_model(folder)
    if out is not None:
        prediction_files.check_path(as_path(out))
    model, task = model_file.load(folder / model_file.FILE, conv)
    graph = _graph_for(folder, graph, data_root)
    encoding = read_encoding(folder)
    _check_fit_together(folder, encoding, model, graph)
    if embeddings and model.num_layers == 1:
        raise InputError("A model of one layer has no hidden layer to take embeddings from.")
    ids = pa.chunked_array([np.arange(graph.num_nodes)]) if graph.ids is None else graph.ids
    rows = None if nodes is None else _rows_of(nodes, ids, graph.encoding)

    settings = Config(device=device)
    try:
        with joined(distributed, settings.device, 0, settings.rank_timeout) as ranks:
            _require_same_request(ranks, folder, graph, rows, embeddings)
            resident = _place(graph, devices.choose(settings.device, graph.device))
            answers = _infer(model, resident, rows, embeddings, ranks, as_path(scratch or folder))
        del resident
        pool.release()
        classes = (encoding or {}).get("label", {}).get("classes") or range(task.num_outputs)
        batches = _batches(ids if rows is None else ids.take(rows), answers, task, pa.array(classes))
        if out is None:
            return pa.Table.from_batches(batches)
        if ranks.leads:
            prediction_files.write(as_path(out), batches)
        return None
    finally:
        pool.release()


class _Answers(NamedTuple):
    outputs: Outputs
    embeddings: Table | None


def _require_model(folder: Path) -> None:
    if not (folder / model_file.FILE).is_file():
        cure = f" {model_file.RESTORE}" if (folder / run_folder.MANIFEST.file).exists() else ""
        raise InputError(f"{folder} is not a run with saved weights: it has no {model_file.FILE}.{cure}")


def _graph_for(folder: Path, graph: Graph | PathLike | None, data_root: PathLike | None) -> Graph:
    if isinstance(graph, Graph):
        return graph
    settings = Config.read(folder / "config.toml") if (folder / "config.toml").exists() else Config()
    data_root = data_root or settings.data_root
    if graph is not None:
        return load_dataset(graph, data_root)
    if settings.dataset is None:
        raise InputError("This run was given its graph in Python, so name the graph to predict on.")
    found = load_dataset(settings.dataset, data_root)
    if found.digest() != run_folder.trained_on(folder):
        raise InputError(
            f"{settings.dataset} is not the graph that this run trained on: its hash differs. "
            "To predict on it or on another all the same, name the graph."
        )
    return found


def _check_fit_together(folder: Path, encoding: Json | None, model: GraphSAGE, graph: Graph) -> None:
    reason = difference(encoding, graph.encoding)
    if reason:
        fix = f" Import its tables with --like {folder}." if encoding and "features" in encoding else ""
        raise InputError(f"This graph was not encoded as the run's was: {reason}.{fix}")
    if graph.num_features != model.in_channels:
        raise InputError(f"The graph has {graph.num_features} features, but the run's had {model.in_channels}.")
    graph.check()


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


def _place(graph: Graph, device: torch.device) -> Resident:
    """On a GPU the topology comes first, and the features if there is still room."""
    placement = Placement(
        features_in_host=not fits(graph.indices.nbytes + graph.x.nbytes, device),
        topology_in_host=not fits(graph.indices.nbytes, device),
    )
    self_test.require_sound(device, in_host=placement.features_in_host)
    return Resident(graph, device, placement)


def _infer(
    model: GraphSAGE, resident: Resident, rows: np.ndarray | None, embeddings: bool, ranks: Ranks, scratch: Path
) -> _Answers:
    features = resident.features()
    head = Head(model.to(resident.device).network(features))
    with torch.no_grad(), matmul_precision(tf32=False):
        found = infer(head.body, resident.graph, rows, features, with_hidden=embeddings, ranks=ranks, scratch=scratch)
    return _Answers(head.outputs(found.outputs), found.hidden)


def _batches(ids: pa.ChunkedArray, answers: _Answers, task: Task, classes: pa.Array) -> Iterator[pa.RecordBatch]:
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
