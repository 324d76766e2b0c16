"""A saved model of links on a graph that is encoded as the run's was."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from sagehop.graph import Graph
from sagehop.graph.links.preparing import for_links
from sagehop.model.base import Model
from sagehop.runtime import InputError
from sagehop.runtime.cuda import devices
from sagehop.runtime.disk.files import PathLike, as_path
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.runtime.process.precision import matmul_precision
from sagehop.train.answering import Batching
from sagehop.train.applying import OpenedRun, place
from sagehop.train.links.embedding import Embedder
from sagehop.train.tasks import LinkTask


@dataclass(frozen=True)
class AppliedLinks:
    """`graph` has been through `for_links`."""

    folder: Path
    model: Model
    task: LinkTask
    graph: Graph
    batching: Batching | None

    @classmethod
    def of(cls, run: OpenedRun, *, hold_out: bool) -> "AppliedLinks":
        """Without `hold_out`, messages pass along every edge. A graph that does not suit the model is refused."""
        task = run.saved.task
        assert isinstance(task, LinkTask)
        graph = prepared_as(task, run.graph, hold_out=hold_out)
        return cls(run.folder, run.model_for(graph), task, graph, run.saved.batching)

    @contextmanager
    def embedding(self, device: str, ranks: Ranks | None = None, scratch: PathLike | None = None) -> Iterator[Embedder]:
        """Exact, unless the graph has times. The embedder's graph is on the device."""
        resident = place(self.graph, devices.choose(device, self.graph.device))
        features = resident.features()
        with torch.no_grad(), matmul_precision(tf32=False):
            yield Embedder(
                self.model.to(resident.device).network(features),
                resident.graph,
                features,
                self.batching if self.graph.is_timed else None,
                ranks or Ranks(),
                as_path(scratch or self.folder),
            )


def prepared_as(task: LinkTask, graph: Graph, *, hold_out: bool) -> Graph:
    """For the links that a saved model learned."""
    prepared = for_links(graph, task.edge_type, hold_out=hold_out, directed=task.spec.directed)
    assert prepared.links is not None
    was_undirected = task.edge_type.src == task.edge_type.dst and not task.spec.directed
    if was_undirected and not prepared.links.is_undirected:
        raise InputError("The run's edges were undirected, but some of this graph's lack their reverse. Add those.")
    return prepared
