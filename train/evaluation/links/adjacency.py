"""The links that a baseline may see, as SciPy's float32 matrices of ones. Repeats count once, and self-loops never."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from sagehop.graph import Graph, Relation
from sagehop.sampler.kernels import kernels_for
from sagehop.train.links.scores import Queries


@dataclass(frozen=True)
class Adjacency:
    """A node's neighbours are all that its row lists in any of the `relations`, of a graph that has `links`."""

    relations: tuple[Relation, ...]
    one_type: bool

    @classmethod
    def by_source(cls, graph: Graph) -> "Adjacency":
        assert graph.links is not None
        return cls((graph.edges[graph.links.reverse_type],), one_type=False)

    @classmethod
    def by_target(cls, graph: Graph) -> "Adjacency":
        assert graph.links is not None
        return cls((graph.edges[graph.links.edge_type],), one_type=False)

    @classmethod
    def either_way(cls, graph: Graph) -> "Adjacency":
        """For links within one node type."""
        assert graph.links is not None
        edge_types = dict.fromkeys([graph.links.edge_type, graph.links.reverse_type])
        return cls(tuple(graph.edges[each] for each in edge_types), one_type=True)

    def before(self, time: float | None) -> csr_array:
        """A new matrix with every node's row."""
        parts = []
        for relation in self.relations:
            part = _matrix(relation.indptr, relation.indices.clone(), relation.num_src)
            if relation.time is not None and time is not None:
                part.data[relation.time.numpy() >= time] = 0
            parts.append(part)
        return self._joined(parts, np.arange(self.relations[0].num_dst, dtype=np.int32))

    def rows(self, queries: Queries) -> csr_array:
        """A new matrix with a row for each query, as of its time."""
        parts = []
        for relation in self.relations:
            counts = count_seen(relation, queries.src, queries.time)
            indptr = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
            shifts = (relation.indptr[queries.src] - indptr[:-1]).repeat_interleave(counts)
            parts.append(_matrix(indptr, relation.indices[shifts + torch.arange(len(shifts))], relation.num_src))
        return self._joined(parts, queries.src.numpy())

    def most_neighbours(self, nodes: Tensor) -> np.ndarray:
        """At any time."""
        return np.sum([relation.degrees(nodes).numpy() for relation in self.relations], axis=0)

    def summed(self, values: np.ndarray) -> np.ndarray:
        """For each node, the values along all its edges, whatever their time."""
        return np.sum([_matrix(each.indptr, each.indices, each.num_src) @ values for each in self.relations], axis=0)

    def _joined(self, parts: list[csr_array], nodes: np.ndarray) -> csr_array:
        """It may change the parts, whose rows are those of `nodes`."""
        matrix = sum(parts[1:], start=parts[0])
        if self.one_type:
            matrix.data[matrix.indices == nodes.repeat(np.diff(matrix.indptr))] = 0
        matrix.eliminate_zeros()
        matrix.sum_duplicates()
        matrix.data[:] = 1
        return matrix


def count_seen(relation: Relation, nodes: Tensor, times: Tensor | None) -> Tensor:
    """The edges in each node's row, or those of them that are earlier than its time."""
    return kernels_for(nodes).spans(relation.indptr, relation.indices, nodes.int(), relation.time, times)[:, 1]


def degrees(matrix: csr_array) -> np.ndarray:
    return np.diff(matrix.indptr).astype(np.float32)


def _matrix(indptr: Tensor, indices: Tensor, columns: int) -> csr_array:
    """It shares `indices`, which SciPy would widen if the offsets were wider."""
    offsets = indptr.numpy().astype(np.promote_types(np.int32, np.min_scalar_type(-len(indices) - 1)))
    return csr_array((np.ones(len(indices), np.float32), indices.numpy(), offsets), shape=(len(indptr) - 1, columns))
