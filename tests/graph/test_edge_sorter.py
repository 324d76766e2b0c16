import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sagehop.graph.edge_records import Edges, Records
from sagehop.graph.edge_runs import Runs
from sagehop.graph.edge_sorter import EdgeSorter, SplitConflict, WeightOverflow

NODES = 5
TIMES = [-1e18, -2.5, -0.0, 0.0, 1.0, 1.6e9, 1.6e9 + 1e-6]
ROWS = st.tuples(*[st.integers(0, NODES - 1)] * 2, st.sampled_from([0, 0.5, 3]), st.sampled_from(TIMES))


def written(folder):
    indptr = np.load(folder / "indptr.npy")
    columns = {"target": np.repeat(np.arange(NODES), np.diff(indptr)), "source": np.load(folder / "indices.npy")}
    for name, file in (("weight", "weight.npy"), ("time", "edge_time.npy"), ("split", "edge_split.npy")):
        if (folder / file).exists():
            columns[name] = np.load(folder / file)
    return pd.DataFrame(columns)


@settings(max_examples=60, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(ROWS, max_size=50), *[st.booleans()] * 4, st.sampled_from([600, 10**6]))
def test_the_rows_are_as_pandas_sorts_and_sums_them(rows, weighted, timed, both_ways, timed_sources, memory):
    table = pd.DataFrame(rows, columns=["source", "target", "weight", "time"], dtype=float)
    table = table.astype({"source": int, "target": int})
    source_times = np.array([0.5, -3, 1.0, 2e9, 0.0]) if timed_sources else None
    options = {"both_ways": both_ways, "distinct": not timed, "weighted": weighted, "timed": timed}
    weight = table.weight.to_numpy() if weighted else None
    time = table.time.to_numpy() if timed else None
    with tempfile.TemporaryDirectory() as name:
        sorter = EdgeSorter(Path(name), (NODES, NODES), memory, source_times=source_times, **options)
        sorter.add(Edges(table.source.to_numpy(), table.target.to_numpy(), weight, time))
        counts = sorter.write(Path(name))
        found = written(Path(name))

    if both_ways:
        mirrored = table.query("source != target").rename(columns={"source": "target", "target": "source"})
        table = pd.concat([table, mirrored])
    if not timed:
        table = table.groupby(["source", "target"], as_index=False).weight.sum().assign(time=-np.inf)
    if timed_sources:
        table["time"] = np.maximum(table.time, source_times[table.source])
    names = ["target", "source", *["weight"] * weighted, *["time"] * (timed or timed_sources)]
    assert list(found) == names
    assert (
        found.to_numpy().tolist()
        == table.sort_values(["target", "time", "source", "weight"])[names].to_numpy().tolist()
    )
    assert counts.self_loops == (table.source == table.target).sum()


@pytest.mark.parametrize("distinct_times", [1, 1000])
def test_a_hubs_events_come_in_pieces_that_fit_the_memory(tmp_path, distinct_times):
    count = 20_000
    random = np.random.default_rng(0)
    edges = Edges(
        random.permutation(count), np.zeros(count, int), time=random.integers(distinct_times, size=count) * 1.0
    )
    form = Records(distinct=False, weighted=False, timed=True)
    runs = Runs(tmp_path / "runs", form, memory=100_000)
    for rows, records in runs.slots(count):
        form.fill(records, edges.among(rows), way=0)

    pieces = list(runs.merged())

    assert max(piece.nbytes for piece in pieces) < 100_000 / 3
    assert np.concatenate(pieces)["source"].tolist() == edges.sources[np.lexsort((edges.sources, edges.time))].tolist()


@pytest.mark.parametrize("weighted", [False, True])
def test_a_split_follows_its_edge_through_many_runs_and_a_conflict_between_two_is_found(tmp_path, weighted):
    sources, targets = np.random.default_rng(0).integers(NODES, size=(2, 300))
    edges = Edges(sources, targets, np.ones(300) if weighted else None, split=((sources + targets) % 3).astype(np.int8))

    def write(folder, *batches):
        folder.mkdir()
        sorter = EdgeSorter(folder, (NODES, NODES), 900, both_ways=True, distinct=True, weighted=weighted, split=True)
        for batch in batches:
            sorter.add(batch)
        sorter.write(folder)
        return written(folder)

    found = write(tmp_path / "sound", edges)

    assert len(found) == NODES**2
    assert found.split.tolist() == ((found.source + found.target) % 3).tolist()
    for row in range(20):
        again = edges.among(slice(row, row + 1))
        with pytest.raises(SplitConflict) as raised:
            write(tmp_path / str(row), edges, again.reversed()._replace(split=(again.split + 1) % 3))
        assert {raised.value.source, raised.value.target} == {sources[row], targets[row]}


def test_a_sum_beyond_float32_names_its_edge(tmp_path):
    sorter = EdgeSorter(tmp_path, (3, 2), 10**6, both_ways=False, distinct=True, weighted=True)
    sorter.add(Edges(np.array([0, 2, 2]), np.array([0, 1, 1]), np.full(3, 3e38)))
    with pytest.raises(WeightOverflow) as raised:
        sorter.write(tmp_path)
    assert (raised.value.source, raised.value.target) == (2, 1)
