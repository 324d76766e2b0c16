import functools
import http.server
import os
import pickle
import shutil
import threading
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
    x, y = scipy.sparse.csr_matrix(np.arange(1040.0).reshape(520, 2)), np.eye(3)[np.arange(520) % 3]
    parts = {"x": x[:10], "allx": x[:510], "tx": x[510:], "y": y[:10], "ally": y[:510], "ty": y[510:]}
    parts["graph"] = defaultdict(list, {node: [node + 1] for node in range(519)})
    for part, value in parts.items():
        (raw / f"ind.{name}.{part}").write_bytes(pickle.dumps(value, 2))
    (raw / f"ind.{name}.test.index").write_text("".join(f"{node}\n" for node in range(510, 520)))


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves the folder `served` on loopback, in place of the real site."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(planetoid, "URL", f"http://127.0.0.1:{running.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield running
        running.shutdown()


def test_cora_is_pygs_cora(cora, data_root):
    shutil.copytree(data_root / "Cora/raw", "Cora/raw")
    theirs, ours = Planetoid(".", "Cora")[0], cora.to_pyg()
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


def test_download(server):
    write_planetoid(Path("served"), "pubmed")
    assert load_dataset("pubmed", "root").num_nodes == 520
    assert sorted(os.listdir("root/PubMed/raw")) == sorted(os.listdir("served"))


def test_no_network_says_where_to_put_the_files(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError, match=r"Cannot download.*ind.cora.test.index.*put them in root/Cora/raw"):
        load_dataset("cora", "root")
