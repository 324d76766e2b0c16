"""A model, its optimizer and the steps that train it. Nothing here touches a file."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from sagehop.graph import Graph, checks
from sagehop.model import GraphSAGE, tables
from sagehop.runtime import DivergedError, InputError, backends, cards, pool
from sagehop.runtime.hashing import Key
from sagehop.sampler import Batch, BlockLoader
from sagehop.sampler.pyg_lib_loader import PygLibLoader
from sagehop.train.checkpoints import State
from sagehop.train.config import Config
from sagehop.train.metrics import METRICS, choose_metric
from sagehop.train.objective import loss_of, meaning_of
from sagehop.train.placement import moved, without_features
from sagehop.train.plan import Plan, make_plan
from sagehop.train.sweep import Sweep, sweep

EXACT_VALIDATION_EDGES = 5_000_000


class Trainer:
    """Trains on `graph.train`, on the device that `config` names.

    Attributes:
        graph: The topology, labels and split, on the device. Its features are `x`.
        x: The features in the precision of training.
    """

    def __init__(self, graph: Graph, config: Config) -> None:
        _check_trainable(graph)
        self.config = config = dataclasses.replace(config, metric=choose_metric(config.metric, graph))
        self.meaning, self._features = meaning_of(graph), graph.x
        self.device = device = cards.choose(config.device, graph.device)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(config.seed)
            self.model = GraphSAGE(
                graph.num_features,
                config.hidden,
                len(config.fanouts),
                graph.num_outputs,
                config.dropout,
                normalize_features=config.normalize_features,
                input_dropout=config.input_dropout,
                norm=None if config.norm == "none" else config.norm,
                residual=config.residual,
                **config.aggregator(),
            )
        small = graph.num_edges <= EXACT_VALIDATION_EDGES or -1 in config.fanouts
        exact = small if config.validation == "auto" else config.validation == "exact"
        on_gpu = backends.is_gpu(device)
        self.plan = plan = make_plan(graph, self.model, config, device, exact) if on_gpu else Plan()

        self.graph = graph = without_features(graph, device, in_host=plan.placement == "host")
        dtype = torch.bfloat16 if config.precision == "bf16" else torch.float32
        self.x = moved(self._features, device, plan.placement != "device", dtype)
        if dtype != torch.float32:
            checks.check_finite(self.x)
        self.model.to(device)
        self.optimizer = torch.optim.Adam(
            self.model.parameters(),
            torch.tensor(config.lr, device=device) if on_gpu else config.lr,  # a replay would keep a number for ever
            weight_decay=config.weight_decay,
            fused=True,
            capturable=plan.training is not None,
        )
        kind = PygLibLoader if config.sampler == "pyg-lib" else BlockLoader
        self.loader = kind(graph, config.fanouts, graph.train, config.batch_size, True, seed=config.seed)
        self._sweeps: dict[str, Sweep] = {"train": sweep(self.loader, self._learn, plan.training)}
        if plan.validation or not exact:
            fanouts, size = ([-1] * len(config.fanouts), len(graph.valid)) if exact else (config.fanouts, None)
            loader = BlockLoader(graph, fanouts, graph.valid, size or config.batch_size, seed=config.seed)
            self._sweeps["valid"] = sweep(loader, lambda batch, _: self.model(self.x, batch), plan.validation)

    def steps(self, epoch: int, first: int = 0) -> Iterator[Tensor]:
        """Train for an epoch from its step `first`, both counted from 0, yielding each step's mean loss.

        On a GPU the host does not wait.
        """
        self.model.train()
        for number, loss in enumerate(self._sweeps["train"](epoch, first), first):
            if not backends.is_gpu(self.device):
                self._check_loss(float(loss), epoch, number)
            yield loss

    def add_losses(self, total: float, losses: Sequence[Tensor], epoch: int, first: int = 0) -> float:
        """`total` plus the loss of each seed node, from what `steps` yielded, in an order that a resume keeps."""
        size, count = self.config.batch_size, len(self.graph.train)
        for number, loss in enumerate(torch.stack(list(losses)).tolist(), first):
            self._check_loss(loss, epoch, number)
            total += loss * min(size, count - number * size)
        return total

    def state(self) -> State:
        """The model's and the optimizer's tensors, by the parameters' names."""
        named = {name: self.optimizer.state.get(parameter, {}) for name, parameter in self.model.named_parameters()}
        adam = {f"{name}/{key}": tensor for name, moments in named.items() for key, tensor in moments.items()}
        return {"model": self.model.state_dict(), "adam": adam}

    def restore(self, state: State) -> None:
        """Before the first step, as a captured one would keep the optimizer's old tensors."""
        self.model.load_state_dict(state["model"])
        places = {name: place for place, (name, _) in enumerate(self.model.named_parameters())}
        moments: dict[int, dict[str, Tensor]] = {}
        for key, tensor in state["adam"].items():
            name, moment = key.split("/")
            moments.setdefault(places[name], {})[moment] = tensor
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})

    def validate(self) -> float:
        """The validation score that picks the best epoch. A sampled one sees the same samples each time."""
        nodes = self.graph.valid
        self.model.eval()
        with torch.no_grad(), self._products(), self._autocast():
            if "valid" in self._sweeps:
                return self._score(torch.cat(list(self._sweeps["valid"](0, 0)))[: len(nodes)], nodes)
            return self._score(self.model.inference(self.graph, nodes, x=self.x), nodes)

    def stop(self) -> None:
        """Free what only training needs."""
        self._sweeps.clear()
        self.optimizer.zero_grad()
        if self.x.dtype != torch.float32:
            self.x = self.x.new_empty(0)
        pool.release()

    def final_scores(self) -> tuple[float, float | None]:
        """Stop training, and give the exact validation and test scores, in float32 whatever its precision was."""
        self.stop()
        if self.x.dtype != torch.float32:
            in_host = self.plan.placement != "device" or not tables.fits(self._features.nbytes, self.device)
            self.x = moved(self._features, self.device, in_host and not self._features.is_cuda)
        valid, test = self.graph.valid, self.graph.test
        with cards.products(tf32=False):
            logits = self.model.inference(self.graph, torch.cat([valid, test]), x=self.x)
        return self._score(logits[: len(valid)], valid), self._score(logits[len(valid) :], test) if len(test) else None

    def _learn(self, batch: Batch, step: Key) -> Tensor:
        """The one training step."""
        with self._products():
            with self._autocast():
                logits = self.model(self.x, batch, dropout_key=(self.config.seed, step))
            loss = loss_of(logits, self.graph.y[batch.seeds], batch.seeds >= 0, self.meaning)
            self.optimizer.zero_grad()
            loss.backward()
        self.optimizer.step()
        return loss.detach()

    def _products(self) -> AbstractContextManager[None]:
        return cards.products(tf32=self.config.precision == "tf32" and backends.is_gpu(self.device))

    def _autocast(self) -> torch.autocast:
        enabled = self.config.precision == "bf16"
        return torch.autocast(self.device.type, torch.bfloat16, enabled, cache_enabled=False)  # a capture forbids it

    def _check_loss(self, loss: float, epoch: int, number: int) -> None:
        if not math.isfinite(loss):
            step = epoch * len(self.loader) + number
            raise self._diverged(f"The loss became {loss} in epoch {epoch + 1}, at step {step + 1}")

    def _score(self, logits: Tensor, nodes: Tensor) -> float:
        if not _largest(logits) < math.inf:
            raise self._diverged("The model's output stopped being finite in evaluation")
        return METRICS[self.config.metric][0](self.meaning.in_users_units(logits), self.graph.y[nodes])

    def _diverged(self, event: str) -> DivergedError:
        if (feature := _largest(self._features)) > 1e6:
            cause = f"The features reach {feature:.3g} and overflow: scale them to about 1."
        else:
            cause = f"The weights have grown too large: lower the learning rate, which is {self.config.lr:g}."
        return DivergedError(f"{event}. {cause}")


def _largest(values: Tensor) -> float:
    """The largest magnitude, or NaN if there is one."""
    return float(torch.stack(torch.aminmax(values)).abs().max())


def _check_trainable(graph: Graph) -> None:
    if not isinstance(graph, Graph):
        raise InputError(f"Training needs a Graph, not {type(graph).__name__}. See Graph.from_pyg and load_dataset.")
    graph.check()
    if graph.num_features == 0:
        raise InputError("The graph has no features (x), and training needs them.")
    for name, nodes in (("train", graph.train), ("valid", graph.valid)):
        if len(nodes) == 0:
            raise InputError(f"The {name} split is empty, and training needs it.")
    if graph.num_classes < 2 and graph.task == "multi-class":
        raise InputError("Every label is 0, and training needs at least two classes.")
