"""A model, its optimizer and the steps that train it. Nothing here touches a file."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from sagehop.graph import Graph, checks
from sagehop.model import GraphSAGE
from sagehop.runtime import DivergedError, InputError
from sagehop.sampler import BlockLoader
from sagehop.train.config import Config
from sagehop.train.metrics import METRICS, check_metric

EXACT_VALIDATION_EDGES = 5_000_000


class Trainer:
    """Trains on `graph.train`, on the device that `config` names."""

    def __init__(self, graph: Graph, config: Config) -> None:
        _check_trainable(graph, config)
        self.config = config
        self.graph = graph = graph.to(_device(config.device))
        self.x = graph.x
        if config.precision == "bf16":
            self.x = graph.x.bfloat16()
            checks.check_finite(self.x)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(config.seed)
            self.model = GraphSAGE(
                graph.num_features,
                config.hidden,
                len(config.fanouts),
                graph.num_classes,
                config.dropout,
                normalize_features=config.normalize_features,
                input_dropout=config.input_dropout,
                norm=None if config.norm == "none" else config.norm,
                residual=config.residual,
                aggr=config.aggr,
            ).to(graph.device)
        self.optimizer = torch.optim.Adam(
            self.model.parameters(), config.lr, weight_decay=config.weight_decay, fused=True
        )
        self.loader = self._loader(graph.train, shuffle=True)
        small = graph.num_edges <= EXACT_VALIDATION_EDGES or -1 in config.fanouts
        self.validates_exactly = small if config.validation == "auto" else config.validation == "exact"

    def steps(self, epoch: int) -> Iterator[tuple[float, int]]:
        """Train for one epoch, counted from 0, yielding each step's mean loss and number of seed nodes."""
        self.model.train()
        self.loader.set_epoch(epoch)
        for step, batch in enumerate(self.loader, epoch * len(self.loader)):
            with self._autocast():
                logits = self.model(self.x, batch, dropout_key=(self.config.seed, step))
            loss = cross_entropy(logits.float(), self.graph.y[batch.seeds])
            if not math.isfinite(value := loss.item()):
                raise self._diverged(f"The loss became {value} in epoch {epoch + 1}, at step {step + 1}")
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            yield value, len(batch.seeds)

    def validate(self) -> float:
        """The validation score that picks the best epoch. A sampled one sees the same samples each time."""
        nodes = self.graph.valid
        self.model.eval()
        with torch.no_grad(), self._autocast():
            if self.validates_exactly:
                return self._score(self.model.inference(self.graph, nodes, x=self.x), nodes)
            loader = self._loader(nodes, shuffle=False)
            return self._score(torch.cat([self.model(self.x, batch) for batch in loader]), nodes)

    def final_scores(self) -> tuple[float, float | None]:
        """The exact validation and test scores, in float32 whatever the precision of training."""
        valid, test = self.graph.valid, self.graph.test
        logits = self.model.inference(self.graph, torch.cat([valid, test]))
        return self._score(logits[: len(valid)], valid), self._score(logits[len(valid) :], test) if len(test) else None

    def _loader(self, nodes: Tensor, *, shuffle: bool) -> BlockLoader:
        config = self.config
        return BlockLoader(self.graph, config.fanouts, nodes, config.batch_size, shuffle, seed=config.seed)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.graph.device.type, torch.bfloat16, enabled=self.config.precision == "bf16")

    def _score(self, logits: Tensor, nodes: Tensor) -> float:
        if not _largest(logits) < math.inf:
            raise self._diverged("The model's output stopped being finite in evaluation")
        return METRICS[self.config.metric](logits, self.graph.y[nodes])

    def _diverged(self, event: str) -> DivergedError:
        feature = _largest(self.graph.x)
        if feature > 1e6:
            cause = f"The features reach {feature:.3g} and overflow: scale them to about 1."
        else:
            weight = _largest(torch.cat([parameter.detach().flatten() for parameter in self.model.parameters()]))
            cause = f"The weights reached {weight:.3g}: lower the learning rate, which is {self.config.lr:g}."
        return DivergedError(f"{event}. {cause}")


def _largest(values: Tensor) -> float:
    """The largest magnitude, or NaN if there is one."""
    return float(torch.stack(torch.aminmax(values)).abs().max())


def _device(name: str) -> str:
    if name == "cuda" and not torch.cuda.is_available():
        reason = "sees no GPU" if torch.version.cuda else "is a CPU build"
        raise InputError(f"The device cuda was asked for, but torch {torch.__version__} {reason}.")
    return "cuda" if name != "cpu" and torch.cuda.is_available() else "cpu"


def _check_trainable(graph: Graph, config: Config) -> None:
    if not isinstance(graph, Graph):
        raise InputError(f"Training needs a Graph, not {type(graph).__name__}. See Graph.from_pyg and load_dataset.")
    graph.check()
    if graph.num_features == 0:
        raise InputError("The graph has no features (x), and training needs them.")
    for name, nodes in (("train", graph.train), ("valid", graph.valid)):
        if len(nodes) == 0:
            raise InputError(f"The {name} split is empty, and training needs it.")
    if graph.num_classes < 2:
        raise InputError("Every label is 0, and training needs at least two classes.")
    check_metric(config.metric, graph)
