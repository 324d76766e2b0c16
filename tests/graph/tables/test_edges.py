"""Which columns are the ends, and what becomes of each edge."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sagehop.runtime import InputError
from tests.graph.tables.conftest import EDGES, NODES, NUMBERED, pairs


@pytest.mark.parametrize(
    "edges",
    [
        "a b\nb 007\n7 a\ne f\n",
        "# Directed graph: 7 nodes\n# FromNodeId\tToNodeId\na\tb\nb\t007\n7\ta\ne\tf\n",
        "# from, to\n  a   b \n\nb\t 007\n# half way\n7 a\ne f",
        "src dst\r\na b\r\nb 007\r\n7 a\r\ne f\r\n",
        "a,b,0.5\nb,007,1\n7,a,2\ne,f,3\n",
        "payer,payee\na,b\nb,007\n7,a\ne,f\n",
        "Payments\npayer,payee\na,b\nb,007\n7,a\ne,f\n",
        "weight,Target,Source\n1,b,a\n1,007,b\n1,a,7\n1,f,e\n",
        ",0,1\n0,a,b\n1,b,007\n7,7,a\n3,e,f\n",
    ],
)
def test_every_spelling_of_an_edge_list_gives_the_same_edges(load, edges):
    assert pairs(load(edges=edges, directed=True)) == [("7", "a"), ("a", "b"), ("b", "007"), ("e", "f")]


@settings(max_examples=12)
@given(
    edges=st.lists(st.tuples(*[st.sampled_from(["a", "b", "7", "007", "e"])] * 2), max_size=30), directed=st.booleans()
)
def test_edges_are_a_set_and_every_row_is_counted(load, monkeypatch, edges, directed):
    monkeypatch.setattr("sagehop.graph.edge_runs.MAX_RUN_BYTES", 32)
    graph = load(
        edges="src,dst\n" + "".join(f"{s},{t}\n" for s, t in edges) + "a,zz\na,a\n",
        directed=directed,
        drop_dangling=True,
    )
    edges = [*edges, ("a", "a")]
    reverses = [] if directed else [edge[::-1] for edge in edges]
    assert pairs(graph) == sorted({*edges, *reverses})
    audit = graph.audit["edges"]
    distinct = set(edges) if directed else set(map(frozenset, edges))
    assert audit["rows"] == len(edges) + 1
    assert audit["kept"] == len(distinct)
    assert audit["repeated"] == len(edges) - len(distinct)
    assert audit["dangling"] == 1
    assert audit["self_loops"] == len({s for s, t in edges if s == t})
    assert audit["isolated_nodes"] == 7 - len({node for edge in edges for node in edge})


@pytest.mark.parametrize(
    ("edges", "options"),
    [
        ("channel,src,dst\n#gen,5,6\n#dev,7,8\n", {}),
        ("edge_id,u,v\n0,5,6\n1,7,8\n", {}),
        ("toNode,from_node\n6,5\n8,7\n", {}),
        (",0,1\n0,5,6\n1,7,8\n", {}),
        ("0,1\n5,6\n7,8\n", {"src": 0, "dst": 1}),
        ("# weight,src,dst\n1,5,6\n2,7,8\n", {}),
        ("# weight src dst\n1 5 6\n2 7 8\n", {}),
        ("n,u,v\n0,5,6\n99,7,8\n", {}),
        ("receiver,sender\n6,5\n8,7\n", {}),
        ("~id,~to,~from,~label,since\n1,6,5,knows,3\n2,8,7,knows,4\n", {}),
        ("since:int,:END_ID(P),:START_ID(P)\n1,6,5\n2,8,7\n", {}),
        ("u,v,when\n5,6,2020\n7,8,2021\n7,8,2021\n7,99,2022\n", {"drop_dangling": True}),
        ("target,u,v\n1,5,6\n0,7,8\n", {"src": "u", "dst": "v"}),
        ("5.000000000000000000e+00 6e+00\n7E0 8.0e+00\n", {}),
        ("Accounts,,Amounts\nu,v,total\n5,6,0.5\n7,8,0.5\n", {}),
        ("src,dst\n5.0,6\n7.00,8\n", {}),
        ("#,src,dst\n1,5,6\n2,7,8\n", {}),
        ("% sym\n% 3 20 20\n5 6\n7 8\n", {}),
        ("5\t6\n7 8\n5\t6\n", {}),
        (pd.DataFrame({"u": [5, 7], "v": [6, 8], "weight": np.ones(2, np.float16)}), {}),
        ("from\tto\n1\t5\t6\n2\t7\t8\n", {}),
        ("u,v\n1,5,6\n2,7,8\n", {"src": "u", "dst": "v"}),
        ("end_user,product\n5,6\n7,8\n", {}),
        ("Payments, March\nbuyer,seller\n5,6\n7,8\n", {}),
        ("5 6\n#second batch of edges\n7 8\n", {}),
        ("a,b,from,to\n5,6,2020-01-01,2021-01-01\n7,8,2020-01-01,2021-01-01\n", {}),
        (pd.DataFrame([[5, 6, 1], [7, 8, 1]]), {}),
        ("\n%MatrixMarket matrix coordinate real general\n20 20 2\n6 7 1\n8 9 1\n", {}),
        ("neighbor,sourceid\n6,5\n8,7\n", {}),
        ("index,u,v\n" + "".join(f"{i},{5 + i % 2 * 2},{6 + i % 2 * 2}\n" for i in range(50)), {}),
    ],
)
def test_the_ends_are_found_among_other_columns_that_look_like_ids(load, edges, options):
    assert pairs(load(NUMBERED, edges, directed=True, **options)) == [(5, 6), (7, 8)]


def test_edges_in_another_shape_are_refused(load):
    wide = pd.DataFrame(np.arange(20).reshape(2, 10))
    indexed = pd.DataFrame({"w": [1], "t": [2]}, index=pd.MultiIndex.from_tuples([(5, 6)]))
    for edges, message in ((wide, "Transpose it"), (indexed, "two unnamed columns")):
        with pytest.raises(InputError, match=message):
            load(NUMBERED, edges)


def test_a_dangling_edge_does_not_make_another_column_an_end(load):
    edges = "a,b,since\n" + "".join(f"{i},{i + 1},3\n" for i in range(20))
    with pytest.raises(InputError, match=r"'a', 'b', 'since' hold node ids.*--src and --dst"):
        load(NUMBERED, edges)


def test_a_header_whose_names_are_nodes_is_refused(load):
    nodes = NODES + "source,1,Oslo,no\ntarget,2,Rome,yes\n"
    with pytest.raises(InputError, match="could be the header or an edge"):
        load(nodes, "source,target\na,b\n")
    assert pairs(load(nodes, "source,target\na,b\n", src="source", dst="target", directed=True)) == [("a", "b")]


def test_nodes_that_only_the_edges_have_are_added_on_request(load):
    edges = EDGES + "zz,a\nyy,zz\n"
    with pytest.raises(InputError, match="--add-missing-nodes"):
        load(edges=edges)
    graph = load(edges=edges, add_missing_nodes=True, directed=True)
    clean = load(directed=True)
    assert graph.ids.to_pylist() == [*clean.ids.to_pylist(), "yy", "zz"]
    assert pairs(graph) == sorted([*pairs(clean), ("zz", "a"), ("yy", "zz")])
    assert graph.y.tolist() == [*clean.y.tolist(), -1, -1]
    assert torch.equal(graph.train, clean.train)
    assert torch.equal(graph.x[:7], clean.x)
    assert graph.x[7:].tolist() == [[0, 1, 0, 0, 0]] * 2


def test_added_nodes_keep_integer_ids_and_have_no_row_in_the_feature_file(load):
    numbered = load(NUMBERED, "5.0,20.0\n20,21\n", add_missing_nodes=True, feature_file=np.arange(20.0) % 3)
    assert numbered.ids.to_pylist() == list(range(22))
    assert numbered.x[19:, -1].tolist() == [1, 0, 0]


def test_nodes_are_not_added_from_a_doubtful_header_or_unrelated_edges(load):
    for edges, message in (("yy,zz\na,b\n", "or an edge between new nodes"), ("src,dst\nyy,zz\n", "Check --id")):
        with pytest.raises(InputError, match=message):
            load(edges=edges, add_missing_nodes=True)


def test_respelled_ids_match_unless_they_may_have_been_rounded(load):
    floats = "id,label\n" + "".join(f"{i}.0,{i % 2}\n" for i in range(8))
    assert pairs(load(floats, "1,2\n", directed=True)) == [("1.0", "2.0")]
    assert torch.equal(load(floats, "1,2\n").valid, load(floats.replace(".0", ""), "1,2\n").valid)
    with pytest.raises(InputError, match=r"line 2: .* was written as a float, and may have been rounded"):
        load(floats.replace(".0", "") + "1234570,1\n", "1,2\n1.23457e+06,2\n", drop_dangling=True)
    accented = NODES.replace("\na,", "\n\u00e9,")
    assert pairs(load(accented, "src,dst\ne\u0301,b\n", directed=True)) == [("\u00e9", "b")]
    with pytest.raises(InputError, match=r"'7\.0' is not an id"):
        load(NODES + "1.5,1,Oslo,no\n", "src,dst\n7.0,a\n")


@pytest.mark.parametrize(
    ("edges", "options"),
    [
        ("a,b,from,to\n" + "".join(f"{i},{19 - i},1,2\n" for i in range(20)), {}),
        ("row,col,data\n0,5,1\n1,6,1\n", {}),
        ("buyer,seller,qty\n" + "".join(f"{i},{i + 4},{1 + i % 2}\n" for i in range(20)), {}),
        ("buyer,seller,qty\n" + "".join(f"{i},{i + 14},{1 + i % 2}\n" for i in range(20)), {"drop_dangling": True}),
        ("buyer,seller,qty\n" + "".join(f"{i},{i + 99},1\n" for i in range(20)), {"add_missing_nodes": True}),
    ],
)
def test_small_numbers_are_not_taken_for_an_end(load, edges, options):
    with pytest.raises(InputError, match=r"not clear.*--src and --dst"):
        load(NUMBERED, edges, **options)


def test_an_end_that_names_few_nodes_is_found_if_it_has_no_rival(load):
    edges = "employee,manager,since\n" + "".join(f"{i},0,{2000 + i}\n" for i in range(1, 20))
    assert pairs(load(NUMBERED, edges, directed=True)) == [(node, 0) for node in range(1, 20)]
    with pytest.raises(InputError, match="no two of 'user', 'rating'"):
        load(NUMBERED, "user,rating\n1,2\n")


@pytest.mark.parametrize("stray", ["Total,2", '"src","dst"'])
def test_stray_lines_do_not_become_nodes(load, stray):
    with pytest.raises(InputError, match=r"line 3: .* so it is not added"):
        load(NUMBERED, f"src,dst\n1,20\n{stray}\n", add_missing_nodes=True)


def test_a_first_edge_between_unknown_nodes_is_no_header(load):
    with pytest.raises(InputError, match="line 1: 'n98' is not an id"):
        load(NUMBERED.assign(id=[f"n{node}" for node in range(20)]), "n98,n99\nn1,n2\n")
