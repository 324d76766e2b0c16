"""What `predict` writes for a run of links, against plain products of the embeddings."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from sagehop.graph import import_tables
from sagehop.graph.links.preparing import for_links
from sagehop.runtime import InputError
from sagehop.train import Config, fit, predict
from sagehop.train.links import scores
from tests.jobs import QUICK, as_ranks
from tests.link_graphs import KINDS, VISITS, from_edges, links_of, pairs_of, random_links

SMALL = Config(fanouts=(4, 3), hidden=8, batch_size=64, negatives=20, epochs=1, lr=0.02, id_embeddings=8, device="cpu")


def matrix_of(table, node_type=None):
    frame = table.to_pandas()
    return torch.tensor(np.stack((frame if node_type is None else frame[frame.type == node_type]).embedding))


def all_scores(kind, table):
    if kind == "bipartite":
        return matrix_of(table, "user") @ matrix_of(table, "place").T
    z = matrix_of(table)
    if kind == "undirected":
        return z @ z.T
    return torch.nn.functional.cosine_similarity(z[:, None, :6], z[None, :, [0, 1, 2, 3, 6, 7]], dim=2)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("timed", [False, True])
def test_the_top_is_exact_and_leaves_out_every_edge_of_the_graph(kind, timed, monkeypatch):
    monkeypatch.setattr(scores, "MOST_CPU_COLUMNS", 16)
    graph = random_links(kind, timed=timed)
    run = fit(graph, SMALL)
    expected = all_scores(kind, predict(run, graph))
    given = expected.clone()
    expected[tuple(torch.tensor(list(pairs_of(next(iter(graph.edges.values()))))).T)] = -torch.inf
    if kind != "bipartite":
        expected.fill_diagonal_(-torch.inf)

    top = predict(run, graph, top=5).to_pandas()
    every = predict(run, graph, top=1000, nodes=[7, 2]).to_pandas()
    pairs = predict(run, graph, pairs=[(3, 1), (1, 3), (3, 1)]).to_pandas()

    assert list(top.columns) == ["src", "dst", "rank", "score"] and top["rank"].tolist() == [1, 2, 3, 4, 5] * 40
    assert_close(torch.tensor(top.score.to_numpy()).view(40, 5), expected.topk(5).values)
    assert_close(expected[top.src.tolist(), top.dst.tolist()], expected.topk(5).values.flatten())
    assert every.src.tolist() == [src for src in (7, 2) for _ in range(expected[src].isfinite().sum())]
    assert_close(torch.tensor(pairs.score.to_numpy()), given[[3, 1, 3], [1, 3, 1]])


def test_embeddings_are_the_models_on_all_the_edges():
    graph = random_links("bipartite")
    run = fit(graph, SMALL)

    table = predict(run, graph)

    assert table.schema.names == ["id", "embedding", "type"] and table.schema.field("embedding").type.list_size == 8
    whole = for_links(graph, hold_out=False)
    for name in graph.nodes:
        assert_close(matrix_of(table, name), torch.nn.functional.normalize(run.model.inference(whole, node_type=name)))


def test_as_of_a_time_nothing_later_counts():
    graph = random_links("bipartite", timed=True)
    run = fit(graph, SMALL)
    src, dst, time = links_of(graph.edges[VISITS])
    earlier = from_edges("bipartite", torch.stack([src, dst])[:, time < 50], (40, 60), time=time[time < 50])

    found, expected = (predict(run, each, top=3, at=50).to_pandas() for each in (graph, earlier))

    pd.testing.assert_frame_equal(found, expected)


def test_by_the_users_ids_and_for_a_node_that_the_run_never_saw():
    src, dst, _ = links_of(random_links("bipartite", groups=2).edges[VISITS])
    visits = pd.DataFrame({"user": [f"u{each}" for each in src.tolist()], "place": dst.numpy() + 1000})
    run = fit(import_tables(visits, out="visits", bipartite=True), SMALL, epochs=6)
    new = pd.DataFrame({"user": "new", "place": [1001, 1003, 1005, 1007]})
    later = import_tables(pd.concat([new, visits]), out="later", bipartite=True, like=run.folder)

    top = predict(run, later, top=8, nodes=["new"]).to_pandas()

    assert set(top.src) == {"new"} and not set(top.dst) & set(new.place)
    assert (top.dst.astype(int) % 2 == 1).all()
    assert set(predict(run, later)["id"].to_pylist()) == {"new", *visits.user, *map(str, visits.place)}
    with pytest.raises(InputError, match="nobody"):
        predict(run, later, pairs=[("new", 1001), ("nobody", 1001)])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_only_our_own_files_are_replaced(suffix):
    graph = random_links("undirected")
    run = fit(graph, SMALL)
    theirs = pd.DataFrame({"src": [1], "dst": [2], "score": [5.0]})
    getattr(theirs, f"to_{suffix}")(f"theirs.{suffix}", index=False)

    for options in ({"top": 2}, {}, {"pairs": f"theirs.{suffix}"}, {"top": 1}):
        predict(run, graph, f"ours.{suffix}", **options)

    assert len(getattr(pd, f"read_{suffix}")(f"ours.{suffix}")) == 40
    with pytest.raises(InputError, match="not overwritten"):
        predict(run, graph, f"theirs.{suffix}", top=2)
    with pytest.raises(InputError, match="not overwritten"):
        predict(run, graph, f"ours.{suffix}", pairs=Path(f"ours.{suffix}"))


def top_of(rank, folder, graph):
    predict(folder, graph, "shared.parquet", top=3, distributed=True)
    return "done"


@pytest.mark.slow
def test_two_ranks_write_the_top_of_one():
    graph = random_links("bipartite", nodes=5000, edges=9000)
    run = fit(graph, SMALL, epoch_size=500)
    assert as_ranks(2, top_of, run.folder, graph) == ["done", "done"]
    assert_close(
        pd.read_parquet("shared.parquet").score.tolist(),
        predict(run, graph, top=3)["score"].to_pylist(),
        atol=1e-5,
        rtol=0,
    )


def test_clear_refusals(awkward):
    graph = random_links("undirected")
    run = fit(graph, SMALL)
    for options, message in (
        ({"top": 0}, "--top"),
        ({"top": 2, "pairs": [(1, 2)]}, "neither --top nor --nodes"),
        ({"probabilities": True}, "this one learned links"),
        ({"at": 5}, "needs a graph with times"),
    ):
        with pytest.raises(InputError, match=message):
            predict(run, graph, **options)
    with pytest.raises(InputError, match="lack their reverse"):
        predict(run, random_links("directed"))
    with pytest.raises(InputError, match="--top needs a run that learned links"):
        predict(fit(awkward, QUICK, epochs=1), awkward, top=3)
    with pytest.raises(InputError, match="learned links, but this run would learn labels"):
        fit(awkward, QUICK, init=run, out="other")
