"""On files that we write in OGB's layout, with the real ogb package as the oracle."""

import gzip
import http.server
import io
import os
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.utils import sort_edge_index, to_undirected

from sagehop.graph import download, import_dataset, load_dataset, ogb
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


def test_jobs_that_start_together_convert_once_and_other_files_convert_again(monkeypatch):
    folder, calls, convert = write("ogbn-arxiv"), [], ogb.convert
    monkeypatch.setattr(ogb, "convert", lambda *args: calls.append(1) or convert(*args))
    with ThreadPoolExecutor(4) as jobs:
        assert len(set(jobs.map(lambda _: load_dataset("ogbn-arxiv", "root").digest(), range(4)))) == 1 == len(calls)
    (folder / "raw/node-label.csv.gz").write_bytes(gzip.compress(b"3\n" * NODES))
    assert load_dataset("ogbn-arxiv", "root").y.unique().tolist() == [3]


def test_the_command_imports_neither_ogb_nor_duckdb():
    write("ogbn-products")
    program = "import sys; sys.modules.update(ogb=None, duckdb=None); from sagehop.cli import main; main()"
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


def test_a_download_with_a_wrong_byte_is_thrown_away(server):
    whole = server.body
    server.body = whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:]
    with pytest.raises(InputError, match=r"damaged.*CRC"):
        load_dataset("ogbn-arxiv", "root")
    server.body = whole
    assert load_dataset("ogbn-arxiv", "root").num_nodes == NODES


def test_https_is_not_left_for_http():
    request = download.urllib.request.Request("https://127.0.0.1/a")
    with pytest.raises(InputError, match="not https"):
        download._StaySecure().redirect_request(request, None, 302, "", {}, "http://127.0.0.1/b")
