"""On files that we write in OGB's layout, with the real ogb package as the oracle."""

import gzip
import http.server
import io
import os
import pickle
import re
import subprocess
import sys
import threading
import urllib.error
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch_geometric.utils import sort_edge_index, to_undirected

from sagehop.graph import Graph, download, import_dataset, load_dataset, ogb
from sagehop.graph.ogb_package import pyg_dataset
from sagehop.runtime import InputError
from sagehop.train import Config, fit

NODES, EDGES = 200, 900


def files_of(name):
    random, dataset = np.random.default_rng(0), ogb.DATASETS[name]
    edges = random.integers(NODES - 5, size=(EDGES, 2))
    edges[:3] = [[4, 4], [1, 2], [2, 1]]
    arrays = [edges, random.normal(size=(NODES, 7)), random.integers(dataset.classes, size=NODES), [NODES], [EDGES]]
    tables = dict(zip(dataset.files(), [*arrays, *np.split(random.permutation(NODES), [100, 140])], strict=True))
    files = {"RELEASE_v1.txt": b"v1", "processed/": b""}
    for file, array in {**tables, "raw/node_year.csv.gz": [2019] * NODES}.items():
        np.savetxt(text := io.BytesIO(), array, "%.17g", ",")
        files[file] = gzip.compress(text.getvalue())
    return files


def write(name, root="root"):
    folder = Path(root, name.replace("-", "_"))
    for file, content in files_of(name).items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).mkdir() if file.endswith("/") else (folder / file).write_bytes(content)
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


@pytest.mark.parametrize("name", ogb.DATASETS)
def test_the_graph_and_the_scores_are_ogbs(real_ogb, monkeypatch, name):
    monkeypatch.setattr("sagehop.graph.edge_sorter.MAX_RUN", 100)
    write(name), write(name, "theirs")
    before, oracle = snapshot("root"), real_ogb.NodePropPredDataset(name, "theirs")
    graph, (theirs, y) = load_dataset(name.upper(), "root"), oracle[0]
    edge_index = torch.from_numpy(theirs["edge_index"])
    if name == "ogbn-arxiv":
        directed = import_dataset(name, "directed", "root", directed=True)
        assert torch.equal(sort_edge_index(directed.to_pyg().edge_index), sort_edge_index(edge_index))
        edge_index = to_undirected(edge_index)
    assert torch.equal(sort_edge_index(graph.to_pyg().edge_index), sort_edge_index(edge_index))
    assert np.array_equal(graph.x, theirs["node_feat"]) and np.array_equal(graph.y, y[:, 0])
    assert all(np.array_equal(getattr(graph, part), ids) for part, ids in oracle.get_idx_split().items())
    assert snapshot("root") == before

    result = fit(graph, Config.resolve(name, epochs=2, hidden=16))
    predicted = result.model.inference(graph, graph.test).argmax(1, keepdim=True)
    assert real_ogb.Evaluator(name).eval({"y_true": y[graph.test], "y_pred": predicted.numpy()})["acc"] == result.test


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
    edges, labels = random.integers(50, size=(90, 2)), random.integers(2, size=(50, 112))
    tables = {"edge": edges, "edge-feat": random.random((90, 8)), "node-label": labels, "node_species": [1] * 50}
    folder = write_other("ogbn-proteins", "species", tables | {"num-node-list": [50], "num-edge-list": [90]})
    dataset = pyg_dataset("ogbn-proteins", "root")
    graph = Graph.from_pyg(dataset[0], **dataset.get_idx_split())
    assert edges_of(graph) == sorted(map(tuple, [*edges.tolist(), *edges[:, ::-1].tolist()]))
    assert np.array_equal(graph.y, labels) and graph.valid.tolist() == list(range(20, 30))

    torch.save(Path("not data"), folder / "processed/geometric_data_processed.pt")
    with pytest.raises(pickle.UnpicklingError, match="PosixPath"):
        pyg_dataset("ogbn-proteins", "root")


def test_papers100m_comes_in_through_the_ogb_package(real_ogb):
    random = np.random.default_rng(0)
    edges, x = random.integers(50, size=(90, 2)), random.random((50, 4), np.float32)
    labels = np.append(np.arange(40) % 5, [np.nan] * 10).astype(np.float32)
    raw = write_other("ogbn-papers100M", "time", {}) / "raw"
    raw.mkdir()
    np.savez(raw / "node-label.npz", node_label=labels[:, None])
    sizes = {"num_nodes_list": [50], "num_edges_list": [90]}
    np.savez(raw / "data.npz", edge_index=edges.T, node_feat=x, node_year=np.ones((50, 1)), **sizes)
    allowed = set(torch.serialization.get_safe_globals())
    for _ in ("from the raw files", "from the file that ogb has saved"):
        dataset = pyg_dataset("ogbn-papers100M", "root")
        graph = Graph.from_pyg(dataset[0], **dataset.get_idx_split())
        assert edges_of(graph) == sorted(map(tuple, edges.tolist()))
        assert np.array_equal(graph.x, x) and graph.y.tolist() == [0, 1, 2, 3, 4] * 8 + [-1] * 10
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
    folder, calls, convert = write("ogbn-arxiv"), [], ogb.convert
    monkeypatch.setattr(ogb, "convert", lambda *args: calls.append(1) or convert(*args))
    with ThreadPoolExecutor(4) as jobs:
        assert len(set(jobs.map(lambda _: load_dataset("ogbn-arxiv", "root").digest(), range(4)))) == 1 == len(calls)
    (folder / "raw/node-label.csv.gz").write_bytes(gzip.compress(b"3\n" * NODES))
    assert load_dataset("ogbn-arxiv", "root").y.unique().tolist() == [3]


def test_the_command_does_not_import_ogb():
    write("ogbn-products")
    program = "import sys; sys.modules.update(ogb=None); from sagehop.cli import main; main()"
    command = [sys.executable, "-c", program, "import", "ogbn-products", "--data-root", "root", "--out", "store"]
    assert "200 nodes and 1,800" in subprocess.run(command, input="", capture_output=True, text=True, check=True).stdout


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
    path.write_bytes(gzip.compress(change(gzip.decompress(path.read_bytes()))) if change else path.read_bytes()[:-4])
    with pytest.raises(InputError, match=f"{Path(file).parent}.*{message}"):
        import_dataset("ogbn-products", "store", "root")
    path.unlink()
    with pytest.raises(InputError, match=f"has no {file}"):
        load_dataset("ogbn-products", "root")
    assert os.listdir() == ["root"]


class Server(http.server.BaseHTTPRequestHandler):
    """Each answer is cut off after the next of `cuts` bytes."""

    def do_GET(self):
        state = self.server
        resumes = state.ranges and self.headers.get("If-Range") == state.tag
        start = int(self.headers["Range"][6:-1]) if resumes else 0
        state.starts.append(start)
        self.send_response(206 if resumes else 200)
        self.send_header("Content-Length", len(state.body) - start)
        self.send_header("ETag", state.tag)
        if resumes:
            self.send_header("Content-Range", f"bytes {start}-{len(state.body) - 1}/{len(state.body)}")
        self.end_headers()
        self.wfile.write(state.body[start:][: state.cuts.pop(0) if state.cuts else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with zipfile.ZipFile(body := io.BytesIO(), "w") as archive:
        for file, content in {"": b"", **files_of("ogbn-arxiv")}.items():
            archive.writestr(f"arxiv/{file}", content)
    assert ogb.URL.startswith("https://")
    with http.server.HTTPServer(("127.0.0.1", 0), Server) as running:
        vars(running).update(body=body.getvalue(), tag='"1"', cuts=[], starts=[], ranges=True)
        monkeypatch.setattr(ogb, "URL", f"http://127.0.0.1:{running.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.mark.parametrize(("ranges", "changed", "last"), [(True, False, 3000), (True, True, 0), (False, False, 0)])
def test_a_cut_download_is_not_complete_and_goes_on(server, caplog, ranges, changed, last):
    server.ranges, server.cuts = ranges, [1000, 2000, 0, 0, 0]
    with pytest.raises(InputError, match=r"Cannot download.*bytes arrived"):
        load_dataset("ogbn-arxiv", "root")
    assert not Path("root/ogbn_arxiv").exists()
    server.tag = '"2"' if changed else server.tag
    with caplog.at_level("INFO", "sagehop"):
        assert load_dataset("ogbn-arxiv", "root").num_nodes == NODES
    assert server.starts[-1] == last and "Downloading" in caplog.text
    assert Path("root/ogbn_arxiv/RELEASE_v1.txt").exists() and not list(Path("root").glob("*zip*"))


def test_the_advice_after_a_failed_download_can_be_followed(server):
    server.cuts = [0] * 10
    with pytest.raises(InputError, match=f"get {ogb.URL}/arxiv.zip, unzip it") as failure:
        load_dataset("ogbn-arxiv", "root")
    zipfile.ZipFile(io.BytesIO(server.body)).extractall()
    Path("arxiv").rename(re.search(r"top folder in (\S+),", str(failure.value))[1])
    assert load_dataset("ogbn-arxiv", "root").num_nodes == NODES


def test_a_download_with_a_wrong_byte_is_thrown_away(server):
    whole = server.body
    server.body = whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:]
    with pytest.raises(InputError, match=r"damaged.*CRC.*by hand"):
        load_dataset("ogbn-arxiv", "root")
    server.body = whole
    assert load_dataset("ogbn-arxiv", "root").num_nodes == NODES


def test_https_is_not_left_for_http():
    request = download.urllib.request.Request("https://127.0.0.1/a")
    with pytest.raises(InputError, match="not https"):
        download._StaySecure().redirect_request(request, None, 302, "", {}, "http://127.0.0.1/b")
