import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagehop.graph import Graph
from sagehop.runtime import InputError
from sagehop.train.placement import ON_DEVICE, PLACEMENTS, Needs, place
from sagehop.train.resident import Resident

GB = 10**9
NEEDS = Needs(work=2 * GB, topology=3 * GB, features=5 * GB)


@pytest.mark.parametrize(
    ("device", "host", "expected"),
    [
        (10 * GB, 0, "device"),
        (10 * GB - 1, 5 * GB, "host-features"),
        (5 * GB, 5 * GB, "host-features"),
        (5 * GB - 1, 8 * GB, "host"),
        (2 * GB, 8 * GB, "host"),
    ],
)
def test_each_boundary(device, host, expected):
    assert place(NEEDS, device, host) == PLACEMENTS[expected]


@pytest.mark.parametrize(
    ("device", "host", "choice", "message"),
    [
        (2 * GB - 1, 99 * GB, "auto", "needs 2.00 GB on the GPU.*Lower --batch-size, --fanouts or --hidden"),
        (5 * GB - 1, 8 * GB - 1, "auto", "needs 8.00 GB of host memory"),
        (10 * GB - 1, 5 * GB - 1, "auto", "features in host memory.*needs 5.00 GB of host memory"),
        (9 * GB, 99 * GB, "device", "needs 10.00 GB on the GPU, where 9.00 GB is free.*--placement auto"),
        (99 * GB, 7 * GB, "host", "needs 8.00 GB of host memory, where 7.00 GB is free"),
    ],
)
def test_a_refusal_says_what_is_needed(device, host, choice, message):
    with pytest.raises(InputError, match=message):
        place(NEEDS, device, host, choice)


def test_the_setting_overrides():
    assert [place(NEEDS, 99 * GB, 99 * GB, name) for name in PLACEMENTS] == list(PLACEMENTS.values())


def test_the_final_scores_need_room_too():
    needs = Needs(2 * GB, 3 * GB, 5 * GB, scoring=(5 * GB, 6 * GB, 6 * GB))
    assert place(needs, 22 * GB, 0) == place(needs, 22 * GB - 1, 6 * GB) == place(needs, 10 * GB, 12 * GB) == ON_DEVICE
    with pytest.raises(InputError, match=r"6\.00 GB of host memory for its final scores.*lower --hidden"):
        place(needs, 22 * GB - 1, 1 * GB)


@given(st.lists(st.integers(0, 20), min_size=5, max_size=5))
def test_a_choice_fits_and_more_memory_is_never_slower(sizes):
    work, topology, features, device, host = sizes
    on_host = {"device": 0, "host-features": features, "host": features + topology}
    fitting = [name for name, size in on_host.items() if size <= host and sum(sizes[:3]) - size <= device]
    if fitting:
        assert place(Needs(work, topology, features), device, host) == PLACEMENTS[fitting[0]]
    else:
        with pytest.raises(InputError):
            place(Needs(work, topology, features), device, host)


@pytest.mark.parametrize(
    ("able", "free", "shared", "asked", "copied"),
    [
        (True, 100, False, 3, False),
        (True, 3, False, 0, False),
        (False, 100, False, 1, True),
        (False, 100, True, 1, False),
    ],
)
def test_a_mapped_store_gets_huge_pages_or_else_its_edges_are_copied(
    awkward, monkeypatch, able, free, shared, asked, copied
):
    awkward.save("store")
    mapped, calls = Graph.open("store"), []
    monkeypatch.setattr("sagehop.runtime.limits.free_memory", lambda: free * mapped.indices.nbytes)
    monkeypatch.setattr("sagehop.runtime.memory.huge_pages.collapse", lambda table: calls.append(table) or able)
    in_memory, on_disk = (Resident(graph, graph.device, ON_DEVICE) for graph in (awkward, mapped))

    sampled = on_disk.graph_for_sampling(on_disk.features(), shared=shared)

    assert in_memory.graph_for_sampling(in_memory.features(), shared=shared) is in_memory.graph
    assert len(calls) == asked
    assert (sampled.indices is not mapped.indices) == copied
    assert sampled.digest() == on_disk.graph.digest()
