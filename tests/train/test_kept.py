"""What `predict` keeps between calls on one graph never changes an answer."""

import gc
import shutil
import weakref

import pytest

from sagehop.graph import Graph
from sagehop.runtime import InputError
from sagehop.train import Config, fit, predict
from sagehop.train.kept import Kept
from sagehop.train.runs import model_file

CONFIG = Config(fanouts=(3, 3), hidden=8, epochs=1)
NODES = [7, 2, 30]


@pytest.fixture
def builds(monkeypatch):
    files = []
    build = model_file.build
    monkeypatch.setattr(model_file, "build", lambda file, *others: files.append(file) or build(file, *others))
    return files


def test_a_model_is_built_once_and_again_when_its_file_is_replaced(awkward, builds):
    first, second = (fit(awkward, CONFIG, out=f"run{seed}", seed=seed) for seed in (1, 2))
    expected = predict(second, awkward, nodes=NODES)
    builds.clear()

    answers = [predict(first, awkward, nodes=NODES) for _ in range(3)]
    shutil.copy(second.folder / model_file.FILE, first.folder)

    assert len(builds) == 1
    assert answers[0] == answers[2] != expected
    assert predict(first, awkward, nodes=NODES) == expected


def test_a_file_that_is_damaged_later_is_refused(awkward):
    result = fit(awkward, CONFIG, out="run")
    predict(result, awkward, nodes=NODES)
    file = result.folder / model_file.FILE
    *start, last = file.read_bytes()
    file.write_bytes(bytes([*start, last ^ 1]))

    with pytest.raises(InputError, match="damaged"):
        predict(result, awkward, nodes=NODES)


def test_edges_that_are_edited_later_are_checked(awkward):
    result = fit(awkward, CONFIG, out="run")
    predict(result, awkward, nodes=NODES)
    awkward.indices[0] = awkward.num_nodes

    with pytest.raises(InputError, match="indices"):
        predict(result, awkward, nodes=NODES)


def test_it_goes_with_the_graph(awkward):
    result = fit(awkward, CONFIG, out="run")
    graph = Graph.from_csr(awkward.indptr, awkward.indices, x=awkward.x, y=awkward.y)
    predict(result, graph, nodes=NODES)
    kept = weakref.ref(Kept.beside(graph))

    del graph
    gc.collect()

    assert kept() is None
