import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def scores(name, arguments, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
    runpy.run_path(str(EXAMPLES / name))
    return [float(score) for score in re.findall(r"test accuracy ([\d.]+)", capsys.readouterr().out)]


def test_cora_full_batch(data_root, monkeypatch, capsys):
    adj_t, edge_index = scores("cora_full_batch.py", [data_root], monkeypatch, capsys)
    assert adj_t == pytest.approx(edge_index, abs=0.003) and adj_t > 0.75


def test_own_layer(data_root, monkeypatch, capsys):
    whole, blocks = scores("own_layer.py", [data_root], monkeypatch, capsys)
    assert min(whole, blocks) > 0.72


def test_bipartite_minibatches(monkeypatch, capsys):
    assert scores("bipartite_minibatches.py", [], monkeypatch, capsys)[0] > 0.6
