"""The model's Triton kernels, against the CPU's and plain torch."""

import pytest
import torch
from torch.nn.functional import pad
from torch.testing import assert_close

from sagehop.model.kernels import Activation, cpu, kernels_for, plain
from sagehop.sampler import Block

pytestmark = pytest.mark.usefixtures("poisoned")

F32 = torch.float32
BF16 = torch.bfloat16
F16 = torch.float16
CLOSE = {F32: {"atol": 1e-4, "rtol": 1e-4}, BF16: {"atol": 1e-2, "rtol": 2**-7}, F16: {"atol": 2e-3, "rtol": 2**-10}}
EXACT = {"atol": 0, "rtol": 0}
DEGREES = {
    "short": [3, 0, 1, 5, 5, 2, 0, 4, 1, 5, 3],
    "long": [128, 0, 127, 1, 129, 127, 300, 2, 260],  # rows that start and end on and around a segment's boundaries
    "hub": [1] * 60 + [700, 0] + [2] * 20,
}


@pytest.fixture
def kernels(gpu):
    chosen = kernels_for(torch.ones(1, device=gpu.device))
    assert chosen not in (cpu, plain)
    return chosen


def to(device, *values):
    """The values, with the tensors and blocks among them on the device."""
    return [value.to(device) if hasattr(value, "to") else value for value in values]


def oracles(dtype):
    """The CPU's kernels have no float16."""
    return [plain] if dtype == F16 else [plain, cpu]


def block_of(shape, num_src=90):
    indptr = pad(torch.tensor(DEGREES[shape]).cumsum(0), (1, 0))
    indices = torch.randint(num_src - 5, (int(indptr[-1]),), dtype=torch.int32)  # the last sources have no edge
    indices[torch.rand(len(indices)) < 0.4] = 3  # a hub of the transposed block, with repeated edges
    fanout = 5 if shape == "short" else -1
    return Block.trusted(indptr, indices, num_src, fanout)


@pytest.mark.parametrize("reduce", ["mean", "sum", "max"])
@pytest.mark.parametrize(
    ("shape", "width", "stored", "dtype"),
    [
        ("short", 100, BF16, BF16),
        ("short", 300, F32, BF16),
        ("short", 1, F16, F16),
        ("long", 7, F32, F32),
        ("hub", 47, BF16, BF16),
    ],
    ids=str,
)
def test_aggregation_matches_the_cpu_and_torch(gpu, kernels, reduce, shape, width, stored, dtype):
    block = block_of(shape)
    x = torch.randint(-3, 4, (block.num_src, width)).to(stored) / 4  # with ties for max
    other_roots = torch.randn(20, 5).to(stored)
    root_rows = torch.randint(20, (block.num_dst,), dtype=torch.int32)
    grad = torch.randn(block.num_dst, 2 * width).to(dtype)
    root_choices = [(x, None)]
    with_root_choices = [True]
    if shape == "short":  # the longer rows are slow to interpret
        root_choices += [(other_roots, root_rows), (None, None)]
        with_root_choices += [False]

    for x_dst, rows in root_choices:
        arguments = (x, block, reduce, x_dst, rows, dtype)
        out, winners = to("cpu", *kernels.aggregate(*to(gpu.device, *arguments), for_backward=True))
        for oracle in oracles(dtype):
            expected, expected_winners = oracle.aggregate(*arguments, for_backward=True)
            assert_close(out, expected, **CLOSE[dtype])
            assert_close(winners, expected_winners)

    for with_root in with_root_choices:
        arguments = (grad, block, reduce, expected_winners, width, with_root)
        grad_x = kernels.aggregate_backward(*to(gpu.device, *arguments))
        for oracle in oracles(dtype):
            with gpu.off():
                assert_close(grad_x.cpu(), oracle.aggregate_backward(*arguments), **CLOSE[dtype])


def test_a_hub_is_reduced_in_parts_and_summed_in_fp32(gpu, kernels):
    gpu.hurry(1 << 17)
    x = (torch.rand(17_000, 100) + 1).bfloat16()
    block = Block([0, 3, 17_003], torch.arange(17_003) % 17_000, 17_000)

    out, _ = kernels.aggregate(*to(gpu.device, x, block), "mean", None, None, BF16, for_backward=False)

    assert_close(out[1].cpu().double(), x.double().mean(0), rtol=2**-8, atol=0)
    aggregating = [launch.name for launch in gpu.launches if launch.module.startswith("sagehop.model.kernels.")]
    assert aggregating == ["_segments", "_forward"]  # the hub's segments, and then the rows


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_nan_and_infinity_pass_through(gpu, kernels, reduce):
    x = torch.tensor([[1.0], [torch.nan], [2.0], [-torch.inf]])
    block = Block([0, 3, 4, 6, 6], [0, 1, 2, 2, 3, 3], 4)
    arguments = (x, block, reduce, None, None, F32)

    results = kernels.aggregate(*to(gpu.device, *arguments), for_backward=True)

    assert_close(to("cpu", *results), list(cpu.aggregate(*arguments, for_backward=True)), equal_nan=True)


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
def test_rows_at_offsets_past_two_to_the_31_are_read(gpu, kernels, dtype):
    count = 2**23 + 3
    last_rows = torch.randn(3, 256).to(gpu.device, dtype)
    x = last_rows.new_empty(count, 256)  # not poisoned: on the CPU, rows that are never touched take no memory
    x[-3:] = last_rows
    rows = torch.arange(count - 3, count, dtype=torch.int32, device=gpu.device)
    block = Block(torch.tensor([0, 2, 2, 3], device=gpu.device), rows, count)

    out, _ = kernels.aggregate(x, block, "sum", x, rows, dtype, for_backward=False)

    first, second, third = last_rows
    sums = torch.stack([first + second, torch.zeros_like(first), third])
    assert_close(out, torch.cat([sums, last_rows], dim=1))
    assert_close(kernels.take(x, rows), last_rows)


@pytest.mark.parametrize(
    ("count", "in_channels", "out_channels", "dtype", "rate", "has_bias"),
    [
        (70, 200, 256, BF16, 0.5, True),
        (33, 9, 47, F32, None, True),
        (65, 16, 301, F32, 0.9, False),
        (3, 5, 1, F16, 0.0, True),
        (2, 4, 4, F32, 1.0, True),
        (0, 4, 4, F32, 0.5, True),
    ],
    ids=str,
)
def test_linear_matches_the_cpu_and_torch(gpu, kernels, count, in_channels, out_channels, dtype, rate, has_bias):
    x = torch.randn(count, in_channels).to(dtype)
    grad = torch.randn(count, out_channels).to(dtype)
    weight = (torch.randn(out_channels, in_channels) / in_channels**0.5).to(dtype).float()
    bias = torch.randn(out_channels) if has_bias else None
    nodes = torch.randint(2**31 - 1, (count,), dtype=torch.int32)

    def activation_on(device):
        return None if rate is None else Activation(rate, key=2**64 - 5, nodes=nodes.to(device))

    out = kernels.linear(*to(gpu.device, x, weight, bias), activation_on(gpu.device)).cpu()
    activated = None if rate is None else out
    scale = 1.0 if rate is None else Activation(rate).scale
    backward = (grad, x, weight, activated, scale)
    gradients = to("cpu", *kernels.linear_backward(*to(gpu.device, *backward), for_x=True))

    close = {"atol": 1e-3 if dtype == F32 else 0.2, "rtol": CLOSE[dtype]["rtol"], "check_dtype": False}
    for oracle in oracles(dtype):
        assert_close(out, oracle.linear(x, weight, bias, activation_on("cpu")), **close)
        assert_close(gradients, list(oracle.linear_backward(*backward, for_x=True)), **close)


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
@pytest.mark.parametrize(("width", "relu", "has_ids"), [(256, True, True), (1433, False, True), (3, True, False)])
def test_dropout_drops_what_the_cpu_does(gpu, kernels, dtype, width, relu, has_ids):
    x, grad = torch.randn(2, 19, width).to(dtype)
    x[0, 0] = torch.nan
    nodes = torch.randperm(19).int() if has_ids else None

    def activation_on(device):
        return Activation(0.3, key=2**63 + 9, nodes=nodes.to(device) if has_ids else None, relu=relu)

    out = kernels.activate(x.to(gpu.device), activation_on(gpu.device))
    grad_x = kernels.activate_backward(grad.to(gpu.device), out, 1.5)

    assert_close(out.cpu(), cpu.activate(x, activation_on("cpu")), **EXACT, equal_nan=True)
    assert_close(grad_x.cpu(), cpu.activate_backward(grad, out.cpu(), 1.5), **EXACT)


def test_padding_comes_out_as_zeros(gpu, kernels):
    x = (torch.rand(5, 3) + 1).to(gpu.device)
    rows = torch.tensor([4, 0, -1], dtype=torch.int32, device=gpu.device)
    block = Block.trusted(torch.tensor([0, 1, 2, 2], device=gpu.device), rows, 5, capacity=5)
    padded_with_zeros = pad(x[[4, 0]], (0, 0, 0, 1))
    padded_with_nan = pad(x[[4, 0]], (0, 0, 0, 1), value=torch.nan)

    aggregated, _ = kernels.aggregate(x, block, "mean", x, rows, F32, for_backward=False)

    assert_close(aggregated, padded_with_zeros.repeat(1, 2))
    assert_close(kernels.take(x, rows), padded_with_zeros)
    assert_close(kernels.activate(padded_with_nan, Activation(nodes=rows)), padded_with_zeros)


def test_the_stand_in_catches_a_read_outside_a_tensor(standin, kernels):
    two_rows_of_four = torch.ones(4, 4)[:2]
    with pytest.raises(Exception, match="outside its tensors"):
        kernels.take(two_rows_of_four, torch.tensor([3], dtype=torch.int32))
