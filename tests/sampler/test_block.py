import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sagehop.runtime import InputError
from sagehop.sampler import Block
from sagehop.sampler.kernels import cpu


@pytest.fixture
def block():
    """Target 0 has the sources 2 and 0, and target 1 has the source 2."""
    return Block([0, 2, 3], [2, 0, 2], num_src=3)


def test_a_source_out_of_range_is_refused():
    with pytest.raises(InputError, match="out of range"):
        Block([0, 1], [3], num_src=3)


def test_an_edit_out_of_range_is_refused_at_the_next_use(block):
    block.transposed()
    block.indices[0] = 3
    with pytest.raises(InputError, match="out of range"):
        block.transposed()


def test_the_transpose_is_made_once(block):
    assert block.transposed() is block.transposed()


def test_the_transpose_follows_an_edit_of_the_block(block):
    assert block.transposed().edge_index.tolist() == [[0, 0, 1], [0, 2, 2]]
    block.indices[0] = 1
    assert block.transposed().edge_index.tolist() == [[0, 0, 1], [0, 1, 2]]


def test_an_edited_transpose_is_made_again_even_if_it_passed_its_own_check(block):
    edited = block.transposed()
    edited.indices.numpy()[0] = 1
    edited.check()

    assert block.transposed().edge_index.tolist() == [[0, 0, 1], [0, 2, 2]]


@pytest.mark.parametrize("int32_limit", [cpu.MOST_INT32_EDGES, 0], ids=["int32 offsets", "int64 offsets"])
@given(data=st.data(), num_src=st.integers(1, 6))
def test_the_transpose_has_every_edge_with_targets_rising(monkeypatch, int32_limit, data, num_src):
    monkeypatch.setattr(cpu, "MOST_INT32_EDGES", int32_limit)
    rows = data.draw(st.lists(st.lists(st.integers(0, num_src - 1), max_size=8), max_size=6))
    edges = [(source, target) for target, sources in enumerate(rows) for source in sources]
    block = Block.from_edge_index(torch.tensor(edges).long().view(-1, 2).T, num_src, len(rows))

    transposed = block.transposed()

    assert transposed.size == (len(rows), num_src)
    assert (transposed.indptr.dtype, transposed.indices.dtype) == (torch.int64, torch.int32)
    assert transposed.edge_index.T.tolist() == [[target, source] for source, target in sorted(edges)]


def test_a_block_with_no_sources_has_a_transpose():
    transposed = Block([0, 0, 0], [], num_src=0).transposed()
    assert transposed.size == (2, 0)
    assert transposed.indptr.tolist() == [0]
