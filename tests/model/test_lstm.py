import torch
from torch.testing import assert_close

from sagehop.model import GraphSAGE, SAGEConv
from sagehop.model.inference import targets
from sagehop.model.lstm import LastNeighbourLSTM
from sagehop.sampler import BlockLoader


def test_each_target_is_an_lstm_over_its_own_neighbours():
    aggregator, x, index = LastNeighbourLSTM(3, 4), torch.randn(40, 3, requires_grad=True), torch.randint(1, 9, (40,))
    rows = [x[index == target] for target in range(11)]
    expected = torch.stack([aggregator.lstm(row)[0][-1] if len(row) else torch.zeros(4) for row in rows])
    out, leaves = aggregator(x, index, dim_size=11), [x, *aggregator.parameters()]
    assert_close(out, expected)
    assert_close(*(torch.autograd.grad(result.sin().sum(), leaves) for result in (out, expected)))
    assert not aggregator(x[:0], index[:0], dim_size=2).any()


def test_a_prediction_depends_on_neither_batch_nor_chunk(awkward, monkeypatch):
    def batched(model, size):
        return torch.cat([model(awkward.x, batch) for batch in BlockLoader(awkward, [-1, -1], batch_size=size)])

    model = GraphSAGE(9, 8, 2, 3, aggr="lstm-last").eval()
    expected = model(awkward.x, awkward)
    for size, elements in ((1, 100), (7, 2000), (60, 10**6)):
        monkeypatch.setattr(targets, "CPU_CHUNK", elements)
        assert_close([batched(model, size), model.inference(awkward)], [expected] * 2)

    pygs = GraphSAGE(9, 8, 2, 3, aggr="lstm").eval()
    pygs.load_state_dict(model.state_dict())
    assert not torch.allclose(batched(pygs, 30), batched(pygs, 60), atol=1e-3)


def test_it_is_pygs_where_all_degrees_are_equal():
    ours, pygs = SAGEConv(3, 2, "lstm-last"), SAGEConv(3, 2, "lstm")
    pygs.load_state_dict(ours.state_dict())
    x, edge_index = torch.randn(5, 3), torch.stack([torch.randint(5, (20,)), torch.arange(20) // 4])
    assert_close(ours(x, edge_index), pygs(x, edge_index))
