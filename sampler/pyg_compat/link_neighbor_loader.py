"""PyG's `LinkNeighborLoader`: one subgraph around both ends of each batch of links."""

import copy
from typing import Any

import torch
import torch_geometric.loader as pyg
from numpy.typing import ArrayLike
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader.utils import get_edge_label_index
from torch_geometric.sampler import BaseSampler, EdgeSamplerInput, NegativeSampling
from torch_geometric.sampler.base import SubgraphType

from sagehop.graph import checks
from sagehop.graph.types import EDGE
from sagehop.runtime import InputError
from sagehop.sampler.pyg_compat.arguments import as_rows, as_times, check_node_type
from sagehop.sampler.pyg_compat.negatives import as_negatives
from sagehop.sampler.pyg_compat.reading import PygGraph
from sagehop.sampler.pyg_compat.rules import Fanouts
from sagehop.sampler.pyg_compat.storage import put, store_of
from sagehop.sampler.pyg_compat.subgraph_loader import SubgraphLoader, Transform
from sagehop.sampler.pyg_compat.subgraph_sampler import Output

Links = Tensor | tuple[str, ...] | tuple[tuple[str, ...] | None, Tensor | None] | None


class LinkNeighborLoader(SubgraphLoader, pyg.LinkNeighborLoader):
    """Yields a `Data` or a `HeteroData` for each batch, as `torch_geometric.loader.LinkNeighborLoader` does.

    A batch is a `NeighborLoader`'s around the ends of its links. It has `input_id`, and `edge_label_index`,
    `edge_label` and `edge_label_time`; or with triplets `src_index`, `dst_pos_index`, `dst_neg_index` and `seed_time`.
    As in PyG, a link that is also an edge can be sampled, and a negative may be an edge. `LinkLoader` avoids both.

    Args:
        edge_label_index: (2, links) pairs of source and target. By default every edge. In a typed graph, an edge type
            or a pair of one and its links.
        edge_label: Each link's label. Binary negatives get 0, so labels that start at 0 are then raised by 1.
        edge_label_time: Each link's time. It goes with `time_attr`.
        neg_sampling: A `NegativeSampling`, or its mode, or a dictionary of its arguments.
        neg_sampling_ratio: PyG's older way to ask for so many binary negatives for each link.

    The other arguments are `NeighborLoader`'s.
    """

    def __init__(
        self,
        data: PygGraph,
        num_neighbors: Fanouts,
        edge_label_index: Links = None,
        edge_label: ArrayLike | Tensor | None = None,
        edge_label_time: ArrayLike | Tensor | None = None,
        replace: bool = False,
        subgraph_type: SubgraphType | str = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: NegativeSampling | str | dict[str, object] | None = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Transform | None = None,
        transform_sampler_output: Transform | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: BaseSampler | None = None,
        directed: bool = True,
        *,
        custom_cls: type | None = None,
        input_id: Tensor | None = None,
        **kwargs: Any,
    ) -> None:
        if edge_label_time is None and time_attr is not None:
            raise InputError("'edge_label_time' is not set while 'time_attr' is set. Sampling under time needs both.")
        if edge_label_time is not None and time_attr is None:
            raise InputError("'edge_label_time' is set while 'time_attr' is not set. Sampling under time needs both.")
        self.data = data
        self.num_neighbors = num_neighbors
        self.edge_label_index = edge_label_index
        self.edge_label = edge_label
        self.edge_label_time = edge_label_time
        self.replace = replace
        self.subgraph_type = subgraph_type if directed else "induced"
        self.disjoint = disjoint
        self.temporal_strategy = temporal_strategy
        self.time_attr = time_attr
        self.weight_attr = weight_attr
        self.transform = transform
        self.transform_sampler_output = transform_sampler_output
        self.filter_per_worker = filter_per_worker
        self.neighbor_sampler = neighbor_sampler
        self.custom_cls = custom_cls
        self.input_id = input_id

        self.link_sampler, counts, is_typed = self._make_sampler(kwargs)
        edge_type, links = _typed_links(data, edge_label_index) if is_typed else _plain_links(data, edge_label_index)
        ends = edge_type or EDGE
        for name in (ends[0], ends[-1]):
            check_node_type(name, counts, "edge_label_index")
        num_src, num_dst = counts[ends[0]], counts[ends[-1]]
        sources, targets = _checked_ends(links, num_src, num_dst)

        asked = {"mode": "binary", "amount": neg_sampling_ratio} if neg_sampling_ratio else neg_sampling
        self.neg_sampling = as_negatives(asked, num_src, num_dst, kwargs.get("generator"))
        count = len(sources)
        labels = _labels(as_rows(edge_label, count, "edge_label", "links"), self.neg_sampling)
        times = None if edge_label_time is None else as_times(edge_label_time, count, "edge_label_time", "links")
        ids = as_rows(input_id, count, "input_id", "links")
        self.input_data = EdgeSamplerInput(ids, sources, targets, labels, times, edge_type)
        super().__init__(range(count), self.__call__, kwargs)

    @property
    def _graph_sampler(self) -> BaseSampler:
        return self.link_sampler

    def _sample(self, inputs: EdgeSamplerInput) -> Output:
        return self.link_sampler.sample_from_edges(inputs, neg_sampling=self.neg_sampling)

    def _add_inputs(self, batch: Data | HeteroData, metadata: Any) -> None:
        edge_type = self.input_data.input_type
        links = store_of(batch, edge_type)
        if self.neg_sampling is None or self.neg_sampling.is_binary():
            names = ("input_id", "edge_label_index", "edge_label", "edge_label_time")
            put(links, dict(zip(names, metadata, strict=False)))
            return
        input_id, sources, positives, negatives, times = metadata[:5]
        src, dst = (None, None) if edge_type is None else (edge_type[0], edge_type[-1])
        put(links, {"input_id": input_id, "edge_label_index": None, "edge_label_time": None})
        put(store_of(batch, src), {"src_index": sources, "seed_time": times})
        put(store_of(batch, dst), {"dst_pos_index": positives, "dst_neg_index": negatives, "seed_time": times})


def _plain_links(data: PygGraph, given: Any) -> tuple[None, object]:
    if isinstance(given, tuple | list) and len(given) == 2 and given[0] is None:  # PyG's form for a pair of stores
        given = given[1]
    if given is None:
        given = data.edge_index if isinstance(data, Data) else torch.stack(data[1].coo()[:2])
    if given is None:
        raise InputError("The graph has no edge_index to take the links from. Pass edge_label_index.")
    return None, given


def _typed_links(data: PygGraph, given: Any) -> tuple[tuple[str, ...], object]:
    wanted = "In a typed graph, edge_label_index must be one of its edge types, or a pair of an edge type and links."
    if not isinstance(given, tuple | list) or not given:
        raise InputError(wanted)
    try:
        # From a copy, as asking a HeteroData for an unknown type adds it.
        edge_type, links = get_edge_label_index(copy.copy(data), given)
    except (AssertionError, AttributeError, TypeError, ValueError) as error:
        raise InputError(wanted) from error
    if not isinstance(edge_type, tuple | list) or len(edge_type) != 3:
        raise InputError(wanted)
    return tuple(edge_type), links


def _checked_ends(links: object, num_src: int, num_dst: int) -> tuple[Tensor, Tensor]:
    pairs = checks.as_integers(links, "edge_label_index", dims=2).long()
    if pairs.size(0) != 2:
        raise InputError(f"edge_label_index must have the shape (2, links), not {tuple(pairs.shape)}.")
    checks.check_ids(pairs[0], num_src, "edge_label_index[0]")
    checks.check_ids(pairs[1], num_dst, "edge_label_index[1]")
    return pairs[0], pairs[1]


def _labels(labels: Tensor | None, negatives: NegativeSampling | None) -> Tensor | None:
    if labels is None or negatives is None:
        return labels
    if negatives.is_triplet():
        raise InputError(
            "'edge_label' needs to be undefined for 'triplet'-based negative sampling. A batch's src_index, "
            "dst_pos_index and dst_neg_index tell the links from the negatives."
        )
    return labels + 1 if labels.numel() > 0 and labels.min() == 0 else labels
