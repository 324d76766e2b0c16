import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sagehop.graph import csr
from sagehop.runtime import InputError


@given(
    sizes=st.tuples(st.integers(1, 9), st.integers(1, 9), st.sampled_from([0, 1, 7, 200, 40_000])),
    arranged=st.sampled_from(["shuffled", "sorted", "sorted in halves", "strided", "int32"]),
    threads=st.sampled_from([1, 2, 3]),
)
def test_rows_are_those_of_a_stable_sort(backend, monkeypatch, set_threads, sizes, arranged, threads):
    monkeypatch.setattr(csr, "PART", 10)
    set_threads(threads)
    num_src, num_dst, count = sizes
    edges = torch.stack([torch.randint(num_src, (count,)), torch.randint(num_dst, (count,))])
    if arranged.startswith("sorted"):
        edges[1] = torch.cat([part.sort().values for part in edges[1].tensor_split(1 + ("halves" in arranged))])
    edges = {"strided": edges.T.contiguous().T, "int32": edges.int()}.get(arranged, edges)
    indptr, indices, order = csr.from_edges(edges, num_src, num_dst, with_order=True)
    expected = edges[1].argsort(stable=True)
    assert indptr.diff().tolist() == torch.bincount(edges[1], minlength=num_dst).tolist() and indptr[0] == 0
    assert indices.tolist() == edges[0][expected].tolist() and indices.dtype == torch.int32
    assert (list(range(count)) if order is None else order.tolist()) == expected.tolist()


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
