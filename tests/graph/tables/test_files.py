"""Files as people save them give the store of the clean ones, or an error that says where and why."""

import gzip
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from sagehop.graph import Graph, import_tables
from sagehop.runtime import InputError
from tests.graph.tables.conftest import EDGES, NODES, NUMBERED, content, frame, pairs


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


FORMS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "pipes": lambda text: text.replace(",", "|"),
    "byte-order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "byte-order mark and quotes": lambda text: "\ufeff" + FORMS["quotes"](text),
    "quotes": each_line(lambda line: ",".join(f'"{cell}"' for cell in line.split(","))),
    "spaces": each_line(lambda line: " " + line.replace(",", " ,  ") + " "),
    "spaces before quotes": each_line(lambda line: ", ".join(f'"{cell}"' for cell in line.split(","))),
    "upper case": lambda text: text.split("\n")[0].upper() + "\n" + text.split("\n", 1)[1],
    "empty rows": lambda text: "\n" + each_line(lambda line: f"{line}\n\n  \n{',' * line.count(',')}")(text),
    "no last line break": str.rstrip,
    "a title": lambda text: "Export of 2026-01-05, all rows\n\n" + text,
    "a padded title, CRLF": lambda text: (f"My table{',' * text.split()[0].count(',')}\n\n" + text).replace(
        "\n", "\r\n"
    ),
    "a title of two lines in quotes": lambda text: '"My\ntable"\n' + text,
    "Excel's hint": lambda text: "sep=,\n" + text,
    "comments": lambda text: "# made by me, today\n" + text.replace("\nb", "\n# more, to come\n# x\nb", 1),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 2).replace("\ne", "\re"),
    "a header as a comment": lambda text: "# made today\n# " + text,
    "a comment with no space": lambda text: text.replace("\nb", "\n#checked\nb", 1),
    "a comment with as many cells": lambda text: text.replace("\nb", "\n# by Ann, on Monday, in Oslo, twice\nb", 1),
    "two files joined": lambda text: text.replace("\nb", "\n" + text.split()[0] + "\nb", 1),
    "a separator after the header alone": lambda text: text.replace("\n", ",\n", 1),
    "a separator after each row alone": lambda text: text.replace("\n", ",\n").replace(",\n", "\n", 1),
    "a database's nulls": lambda text: text.replace(",,", ",\\N,").replace(",\n", ",\\N\n"),
    "JSON Lines": lambda text: frame(text).to_json(orient="records", lines=True) + "\n",
    "a trailing separator": each_line(lambda line: line + ","),
    "pandas' row number": lambda text: frame(text).to_csv(),
    "a frame": frame,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_store(load, form):
    assert content(load(FORMS[form](NODES), FORMS[form](EDGES))) == content(load())


def test_gzip_parquet_and_folders_of_parts_give_the_clean_store(load):
    Path("n.TSV.gz").write_bytes(gzip.compress(NODES.replace(",", "\t").encode()))
    frame(EDGES).to_parquet("e.parquet")
    clean = content(load())
    assert content(load("n.TSV.gz", "e.parquet")) == clean
    for folder in "ne":
        Path(folder).mkdir()
        Path(folder, "_SUCCESS").touch()
    frame(NODES)[:3].to_parquet("n/0.parquet", index=False)
    frame(NODES)[3:].iloc[:, ::-1].to_parquet("n/1.parquet", index=False)
    parts = ["src,dst\na,b\nb,007\n", "src,dst\n", "DST;SRC\na;7\n", "src,dst\ne,f\n"]
    for name, part in enumerate(parts):
        Path(f"e/part-{name}.csv").write_text(part)
    assert content(load("n", "e")) == clean
    Path("e/part-4.csv").write_text("src,dst\n\nzz,a\n")
    with pytest.raises(InputError, match=r"part-4\.csv, line 3: 'zz'"):
        load("n", "e")


def test_paths_and_column_names_stay_text(tmp_path):
    name = "x\"); DROP TABLE t; --'"
    folder = tmp_path / "it's [a]*?=b"
    folder.mkdir()
    (folder / "e1.csv").write_text("src,dst\nzz,zz\n")
    (folder / "e[1].csv").write_text(EDGES)
    frame(NODES).rename(columns={"age": name}).to_csv(folder / "n'*.csv", index=False)
    graph = import_tables(folder / "e[1].csv", folder / "n'*.csv", folder / "o'ut[1]", label="label")
    assert graph.num_edges == 8
    assert graph.audit["features"][0]["column"] == name


def test_ids_are_exact(load):
    ids = ["007", "7", "7.0", "1e3", "NA", "null", "#tag", "-0", "é 😀", "source", "18446744073709551615", 'a,"b"\nc']
    nodes = pd.DataFrame({"id": ids, "label": [0, 1] * 6})
    edges = pd.DataFrame({"u": ids, "v": ids[::-1]})
    graph = load(nodes.to_csv(index=False), edges.to_csv(index=False, header=False), directed=True)
    assert graph.ids.to_pylist() == ids
    assert pairs(graph) == sorted(zip(ids, ids[::-1], strict=True))
    big = pd.DataFrame({"id": [2**63 - 1, 2**63 - 2, -5, 0, 1, 2], "label": [0, 1] * 3})
    assert pairs(load(big, f"{2**63 - 2} -5\n", directed=True)) == [(2**63 - 2, -5)]


def test_types_come_from_whole_columns(load):
    rows = [f"{i},{i % 7},{i % 2}" for i in range(70_000)]
    graph = load("\n".join(["id,n,label", *rows, "007,0.6,1\n"]), "007 7\n", memory="100MB")
    encoding = graph.encoding["features"][0]
    assert float(graph.x[-1]) * encoding["scale"] + encoding["mean"] == pytest.approx(0.6)
    assert pairs(graph) == [("007", "7"), ("7", "007")]
    with pytest.raises(InputError, match=r"line 70002: 'x,1' has 2 cell.*3 columns. Ragged lines: 1"):
        load("\n".join(["id,n,label", *rows, "x,1\n"]), "1 7\n")


@pytest.mark.parametrize(
    ("header", "rows", "expected"),
    [
        ("label,Node ID,n", lambda i: f"{i % 2},k{i},{i}", "Node ID"),
        ("user,n,label", lambda i: f"k{i},{i},{i % 2}", "user"),
        (",user,n,label", lambda i: f"{i},k{i},{i % 3},{i % 2}", "user"),
        (",n,m,label", lambda i: f"{i},{i}.5,{i % 3},{i % 2}", "column 1"),
        (",n,label", lambda i: f"k{i},{i},{i % 2}", "column 1"),
        ("Unnamed: 0,n,user,label", lambda i: f"{i},{i % 3},k{i},{i % 2}", None),
        ("id,node_id,label", lambda i: f"{i},k{i},{i % 2}", None),
    ],
)
def test_the_id_is_found_by_name_or_place_unless_it_has_a_rival(load, header, rows, expected):
    nodes = "\n".join([header, *map(rows, range(8))])
    edges = "k0 k1\n" if "k0" in nodes else "0 1\n"
    if expected is None:
        with pytest.raises(InputError, match="--id"):
            load(nodes, edges)
        return
    audit = load(nodes, edges).audit
    assert audit["nodes"]["id"] == expected
    assert {item["column"] for item in audit["features"]} <= {"n", "m"}


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (
            {"nodes": NODES + "\nb,1,x,no\na,1,x,no\n"},
            r"line 11: the id 'a' is repeated, from nodes.csv, line 2.*: 2\.",
        ),
        ({"nodes": NODES + ",1,x,no\n"}, "line 9: the id in 'id' is empty"),
        ({"nodes": NODES + "h,1,x,no,more\ni,1\n"}, r"line 9: 'h,1,x,no,more' has 5 cell.*Ragged lines: 2"),
        ({"nodes": NODES.replace("e,8", "e,eight")}, "line 6: 'eight' in 'age' is not a number.*like it: 1"),
        ({"nodes": NODES.replace("e,8", "e,inf")}, "line 6: 'inf' in 'age' is infinite"),
        ({"nodes": NODES.replace("Rome", '"Rome', 1)}, "line 3"),
        ({"nodes": NODES.replace("city", "AGE")}, "two columns named 'age'"),
        ({"nodes": NODES, "label": "lable"}, "no one column 'lable', which --label names. Its columns are 'id', 'age'"),
        ({"nodes": "id,label\n"}, "has 0 rows"),
        ({"nodes": NODES + "Total,9,,\n"}, "line 9: 'Total' looks like a row of totals"),
        ({"nodes": "\n\n"}, "is empty"),
        ({"nodes": "missing.csv"}, "does not exist"),
        ({"nodes": "id,label\n" + "x" * 2_000_001 + ",1\n"}, "line 2: a line may have at most"),
        ({"nodes": ",".join(["label", *map(str, range(10_000))]) + "\n"}, "10,001 columns"),
        (
            {"edges": EDGES + "\na,07\nzz,b\n"},
            r"edges.csv, line 7: '07' is not an id in nodes.csv.*2 of 6.*--drop-dangling",
        ),
        ({"edges": "99 98\na b\n"}, "line 1: '99' is not an id"),
        ({"edges": "a,zz\na,b\n"}, "line 1: 'zz' is not an id"),
        ({"edges": "src,dst\nzz,a\n", "drop_dangling": True}, "1 of 1. Check --id"),
        ({"edges": EDGES + "a,\n"}, "line 6: '' is not an id"),
        ({"edges": EDGES + "a\n"}, "line 6: 'a' has 1 cell"),
        ({"edges": "a\n" + EDGES[8:]}, "line 1: 'a' has 1 cell"),
        ({"edges": "a b\nb e f\na e\nf\n"}, "line 2: 'b e f' has 3 cell.*Ragged lines: 2"),
        ({"edges": "n,source,other\n7,a,b\n"}, "'n', 'source', 'other' hold node ids.*--dst"),
        ({"edges": pd.DataFrame({"src": ["a", "zz"], "dst": ["b", "b"]})}, "the edge table, row 2: 'zz'"),
        ({"edges": pd.DataFrame({"src": [7.5], "dst": [7.0]})}, "not whole"),
        ({"nodes": NODES + "# h,1,x,no\n"}, "line 9 could be a comment or a row.*--hash-lines"),
        ({"nodes": NODES + "#h,1,x,no\n#i\n"}, "line 10 could be a comment or a faulty row"),
        ({"nodes": "note,label\nid,label\na,1\nb,0\n"}, "both line 1 and"),
        ({"edges": EDGES + '# x,"y\na,b\n# z"\n'}, "line 6 could be a comment or a row with a line break"),
        ({"edges": '"Friends\n' + EDGES + '# end"\na,b\n'}, "line 1: a quote is opened that is closed only on line 7"),
        ({"edges": EDGES + '"a"b,e\n'}, "line 6: .* has a quote that is not closed"),
        ({"edges": "#zz,a\na,b\n"}, "line 1: '#zz' is not an id"),
        ({"edges": "src,dst\n" + "a,b,\n" * 200 + "a,b,e\n"}, "line 202: 'e' is beyond the header's columns"),
        ({"edges": '{"src":"a","dst":"b"}\n\n{"src":"a","dst"}\n'}, "edges.csv, line 3 as JSON Lines"),
        ({"edges": '{"src":"a","dst":"b"}\n{"src":"a","dst":7}\n'}, "one type for each key.*dst"),
        ({"edges": ",b,1\na,b,1\n"}, "line 1: '' is not an id"),
        ({"edges": "a,zz\nb,target\na,b\n"}, "line 1: 'zz' is not an id"),
        ({"edges": "900,901\na,b,5\nb,e,5\n"}, "line 1: '900,901' has 2 cell"),
        ({"edges": "from,to\n7,a,b\n007,b,e\n"}, "line 2: '7,a,b' has 3 cell"),
        ({"edges": "a\tfollows\tb\n", "add_missing_nodes": True}, "more nodes in its third column"),
        ({"edges": "0,1,0,0,0,0,7\n" * 7}, "adjacency matrix"),
        ({"edges": ("a," * 9 + "b\n") * 2}, "Transpose it"),
        ({"edges": "yy,zz\n"}, "has no edges"),
        ({"edges": EDGES + "a,NA\n", "add_missing_nodes": True}, "'NA' is not an id"),
        ({"edges": '{"src":"a","dst":"b"}\n{"src":"a"}\n'}, "line 2: '' is not an id"),
        ({"edges": '{"src":"a","dst":"b"}{"src":"a","dst":"e"}\n'}, "one row on each line"),
        ({"exclude": "agee"}, "no one column 'agee', which --exclude names"),
        ({"features": "age,label"}, "cannot be a feature"),
        ({"memory": "4"}, "at least 100MB"),
    ],
)
def test_a_fault_is_placed_and_leaves_no_store(load, tables, message):
    with pytest.raises(InputError, match=message):
        load(**tables)
    assert set(os.listdir()) <= {"nodes.csv", "edges.csv"}


def test_files_that_are_cut_off_or_not_text_are_refused(load):
    long = EDGES + "a,b\n" * 100_000
    for name, data, message in [
        ("cut.csv.gz", gzip.compress(long.encode(), 0)[:-30_000], "Cannot read"),
        ("no-end.csv.gz", gzip.compress(long.encode())[:-8], "Cannot read"),
        ("latin.csv", long.encode() + "é,b\n".encode("latin-1"), "not UTF-8"),
        ("wide.csv", EDGES.encode("utf-16"), "not UTF-8"),
        ("cut.parquet", frame(EDGES).to_parquet()[:-9], "Cannot read"),
    ]:
        Path(name).write_bytes(data)
        with pytest.raises(InputError, match=message):
            load(edges=name)


def test_an_existing_store_is_not_harmed_and_a_saved_copy_is_whole(load):
    graph = load()
    with pytest.raises(InputError, match="already exists"):
        import_tables("edges.csv", "nodes.csv", "store0", label="city")
    graph.to("cpu").save("copy")
    copy = Graph.open("copy", mmap=False)
    assert (copy.digest(), copy.audit, content(copy)) == (graph.digest(), graph.audit, content(graph))
    assert torch.equal(Graph.open("store0", mmap=False).y, graph.y)
    Path("copy/ids.arrow").write_bytes(Path("copy/ids.arrow").read_bytes().replace(b"007", b"008"))
    with pytest.raises(InputError, match="content has changed"):
        Graph.open("copy", mmap=False)


def test_an_index_that_pandas_keeps_in_parquets_metadata_is_a_column(load):
    nodes = NUMBERED.drop(columns="id").set_axis(pd.RangeIndex(5, 45, 2, name="id"))
    nodes.to_parquet("n.parquet")
    assert load("n.parquet", "5 7\n").ids.to_pylist() == list(range(5, 45, 2))
    nodes.assign(f=[1, np.inf] * 10).to_parquet("n.parquet")
    with pytest.raises(InputError, match="row 2: 'inf'"):
        load("n.parquet", "5 7\n")


def test_free_text_that_looks_like_a_comment_is_a_row(load):
    assert load(NUMBERED.assign(text="# Intro").iloc[:, ::-1].to_csv(index=False), "5 6\n").num_nodes == 20


def test_a_frames_rare_types_are_read(load):
    nodes = NUMBERED.assign(
        f=NUMBERED.f.astype("float16"), code=pd.Categorical([10, 500] * 10), mixed=[1, "x", "y", "z"] * 5
    )
    kinds = [item["kind"] for item in load(nodes.rename(columns={"label": 2}), "5 6\n", label=2).audit["features"]]
    assert kinds == ["number", "category", "category"]


def test_the_user_says_what_lines_with_a_hash_are(load):
    nodes = NODES + "# h,1,Oslo,no\n"
    assert load(nodes, hash_lines="comments").ids.to_pylist()[-1] == "g"
    assert pairs(load(nodes, "src,dst\n# h,a\n", hash_lines="rows", directed=True)) == [("# h", "a")]
    assert load(NODES, EDGES + "#a,e\n", hash_lines="comments").num_edges == 8


def test_several_tables_are_all_read(load):
    Path("follows.csv").write_text("src,dst\na,b\nb,007\n")
    likes = pd.DataFrame({"weight": [1, 2], "to": ["a", "f"], "from": ["7", "e"]})
    graph = load([frame(NODES)[:3], frame(NODES)[3:]], ["follows.csv", likes], directed=True)
    assert content(graph) == content(load(directed=True))
    assert graph.audit["edges"]["rows"] == 4


def test_a_frames_first_column_of_whole_floats_is_its_id(load):
    nodes = pd.DataFrame({"account": np.arange(20.0)[::-1], "label": NUMBERED.label})
    assert load(nodes, "5 6\n").ids.to_pylist() == list(range(20))[::-1]


def test_names_and_values_that_resemble_comments_and_headers_are_kept(load):
    rows = "".join(f"{i}.5,n{i},{'ID' if i == 1 else 'NO'},{'YN'[i % 2 == 0]}\n" for i in range(12))
    graph = load("%female,name,country,y\n" + rows, "n1,n2\n", label="y", id="name")
    assert graph.num_nodes == 12
    assert [own["column"] for own in graph.audit["features"]] == ["%female", "country"]
    graph = load(
        "name,country,y\n" + "".join(row.split(",", 1)[1] + "\n" for row in rows.split()), "n1,n2\n", label="y"
    )
    assert graph.num_nodes == 12


def test_a_last_line_that_could_be_a_comment_or_a_row_is_asked_about(load):
    ranked = "rank,id,label\n" + "".join(f"{i},{i},{i % 2}\n" for i in range(12)) + "# top,12,0\n"
    with pytest.raises(InputError, match="line 14 could be a comment or a row"):
        load(ranked, "1,2\n", exclude="rank")
    assert load(ranked, "1,2\n", exclude="rank", hash_lines="rows").num_nodes == 13
