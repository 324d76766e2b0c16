"""A store of several types, and a batch of it, in the form that both peers use."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from sagehop.bench.workers.protocol import Job
from sagehop.bench.workers.shared import read

EdgeType = tuple[str, str, str]  # source, name and target


class TypedStore:
    """A store's arrays, by type. The peers' interpreters cannot import `sagehop.graph`."""

    def __init__(self, job: Job) -> None:
        types = json.loads(Path(job.store, "graph.json").read_text())["types"]
        self._job = job
        self.labelled: str = types["labelled"]
        self.edge_types: list[EdgeType] = [(src, name, dst) for src, name, dst in types["edges"]]
        self.x = {name: read(job, f"nodes-{number}/x") for number, name in enumerate(types["nodes"])}
        self.is_timed = Path(job.store, "label_times.npy").exists()

    def read(self, edge_type: EdgeType, name: str) -> Tensor:
        return read(self._job, f"edges-{self.edge_types.index(edge_type)}/{name}")

    def needed(self) -> list[list[EdgeType]]:
        """For each hop, from the seeds outwards, the edge types on which the seeds' outputs depend."""
        reached = {self.labelled}
        hops = []
        for _ in self._job.fanouts:
            hops.append([(src, name, dst) for src, name, dst in self.edge_types if dst in reached])
            reached |= {src for src, _, _ in hops[-1]}
        return hops


class Edges(NamedTuple):
    """One type's sampled edges, as CSR rows. Under time, `log_age` is a column with each row's mean log age."""

    indptr: Tensor
    indices: Tensor
    log_age: Tensor | None = None


Block = dict[EdgeType, Edges]  # what one layer runs on; each type's targets are the first of its sources


class TypedBatch(NamedTuple):
    """For some `rows` of the labels: the ids of each type's nodes, and the blocks, outermost first."""

    rows: Tensor
    nodes: dict[str, Tensor]
    blocks: list[Block]


Sampler = Callable[[Tensor], TypedBatch]  # from rows of the labels
