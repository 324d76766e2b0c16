"""Small invented files that are easy to read wrongly, through the command."""

import re
import sys
from pathlib import Path

import pytest

from sagehop.cli import main
from sagehop.graph import Graph
from tests.graph.tables.conftest import pairs

CASES = Path(__file__).parent / "cases"
RING = [(str(node), str(node % 12 + 1)) for node in range(1, 13)]


def path(count, prefix="n"):
    return [(f"{prefix}{node}", f"{prefix}{node + 1}") for node in range(count)]


@pytest.fixture
def command(monkeypatch, capsys):
    """Returns the exit code and the error."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["sagehop", "import", "--out", "store", *map(str, arguments)])
        monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # Typer puts its own there
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, capsys.readouterr().err

    return run


def flags(case):
    return "--edges", *(CASES / case).glob("edges.*"), "--nodes", CASES / case / "nodes.csv", "--label", "y"


@pytest.mark.parametrize(
    ("case", "edges"),
    {
        "quote-above-header": path(2),
        "quote-in-title": path(2),
        "quote-mid-comment-open": path(4),
        "jsonl-edges": path(3),
        "hashtag-edges": path(2, "#t"),
        "edge-columns-2": [("0", "1"), ("2", "3")],
        "database-export": RING,
        "matrix-market": RING,
        "float-ids": RING,
    }.items(),
)
def test_each_case_gives_its_edges(command, case, edges):
    assert command(*flags(case), "--directed") == (0, "")
    assert pairs(Graph.open("store")) == sorted(edges)


@pytest.mark.parametrize(
    ("case", "message", "cure"),
    [
        ("hashtag-ragged", "line 14: '#t12,1,000.5,a' has 4 cell", None),
        ("hashtag-dangling", "line 3: '#unknown' is not an id", "--drop-dangling"),
        ("edge-columns", "'a', 'b', 'valid_from', 'valid_to' hold node ids", "--src a --dst b"),
        ("bank-columns", "'From Bank', 'Account', 'To Bank', 'Account.1' hold", "--src Account --dst Account.1"),
        ("labels-only", "'11' is not an id", "--add-missing-nodes"),
        ("label-semicolon", "'ok; checked'", "--task multi-class"),
        ("minus-one-label", "has the value '-1'", "--unlabelled -1"),
        ("class-not-in-train", "at least two classes", "--exclude split"),
    ],
)
def test_refusals_name_a_cure_that_works(command, case, message, cure):
    code, error = command(*flags(case))
    assert code == 2
    assert re.search(message, error)
    assert not Path("store").exists()
    if cure:
        assert cure.split()[0] in error
        assert command(*flags(case), *cure.split()) == (0, "")


def test_labels_stay_apart(command):
    command(*flags("labels-merged"))
    assert Graph.open("store").y.tolist() == [2, 0, 1] * 4


def test_categories_stay_apart(command):
    command(*flags("feature-merged"))
    assert Graph.open("store").x[:, 1:].tolist() == [[1, 0], [0, 1]] * 6


def test_masks_are_the_split(command):
    command(*flags("mask-columns"))
    graph = Graph.open("store")
    assert (graph.valid.tolist(), graph.test.tolist(), graph.num_features) == ([6, 7, 8, 9], [10, 11], 1)


def test_every_value_of_a_repeated_flag_counts(command):
    for name in "123":
        Path(name).write_text(f"src,dst\nn0,n{name}\n")
    nodes = CASES / "feature-merged/nodes.csv"
    edges = "--edges", "1", "2", "--edges", "3"
    assert command(*edges, "--nodes", nodes, "--label", "y", "--exclude", "x", "--exclude", "sex") == (0, "")
    graph = Graph.open("store")
    assert graph.num_edges == 6
    assert graph.audit["left_out"].keys() == {"x", "sex"}
