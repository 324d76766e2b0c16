"""The peers' model and loop on a graph of several types. A peer brings its sampler.

These were tried beside each peer, on one thread, and were no faster:

- For the mean, in place of `embedding_bag`: DGL's `copy_u_mean`, torch_sparse's product, torch's CSR product, and
  a gather with `index_add_`.
- Copying the sampled nodes' features out before the first layer.
- DGL's `NodeEmbedding` with its own `SparseAdam`, in place of torch's.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from sagehop.bench.workers.protocol import Job, Work, forever
from sagehop.bench.workers.shared import adam, count_classes, descend, leave_cores_to_workers, read
from sagehop.bench.workers.typed_data import Block, Edges, EdgeType, Sampler, TypedBatch, TypedStore


class Rows(NamedTuple):
    """A layer's input for one node type: the rows `ids` of a table, or with no `ids` the table itself."""

    table: Tensor
    ids: Tensor | None = None

    def first(self, count: int) -> Tensor:
        return self.table[:count] if self.ids is None else self.table.index_select(0, self.ids[:count])

    def mean(self, edges: Edges) -> Tensor:
        indices = edges.indices if self.ids is None else self.ids.index_select(0, edges.indices)
        return nn.functional.embedding_bag(indices, self.table, edges.indptr, mode="mean", include_last_offset=True)


class TypedLayer(nn.Module):
    """A `lin_l` for each edge type and a `lin_r` for each type of target, side by side in one product for that type."""

    def __init__(self, edge_types: list[EdgeType], inputs: Mapping[str, int], outputs: int, is_timed: bool) -> None:
        super().__init__()
        self.into: dict[str, list[EdgeType]] = {}
        for edge_type in edge_types:
            self.into.setdefault(edge_type[2], []).append(edge_type)
        age_columns = 1 if is_timed else 0
        widths = {
            dst: inputs[dst] + sum(inputs[src] + age_columns for src, _, _ in incoming)
            for dst, incoming in self.into.items()
        }
        self.linears = nn.ModuleList(nn.Linear(width, outputs) for width in widths.values())

    def forward(self, h: Mapping[str, Rows], block: Block) -> dict[str, Tensor]:
        outputs = {}
        for (dst, incoming), linear in zip(self.into.items(), self.linears, strict=True):
            means = [h[edge_type[0]].mean(block[edge_type]) for edge_type in incoming]
            ages = [block[edge_type].log_age for edge_type in incoming]
            columns = [h[dst].first(len(means[0])), *means, *(age for age in ages if age is not None)]
            outputs[dst] = linear(torch.cat(columns, 1))
        return outputs


class TypedLearner:
    """A node with no features has the one feature 1, or with `job.id_embeddings` a learned row."""

    def __init__(self, job: Job, store: TypedStore) -> None:
        torch.manual_seed(job.seed)
        self.job = job
        self.labelled = store.labelled
        self.y = read(job, "y")
        self.x: dict[str, Tensor] = {}
        self.embeddings: dict[str, nn.Embedding] = {}
        for name, x in store.x.items():
            if x.size(1):
                self.x[name] = x
            elif job.id_embeddings:
                self.embeddings[name] = nn.Embedding(len(x), job.id_embeddings, sparse=True)
            else:
                self.x[name] = torch.ones(len(x), 1)

        self.layers = nn.ModuleList()
        widths = {name: x.size(1) for name, x in self.x.items()} | dict.fromkeys(self.embeddings, job.id_embeddings)
        for hop, edge_types in reversed(list(enumerate(store.needed()))):
            outputs = job.hidden if hop else count_classes(self.y)
            self.layers.append(TypedLayer(edge_types, widths, outputs, store.is_timed))
            widths = dict.fromkeys(widths, outputs)
        self.optimizer = adam(job, self.layers)
        tables = [embedding.weight for embedding in self.embeddings.values()]
        self.sparse_optimizer = torch.optim.SparseAdam(tables, job.lr) if tables else None

    def learn(self, batch: TypedBatch) -> Tensor:
        """One step. Returns the seeds' logits from before it."""
        h = {name: Rows(x, batch.nodes[name]) for name, x in self.x.items()}
        h |= {name: Rows(embedding(batch.nodes[name])) for name, embedding in self.embeddings.items()}
        *hidden_layers, last_layer = self.layers
        for layer, block in zip(hidden_layers, batch.blocks, strict=False):
            outputs = layer(h, block)
            h = {name: Rows(nn.functional.dropout(each.relu_(), self.job.dropout)) for name, each in outputs.items()}
        logits = last_layer(h, batch.blocks[-1])[self.labelled]

        descend(self.optimizer, logits, self.y[batch.rows])
        if self.sparse_optimizer:
            self.sparse_optimizer.step()
            self.sparse_optimizer.zero_grad()
        return logits.detach()


def typed_works(new_sampler: Callable[[Job, TypedStore], Sampler]) -> list[Work]:
    """A peer's steps. Whether workers pay depends on the machine, so both ways are timed."""

    def typed_step(job: Job, workers: int = 0) -> Iterator[None]:
        store = TypedStore(job)
        learner = TypedLearner(job, store)
        sample = new_sampler(job, store)
        loader = DataLoader(
            read(job, "train").numpy(),  # type: ignore[arg-type, var-annotated]  # any sequence will do
            job.batch_size,
            shuffle=True,
            num_workers=workers,
            collate_fn=lambda rows: sample(torch.tensor(rows)),
            persistent_workers=workers > 0,
        )
        yield None
        for batch in forever(loader):
            learner.learn(batch)
            yield None

    def typed_step_with_workers(job: Job) -> Iterator[None]:
        return typed_step(job, leave_cores_to_workers())

    return [typed_step, typed_step_with_workers]
