import torch
from torch.testing import assert_close

from sagehop.model import GraphSAGE, SAGEConv
from sagehop.model.inference import targets
from sagehop.model.lstm import LastNeighbourLSTM
from sagehop.sampler import BlockLoader
from tests.model.comparing import gradients


def in_batches(model, graph, batch_size):
    loader = BlockLoader(graph, [-1, -1], batch_size=batch_size)
    return torch.cat([model(graph.x, batch) for batch in loader])


def test_each_target_is_an_lstm_over_its_own_neighbours():
    aggregator = LastNeighbourLSTM(3, 4)
    messages = torch.randn(40, 3, requires_grad=True)
    edge_targets = torch.randint(1, 9, (40,))  # targets 0, 9 and 10 have no edge

    def last_output(sequence):
        if len(sequence) == 0:
            return torch.zeros(4)
        outputs, _ = aggregator.lstm(sequence)
        return outputs[-1]

    out = aggregator(messages, edge_targets, dim_size=11)

    expected = torch.stack([last_output(messages[edge_targets == target]) for target in range(11)])
    assert_close(out, expected)
    assert_close(gradients(out, aggregator, messages), gradients(expected, aggregator, messages))


def test_no_edges_give_zeros():
    out = LastNeighbourLSTM(3, 4)(torch.empty(0, 3), torch.empty(0, dtype=torch.long), dim_size=2)

    assert torch.equal(out, torch.zeros(2, 4))


def test_a_prediction_depends_on_neither_batch_nor_chunk_unlike_pygs(awkward, monkeypatch):
    model = GraphSAGE(9, 8, 2, 3, aggr="lstm-last").eval()
    expected = model(awkward.x, awkward)

    for batch_size, chunk_elements in ((1, 100), (7, 2000), (60, 10**6)):
        monkeypatch.setattr(targets, "CPU_CHUNK", chunk_elements)
        assert_close(in_batches(model, awkward, batch_size), expected)
        assert_close(model.inference(awkward), expected)

    pygs = GraphSAGE(9, 8, 2, 3, aggr="lstm").eval()
    pygs.load_state_dict(model.state_dict())
    assert not torch.allclose(in_batches(pygs, awkward, 30), in_batches(pygs, awkward, 60), atol=1e-3)


def test_it_is_pygs_where_all_degrees_are_equal():
    ours = SAGEConv(3, 2, "lstm-last")
    pygs = SAGEConv(3, 2, "lstm")
    pygs.load_state_dict(ours.state_dict())
    x = torch.randn(5, 3)
    edge_index = torch.stack([torch.randint(5, (20,)), torch.arange(5).repeat_interleave(4)])

    assert_close(ours(x, edge_index), pygs(x, edge_index))
