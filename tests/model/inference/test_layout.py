"""Which of inference's tables go to disk."""

from hypothesis import given
from hypothesis import strategies as st

from sagehop.model.inference.layout import OnDisk, TableBytes, lay_out

COLUMN = 24_490_290 * 4  # the bytes of one float32 for each node, in ten times ogbn-products
FEATURES = 100 * COLUMN
LAYERS = [
    TableBytes(messages=0, aggregates=100 * COLUMN, outputs=(256 * COLUMN,)),
    TableBytes(messages=0, aggregates=256 * COLUMN, outputs=(47 * COLUMN, 47 * COLUMN)),
    TableBytes(messages=0, aggregates=47 * COLUMN, outputs=(47 * COLUMN,)),
]


def with_outputs_on_disk(*outputs):
    return OnDisk(messages=False, outputs=outputs)


def test_ten_times_products_stays_in_40_gb_of_memory():
    layout = lay_out(LAYERS, 40e9, FEATURES)

    assert layout.layers == [
        with_outputs_on_disk(False),
        with_outputs_on_disk(False, False),
        with_outputs_on_disk(False),
    ]
    assert layout.memory == 356 * COLUMN
    assert layout.disk == 0


def test_ten_times_products_spills_from_13_gb_of_memory():
    layout = lay_out(LAYERS, 13e9, FEATURES)

    assert layout.layers == [with_outputs_on_disk(True), with_outputs_on_disk(False, True), with_outputs_on_disk(False)]
    assert layout.memory == 100 * COLUMN
    assert layout.disk == 559 * COLUMN


@given(
    sizes=st.lists(st.tuples(st.integers(0, 9), st.integers(1, 9)), min_size=1, max_size=4), budget=st.integers(0, 30)
)
def test_a_layout_keeps_within_its_budget_and_spills_nothing_needlessly(sizes, budget):
    layers = [TableBytes(messages, aggregates=1, outputs=(output,)) for messages, output in sizes]
    (result_bytes,) = layers[-1].outputs
    allowed = max(budget, result_bytes)  # the result is in memory whatever the budget
    everything_fits = lay_out(layers, 99).memory <= allowed

    layout = lay_out(layers, budget)

    assert layout.memory <= allowed
    assert not any(layout.layers[-1].outputs)
    assert (layout.disk == 0) == everything_fits
