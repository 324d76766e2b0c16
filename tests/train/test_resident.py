from unittest import mock

import pytest

from sagehop.graph import Graph
from sagehop.runtime import limits
from sagehop.runtime.memory import huge_pages
from sagehop.train.placement import ON_DEVICE
from sagehop.train.resident import Resident


def graph_for_sampling(graph, *, shared=False):
    resident = Resident(graph, graph.device, ON_DEVICE)
    sampled = resident.graph_for_sampling(resident.features(), shared=shared)
    assert sampled.digest() == resident.graph.digest()
    return sampled


@pytest.fixture
def mapped(awkward):
    awkward.save("store")
    return Graph.open("store")


@pytest.fixture
def collapse(monkeypatch):
    """Stands for the call that asks the system for huge pages, and returns whether they were given."""
    collapse = mock.Mock(return_value=True)
    monkeypatch.setattr(huge_pages, "collapse", collapse)
    return collapse


def test_a_mapped_store_gets_huge_pages_for_its_edges_and_features(mapped, collapse):
    assert graph_for_sampling(mapped).indices is mapped.indices
    assert collapse.call_count == 3  # indices, indptr and x


def test_a_store_that_does_not_fit_in_memory_is_left_alone(mapped, collapse, monkeypatch):
    monkeypatch.setattr(limits, "free_memory", lambda: 3 * mapped.indices.nbytes)

    assert graph_for_sampling(mapped).indices is mapped.indices
    collapse.assert_not_called()


@pytest.mark.parametrize(("shared", "is_copied"), [(False, True), (True, False)])
def test_with_no_huge_pages_the_edges_are_copied_unless_ranks_share_them(mapped, collapse, shared, is_copied):
    collapse.return_value = False

    sampled = graph_for_sampling(mapped, shared=shared)

    assert (sampled.indices is not mapped.indices) == is_copied
    collapse.assert_called_once()


@pytest.mark.parametrize("shared", [False, True])
def test_a_graph_in_memory_is_left_alone(awkward, collapse, shared):
    assert graph_for_sampling(awkward, shared=shared).indices is awkward.indices
    collapse.assert_not_called()
