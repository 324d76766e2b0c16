"""Every kind of `Table` is the same matrix to its callers."""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from sagehop.graph import SparseRows
from sagehop.model.kernels import Activation, plain
from sagehop.model.tables import DenseTable, PinnedTable, SparseTable, SpilledTable

ROWS = 23
WIDTH = 40  # on disk, two whole strips and a narrower one
FEATURE_KINDS = ["dense", "sparse", "sparse selection", "pinned"]
KINDS = [*FEATURE_KINDS, "spilled"]

every_kind = pytest.mark.parametrize("table", KINDS, indirect=True)
every_kind_of_features = pytest.mark.parametrize("table", FEATURE_KINDS, indirect=True)


@pytest.fixture
def matrix():
    values = torch.where(torch.rand(ROWS, WIDTH) < 0.3, torch.randn(ROWS, WIDTH), 0)
    values[4] = 0
    return values


@pytest.fixture
def table(request, matrix):
    """`matrix` as a table of one kind."""
    match request.param:
        case "dense":
            return DenseTable(matrix.clone())
        case "sparse":
            return SparseTable(SparseRows.from_matrix(matrix))
        case "sparse selection":
            larger = torch.cat([torch.randn(5, WIDTH), matrix])
            order = torch.randperm(len(larger))
            places_of_the_matrix = order.argsort()[5:].int()
            return SparseTable(SparseRows.from_matrix(larger[order])).take(places_of_the_matrix)
        case "pinned":
            pinned = DenseTable(matrix).placed(request.getfixturevalue("gpu").device, in_host=True)
            assert isinstance(pinned, PinnedTable)
            return pinned
        case "spilled":
            spilled = SpilledTable(Path.cwd(), ROWS, matrix, strip_bytes=0)
            spilled.write(slice(0, 10), matrix[:10])
            spilled.write(slice(10, ROWS), matrix[10:])
            return spilled


def row_numbers(rows, table):
    return torch.tensor(rows, dtype=torch.int32, device=table.device)


def assert_holds(table, expected):
    assert table.shape == expected.shape
    assert (len(table), table.width, table.dtype) == (*expected.shape, expected.dtype)
    assert torch.equal(table.dense().cpu(), expected)


@every_kind
def test_it_is_the_matrix(table, matrix):
    assert_holds(table, matrix)


@every_kind
def test_it_takes_rows_in_any_order_with_repeats(table, matrix):
    for rows in ([22, 4, 0, 22, 7], [4], []):
        assert_holds(table.take(row_numbers(rows, table)), matrix[rows])


@every_kind
def test_rows_can_be_taken_from_taken_rows(table, matrix):
    taken = table.take(row_numbers([22, 4, 0, 7], table))

    assert_holds(taken.take(row_numbers([3, 0, 3], table)), matrix[[7, 22, 7]])


@every_kind
def test_a_run_is_a_slice(table, matrix):
    for start, stop in ((0, 5), (3, 11), (20, 99), (6, 6)):
        assert_holds(table.run(start, stop), matrix[start:stop])


@every_kind
def test_its_runs_hold_every_row_once_and_keep_to_their_size(table, matrix):
    elements = 300

    runs = [run.dense().cpu() for run in table.runs(elements)]

    assert torch.equal(torch.cat(runs), matrix)
    assert max(run.numel() for run in runs) <= elements


@every_kind
def test_no_rows_make_one_empty_run(table, matrix):
    (run,) = table.take(row_numbers([], table)).runs(300)

    assert_holds(run, matrix[:0])


@every_kind
def test_its_strips_hold_every_column_once(table, matrix):
    strips = [strip.cpu().clone() for strip in table.strips(most_bytes=0)]  # a strip may overwrite the one before

    assert torch.equal(torch.cat(strips, dim=1), matrix)
    assert len(strips) == 3


@every_kind
def test_it_locates_its_rows_for_a_kernel(table, matrix):
    def read(located):
        return (located.tensor if located.rows is None else located.tensor[located.rows]).cpu()

    assert torch.equal(read(table.locate(row_numbers([9, 4, 9], table))), matrix[[9, 4, 9]])
    assert torch.equal(read(table.locate(None)), matrix)


@every_kind
def test_its_product_and_the_weights_gradient_are_torchs(table, matrix):
    weight = torch.randn(7, WIDTH, requires_grad=True)
    grad = torch.randn(ROWS, 7)

    out = table.linear(weight.to(table.device)).cpu()

    expected = matrix @ weight.T
    assert_close(out, expected)
    assert_close(torch.autograd.grad(out, weight, grad), torch.autograd.grad(expected, weight, grad))


@every_kind
def test_its_product_follows_autocast(table, matrix):
    weight = torch.randn(7, WIDTH)

    with torch.autocast(table.device.type, torch.bfloat16):
        out = table.linear(weight.to(table.device))

    assert out.dtype == torch.bfloat16
    assert_close(out.float().cpu(), matrix @ weight.T, atol=0.1, rtol=0.02)


@every_kind_of_features
def test_normalizing_divides_each_row_by_its_l1_norm(table, matrix):
    assert_close(table.normalized().dense().cpu(), torch.nn.functional.normalize(matrix, p=1))


@every_kind_of_features
def test_dropout_has_one_mask_for_every_kind(table, matrix):
    nodes = torch.randperm(100)[:ROWS].int()
    dropout = Activation(0.4, key=5, nodes=nodes, relu=False)

    dropped = table.dropped(Activation(0.4, key=5, nodes=nodes.to(table.device), relu=False))

    assert_close(dropped.dense().cpu(), plain.activate(matrix, dropout))
