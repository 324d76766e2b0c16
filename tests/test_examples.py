import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def with_pygs_imports(script):
    """A copy in which each import is the one that its comment says it was."""
    source = re.sub(r"^from sagehop.*# was: ", "", script.read_text(), flags=re.MULTILINE)
    assert not re.search(r"sagehop\.(model|sampler)", source)
    copy = Path(script.name)
    copy.write_text(source)
    return copy


@pytest.fixture
def accuracies(monkeypatch, capsys):
    """Runs an example as a script, and returns the test accuracies that it prints."""

    def run(name, *arguments, imports="sagehop"):
        script = EXAMPLES / name
        if imports == "pyg":
            pytest.importorskip("pyg_lib")
            script = with_pygs_imports(script)
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        runpy.run_path(str(script))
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


@pytest.mark.parametrize("imports", ["sagehop", "pyg"])
def test_the_typed_recommender_learns(accuracies, imports):
    (accuracy,) = accuracies("typed_recommender.py", imports=imports)

    assert accuracy > 0.8


@pytest.mark.parametrize("imports", ["sagehop", "pyg"])
def test_tastes_are_learned_from_timed_events(accuracies, imports):
    (accuracy,) = accuracies("timed_events.py", imports=imports)

    assert accuracy > 0.6
