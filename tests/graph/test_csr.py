import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sagehop.graph import csr
from sagehop.runtime import InputError


def with_sorted_targets(edges, runs):
    targets = torch.cat([run.sort().values for run in edges[1].tensor_split(runs)])
    return torch.stack([edges[0], targets])


ARRANGEMENTS = {
    "shuffled": lambda edges: edges,
    "sorted": lambda edges: with_sorted_targets(edges, runs=1),
    "sorted in halves": lambda edges: with_sorted_targets(edges, runs=2),
    "strided": lambda edges: edges.T.contiguous().T,
    "int32": lambda edges: edges.int(),
}


@given(
    sizes=st.tuples(st.integers(1, 9), st.integers(1, 9), st.sampled_from([0, 1, 7, 200, 40_000])),
    arranged=st.sampled_from(list(ARRANGEMENTS)),
    threads=st.sampled_from([1, 2, 3]),
)
def test_rows_are_those_of_a_stable_sort(backend, monkeypatch, set_threads, sizes, arranged, threads):
    monkeypatch.setattr(csr, "PART", 10)
    set_threads(threads)
    num_src, num_dst, count = sizes
    edges = torch.stack([torch.randint(num_src, (count,)), torch.randint(num_dst, (count,))])
    edges = ARRANGEMENTS[arranged](edges)

    indptr, indices, order = csr.from_edges(edges, num_src, num_dst, with_order=True)

    expected_order = edges[1].argsort(stable=True)
    assert indptr[0] == 0
    assert indptr.diff().tolist() == torch.bincount(edges[1], minlength=num_dst).tolist()
    assert indices.dtype == torch.int32
    assert indices.tolist() == edges[0][expected_order].tolist()
    if order is None:  # no edge has moved
        order = torch.arange(count)
    assert order.tolist() == expected_order.tolist()


@pytest.mark.parametrize("row", [0, 1])
@pytest.mark.parametrize("bad", [-1, 5, 2**32, -(2**63)])
def test_a_bad_id_in_any_threads_part_is_named(monkeypatch, set_threads, row, bad):
    monkeypatch.setattr(csr, "PART", 10)
    set_threads(3)
    for at in (0, 150, 299):
        edges = torch.randint(5, (2, 300))
        edges[row, at] = bad
        with pytest.raises(InputError, match=rf"edge_index\[{row}\]\[{at}\] is {bad}"):
            csr.from_edges(edges, 5, 5)
