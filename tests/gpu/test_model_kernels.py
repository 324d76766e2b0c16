import pytest
import torch
from torch.nn.functional import pad
from torch.testing import assert_close

from sagehop.model.kernels import Activation, cpu, kernels_for, plain
from sagehop.sampler import Block

pytestmark = pytest.mark.usefixtures("poisoned")

F32, BF16, F16 = torch.float32, torch.bfloat16, torch.float16
CLOSE = {F32: {"atol": 1e-4, "rtol": 1e-4}, BF16: {"atol": 1e-2, "rtol": 2**-7}, F16: {"atol": 2e-3, "rtol": 2**-10}}
# Rows of: few edges; many, which start and end on and around a segment's boundaries; and one hub.
DEGREES = {
    "short": [3, 0, 1, 5, 5, 2, 0, 4, 1, 5, 3],
    "long": [128, 0, 127, 1, 129, 127, 300, 2, 260],
    "hub": [1] * 60 + [700, 0] + [2] * 20,
}


def to(device, *values):
    return [value.to(device) if hasattr(value, "to") else value for value in values]


def block_of(shape, num_src=90):
    indptr = pad(torch.tensor(DEGREES[shape]).cumsum(0), (1, 0))
    indices = torch.randint(num_src - 5, (int(indptr[-1]),), dtype=torch.int32)
    indices[torch.rand(len(indices)) < 0.4] = 3  # a hub of the transposed block, with repeated edges
    return Block.trusted(indptr, indices, num_src, 5 if shape == "short" else -1)


def test_rows_past_two_to_the_31(gpu):
    """The rows before them are never read, so on the CPU they take no memory."""
    gpu.hurry(1024)
    count, near = 2**23 + 3, torch.randn(3, 256)
    x = torch.ones(1, device=gpu.device).new_empty(count, 256)
    x[-3:] = near.to(gpu.device)
    rows = torch.arange(count - 3, count, dtype=torch.int32, device=gpu.device)
    block = Block.trusted(torch.tensor([0, 2, 2, 3], device=gpu.device), rows, count)
    out = kernels_for(x).aggregate(x, block, "sum", x, rows, torch.float32, False)[0].cpu()
    assert_close(out, torch.cat([torch.stack([near[0] + near[1], 0 * near[0], near[2]]), near], 1))
    assert_close(kernels_for(x).take(x, rows).cpu(), near)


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
def test_aggregation_matches_its_twin_and_torch(gpu, reduce, shape, width, stored, dtype):
    block = block_of(shape)
    x = torch.randint(-3, 4, (block.num_src, width)).to(stored) / 4  # with ties for max
    root, rows = torch.randn(20, 5).to(stored), torch.randint(20, (block.num_dst,), dtype=torch.int32)
    grad = torch.randn(block.num_dst, 2 * width).to(dtype)
    kernels = kernels_for(x.to(gpu.device))
    assert kernels not in (cpu, plain)

    for x_dst, picked in [(x, None), (root, rows), (None, None)] if shape == "short" else [(x, None)]:
        args = x, block, reduce, x_dst, picked, dtype, True
        out, winners = kernels.aggregate(*to(gpu.device, *args))
        for twin in [plain] if dtype == F16 else [plain, cpu]:
            expected, first = twin.aggregate(*args)
            assert_close(out.cpu(), expected, **CLOSE[dtype])
            assert_close(to("cpu", winners), [first])
    for with_root in (True, False) if shape == "short" else (True,):
        args = grad, block, reduce, first, width, with_root
        out = kernels.aggregate_backward(*to(gpu.device, *args))
        for twin in [plain] if dtype == F16 else [plain, cpu]:
            with gpu.off():
                assert_close(out.cpu(), twin.aggregate_backward(*args), **CLOSE[dtype])


def test_a_hub_is_shared_out_and_summed_in_fp32(gpu):
    gpu.hurry(1 << 17)
    x, block = (torch.rand(17_000, 100) + 1).bfloat16(), Block([0, 3, 17_003], torch.arange(17_003) % 17_000, 17_000)
    out, _ = kernels_for(x.to(gpu.device)).aggregate(*to(gpu.device, x, block), "mean", None, None, BF16, False)
    assert_close(out[1].cpu().double(), x.double().mean(0), rtol=2**-8, atol=0)
    assert [name for _, name, *_ in gpu.launches][-2:] == ["_segments", "_forward"]


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_nan_and_infinity_pass_through(gpu, reduce):
    x = torch.tensor([[1.0], [torch.nan], [2.0], [-torch.inf]])
    args = x, Block([0, 3, 4, 6, 6], [0, 1, 2, 2, 3, 3], 4), reduce, None, None, F32, True
    out, winners = kernels_for(x.to(gpu.device)).aggregate(*to(gpu.device, *args))
    assert_close(to("cpu", out, winners), list(cpu.aggregate(*args)), equal_nan=True)


def test_offsets_past_two_to_the_31(gpu):
    """The rows that are never read take no memory on the CPU."""
    x = torch.ones(1, dtype=BF16, device=gpu.device).new_empty(2**23 + 2, 256)
    x[-2:] = values = torch.randn(2, 256).to(gpu.device, BF16)
    rows, kernels = torch.tensor([2**23, 2**23 + 1], dtype=torch.int32, device=gpu.device), kernels_for(x)
    out, _ = kernels.aggregate(x, Block(torch.arange(3, device=gpu.device), rows, len(x)), "sum", x, rows, BF16, False)
    assert_close([out, kernels.take(x, rows)], [values.repeat(1, 2), values])


@pytest.mark.parametrize(
    ("count", "widths", "dtype", "rate", "biased"),
    [
        (70, (200, 256), BF16, 0.5, True),
        (33, (9, 47), F32, None, True),
        (65, (16, 301), F32, 0.9, False),
        (3, (5, 1), F16, 0.0, True),
        (2, (4, 4), F32, 1.0, True),
        (0, (4, 4), F32, 0.5, True),
    ],
    ids=str,
)
def test_linear_matches_its_twin_and_torch(gpu, count, widths, dtype, rate, biased):
    x, grad = (torch.randn(count, width).to(dtype) for width in widths)
    weight, bias = (torch.randn(widths[::-1]) / widths[0] ** 0.5).to(dtype).float(), torch.randn(widths[1]) * biased
    nodes, kernels = torch.randint(2**31 - 1, (count,), dtype=torch.int32), kernels_for(x.to(gpu.device))
    activation = None if rate is None else Activation(rate, 2**64 - 5, nodes)
    moved = activation and activation._replace(nodes=nodes.to(gpu.device))
    out = kernels.linear(*to(gpu.device, x, weight, bias if biased else None), moved).cpu()
    args = grad, x, weight, activation and out, activation.scale if activation else 1.0, True
    gradients = to("cpu", *kernels.linear_backward(*to(gpu.device, *args)))
    loose = {"atol": 1e-3 if dtype == F32 else 0.2, "rtol": CLOSE[dtype]["rtol"], "check_dtype": False}
    for twin in [plain] if dtype == F16 else [plain, cpu]:
        assert_close(out, twin.linear(x, weight, bias, activation), **loose)
        assert_close(gradients, list(twin.linear_backward(*args)), **loose)


@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize(("width", "relu", "named"), [(256, True, True), (1433, False, True), (3, True, False)])
def test_dropout_drops_what_the_cpu_does(gpu, dtype, width, relu, named):
    x, grad = torch.randn(2, 19, width).to(dtype)
    x[0, 0] = torch.nan
    nodes, kernels = torch.randperm(19).int() if named else None, kernels_for(x.to(gpu.device))
    out = kernels.activate(x.to(gpu.device), Activation(0.3, 2**63 + 9, *to(gpu.device, nodes), relu))
    assert_close(out.cpu(), cpu.activate(x, Activation(0.3, 2**63 + 9, nodes, relu)), atol=0, rtol=0, equal_nan=True)
    gated = kernels.activate_backward(grad.to(gpu.device), out, 1.5)
    assert_close(gated.cpu(), cpu.activate_backward(grad, out.cpu(), 1.5), atol=0, rtol=0)


def test_padding_comes_out_as_zeros(gpu):
    x, rows = to(gpu.device, torch.rand(5, 3) + 1, torch.tensor([4, 0, -1], dtype=torch.int32))
    kernels, expected = kernels_for(x), pad(x[[4, 0]], (0, 0, 0, 1))
    assert_close(kernels.take(x, rows), expected)
    assert_close(kernels.activate(pad(x[[4, 0]], (0, 0, 0, 1), value=torch.nan), Activation(nodes=rows)), expected)
    block = Block.trusted(torch.tensor([0, 1, 2, 2], device=gpu.device), rows, 5, capacity=5)
    assert_close(kernels.aggregate(x, block, "mean", x, rows, F32, False)[0], expected.repeat(1, 2))


def test_the_stand_in_catches_a_read_outside_a_tensor(standin):
    x = torch.ones(4, 4)
    with pytest.raises(Exception, match="outside its tensors"):
        kernels_for(x).take(x[:2], torch.tensor([3], dtype=torch.int32))
