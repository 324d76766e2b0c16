from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from sagehop.graph.tables.pair_list import edge_column_names, read_pairs
from sagehop.graph.types import EDGE, EdgeType
from sagehop.runtime import InputError

USERS = pa.chunked_array([["1", "2", "3", "@ann"]])
PLACES = pa.chunked_array([[3, 2, 70]])
NAMES = {"src": "user", "dst": "place"}


def read(source, names=NAMES, dst_ids=PLACES):
    if isinstance(source, str):
        Path("pairs.csv").write_text(source)
        source = "pairs.csv"
    src, dst = read_pairs(source, USERS, dst_ids, names)
    assert src.dtype == dst.dtype == np.int64
    return list(zip(src.tolist(), dst.tolist(), strict=True))


@pytest.mark.parametrize(
    "source",
    [
        "user,place\n3,2\n2,3\n3,2\n",
        "Place;User\n2;3\n3;2\n2;3\n",
        "place_id,user_id\n2,3\n3,2\n2,3\n",
        "place,visitor\n2,3\n3,2\n2,3\n",
        "src,rank,dst,score\n3,1,2,0.5\n2,1,3,0.25\n3,2,2,0.1\n",
        "target\tsource\n2\t3\n3\t2\n2\t3\n",
        "To score\n\nwho,where,note\n3,2,x\n2,3,y\n3,2,z\n",
        "3 2\n2 3\n3 2\n",
        ",0,1\n0,3,2\n1,2,3\n2,3,2\n",
        [(3, 2), (2, 3), (3, 2)],
        [["3", "2"], ["2", "3"], ["3", "2"]],
        np.array([[3, 2], [2, 3], [3, 2]]),
        torch.tensor([[3, 2], [2, 3], [3, 2]]),
        {"place": [2, 3, 2], "user": [3, 2, 3]},
        pd.DataFrame([[3, 2], [2, 3], [3, 2]]),
        pa.table({"dst": [2.0, 3.0, 2.0], "src": [3, 2, 3]}),
    ],
)
def test_pairs_keep_their_order_and_repeats_in_any_form(source):
    assert read(source) == [(2, 1), (1, 0), (2, 1)]


def test_an_id_that_our_csv_escaped_is_found():
    assert read("src,dst\n'@ann,2\n", {}, USERS) == [(3, 1)]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "user,place\n1,2\n2,1\n9,9\n",
            r"pairs.csv, line 3: '1' in 'place' is not .* targets' type. Unknown ids: 3\.$",
        ),
        ("70,1\n70,2\n", "line 1: '70' in 'column 1' .* fit the other way round"),
        ("user,place\n1,2\n,2\n", "line 3: '' in 'user'"),
        ([(1, 2), (1, 5)], "row 2: '5' in 'dst'"),
        ("user,place\n", "no pair in pairs.csv"),
        ([], "no pair"),
        ("user\n1\n2\n", "one column"),
        ("a,b,c\n1,2,3\n", "not clear which of 'a', 'b', 'c'"),
        (np.ones((2, 3), int), "Row 1 of the pairs"),
        ((1, 2), "Row 1 of the pairs"),
        (7, "must be a file"),
    ],
)
def test_refusals(source, message):
    with pytest.raises(InputError, match=message):
        read(source)


def test_the_edges_columns_are_those_of_the_import(load):
    plain = load(None, "payer,payee\n1,2\n", label=None).encoding
    unnamed = load(None, "1,2\n", label=None).encoding
    bipartite = load(None, "user,place\n1,2\n", label=None, bipartite=True).encoding
    visits = EdgeType("user", "to", "place")

    assert edge_column_names(plain, EDGE) == {"src": "payer", "dst": "payee"}
    assert edge_column_names(bipartite, visits) == NAMES
    assert edge_column_names(bipartite, visits.reversed()) == {"src": "place", "dst": "user"}
    assert edge_column_names(unnamed, EDGE) == edge_column_names(None, EDGE) == {}
    assert edge_column_names({"dataset": "ogbn-arxiv"}, EDGE) == {}
