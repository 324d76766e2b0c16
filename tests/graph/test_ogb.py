"""On files that we write in OGB's layout, with the real ogb package as the oracle."""

import gzip
import io
import os
import pickle
import re
import subprocess
import sys
import urllib.error
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch_geometric.utils import sort_edge_index, to_undirected

from sagehop.graph import Graph, import_dataset, load_dataset, ogb
from sagehop.graph.ogb_package import pyg_dataset
from sagehop.runtime import InputError
from sagehop.train import Config, fit

NODES = 200
EDGES = 900


def files_of(name):
    """The content of each file of a small dataset, by its path. A folder's path ends with a slash."""
    random = np.random.default_rng(0)
    dataset = ogb.DATASETS[name]
    edges = random.integers(NODES - 5, size=(EDGES, 2))
    edges[:3] = [[4, 4], [1, 2], [2, 1]]
    tables = {
        "raw/edge": edges,
        "raw/node-feat": random.normal(size=(NODES, 7)),
        "raw/node-label": random.integers(dataset.classes, size=NODES),
        "raw/num-node-list": [NODES],
        "raw/num-edge-list": [EDGES],
        "raw/node_year": [2019] * NODES,
    }
    splits = np.split(random.permutation(NODES), [100, 140])
    for part, nodes in zip(("train", "valid", "test"), splits, strict=True):
        tables[f"split/{dataset.split}/{part}"] = nodes
    files = {"RELEASE_v1.txt": b"v1", "processed/": b""}
    for file, array in tables.items():
        text = io.BytesIO()
        np.savetxt(text, array, "%.17g", ",")
        files[f"{file}.csv.gz"] = gzip.compress(text.getvalue())
    return files


def write(name, root="root"):
    folder = Path(root, name.replace("-", "_"))
    for file, content in files_of(name).items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        if file.endswith("/"):
            (folder / file).mkdir()
        else:
            (folder / file).write_bytes(content)
    return folder


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*")}


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(ogb, "cache_folder", lambda: tmp_path / "cache")


@pytest.fixture
def real_ogb(monkeypatch):
    monkeypatch.setitem(sys.modules, "outdated", None)  # or importing ogb asks the network for its version
    return pytest.importorskip("ogb.nodeproppred")


@pytest.mark.parametrize("name", ["ogbn-products", "ogbn-arxiv"])
def test_the_graph_and_the_scores_are_ogbs(real_ogb, monkeypatch, name):
    monkeypatch.setattr("sagehop.graph.edge_runs.MAX_RUN_BYTES", 800)
    write(name)
    write(name, "theirs")
    before = snapshot("root")
    oracle = real_ogb.NodePropPredDataset(name, "theirs")
    theirs, y = oracle[0]

    graph = load_dataset(name.upper(), "root")

    edge_index = torch.from_numpy(theirs["edge_index"])
    if name == "ogbn-arxiv":
        directed = import_dataset(name, "directed", "root", directed=True)
        assert torch.equal(sort_edge_index(directed.to_pyg().edge_index), sort_edge_index(edge_index))
        edge_index = to_undirected(edge_index)
    assert torch.equal(sort_edge_index(graph.to_pyg().edge_index), sort_edge_index(edge_index))
    assert np.array_equal(graph.x, theirs["node_feat"])
    assert np.array_equal(graph.y, y[:, 0])
    assert all(np.array_equal(getattr(graph, part), ids) for part, ids in oracle.get_idx_split().items())
    assert snapshot("root") == before

    result = fit(graph, Config.resolve(name, epochs=2, hidden=16))
    predicted = result.model.inference(graph, graph.test).argmax(1, keepdim=True)
    scores = real_ogb.Evaluator(name).eval({"y_true": y[graph.test], "y_pred": predicted.numpy()})
    assert scores["acc"] == result.test


def write_other(name, split, tables):
    folder = Path("root", name.replace("-", "_"))
    splits = {"train": range(20), "valid": range(20, 30), "test": range(30, 40)}
    files = {f"split/{split}/{part}": ids for part, ids in splits.items()}
    files |= {f"raw/{file}": table for file, table in tables.items()}
    for file, table in files.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(folder / f"{file}.csv.gz", table, "%.9g", ",")
    (folder / "RELEASE_v1.txt").touch()
    return folder


def edges_of(graph):
    return sorted(map(tuple, graph.to_pyg().edge_index.T.tolist()))


def test_proteins_comes_in_through_the_ogb_package(real_ogb):
    random = np.random.default_rng(0)
    edges = random.integers(50, size=(90, 2))
    labels = random.integers(2, size=(50, 112))
    tables = {"edge": edges, "edge-feat": random.random((90, 8)), "node-label": labels, "node_species": [1] * 50}
    folder = write_other("ogbn-proteins", "species", tables | {"num-node-list": [50], "num-edge-list": [90]})
    dataset = pyg_dataset("ogbn-proteins", "root")
    graph = Graph.from_pyg(dataset[0], **dataset.get_idx_split())
    assert edges_of(graph) == sorted(map(tuple, [*edges.tolist(), *edges[:, ::-1].tolist()]))
    assert np.array_equal(graph.y, labels)
    assert graph.valid.tolist() == list(range(20, 30))

    torch.save(Path("not data"), folder / "processed/geometric_data_processed.pt")
    with pytest.raises(pickle.UnpicklingError, match="PosixPath"):
        pyg_dataset("ogbn-proteins", "root")


def write_papers(save=np.savez, **changes):
    """Returns the edges and the features."""
    random = np.random.default_rng(0)
    edges = random.integers(50, size=(90, 2))
    x = random.random((50, 4), np.float32)
    labels = np.append(np.arange(40) % 5, [np.nan] * 10).astype(np.float32)
    raw = write_other("ogbn-papers100M", "time", {}) / "raw"
    raw.mkdir()
    raw.with_name("processed").mkdir()
    save(raw / "node-label.npz", node_label=changes.pop("node_label", labels[:, None]))
    arrays = {"edge_index": edges.T.copy(), "node_feat": x, "num_nodes_list": [50], "num_edges_list": [90]}
    save(raw / "data.npz", node_year=np.ones((50, 1)), **arrays | changes)
    return edges, x


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_papers100m_is_read_in_pieces_as_ogb_reads_it(real_ogb, monkeypatch, save, order):
    monkeypatch.setattr("sagehop.graph.ogb_binary.BLOCK", 7)
    write_papers(save, edge_index=np.asarray(np.random.default_rng(1).integers(50, size=(2, 90)), order=order))

    graph = load_dataset("ogbn-papers100M", "root")
    halved = import_dataset("ogbn-papers100m", "store", "root", directed=True, half=True)

    oracle = real_ogb.NodePropPredDataset("ogbn-papers100M", "root")
    theirs, y = oracle[0]
    edge_index = torch.from_numpy(theirs["edge_index"])
    assert edges_of(graph) == sorted(map(tuple, to_undirected(edge_index).T.tolist()))
    assert edges_of(halved) == sorted(map(tuple, edge_index.T.tolist()))
    assert np.array_equal(graph.x, theirs["node_feat"])
    assert np.array_equal(halved.x, theirs["node_feat"].astype(np.float16))
    assert np.array_equal(graph.y, np.nan_to_num(y[:, 0], nan=-1))
    assert all(np.array_equal(graph.splits[name], nodes) for name, nodes in oracle.get_idx_split().items())
    assert Config.resolve("ogbn-papers100M").fanouts == Config().fanouts


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edge_index": np.full((2, 90), 50)}, "data.npz is damaged: it holds 50"),
        ({"edge_index": np.zeros((2, 90))}, "edge_index is float64"),
        ({"num_edges_list": [91]}, r"should be ids of the shape \(2, 91\)"),
        ({"node_feat": np.full((50, 2), np.nan)}, "not a finite number"),
        ({"node_feat": np.zeros((49, 2))}, "should have 50 rows"),
        ({"node_feat": np.zeros((50, 2), order="F")}, "column by column"),
        ({"node_feat": np.full((50, 1), None)}, "no numbers"),
        ({"node_label": np.full((50, 1), 172)}, "node-label.npz is damaged: it holds 172"),
        ({"node_label": np.full((50, 1), 0.5)}, "one whole number"),
        ({"node_label": np.full((50, 1), np.nan)}, "train.csv.gz is damaged: it holds a node that has no label"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_binary_files_are_named(changes, message):
    write_papers(**changes)
    with pytest.raises(InputError, match=message):
        load_dataset("ogbn-papers100M", "root")


@pytest.mark.parametrize("part", ["a source", "a target", "a feature"])
def test_a_changed_byte_of_a_binary_file_is_noticed(part):
    edges, x = write_papers()
    file = Path("root/ogbn_papers100M/raw/data.npz")
    content = bytearray(file.read_bytes())
    values = {"a source": edges[:, 0], "a target": edges[:, 1], "a feature": x}[part]
    content[content.index(values.tobytes())] ^= 1
    file.write_bytes(content)

    with pytest.raises(InputError, match=r"data\.npz is cut off or damaged"):
        load_dataset("ogbn-papers100M", "root")


def test_papers100m_comes_in_through_the_ogb_package(real_ogb):
    edges, x = write_papers()
    allowed = set(torch.serialization.get_safe_globals())
    for _ in ("from the raw files", "from the file that ogb has saved"):
        dataset = pyg_dataset("ogbn-papers100M", "root")
        graph = Graph.from_pyg(dataset[0], **dataset.get_idx_split())
        assert edges_of(graph) == sorted(map(tuple, edges.tolist()))
        assert np.array_equal(graph.x, x)
        assert graph.y.tolist() == [0, 1, 2, 3, 4] * 8 + [-1] * 10
    assert set(torch.serialization.get_safe_globals()) == allowed


@pytest.mark.parametrize("name", ["ogbn-proteins", "ogbn-papers100M"])
def test_a_failed_download_of_the_ogb_package_names_its_archive(real_ogb, monkeypatch, name):
    offline = mock.Mock(side_effect=urllib.error.URLError("no network"))
    monkeypatch.setattr("ogb.nodeproppred.dataset_pyg.decide_download", offline)
    with pytest.raises(InputError, match="no network") as failure:
        pyg_dataset(name, "root")
    (url,) = offline.call_args.args
    assert url.removeprefix("http") in str(failure.value)
    assert str(Path("root", name.replace("-", "_")).absolute()) in str(failure.value)


@pytest.mark.parametrize("has_flock", [True, False])
def test_jobs_that_start_together_convert_once_and_other_files_convert_again(monkeypatch, has_flock):
    if not has_flock:
        monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(524, "Unknown error 524")))
    folder = write("ogbn-arxiv")
    convert = mock.Mock(wraps=ogb.convert)
    monkeypatch.setattr(ogb, "convert", convert)

    with ThreadPoolExecutor(4) as jobs:
        digests = set(jobs.map(lambda _: load_dataset("ogbn-arxiv", "root").digest(), range(4)))

    assert len(digests) == 1
    assert convert.call_count == 1
    (folder / "raw/node-label.csv.gz").write_bytes(gzip.compress(b"3\n" * NODES))
    assert load_dataset("ogbn-arxiv", "root").y.unique().tolist() == [3]


def test_the_command_does_not_import_ogb():
    write("ogbn-products")
    program = "import sys; sys.modules.update(ogb=None); from sagehop.cli import main; main()"
    command = [sys.executable, "-c", program, "import", "ogbn-products", "--data-root", "root", "--out", "store"]
    finished = subprocess.run(command, input="", capture_output=True, text=True, check=True)
    assert "200 nodes and 1,800" in finished.stdout


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("raw/edge", lambda text: text[: text.rindex(b"\n", 0, -1) + 1], "899 rows, and should have 900"),
        ("raw/edge", lambda text: b"200,0\n" + text, "holds 200"),
        ("raw/node-feat", lambda text: text + b"1,2\n", "cut off or damaged"),
        ("raw/node-feat", lambda text: b"nan" + text[text.index(b",") :], "not a finite number"),
        ("raw/node-label", lambda text: b"47\n" + text, "holds 47"),
        ("split/sales_ranking/test", lambda text: text * 2, "a node twice"),
        ("raw/node-feat", None, "cut off or damaged"),
    ],
)
def test_damaged_files_are_named(file, change, message):
    path = write("ogbn-products") / f"{file}.csv.gz"
    if change is None:
        path.write_bytes(path.read_bytes()[:-4])
    else:
        text = gzip.decompress(path.read_bytes())
        path.write_bytes(gzip.compress(change(text)))
    with pytest.raises(InputError, match=f"{Path(file).parent}.*{message}"):
        import_dataset("ogbn-products", "store", "root")
    path.unlink()
    with pytest.raises(InputError, match=f"has no {file}"):
        load_dataset("ogbn-products", "root")
    assert os.listdir() == ["root"]


@pytest.fixture
def server(file_server, monkeypatch):
    """Serves ogbn-arxiv's archive, in place of the real site."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("arxiv/", b"")
        for file, data in files_of("ogbn-arxiv").items():
            archive.writestr(f"arxiv/{file}", data)
    file_server.files["arxiv.zip"] = content.getvalue()
    assert ogb.URL.startswith("https://")
    monkeypatch.setattr(ogb, "URL", file_server.url)
    return file_server


@pytest.mark.parametrize(
    ("serves_ranges", "later_tag", "last_start"), [(True, '"1"', 3000), (True, '"2"', 0), (False, '"1"', 0)]
)
def test_a_cut_download_is_not_complete_and_goes_on(server, caplog, serves_ranges, later_tag, last_start):
    server.serves_ranges = serves_ranges
    server.cuts = [1000, 2000, 0, 0, 0]
    with pytest.raises(InputError, match=r"Cannot download.*bytes arrived.*goes on from here"):
        load_dataset("ogbn-arxiv", "root")
    assert not Path("root/ogbn_arxiv").exists()

    server.tag = later_tag
    with caplog.at_level("INFO", "sagehop"):
        graph = load_dataset("ogbn-arxiv", "root")

    assert graph.num_nodes == NODES
    assert server.starts[-1] == last_start
    assert "Downloading" in caplog.text
    assert Path("root/ogbn_arxiv/RELEASE_v1.txt").exists()
    assert not list(Path("root").glob("*zip*"))


def test_the_advice_after_a_failed_download_can_be_followed(server):
    server.cuts = [0] * 10
    with pytest.raises(InputError, match=f"get {ogb.URL}/arxiv.zip, unzip it") as failure:
        load_dataset("ogbn-arxiv", "root")

    advised_folder = re.search(r"top folder in (\S+),", str(failure.value))[1]
    zipfile.ZipFile(io.BytesIO(server.files["arxiv.zip"])).extractall()
    Path("arxiv").rename(advised_folder)

    assert load_dataset("ogbn-arxiv", "root").num_nodes == NODES


def test_a_download_with_a_wrong_byte_is_thrown_away(server):
    whole = server.files["arxiv.zip"]
    damaged = bytearray(whole)
    damaged[5000] ^= 1
    server.files["arxiv.zip"] = bytes(damaged)
    with pytest.raises(InputError, match=r"damaged.*CRC.*by hand"):
        load_dataset("ogbn-arxiv", "root")

    server.files["arxiv.zip"] = whole
    assert load_dataset("ogbn-arxiv", "root").num_nodes == NODES
