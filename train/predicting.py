"""`predict`: a trained model's answer for each node, by the user's own ids and label values."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from sagehop.graph import Graph, load_dataset
from sagehop.graph.encoding import difference, read_encoding
from sagehop.model import tables
from sagehop.model.head import Head, Outputs, largest
from sagehop.model.inference import infer
from sagehop.runtime import InputError
from sagehop.runtime.cuda import devices
from sagehop.runtime.disk.files import PathLike, as_path
from sagehop.runtime.distributed.rendezvous import joined, require_same
from sagehop.runtime.memory import pool
from sagehop.runtime.process.precision import matmul_precision
from sagehop.train import prediction_files
from sagehop.train.config import Config
from sagehop.train.health import self_test
from sagehop.train.placement import moved, without_features
from sagehop.train.runs import model_file, run_folder

CELLS = 1 << 22  # of outputs and embeddings, turned into rows at once


def predict(
    run: Any,
    graph: Graph | PathLike | None = None,
    out: PathLike | None = None,
    *,
    nodes: Any = None,
    embeddings: bool = False,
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
        device: auto, cpu or cuda.
        data_root: Where a named dataset's downloads lie. By default where the run's did.
        scratch: Where to put what does not fit in memory. By default the run's folder.
        distributed: Whether the processes that torchrun or srun started share the work. Then each must call it,
            and the first writes `out`.
    """
    folder = as_path(getattr(run, "folder", run))
    if not (folder / model_file.FILE).is_file():
        cure = f" {model_file.RESTORE}" if (folder / run_folder.MANIFEST.file).exists() else ""
        raise InputError(f"{folder} is not a run with saved weights: it has no {model_file.FILE}.{cure}")
    if out is not None:
        prediction_files.check_path(as_path(out))
    model, meaning = model_file.load(folder / model_file.FILE)
    graph = _graph_for(folder, graph, data_root)
    if reason := difference(encoding := read_encoding(folder), graph.encoding):
        fix = f" Import its tables with --like {folder}." if encoding and "features" in encoding else ""
        raise InputError(f"This graph was not encoded as the run's was: {reason}.{fix}")
    if graph.num_features != model.in_channels:
        raise InputError(f"The graph has {graph.num_features} features, but the run's had {model.in_channels}.")
    if embeddings and model.num_layers == 1:
        raise InputError("A model of one layer has no hidden layer to take embeddings from.")
    ids = pa.chunked_array([np.arange(graph.num_nodes)]) if graph.ids is None else graph.ids
    id_name = (graph.encoding or {}).get("names", {}).get("id")
    rows = None if nodes is None else _rows_of(nodes, ids, id_name)

    graph.check()
    settings = Config(device=device)
    with joined(distributed, settings.device, 0, settings.rank_timeout) as ranks:
        if not ranks.alone:
            asked = {"data": graph.digest(), "model": (folder / model_file.FILE).read_bytes(), "embeddings": embeddings}
            require_same(ranks, {**asked, "nodes": None if rows is None else rows.tobytes()})
        chosen = devices.choose(settings.device, graph.device)
        self_test.require_sound(chosen, in_host=not tables.fits(graph.indices.nbytes + graph.x.nbytes, chosen))
        placed = without_features(graph, chosen, not tables.fits(graph.indices.nbytes, chosen))
        x = moved(graph.x, chosen, not tables.fits(graph.x.nbytes, chosen))
        head = Head(model.to(chosen))
        with torch.no_grad(), matmul_precision(tf32=False):
            held, hidden = infer(head.body, placed, rows, x, embeddings, ranks, as_path(scratch or folder))
    pool.release()
    classes = (encoding or {}).get("label", {}).get("classes") or range(model.out_channels)
    batches = _batches(ids if rows is None else ids.take(rows), head.outputs(held), hidden, meaning, pa.array(classes))
    if out is None:
        return pa.Table.from_batches(batches)
    if ranks.leads:
        prediction_files.write(as_path(out), batches)
    return None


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


def _rows_of(nodes: Any, ids: pa.ChunkedArray, id_name: str | None) -> np.ndarray:
    from sagehop.graph.tables.selection import select_rows

    return select_rows(nodes, ids, id_name)


def _batches(
    ids: pa.ChunkedArray, outputs: Outputs, hidden: Any, meaning: model_file.OutputSpec, classes: pa.Array
) -> Iterator[pa.RecordBatch]:
    step = max(1, CELLS // (outputs.size(1) + (0 if hidden is None else hidden.size(1))))
    for start in range(0, max(1, len(outputs)), step):
        with matmul_precision(tf32=False):
            part = outputs[start : start + step]
        if len(part) and not largest(part).isfinite():
            node = ids[start + int((~part.isfinite()).any(1).nonzero()[0])]
            raise InputError(f"The output for the node {node} is not finite. Its features may be far too large.")
        columns = {"id": ids[start : start + step].combine_chunks(), **_answers(part, meaning, classes)}
        if hidden is not None:
            columns["embedding"] = _vectors(hidden[start : start + step])
        yield pa.record_batch(columns)


def _answers(outputs: Tensor, meaning: model_file.OutputSpec, classes: pa.Array) -> dict[str, pa.Array]:
    if meaning.task == "regression":
        values = meaning.in_users_units(outputs)[:, 0].cpu().numpy()
        return {"prediction": pa.array(values), "probability": pa.nulls(len(values), pa.float64())}
    if meaning.task == "multi-label":
        held = (outputs > 0).cpu().numpy()
        labels = pa.ListArray.from_arrays(np.append(0, held.sum(1).cumsum()), classes.take(held.nonzero()[1]))
        return {"prediction": labels, "probability": _vectors(outputs.double().sigmoid())}
    best = outputs.argmax(1, keepdim=True)
    if meaning.task == "binary":  # in float64, so that confident nodes are still ranked
        probability = outputs.double().softmax(1)[:, 1]
    else:
        pooled = pool.empty(*outputs.shape, dtype=outputs.dtype, device=outputs.device)  # as the outputs are
        probability = torch.softmax(outputs, 1, out=pooled).gather(1, best)[:, 0].double()
    return {
        "prediction": pc.take(classes, best[:, 0].cpu().numpy()),
        "probability": pa.array(probability.cpu().numpy()),
    }


def _vectors(rows: Tensor) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(rows.cpu().numpy().reshape(-1), rows.size(1))
