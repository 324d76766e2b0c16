"""A refusal that may follow from a guessed column names the guess, and the column that would have matched."""

import numpy as np
import pandas as pd
import pytest

from sagehop.graph.tables.advising.advice import Adviser
from sagehop.graph.tables.selection import index_of, select_rows
from sagehop.runtime import InputError
from tests.graph.tables.conftest import COUNT, LABELS

IDS = np.random.default_rng(0).permutation(COUNT)
NODES = pd.DataFrame({"new_id": IDS, "label": LABELS})
EDGES = pd.DataFrame({"from": range(COUNT), "to": np.roll(range(COUNT), 1)})
WORDS = ["train"] * 40 + ["valid", "test"] * 10
BY_NAME = "'id' was taken as the id because of its name"
BETTER = "'new_id' holds all the edges' ids. Pass --id new_id"


def nodes_after(**first):
    return pd.concat([pd.DataFrame(first), NODES], axis=1)


def refusal(load, *tables, **options):
    with pytest.raises(InputError) as raised:
        load(*tables, **options)
    return str(raised.value)


@pytest.mark.parametrize("offset", [1, 40, 1000])
@pytest.mark.parametrize("options", [{}, {"drop_dangling": True}, {"add_missing_nodes": True}])
def test_no_flag_hides_a_wrong_id(load, offset, options):
    message = refusal(load, nodes_after(id=np.arange(COUNT) + offset).to_csv(index=False), EDGES, **options)
    assert BY_NAME in message
    assert BETTER in message
    assert options or "--drop-dangling" not in message


@pytest.mark.parametrize(
    ("first", "options", "fault"),
    [
        ({"city": ["Oslo", "Rome"] * 30}, {}, "is repeated"),
        ({"note": [None, *map("n{}".format, range(1, COUNT))]}, {}, "is empty"),
        ({"score": IDS / 7}, {}, "cannot hold ids"),
        ({"views": IDS + 1000}, {"features": "views"}, "cannot be a feature"),
    ],
)
def test_a_first_column_that_is_no_id_is_named_with_the_one_that_is(load, first, options, fault):
    nodes = nodes_after(**first)
    table = nodes.set_index("score") if "score" in first else nodes.to_csv(index=False)  # only a frame has floats
    message = refusal(load, table, EDGES.to_csv(index=False, header=False), **options)
    assert fault in message
    assert f"{next(iter(first))!r} was taken as the id because of its place" in message
    assert BETTER in message


def test_the_better_id_is_found_where_the_ends_or_the_id_are_open(load):
    unnamed_ends = EDGES.set_axis(["a", "b"], axis=1).assign(since=2020)
    assert BETTER in refusal(load, nodes_after(id=IDS + 1000), unnamed_ends)
    assert "Pass --id node_id" in refusal(load, nodes_after(id=IDS + 99).rename(columns={"new_id": "node_id"}), EDGES)


def test_a_flag_confirms_a_guess(load):
    nodes = nodes_after(id=IDS + 40)
    assert load(nodes, EDGES, id="id", drop_dangling=True).audit["edges"]["dangling"] == 41
    message = refusal(load, nodes, EDGES, id="id")
    assert BETTER in message
    assert "was taken" not in message


def test_with_no_better_column_the_guesses_are_named_beside_the_cure(load):
    nodes = NODES.rename(columns={"new_id": "id"}).assign(views=IDS * 3)
    edges = pd.concat([EDGES, pd.DataFrame({"from": [0], "to": [999]})]).assign(day=3)
    message = refusal(load, nodes, edges)
    for part in ("--drop-dangling", BY_NAME, "'from' was taken as the source", "'to' was taken as the target"):
        assert part in message
    assert load(nodes, edges, drop_dangling=True).audit["nodes"]["rows"] == COUNT


def test_a_sound_import_looks_for_no_better_column(load, monkeypatch):
    monkeypatch.delattr(Adviser, "_search")
    assert load(NODES.assign(views=IDS * 3), EDGES, drop_dangling=True, add_missing_nodes=True).num_nodes == COUNT


@pytest.mark.parametrize("options", [{}, {"drop_dangling": True}, {"add_missing_nodes": True}])
def test_wrong_ends_are_named_with_the_right_ones(load, options):
    edges = EDGES.rename(columns={"from": "user"}).assign(source=np.arange(COUNT) % 3 * 100)
    message = refusal(load, NODES, edges, **options)
    assert "'source' was taken as the source because of its name" in message
    assert "Pass --src user." in message
    headless = EDGES.assign(kind=100)[["from", "kind", "to"]].to_csv(index=False, header=False)
    assert "'column 3' holds the nodes' ids. Add a header" in refusal(load, NODES, headless, **options)


def test_the_keys_of_a_feature_file_point_to_the_id(load):
    nodes = nodes_after(id=IDS + 1000)
    lists = {node: [node % 7] for node in range(COUNT)}
    message = refusal(load, nodes, EDGES, feature_file=lists)
    assert BY_NAME in message
    assert "holds all the edges' ids and all the feature file's keys. Pass --id new_id" in message
    assert "Use the same ids in both files" in refusal(load, nodes, EDGES + 1000, feature_file=lists)


def test_only_the_top_of_the_edges_is_compared(load, monkeypatch):
    for module in ("rivals", "edge_sample", "advice"):
        monkeypatch.setattr(f"sagehop.graph.tables.advising.{module}.SAMPLE_ROWS", 20)
    assert "all the edges' ids (in the first 20 rows)" in refusal(load, nodes_after(id=IDS + 1000), EDGES)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"split": IDS % 5, "part": WORDS}, "'split' was taken as the split because of its name.*Pass --split part"),
        ({"split": IDS % 5}, "'split' was taken as the split because of its name.*--exclude split"),
        ({"split": "test"}, "needs labelled nodes.*'split' was taken as the split"),
        ({"stage": [*WORDS[1:], "other"]}, "'stage' was taken as a split because of its values"),
        ({"train_mask": IDS}, "'train_mask' was taken as a split because of its name"),
        ({"train": True, "test": IDS < 9}, "'train' and 'test' were taken as a split because of their names"),
    ],
)
def test_a_guessed_split_is_named(load, columns, message):
    with pytest.raises(InputError, match=message):
        load(NODES.assign(**columns), EDGES)


def test_a_list_of_nodes_names_the_column_that_was_read(load):
    with pytest.raises(InputError, match=r"read from 'id'.*'new_id' holds the graph's ids"):
        select_rows(nodes_after(id=IDS + 1000), index_of(load(NODES, EDGES).ids), "node")
