import pytest
import torch
from sklearn.linear_model import RidgeClassifier

from sagehop.graph import generate_events
from sagehop.graph.events_generator import VIEWED
from sagehop.runtime import InputError


@pytest.fixture(scope="module")
def graph():
    return generate_events(0.002)


def events_of(relation):
    targets = torch.repeat_interleave(relation.indptr.diff())
    return list(zip(relation.indices.tolist(), targets.tolist(), relation.time.tolist(), strict=True))


def test_it_has_events_both_ways_and_hubs(graph):
    viewed = events_of(graph.edges[VIEWED])
    reverses = events_of(graph.edges[VIEWED.reversed()])

    assert {name: tuple(x.shape) for name, x in graph.x_dict.items()} == {"user": (1000, 32), "item": (200, 32)}
    assert (graph.labelled, graph.num_classes, graph.recipe, graph.dated) == ("user", 8, "timed", True)
    assert len(viewed) == 100_000
    assert sorted(viewed) == sorted((user, item, time) for item, user, time in reverses)
    for relation in graph.edges.values():
        assert relation.indptr.diff().max() > 10 * relation.indptr.diff().median()


def test_its_labels_are_split_by_time(graph):
    train, valid, test = (graph.seeds(rows).times for rows in graph.splits.values())

    assert (len(train), len(valid), len(test)) == (1600, 200, 200)
    assert train.max() < valid.min()
    assert valid.max() < test.min()


def test_its_labels_need_the_recent_history(graph):
    history = graph.edges[VIEWED.reversed()]

    def score(part):
        means = []
        for user, time in zip(*graph.label_rows, strict=True):
            row = slice(history.indptr[user], history.indptr[user + 1])
            earlier = history.indices[row][history.time[row] < time]
            means.append(graph.x_dict["item"][earlier[part]].mean(0))
        x = torch.stack(means)
        return RidgeClassifier().fit(x[graph.train], graph.y[graph.train]).score(x[graph.test], graph.y[graph.test])

    assert score(slice(-10, None)) > 0.6
    assert score(slice(10)) < 0.3


def test_a_longer_history_changes_only_the_events(graph):
    longer = generate_events(0.002, history=10)

    assert longer.num_edges == 10 * graph.num_edges
    for path, tensor in graph.tensors().items():
        assert torch.equal(longer.tensors()[path], tensor) != path.startswith("edges"), path


def test_the_seed_fixes_it():
    digest = generate_events(0.001, seed=1).digest()
    assert generate_events(0.001, seed=1).digest() == digest
    assert generate_events(0.001, seed=2).digest() != digest


@pytest.mark.parametrize(("history", "cause"), [(0, "history"), (10**6, "GB of memory")])
def test_an_impossible_history_is_refused(history, cause):
    with pytest.raises(InputError, match=cause):
        generate_events(history=history)
