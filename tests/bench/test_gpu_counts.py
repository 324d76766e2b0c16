from sagehop.bench.gpu_counts import operations
from sagehop.train import Config
from tests.jobs import trainer_for


def test_a_step_of_three_layers_keeps_to_its_count_of_operations(small):
    names = [
        each.name for each in operations(trainer_for(small, Config(batch_size=16, precision="bf16", device="cpu")))
    ]

    assert len(names) <= 55
    assert names.count("aten.mm") == 8  # each layer forward, and backward for its weights and any input that learns


def test_a_product_moves_its_operands_and_a_gather_only_the_rows_that_it_reads(small):
    seeds, fanout, features, classes = 16, 3, small.num_features, small.num_classes
    config = Config(fanouts=(fanout,), batch_size=seeds, device="cpu")

    moved = {each.name: each.moved for each in reversed(operations(trainer_for(small, config)))}  # the first of a name

    operands = seeds * 2 * features
    assert moved["aten.mm"] == 4 * (operands + 2 * features * classes + seeds * classes)
    rows_read = seeds * (fanout + 1)
    assert moved["_forward"] == 4 * (rows_read * features + operands) + 4 * rows_read + 8 * (seeds + 1)
