import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def accuracies(monkeypatch, capsys):
    """Runs an example as a script, and returns the test accuracies that it prints."""

    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name))
        printed = capsys.readouterr().out
        return [float(score) for score in re.findall(r"test accuracy ([\d.]+)", printed)]

    return run


def test_cora_is_learned_alike_from_adj_t_and_edge_index(accuracies, data_root):
    adj_t, edge_index = accuracies("cora_full_batch.py", data_root)

    assert adj_t > 0.75
    assert adj_t == pytest.approx(edge_index, abs=0.003)


def test_a_layer_of_ones_own_learns_full_batch_and_on_blocks(accuracies, data_root):
    full_batch, blocks = accuracies("own_layer.py", data_root)

    assert full_batch > 0.72
    assert blocks > 0.72


def test_the_loop_over_bipartite_pairs_learns(accuracies):
    (accuracy,) = accuracies("bipartite_minibatches.py")

    assert accuracy > 0.6
