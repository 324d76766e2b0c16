from pathlib import Path

import pytest

from sagehop.graph.tables.schema_file import read_schema_file
from sagehop.runtime import InputError

SCHEMA = """
date_order = "day-first"

[nodes.drivers]
table = "a.csv"
exclude = "name"

[nodes.results]
table = ["a.csv", "b.csv"]
time = "date"
links = { driverId = "drivers" }

[nodes.teams]

[edges.drove_for]
table = "b.csv"
src = { column = "driver", nodes = "drivers" }
dst = { column = "team", nodes = "teams" }
directed = true

[labels]
nodes = "drivers"
column = "won"
unlabelled = -1
"""
REVERSED = (
    '[edges.rev_driverId]\ntable = "a.csv"\nsrc = {column="a", nodes="drivers"}\ndst = {column="b", nodes="results"}'
)


def read(text):
    folder = Path("data")
    folder.mkdir()
    for name in ("a.csv", "b.csv"):
        (folder / name).touch()
    (folder / "graph.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    return read_schema_file("data/graph.toml")


def test_a_schema_is_read_with_paths_relative_to_it():
    schema = read(SCHEMA)

    assert schema.nodes["results"].tables == (Path("data/a.csv"), Path("data/b.csv"))
    assert (schema.nodes["drivers"].exclude, schema.nodes["drivers"].features) == (("name",), None)
    assert (schema.labels.columns, schema.labels.unlabelled, schema.date_order) == (("won",), ("-1",), "day-first")
    assert [edge_type for edge_type, _ in schema.edge_types()] == [
        ("results", "driverId", "drivers"),
        ("drivers", "rev_driverId", "results"),
        ("drivers", "drove_for", "teams"),
    ]
    assert str(schema.nodes["results"].links[0].place) == "data/graph.toml: [nodes.results] links.driverId"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("exclude", "exlude", "[nodes.drivers] exlude: There is no such key. Did you mean 'exclude'?"),
        ("[labels]", "[label]", "label: There is no such key. Did you mean 'labels'?"),
        ("[labels]", "[[labels]]", "[labels]: This must be a TOML table"),
        ("[labels]", "[labels", "is not TOML"),
        ('"name"', "[1]", "[nodes.drivers] exclude: This must be a name in quotes, or a list"),
        ("true", '"yes"', "[edges.drove_for] directed: This must be true or false"),
        ("day-first", "dmy", "date_order: This must be one of day-first, month-first"),
        ('"b.csv"]', '"c.csv"]', "[nodes.results] table: There is no file 'data/c.csv'"),
        ('Id = "drivers"', 'Id = "driver"', "links.driverId: There is no node type 'driver'. Did you mean 'drivers'?"),
        ('"teams" }', '"x" }', "[edges.drove_for] dst.nodes: There is no node type 'x'. There are: drivers, results"),
        ('"team"', '"driver"', "[edges.drove_for] dst: The column 'driver' is src too"),
        ('column = "won"', "", "[labels]: The key column is missing"),
        ('"date"', '"CHOOSE"', '[nodes.results] time: Replace "CHOOSE"'),
        ('Id = "drivers"', 'Id = "CHOOSE"', '[nodes.results] links.driverId: Replace "CHOOSE"'),
        ("[nodes.teams]", '[nodes.teams]\nid = "x"', "[nodes.teams] id: This names columns, but the node type has no"),
        ("[nodes.teams]", '[nodes.teams]\n[nodes."a b"]', '[nodes."a b"]: This type would have no nodes'),
        ('nodes = "drivers"\n', 'nodes = "teams"\n', "[labels]: The node type 'teams' has no table"),
        ("[labels]", f"{REVERSED}\n[labels]", "and so does [nodes.results] links.driverId"),
        ("[labels]", "".join(f"[nodes.n{n}]\n" for n in range(62)) + "[labels]", "from 1 to 64"),
        ("{ driverId", "{" + "".join(f'c{n} = "teams", ' for n in range(127)) + "driverId", "at most 256 edge types"),
    ],
    ids=lambda text: text[:20],
)
def test_a_fault_is_named_with_the_file_and_the_place(old, new, message):
    with pytest.raises(InputError, match=r"^data/graph\.toml") as refusal:
        read(SCHEMA.replace(old, new))

    assert message in str(refusal.value)
