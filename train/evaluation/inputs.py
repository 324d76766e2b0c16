"""What boosting sees of a node: its features, their means over one and two hops, and its degree."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from torch import Tensor

from sagehop.graph import Graph, SparseRows
from sagehop.graph.feature_forms import Features
from sagehop.graph.tables import schema
from sagehop.graph.tables.encoders import DEGREE_BUCKETS
from sagehop.model import ops
from sagehop.model.tables import as_table
from sagehop.runtime.memory import pool
from sagehop.sampler import Block
from sagehop.sampler.hop import sample_block, whole_block
from sagehop.train.evaluation.sampling import SEED, sample

COMPONENTS = 64
WIDE_BAG = 2 * COMPONENTS  # columns; a narrower bag is used as it is
SVD_ROWS = 20_000
SVD_WORDS = 50_000  # the commonest; the others are in too few of those rows to shape a component
SVD_CELLS = 1 << 25  # of dense features, read to fit the SVD
STRIP = 32  # columns that are averaged at once, so that two narrow tables hold all the nodes' rows


@dataclass(frozen=True)
class Projection:
    """From a graph's features to boosting's: the SVD components of a wide bag of words, and the rest as they are.

    The bag is the columns that are mostly zero, but for those that an import made of a number or the like.

    Attributes:
        weight: (boosting's features, the graph's).
        bag_width: The columns that the SVD replaces, if any.
    """

    weight: sparse.csr_array
    bag_width: int

    @classmethod
    def fitted_on(cls, graph: Graph) -> "Projection":
        """It reads no label."""
        return cls.of_rows(graph.x, torch.arange(graph.num_nodes), _is_own_column(graph))

    @classmethod
    def of_rows(cls, x: Features, nodes: Tensor, is_own_column: np.ndarray | None = None) -> "Projection":
        """Fitted to some nodes' features. `is_own_column` marks the features that are known to be in no bag."""
        width = x.size(1)
        rows = _sampled_rows(x, nodes)
        nonzeros = np.bincount(rows.indices, minlength=width)
        in_bag = nonzeros < rows.shape[0] / 2
        if is_own_column is not None:
            in_bag &= ~is_own_column
        identity = sparse.eye_array(width, dtype=np.float32, format="csr")
        if in_bag.sum() <= WIDE_BAG:
            return cls(identity, bag_width=0)
        commonest_first = np.argsort(-nonzeros, kind="stable")
        words = commonest_first[in_bag[commonest_first]][:SVD_WORDS]
        svd = TruncatedSVD(min(COMPONENTS, rows.shape[0]), random_state=SEED)
        with np.errstate(invalid="ignore"):  # it divides by the variance, which an empty bag lacks
            components = svd.fit(rows[:, words]).components_
        parts = [identity[~in_bag], sparse.csr_array(components) @ identity[words]]
        return cls(sparse.vstack(parts, format="csr"), bag_width=int(in_bag.sum()))

    @property
    def own_width(self) -> int:
        """The first of a node's inputs, which are its own features."""
        return self.weight.shape[0]

    @property
    def width(self) -> int:
        """All of a node's inputs."""
        return 3 * self.own_width + 1

    @property
    def notes(self) -> list[str]:
        if not self.bag_width:
            return []
        return [f"Boosting sees {self.bag_width:,} sparse features as their {COMPONENTS} SVD components."]

    def applied(self, x: Features) -> Tensor:
        """Every node's own inputs."""
        return as_table(x).linear(torch.from_numpy(self.weight.toarray())) if self.bag_width else x.to_dense()

    def inputs(self, graph: Graph, groups: Sequence[Tensor]) -> list[np.ndarray]:
        """A row for each node of each group. The means take every neighbour, and the graph is on the CPU."""
        nodes = torch.cat(list(groups))
        whole = whole_block(graph.relation)
        into_nodes = sample_block(graph.relation, nodes.int())
        inputs = torch.empty(len(nodes), self.width, dtype=torch.float32)
        own, one_hop, two_hops = inputs[:, :-1].tensor_split(3, dim=1)
        for start in range(0, self.own_width, STRIP):
            columns = slice(start, start + STRIP)
            features = as_table(graph.x).linear(torch.from_numpy(self.weight[columns].toarray()))
            means = means_over(features, whole)
            own[:, columns] = features[nodes]
            one_hop[:, columns] = means[nodes]
            two_hops[:, columns] = means_over(means, into_nodes)
            del features, means  # before the next strip's are made
        inputs[:, -1] = graph.indptr.diff()[nodes]
        pool.release()
        return [rows.numpy() for rows in inputs.split([len(group) for group in groups])]


def has_only_degree(graph: Graph) -> bool:
    """Whether its import found no feature, and made some of the degree."""
    return [type(feature) for feature in _features(graph)] == [schema.Degree]


def means_over(rows: Tensor, block: Block) -> Tensor:
    if rows.size(1) == 0:
        return rows.new_empty(block.num_dst, 0)
    return ops.aggregate(rows, block, "mean", None, None, torch.float32)


def _sampled_rows(x: Features, nodes: Tensor) -> sparse.csr_array:
    if isinstance(x, SparseRows):
        rows = x.take(sample(nodes, SVD_ROWS))
        return sparse.csr_array((rows.values.numpy(), rows.indices.numpy(), rows.indptr.numpy()), tuple(rows.shape))
    count = min(SVD_ROWS, max(WIDE_BAG, SVD_CELLS // max(1, x.size(1))))
    return sparse.csr_array(x[sample(nodes, count)].detach().float().numpy())


def _features(graph: Graph) -> list[schema.Feature]:
    """None, unless it was imported from tables."""
    encoding = graph.encoding or {}
    return schema.Schema.from_json(encoding).features if graph.is_plain and "features" in encoding else []


def _is_own_column(graph: Graph) -> np.ndarray:
    """A mask of the features that an import made of a number, a truth value or a few categories. They are no bag."""
    features = _features(graph)
    if not features:
        return np.zeros(graph.num_features, bool)
    widths = [_width(feature) for feature in features]
    return np.repeat([width <= COMPONENTS for width in widths], widths)


def _width(feature: schema.Feature) -> int:
    match feature:
        case schema.Number() | schema.Boolean():
            return 1 + feature.flag
        case schema.Embedding():
            return feature.width + feature.flag
        case schema.Category() | schema.Tokens():
            return len(feature.values)
        case schema.File():
            return feature.width
    return 1 + DEGREE_BUCKETS
