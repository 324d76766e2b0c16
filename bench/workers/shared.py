"""The plain torch that a user of any of the libraries writes."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from sagehop.bench.workers.protocol import Job
from sagehop.train import Config

LINK_BATCHES = 1000  # whose edges are drawn ahead
NORMS = {"none": nn.Identity, "layer": nn.LayerNorm, "batch": nn.BatchNorm1d}

LayerGraph = TypeVar("LayerGraph")  # what one layer runs on, in a library's own form
Apply = Callable[[nn.Module, Tensor, LayerGraph], Tensor]  # calls a layer on its input and its graph


def read(job: Job, name: str) -> Tensor:
    """One array of the store, on the job's device. It is in torch's memory, which unlike NumPy's is aligned."""
    path = f"{job.store}/{name}.npy"
    mapped = np.load(path, mmap_mode="c")
    tensor = torch.empty_like(torch.from_numpy(mapped))
    with open(path, "rb") as file:
        file.seek(mapped.offset)
        file.readinto(tensor.numpy().reshape(-1).data)
    return tensor.to(job.device)


class Learner:
    """Features, labels, a stack of layers and Adam. In bf16 the features are stored so, under autocast."""

    dropout: Callable[..., Tensor] = staticmethod(nn.functional.dropout)

    def __init__(
        self, job: Job, x: Tensor, y: Tensor, layer: Callable[[int, int], nn.Module], seed: int | None = None
    ) -> None:
        torch.manual_seed(job.seed if seed is None else seed)
        if job.normalize_features:
            x = nn.functional.normalize(x, p=1)
        self.job = job
        self.x = x.bfloat16() if job.precision == "bf16" else x
        self.y = y
        hidden_widths = [job.hidden] * (len(job.fanouts) - 1)
        widths = [x.size(1), *hidden_widths, job.hidden if job.task == "links" else count_classes(y)]
        layers = [layer(inputs, outputs) for inputs, outputs in itertools.pairwise(widths)]
        self.layers = nn.ModuleList(layers).to(job.device)
        self.norms = nn.ModuleList([NORMS[job.norm](width) for width in hidden_widths]).to(job.device)
        self.optimizer = adam(job, nn.ModuleList([self.layers, self.norms]))

    def forward(self, h: Tensor, apply: Apply[LayerGraph], graphs: Iterable[LayerGraph]) -> Tensor:
        """`apply(layer, h, graph)` for each layer, with ReLU between, and dropout if gradients are on."""
        training = torch.is_grad_enabled()
        if self.job.input_dropout:
            h = self.dropout(h, self.job.input_dropout, training)
        with autocast(self.job):
            for index, (layer, graph) in enumerate(zip(self.layers, graphs, strict=False)):
                h = apply(layer, h, graph)
                if index < len(self.layers) - 1:
                    h = self.dropout(self.norms[index](h).relu_(), self.job.dropout, training)
        return h

    def learn(self, logits: Tensor, nodes: Tensor) -> None:
        descend(self.optimizer, logits, self.y[nodes])

    def learn_links(self, outputs: Tensor, places: Tensor) -> None:
        """`places` are rows of `outputs`: each edge's source, then each edge's target, and then the negatives."""
        logits = link_logits(outputs, places, self.job)
        descend(self.optimizer, logits, places.new_zeros(len(logits)))

    def full_batch_epoch(self, apply: Apply[LayerGraph], graphs: Iterable[LayerGraph], train: Tensor) -> Tensor:
        """One step on the whole graph, then every node's output."""
        self.learn(self.forward(self.x, apply, graphs)[train], train)
        with torch.no_grad():
            return self.forward(self.x, apply, graphs)

    def accuracy(self, logits: Tensor, nodes: Tensor) -> float:
        right = logits.argmax(1)[nodes] == self.y[nodes]
        return float(right.double().mean())


def random_edges(indptr: Tensor, indices: Tensor, count: int) -> Tensor:
    """(2, count) sources and targets. Drawing them spares a peer a list of all the edges, and its shuffle."""
    positions = torch.randint(len(indices), (count,))
    return torch.stack([indices[positions], torch.searchsorted(indptr, positions, right=True) - 1])


def link_logits(outputs: Tensor, places: Tensor, job: Job) -> Tensor:
    """For each edge, its source's cosine with its target and then with every negative, over the temperature."""
    embeddings = nn.functional.normalize(outputs.float()).index_select(0, places)
    src, dst, negatives = embeddings.split([job.batch_size, job.batch_size, job.negatives])
    return torch.cat([(src * dst).sum(1, keepdim=True), src @ negatives.T], dim=1) / job.temperature


def leave_cores_to_workers() -> int:
    """Half of the cores are to sample, and the rest to learn. Returns the number of workers."""
    cores = torch.get_num_threads()
    workers = max(1, cores // 2)
    torch.set_num_threads(max(1, cores - workers))
    return workers


def count_classes(y: Tensor) -> int:
    return int(y.max()) + 1


def aggregator(job: Job) -> Mapping[str, object]:
    """The arguments of PyG's `SAGEConv`, and of ours."""
    return Config(aggr=job.aggr).aggregator()


def new_model(kind: Callable[..., nn.Module], job: Job, inputs: int, outputs: int) -> nn.Module:
    """A model of the class `kind`, which is PyG's `GraphSAGE` or ours."""
    options = {"norm": None if job.norm == "none" else f"{job.norm}_norm", **aggregator(job)}
    if job.norm == "layer":
        options["norm_kwargs"] = {"mode": "node"}
    return kind(inputs, job.hidden, len(job.fanouts), outputs, job.dropout, **options).to(job.device)


def adam(job: Job, model: nn.Module) -> torch.optim.Adam:
    fused = torch.__version__ >= "2.4"  # the first release to have it on the CPU
    return torch.optim.Adam(model.parameters(), job.lr, weight_decay=job.weight_decay, fused=fused)


def autocast(job: Job) -> torch.autocast:
    return torch.autocast(job.device, torch.bfloat16, enabled=job.precision == "bf16")


def descend(optimizer: torch.optim.Optimizer, logits: Tensor, y: Tensor) -> None:
    optimizer.zero_grad()
    nn.functional.cross_entropy(logits.float(), y).backward()
    optimizer.step()
