import os
import pickle
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
from torch_geometric.datasets import Planetoid
from torch_geometric.utils import sort_edge_index

from sagehop.graph import load_dataset, planetoid
from sagehop.runtime import InputError


def write_planetoid(raw, name):
    """520 nodes in Planetoid's layout: a path, with 10 nodes to train on and 10 to test."""
    raw.mkdir(parents=True)
    x = scipy.sparse.csr_matrix(np.arange(1040.0).reshape(520, 2))
    y = np.eye(3)[np.arange(520) % 3]
    parts = {"x": x[:10], "allx": x[:510], "tx": x[510:], "y": y[:10], "ally": y[:510], "ty": y[510:]}
    parts["graph"] = defaultdict(list, {node: [node + 1] for node in range(519)})
    for part, value in parts.items():
        (raw / f"ind.{name}.{part}").write_bytes(pickle.dumps(value, 2))
    (raw / f"ind.{name}.test.index").write_text("".join(f"{node}\n" for node in range(510, 520)))


@pytest.fixture
def server(file_server, monkeypatch):
    """Serves PubMed's files, in place of the real site."""
    write_planetoid(Path("served"), "pubmed")
    file_server.files = {file.name: file.read_bytes() for file in Path("served").iterdir()}
    monkeypatch.setattr(planetoid, "URL", file_server.url)
    return file_server


def files_in(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def test_cora_is_pygs_cora(cora, data_root):
    shutil.copytree(data_root / "Cora/raw", "Cora/raw")
    theirs = Planetoid(".", "Cora")[0]
    ours = cora.to_pyg()
    for key in ("x", "y", "train_mask", "val_mask", "test_mask"):
        assert torch.equal(ours[key], theirs[key])
    assert torch.equal(sort_edge_index(ours.edge_index), sort_edge_index(theirs.edge_index))


@pytest.mark.parametrize("folder", ["Cora", "CiteSeer", "PubMed"])
def test_existing_files_are_found_and_left_alone(folder):
    root = Path("data [1]")
    write_planetoid(root / folder / "raw", folder.lower())
    before = sorted(root.rglob("*"))
    graph = load_dataset(folder, root)
    assert (graph.num_nodes, graph.num_edges, graph.x[519].tolist()) == (520, 519, [1038, 1039])
    assert sorted(root.rglob("*")) == before


@pytest.mark.parametrize(("function", "argument"), [(os.mkdir, ("ran",)), (np.save, ("ran", [1]))])
def test_a_pickle_that_would_run_code_is_refused(function, argument):
    class Call:
        def __reduce__(self):
            return function, argument

    write_planetoid(Path("Cora/raw"), "cora")
    Path("Cora/raw/ind.cora.graph").write_bytes(pickle.dumps(Call()))
    with pytest.raises(InputError, match=rf"ind.cora.graph.*refers to \S*{function.__name__}"):
        load_dataset("cora", ".")
    assert os.listdir() == ["Cora"]


def test_a_cut_off_file_is_named():
    write_planetoid(Path("Cora/raw"), "cora")
    os.truncate("Cora/raw/ind.cora.allx", 300)
    with pytest.raises(InputError, match=r"ind\.cora\.allx"):
        load_dataset("cora", ".")


@pytest.mark.parametrize("framing", ["length", "chunks"])
def test_missing_files_are_downloaded(server, framing):
    server.framing = framing
    assert load_dataset("pubmed", "root").num_nodes == 520
    assert files_in("root/PubMed/raw") == server.files


@pytest.mark.parametrize("framing", ["length", "chunks"])
def test_a_cut_download_leaves_only_whole_files_and_a_later_run_gets_the_rest(server, framing):
    server.framing = framing
    server.cuts = [None] * 7 + [8, 0, 0, 0]  # two whole lines of the last file, which has no pickle's end to miss
    with pytest.raises(InputError, match=r"Get ind.pubmed.test.index from .* put them in root/PubMed/raw"):
        load_dataset("pubmed", "root")
    whole = {name: content for name, content in server.files.items() if name != "ind.pubmed.test.index"}
    assert files_in("root/PubMed/raw") == whole

    assert load_dataset("pubmed", "root").num_nodes == 520
    assert files_in("root/PubMed/raw") == server.files


def test_a_page_that_is_served_in_place_of_a_file_is_not_kept(server):
    server.files["ind.pubmed.x"] = b"<html>Please log in.</html>"
    with pytest.raises(InputError, match=r"Refusing http.*ind.pubmed.x,.*put them in root/PubMed/raw"):
        load_dataset("pubmed", "root")
    assert not Path("root").exists()


def test_no_network_says_where_to_put_the_files(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError, match=r"Cannot download.*ind.cora.test.index.*put them in root/Cora/raw"):
        load_dataset("cora", "root")
    assert not Path("root").exists()
