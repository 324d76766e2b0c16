import errno
import json
import os

import numpy as np
import pytest

from sagehop.graph import Graph, load_dataset
from sagehop.runtime import InputError
from sagehop.sampler import BlockLoader


@pytest.fixture
def store(awkward, tmp_path):
    awkward.save(tmp_path / "store")
    return tmp_path / "store"


@pytest.mark.parametrize("mmap", [True, False])
def test_a_saved_graph_opens_the_same_and_edits_stay_off_the_disk(awkward, store, mmap):
    graph = Graph.open(store, mmap=mmap)
    assert graph.digest() == awkward.digest()
    graph.x.zero_()
    assert graph.digest() != awkward.digest()
    assert Graph.open(store).digest() == awkward.digest()


def test_a_graph_with_no_edges_or_features_round_trips():
    Graph.from_csr([0, 0, 0], []).save("bare")
    assert Graph.open("bare").info()["num_nodes"] == load_dataset("bare").num_nodes == 2


def test_opening_reads_no_array_and_the_first_use_checks_them(store):
    np.load(store / "indices.npy", mmap_mode="r+")[0] = 10**6
    graph = Graph.open(store)
    with pytest.raises(InputError, match="out of range"):
        BlockLoader(graph, [1])
    with pytest.raises(InputError, match="content has changed"):
        load_dataset(store)


@pytest.mark.parametrize("file", ["graph.json", "indptr.npy", "indices.npy", "x.npy", "test.npy"])
@pytest.mark.parametrize("share", [0, 0.1, 0.9])
@pytest.mark.parametrize("mmap", [True, False])
def test_a_cut_off_store_is_refused(store, file, share, mmap):
    os.truncate(store / file, int((store / file).stat().st_size * share))
    with pytest.raises(InputError, match=f"{file} is cut off"):
        Graph.open(store, mmap=mmap)


def test_a_newer_format_is_refused(store):
    (store / "graph.json").write_text(json.dumps({"format": "sagehop store", "version": 99}))
    with pytest.raises(InputError, match="newer store format 99"):
        Graph.open(store)


def test_saving_overwrites_nothing(small, awkward, store):
    for path in (store, store / "x.npy", store.parent):
        with pytest.raises(InputError, match="never overwritten"):
            small.save(path)
    assert Graph.open(store).digest() == awkward.digest()


def test_a_failed_write_leaves_nothing(awkward, tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(InputError, match="No space left"):
        awkward.save("store")
    assert list(tmp_path.iterdir()) == []


def test_the_working_folder_is_not_replaced(awkward):
    with pytest.raises(InputError, match="working folder"):
        awkward.save(".")
