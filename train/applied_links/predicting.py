"""What `predict` writes for a model of links: each source's best targets, the scores of given pairs, or embeddings."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from sagehop.graph import EdgeType, Graph, Relation
from sagehop.graph.link_set import Links
from sagehop.graph.links.pairs import by_source
from sagehop.graph.tables.pair_list import edge_column_names, read_pairs
from sagehop.graph.tables.selection import index_of, select_rows
from sagehop.graph.tables.times import read_time, time_as_text
from sagehop.model.head import spans
from sagehop.runtime import InputError
from sagehop.runtime.arguments import whole
from sagehop.sampler.links.seeding import Wanted
from sagehop.train.applied_links.applying import AppliedLinks
from sagehop.train.applied_links.top import best_targets
from sagehop.train.links.embedding import Embedder
from sagehop.train.links.scores import Cosines

Batches = Iterator[pa.RecordBatch]


class Question(NamedTuple):
    """What is asked of a model of links, checked. The nodes are on the CPU.

    Attributes:
        sources: Those that are wanted, or None for all.
        time: That as of which the graph is seen, or None for after its last event.
    """

    top: int | None
    pairs: Links | None
    sources: Tensor | None
    time: float | None

    @classmethod
    def of(cls, applied: AppliedLinks, top: object, pairs: object, nodes: object, at: object) -> "Question":
        """From `predict`'s arguments of these names."""
        graph = applied.graph
        src_type, _, dst_type = edge_type = applied.task.edge_type
        if pairs is not None and (top is not None or nodes is not None):
            raise InputError("--pairs scores the pairs that it lists, so it goes with neither --top nor --nodes.")
        if at is not None and not graph.is_timed:
            raise InputError("--at needs a graph with times, and this one has none. Leave it out.")
        count = None if top is None else whole(top, "--top", 1)
        time = None if at is None else read_time(at, graph.dated)
        names = edge_column_names(graph.encoding, edge_type)
        links = sources = None
        if pairs is not None:
            src, dst = read_pairs(pairs, ids_of(graph, src_type), ids_of(graph, dst_type), names)
            links = Links(torch.from_numpy(src), torch.from_numpy(dst))
            _require_existing(graph, src_type, links.src, time)
            _require_existing(graph, dst_type, links.dst, time)
        if nodes is not None:
            sources = _wanted_sources(nodes, graph, edge_type, names.get("src"))
            _require_existing(graph, src_type, sources, time)
        return cls(count, links, sources, time)

    def fingerprint(self) -> list[object]:
        """For ranks to compare."""
        tensors = [self.sources, *(self.pairs or ())]
        return [self.top, self.time, *(each.numpy().tobytes() for each in tensors if each is not None)]

    def answered(self, applied: AppliedLinks, embedder: Embedder) -> Batches:
        """At least one batch."""
        time = (
            None if self.time is None else torch.tensor([self.time], dtype=torch.float64, device=embedder.graph.device)
        )
        if self.pairs is not None:
            return _scored_pairs(applied, embedder, self.pairs.to(embedder.graph.device), time)
        src_type = applied.task.edge_type.src
        if self.sources is not None:
            wanted = {src_type: self.sources.to(embedder.graph.device)}
        else:
            wanted = {name: _existing(embedder.graph, name, self.time) for name in embedder.graph.types.seeded}
        if self.top is not None:
            return _top(applied, embedder, wanted[src_type], self.top, time)
        return _embeddings(embedder, [Wanted(name, nodes, time) for name, nodes in wanted.items()])


def ids_of(graph: Graph, node_type: str) -> pa.ChunkedArray:
    nodes = graph.nodes[node_type]
    return pa.chunked_array([np.arange(len(nodes))]) if nodes.ids is None else nodes.ids


def _wanted_sources(nodes: object, graph: Graph, edge_type: EdgeType, column: str | None) -> Tensor:
    own_column = (graph.encoding or {}).get("names", {}).get("id")
    try:
        return torch.from_numpy(select_rows(nodes, index_of(ids_of(graph, edge_type.src)), own_column or column))
    except InputError as error:
        if edge_type.src == edge_type.dst:
            raise
        raise InputError(
            f"--nodes lists only the links' sources, of the type {edge_type.src}. Without it, the embeddings of "
            f"{edge_type.dst} are written too. {error}"
        ) from None


def _top(applied: AppliedLinks, embedder: Embedder, sources: Tensor, count: int, time: Tensor | None) -> Batches:
    graph = embedder.graph
    src_type, _, dst_type = applied.task.edge_type
    src_ids, dst_ids = (ids_of(graph, name).combine_chunks() for name in (src_type, dst_type))
    candidates = _existing(graph, dst_type, None if time is None else float(time))
    scores = Cosines(embedder, applied.task.similarity, candidates, sources, candidates[:0], time)
    known = _links_before(graph, time)
    for chunk, best in best_targets(scores, sources, count, known, one_type=src_type == dst_type, ranks=embedder.ranks):
        rows, places = best.scores.isfinite().nonzero().unbind(1)
        columns = {
            "src": src_ids.take(chunk[rows].numpy(force=True)),
            "dst": dst_ids.take(best.nodes[rows, places].numpy(force=True)),
            "rank": (places + 1).numpy(force=True),
            "score": best.scores[rows, places].numpy(force=True),
        }
        yield pa.record_batch(columns)


def _scored_pairs(applied: AppliedLinks, embedder: Embedder, pairs: Links, time: Tensor | None) -> Batches:
    src_type, _, dst_type = applied.task.edge_type
    src_ids, dst_ids = (ids_of(embedder.graph, name).combine_chunks() for name in (src_type, dst_type))
    scores = Cosines(embedder, applied.task.similarity, pairs.dst[:0], pairs.src, pairs.dst, time)
    for rows in spans(pairs.size, applied.task.num_outputs):
        part = pairs.among(rows)
        columns = {
            "src": src_ids.take(part.src.numpy(force=True)),
            "dst": dst_ids.take(part.dst.numpy(force=True)),
            "score": scores.of_links(part).numpy(force=True),
        }
        yield pa.record_batch(columns)


def _embeddings(embedder: Embedder, wanted: list[Wanted]) -> Batches:
    graph = embedder.graph
    tables = embedder.tables(wanted)
    ids = {each.node_type: ids_of(graph, each.node_type).combine_chunks() for each in wanted}
    if len({each.type for each in ids.values()}) > 1:  # one column has them all
        ids = {name: each.cast(pa.string()) for name, each in ids.items()}
    width = embedder.network.out_channels
    for name, nodes, _ in wanted:
        for rows in spans(len(nodes), width):
            values = tables[name].of(nodes[rows]).numpy(force=True)
            columns = {
                "id": ids[name].take(nodes[rows].numpy(force=True)),
                "embedding": pa.FixedSizeListArray.from_arrays(values.reshape(-1), width),
            }
            if len(graph.nodes) > 1:
                columns["type"] = pa.repeat(name, len(values))
            yield pa.record_batch(columns)


def _links_before(graph: Graph, time: Tensor | None) -> Relation:
    """By source. What is left out of a list must tell nothing of the future."""
    assert graph.links is not None
    relation = graph.edges[graph.links.edge_type]
    if time is None or relation.time is None:
        return graph.known_links
    earlier = Links.at(relation, (relation.time < time).nonzero()[:, 0])
    return by_source(earlier, relation.num_src, relation.num_dst).to(graph.device)


def _existing(graph: Graph, node_type: str, time: float | None) -> Tensor:
    nodes = graph.nodes[node_type]
    if time is None or nodes.time is None:
        return torch.arange(len(nodes), device=graph.device)
    if not (nodes.time <= time).any():
        when = time_as_text(time, graph.dated)
        raise InputError(f"Every node of the type {node_type} is later than {when}. Pass a later --at.")
    return (nodes.time <= time).nonzero()[:, 0]


def _require_existing(graph: Graph, node_type: str, nodes: Tensor, time: float | None) -> None:
    created = graph.nodes[node_type].time
    later = nodes[:0] if time is None or created is None else nodes[created.cpu()[nodes] > time]
    if time is not None and len(later):
        when = time_as_text(time, graph.dated)
        first = ids_of(graph, node_type)[int(later[0])]
        raise InputError(f"{len(later):,} of the wanted nodes are later than {when}, the first being {first}.")
