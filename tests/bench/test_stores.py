from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from sagehop.bench import compare
from sagehop.bench.stores import Stores, spread_out
from sagehop.bench.tasks import TASKS
from sagehop.bench.workers.protocol import Answer
from sagehop.graph import Graph, generate_events, generate_mag
from sagehop.runtime import InputError
from tests.typed_graphs import shop_graph


def test_spreading_adds_only_nodes_that_have_no_edges():
    graph = generate_mag(0.001)

    spread = spread_out(graph, 10)

    spread.check()
    factors = {name: len(spread.nodes[name]) / len(nodes) for name, nodes in graph.nodes.items()}
    assert factors == {"paper": 1, "author": 10, "institution": 10, "field_of_study": 10}
    for edge_type, relation in graph.edges.items():
        wider = spread.edges[edge_type]
        targets = torch.repeat_interleave(wider.indptr.diff())
        assert torch.equal(wider.indices // factors[edge_type.src], relation.indices)
        assert torch.equal(targets // factors[edge_type.dst], torch.repeat_interleave(relation.indptr.diff()))


def test_the_short_history_fills_the_fanouts_at_the_first_label():
    graph = Graph.open(Stores({}, 0.1, None, Path()).path("short-history"))
    first_label = graph.label_rows.times.min()

    for relation in graph.edges.values():
        targets = torch.repeat_interleave(relation.indptr.diff())
        earlier = targets[relation.time < first_label].bincount(minlength=relation.num_dst)
        assert earlier.min() >= max(TASKS["hub-history"].job.fanouts)


def test_each_entrant_gets_its_own_graph(monkeypatch):
    generate_mag(0.001).save("mine")
    sizes = []

    @contextmanager
    def fake_worker(python, library, job):
        graph = Graph.open(job.store)
        sizes.append((graph.num_nodes - len(graph.x), graph.num_edges))
        yield lambda units: Answer([1])

    monkeypatch.setattr(compare, "worker", fake_worker)

    list(compare.compare(["learned-rows", "hub-history"], typed_store=Path("mine"), scale=0.02, rounds=1))

    assert sizes == [(1833, 42222), (18330, 42222), (100, 200_000), (100, 2_000_000)]


@pytest.mark.parametrize(
    ("subject", "make", "cause"),
    [
        ("products", shop_graph, "--typed-store"),
        ("mag", lambda: generate_events(0.001), "--shape mag"),
        ("mag", lambda: shop_graph(weighted=True), "weights"),
        ("events", lambda: shop_graph(timed=True), "--shape events"),
    ],
)
def test_a_store_that_the_peers_would_misread_is_refused(subject, make, cause):
    make().save("store")

    with pytest.raises(InputError, match=cause):
        Stores({subject: Path("store")}, 1.0, None, Path())
