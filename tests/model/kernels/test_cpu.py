"""The special cases of the CPU's kernels. The inputs of their sums are small whole numbers, so those are exact."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.data import Data

from sagehop.graph import Graph
from sagehop.model.kernels import cpu, cpu_gram, cpu_linear
from sagehop.model.kernels.cpu_order import community_labels

EXACT = {"atol": 0, "rtol": 0}


def random_signs(*shape):
    return torch.randint(-1, 2, shape).float()


@settings(max_examples=100)
@given(
    width=st.sampled_from([10, 66, 141, 200]),
    out_channels=st.sampled_from([5, 47, 130]),
    share_of_zeros=st.floats(0, 1),
    full_rows=st.integers(0, 400),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
    dense_backward=st.booleans(),
)
def test_linear_skips_only_the_zeros_of_rows_that_start_with_some_or_have_no_gradient(
    monkeypatch, width, out_channels, share_of_zeros, full_rows, dtype, dense_backward
):
    monkeypatch.setattr(cpu_linear, "SPARSE_BELOW", 0)
    monkeypatch.setattr(cpu_linear, "DENSE_ABOVE", -1 if dense_backward else 1)
    x = random_signs(400, width)
    weight = random_signs(out_channels, width)
    grad = random_signs(400, out_channels)
    x[full_rows:, : round(share_of_zeros * width)] = 0
    grad[100:330] = 0
    # A lone value among the zeros. In an even column of bf16, its pair of columns reads as a denormal float32.
    even_column = width // 6 * 2
    x[377, even_column] = 1
    grad[222, -1] = 1

    torch.set_flush_denormal(True)
    try:
        out = cpu.linear(x.to(dtype), weight, None, None)
        gradients = cpu.linear_backward(grad.to(dtype), x.to(dtype), weight, None, 1.0, for_x=True)
    finally:
        torch.set_flush_denormal(False)

    assert_close(out, x @ weight.T, **EXACT, check_dtype=False)
    assert_close(gradients, (grad @ weight, grad.T @ x, grad.sum(0)), **EXACT, check_dtype=False)


def test_bf16_rounds_as_torch_does():
    ties = 1 + torch.arange(8) * 2.0**-8
    extremes = torch.tensor([torch.inf, torch.nan, 3.4e38, 0])
    bias = torch.cat([torch.randn(4000), ties, extremes])

    (rounded_bias,) = cpu.linear(torch.ones(1, 1).bfloat16(), torch.zeros(len(bias), 1), bias, None)

    assert_close(rounded_bias, bias.bfloat16(), **EXACT, equal_nan=True)


@given(
    rows=st.sampled_from([0, 1, 95, 769, 5000]),
    width=st.sampled_from([0, 1, 6, 64, 65, 200]),
    threads=st.sampled_from([1, 3]),
)
def test_gram_gives_the_products_and_sums_of_the_centred_columns(set_threads, rows, width, threads):
    set_threads(threads)
    centred = torch.randint(-9, 10, (rows, width)).double()
    centred[rows // 3 :, : width * 2 // 3] = 0
    centre = torch.randint(-99, 99, (width,)).float()

    gram = cpu_gram.gram(centred.float() + centre, centre)

    assert torch.equal(gram, torch.cat([centred.T @ centred, centred.sum(0, keepdim=True)]))


def test_communities_are_found_whatever_the_ids():
    clique_of = torch.randperm(600) % 20
    edge_index = (clique_of[:, None] == clique_of).nonzero().T

    labels = community_labels(Graph.from_pyg(Data(edge_index=edge_index, num_nodes=600)))

    runs_of_one_clique = clique_of[labels.argsort()].unique_consecutive()
    assert len(runs_of_one_clique) < 60  # 20 at best, and 570 in the order of the ids
