"""The typed model against PyG, and against an oracle in plain Python that knows weights and time too."""

import dataclasses

import pytest
import torch
import torch_geometric.nn as pyg
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from sagehop.graph import Graph, NodeSet, Relation, SparseRows
from sagehop.graph.types import EDGE, NODE
from sagehop.model import GraphSAGE, SAGEConv, TypedGraphSAGE
from sagehop.model.inference import storage
from sagehop.model.kernels import kernels_for
from sagehop.runtime import InputError, limits
from sagehop.sampler import Block, BlockLoader
from tests.typed_graphs import COUNTS, LAST_TIME, shop_graph
from tests.typed_oracle import oracle_outputs

ROWS = torch.tensor([3, 17, 3, 40, 59, 21, 8])


def outputs(model, graph, rows, fanouts=None, **options):
    loader = BlockLoader(graph, fanouts or [-1] * model.num_layers, seed=0, **options)
    return model(graph.x_dict, loader.sample(rows, 0))


def with_gradients(model, out):
    model.zero_grad()
    out.square().sum().backward()
    return out, {name: weight.grad for name, weight in model.named_parameters()}


def pyg_outputs(model, graph):
    """A `HeteroConv` of PyG's `SAGEConv`s for each layer, with the same weights."""
    h = {name: x if x.size(1) else torch.ones(len(x), 1) for name, x in graph.x_dict.items()}
    edges = {
        edge_type: torch.stack([relation.indices.long(), torch.repeat_interleave(relation.indptr.diff())])
        for edge_type, relation in graph.edges.items()
    }
    for depth, convs in enumerate(model.convs):
        layers = {}
        for conv in convs:
            for edge_type, lin_l in zip(conv.edge_types, conv.lin_l, strict=True):
                layer = pyg.SAGEConv(lin_l.in_features, lin_l.out_features, model.aggr, root_weight=False, bias=False)
                layer.lin_l.weight = lin_l.weight
                layers[tuple(edge_type)] = layer
        summed = pyg.HeteroConv(layers)(h, {each: edges[each] for each in layers})
        h = {conv.node_type: summed[conv.node_type] + conv.lin_r(h[conv.node_type]) for conv in convs}
        h = h if depth == model.num_layers - 1 else {name: x.relu() for name, x in h.items()}
    return h[graph.labelled]


@pytest.mark.parametrize("aggr", ["mean", "sum", "max"])
def test_outputs_and_gradients_are_pygs(aggr, backend):
    graph = shop_graph()
    model = TypedGraphSAGE(graph, 8, 3, 4, aggr=aggr)

    found = with_gradients(model, outputs(model, graph, ROWS))
    expected = with_gradients(model, pyg_outputs(model, graph)[ROWS])

    assert_close(found, expected, rtol=1e-4, atol=1e-4 * float(expected[0].detach().abs().max()) ** 2)
    assert_close(model.inference(graph), pyg_outputs(model, graph), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("layers", [1, 2, 3])
@pytest.mark.parametrize("kind", [{"weighted": True}, {"timed": True}, {"timed": True, "weighted": True}], ids=str)
def test_weights_degrees_and_ages_are_the_oracles(kind, layers, backend):
    graph = shop_graph(**kind)
    model = TypedGraphSAGE(graph, 6, layers, 4, degree=True, time_unit=3)

    found = with_gradients(model, outputs(model, graph, ROWS))

    assert_close(found, with_gradients(model, oracle_outputs(model, graph, ROWS)), rtol=1e-4, atol=1e-5)


def test_a_fanout_takes_the_most_recent_and_degrees_count_all_that_is_seen():
    graph = shop_graph(timed=True, weighted=True)
    model = TypedGraphSAGE(graph, 6, 2, 4, degree=True)
    fanouts = {edge_type: [2, 3] for edge_type, relation in graph.edges.items() if relation.time is not None}

    found = outputs(model, graph, ROWS, edge_fanouts=fanouts)

    assert_close(found, oracle_outputs(model, graph, ROWS, most_recent=[2, 3]), rtol=1e-4, atol=1e-5)


def test_a_seed_sees_its_own_rows_links_and_nothing_else_of_its_time():
    graph = shop_graph(timed=True, label_rows=False)
    graph = Graph.from_parts(graph.nodes, graph.edges, "order")
    loader = BlockLoader(graph, [-1, -1], seed=0)
    links = graph.edges["product", "rev_holds", "order"]
    order = int(links.indptr.diff().argmax())

    batch = loader.sample(torch.tensor([order]), 0)

    own_links = batch.blocks_dict[1]["product", "rev_holds", "order"]
    assert own_links.num_edges == links.indptr.diff().max() > 0
    others = batch.n_id_dict["order"][1:]
    assert len(others) and (graph.nodes["order"].time[others] < graph.nodes["order"].time[order]).all()


def with_another_future(graph, now, seed):
    """All from `now` on is altered: nodes and edges are dropped, changed and added, and later dates move."""
    random = torch.Generator().manual_seed(seed)

    def later(count):
        return now + torch.randint(3, (count,), generator=random).double()

    nodes = {}
    for name, old in graph.nodes.items():
        x, time, dates = old.x.clone(), old.time, old.dates
        if time is not None:
            x[time >= now] = 50 * torch.randn(int((time >= now).sum()), x.size(1), generator=random)
            x = torch.cat([x, torch.randn(30, x.size(1), generator=random)])
            time = torch.cat([torch.where(time >= now, later(len(time)), time), later(30)])
        if dates is not None:
            dates = torch.where(dates < now, dates, later(dates.numel()).view_as(dates))
        nodes[name] = NodeSet(x, None, time, dates)

    edges = {}
    for edge_type, old in graph.edges.items():
        sources, targets = nodes[edge_type.src], nodes[edge_type.dst]
        pairs = torch.stack([old.indices.long(), torch.repeat_interleave(old.indptr.diff())])
        weight, time = old.weight, old.time
        if time is not None:
            kept = time < now
            added = torch.stack([torch.randint(len(end), (500,), generator=random) for end in (sources, targets)])
            pairs = torch.cat([pairs[:, kept], added], dim=1)
            weight = None if weight is None else torch.cat([weight[kept], 9 * torch.rand(500, generator=random)])
            time = torch.cat([time[kept], later(500)])
        edges[edge_type] = Relation.from_edges(pairs, sources, targets, weight=weight, time=time)
    return dataclasses.replace(graph, nodes=nodes, edges=edges)


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, LAST_TIME), st.sampled_from(["recent", "uniform"]), st.booleans())
def test_no_later_event_changes_an_earlier_seeds_output_by_a_bit(seed, now, neighbours, weighted):
    graph = shop_graph(seed, timed=True, weighted=weighted)
    altered = with_another_future(graph, now, seed)
    model = TypedGraphSAGE(graph, 16, 3, 4, norm="layer", residual=True, degree=True).eval()
    rows = torch.arange(len(graph.y))
    is_earlier = graph.label_rows.times <= now

    before, after = (outputs(model, each, rows, [3, 2, 2], neighbours=neighbours) for each in (graph, altered))

    assert torch.equal(before[is_earlier], after[is_earlier])
    assert is_earlier.all() or not torch.equal(before, after)


@pytest.mark.parametrize("neighbours", ["recent", "uniform"])
def test_a_seeds_output_does_not_depend_on_its_batch(neighbours):
    graph = shop_graph(timed=True, weighted=True)
    model = TypedGraphSAGE(graph, 40, 3, 4, norm="layer", residual=True, degree=True).eval()
    rows = torch.arange(len(graph.y))

    together = outputs(model, graph, rows, [3, 2, 2], neighbours=neighbours)
    apart = [outputs(model, graph, row[None], [3, 2, 2], neighbours=neighbours) for row in rows]

    assert torch.equal(together, torch.cat(apart))


def test_only_what_the_seeds_depend_on_has_weights_or_is_sampled():
    graph = shop_graph()
    model = TypedGraphSAGE(graph, 8, 2, 4)

    batch = BlockLoader(graph, [2, 2]).sample(ROWS, 0)

    assert [[conv.node_type for conv in convs] for convs in model.convs] == [
        ["customer", "order", "product"],
        ["customer"],
    ]
    assert {edge_type.dst for edge_type in batch.blocks_dict[1]} == {"customer"}
    assert "island" not in batch.n_id_dict


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("nodes", [None, ROWS])
def test_exact_inference_is_a_batch_of_every_neighbour(nodes, on_disk, monkeypatch):
    graph = shop_graph(weighted=True)
    graph = graph.with_features(SparseRows.from_matrix(graph.nodes["product"].x.relu()), "product")
    options = {"norm": "layer", "residual": True, "degree": True, "normalize_features": True}
    model = TypedGraphSAGE(graph, 24, 3, 2, id_embeddings={"shop": (COUNTS["shop"], 5)}, **options).eval()
    model.embeddings["shop"].weight.normal_()
    if on_disk:
        monkeypatch.setattr(storage, "ALWAYS_FITS", 0)
        monkeypatch.setattr(limits, "free_memory", lambda: 0)

    found = model.inference(graph, nodes)

    assert_close(found, outputs(model, graph, torch.arange(60) if nodes is None else nodes), rtol=1e-4, atol=1e-5)


def test_sparse_features_give_what_dense_ones_do():
    graph = shop_graph(timed=True)
    sparse = graph
    for name in ("customer", "product"):
        sparse = sparse.with_features(SparseRows.from_matrix(graph.nodes[name].x), name)
    model = TypedGraphSAGE(graph, 8, 2, 4, residual=True)

    assert_close(*(with_gradients(model, outputs(model, each, ROWS, [3, 3])) for each in (sparse, graph)))


@pytest.fixture
def weighted():
    """Node 0 has weights 1 and 3, node 1 only weights of 0, and node 2 no edge."""
    nodes = NodeSet(torch.tensor([[1.0], [10.0], [100.0]]))
    relation = Relation.from_edges([[1, 2, 0, 2], [0, 0, 1, 1]], nodes, nodes, weight=[1, 3, 0, 0])
    return Graph.from_parts({NODE: nodes}, {EDGE: relation})


def test_a_plain_model_takes_the_weighted_mean_or_zeros(weighted, backend):
    model = GraphSAGE(1, 1, 1, root_weight=False, bias=False)
    torch.nn.init.ones_(model.convs[0].lin_l.weight)
    batch = BlockLoader(weighted, [2]).sample(torch.arange(3), 0)

    for found in (model(weighted.x, batch), model(weighted.x, weighted), model.inference(weighted)):
        assert found.flatten().tolist() == [77.5, 0, 0]


@pytest.mark.parametrize("options", [{"aggr": "max"}, {"aggr": "lstm"}, {"conv": pyg.GraphConv}], ids=str)
def test_a_layer_that_would_ignore_weights_refuses_them(weighted, options):
    batch = BlockLoader(weighted, [2]).sample(torch.arange(3), 0)

    with pytest.raises(InputError, match="weights"):
        GraphSAGE(1, 4, 1, **options)(weighted.x, batch)
    with pytest.raises(InputError, match="weights"):
        SAGEConv(1, 4, aggr="min")(weighted.x[batch.n_id], batch.blocks[0])


def test_a_model_refuses_a_graph_of_another_kind():
    graph, timed = shop_graph(), shop_graph(timed=True)
    batch = BlockLoader(graph, [2]).sample(ROWS, 0)

    with pytest.raises(InputError, match="use TypedGraphSAGE"):
        GraphSAGE(3, 4, 1)(graph.x, batch)
    with pytest.raises(InputError, match=r"order with .* no time, not .* a time"):
        TypedGraphSAGE(timed, 4, 1)(graph.x_dict, batch)
    with pytest.raises(InputError, match="own past"):
        TypedGraphSAGE(timed, 4, 1).inference(timed)
    with pytest.raises(InputError, match="blocks_dict"):
        _ = batch.blocks


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"shpo": (5, 4)}, "names the node type 'shpo'"),
        ({"shop": 4}, r"\(nodes, width\) by node type"),
        (4, r"\(nodes, width\) by node type"),
        ({"shop": (5, 0)}, "width must be a whole number of at least 1"),
    ],
    ids=str,
)
def test_learned_rows_of_an_unknown_type_or_size_are_refused(sizes, message):
    with pytest.raises(InputError, match=message):
        TypedGraphSAGE(shop_graph(), 8, 2, id_embeddings=sizes)


def test_the_mean_of_log_ages_survives_any_age_and_degree(backend):
    ages = torch.cat([torch.full((300,), 3e38), torch.tensor([1e-30, 2.0, 5.0])])
    block = Block([0, 300, 300, 303], torch.zeros(303, dtype=torch.int32), 1)
    logarithms = (ages.double() / 2).log1p()

    found = kernels_for(ages).mean_log_age(ages, block, 2.0)

    assert found.flatten().tolist() == pytest.approx(
        [float(logarithms[0]), 0, float(logarithms[300:].mean())], rel=1e-5
    )


@pytest.mark.parametrize("aggr", ["mean", "sum", "max"])
def test_one_edge_from_a_type_with_no_input_says_as_much_as_many(aggr):
    graph = shop_graph().with_features(torch.empty(COUNTS["order"], 0), "order")
    model = TypedGraphSAGE(graph, 8, 2, 4, aggr=aggr, degree=True)

    outermost, _ = BlockLoader(graph, [3, 3], unread_types=["order"]).sample(ROWS, 0).blocks_dict

    assert outermost["order", "holds", "product"].indptr.diff().max() == 1
    assert torch.equal(outputs(model, graph, ROWS, [3, 3], unread_types=["order"]), outputs(model, graph, ROWS, [3, 3]))
