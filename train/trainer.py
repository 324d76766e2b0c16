"""A model, its optimizer and the steps that train it. Nothing here touches a file."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import torch
from torch import Tensor

from sagehop.graph import Graph, SparseRows, checks
from sagehop.model import norms, tables
from sagehop.model.head import DeferredOutputs, Head, largest
from sagehop.model.inference import infer
from sagehop.runtime import DivergedError, backends
from sagehop.runtime.cuda import devices
from sagehop.runtime.distributed.ranks import Ranks
from sagehop.runtime.hashing import Key
from sagehop.runtime.memory import pool
from sagehop.runtime.process.precision import matmul_precision
from sagehop.sampler import Batch, BlockLoader
from sagehop.sampler.pyg_lib_loader import PygLibLoader
from sagehop.train.config import Config
from sagehop.train.metrics import METRICS
from sagehop.train.objective import loss_of, meaning_of
from sagehop.train.placement import for_sampling, moved, without_features
from sagehop.train.plan import Plan, make_plan
from sagehop.train.runs.checkpoints import State
from sagehop.train.setup import new_model, resolved, validates_exactly
from sagehop.train.sweep import Sweep

REPLAYS_BETWEEN_MEETINGS = 8  # a meeting takes the host about as long as a replay takes the GPU


class Trainer:
    """Trains on `graph.train`, on the device that `config` names. Each of `ranks` takes a share of every batch.

    Attributes:
        graph: The topology, labels and split, on the device. Its features are `x`.
        x: The features in the precision of training.
        scratch: Where exact inference may put what does not fit in memory.
        stride: The steps between two meetings of the ranks.
    """

    def __init__(self, graph: Graph, config: Config, ranks: Ranks | None = None) -> None:
        self.ranks = ranks = ranks or Ranks()
        self.config = config = resolved(graph, config)
        self.meaning, self._features = meaning_of(graph), graph.x
        self.device = device = devices.choose(config.device, graph.device)
        self.model, exact = new_model(graph, config), validates_exactly(graph, config)
        self.scratch: Path | None = None
        on_gpu = backends.is_gpu(device)
        self.plan = plan = make_plan(graph, self.model, config, device, exact, ranks) if on_gpu else Plan()
        self.stride = REPLAYS_BETWEEN_MEETINGS if plan.training and not ranks.alone else 1

        self.graph = graph = without_features(graph, device, in_host=plan.placement == "host")
        mapped = not on_gpu and ranks.size > 1  # a copy for each rank would undo their sharing of the store
        halved = config.precision == "bf16" and not mapped and not isinstance(self._features, SparseRows)
        dtype = torch.bfloat16 if halved else torch.float32
        self.x = moved(self._features, device, plan.placement != "device", dtype)
        if dtype != torch.float32:
            checks.check_finite(self.x)
        norms.share(self.model.to(device), ranks)
        self._head = Head(self.model)
        self.optimizer = torch.optim.Adam(
            self.model.parameters(),
            torch.tensor(config.lr, device=device) if on_gpu else config.lr,  # a replay would keep a number for ever
            weight_decay=config.weight_decay,
            fused=True,
            capturable=plan.training is not None,
        )
        graph = graph if on_gpu else for_sampling(graph, self.x, shared=mapped)
        kind = PygLibLoader if config.sampler == "pyg-lib" else BlockLoader
        self.loader = kind(graph, config.fanouts, graph.train, config.batch_size, True, seed=config.seed)
        self._sweeps = {"train": Sweep(self.loader, ranks.part, self._learn, plan.training)}
        if plan.validation or not exact:
            fanouts, size = ([-1] * len(config.fanouts), len(graph.valid)) if exact else (config.fanouts, None)
            loader = BlockLoader(graph, fanouts, graph.valid, size or config.batch_size, seed=config.seed)
            self._sweeps["valid"] = Sweep(
                loader, ranks.part, lambda batch, _: self._head.body(self.x, batch), plan.validation
            )

    def steps(self, epoch: int, first: int = 0) -> Iterator[Tensor]:
        """Train for an epoch from its step `first`, both counted from 0, yielding each step's loss.

        That is the sum over its seeds, divided by those of a full batch. On a GPU the host does not wait.
        """
        self.model.train()
        losses = self._sweeps["train"](epoch, first)
        for number in range(first, len(self.loader)):
            with self.ranks.stepping():
                loss = next(losses)
            if not backends.is_gpu(self.device):
                self._check_loss(float(loss), epoch, number)
            yield loss

    def add_losses(self, total: float, losses: Sequence[Tensor], epoch: int, first: int = 0) -> float:
        """`total` plus the loss of each seed node, from what `steps` yielded, in an order that a resume keeps."""
        for number, loss in enumerate(torch.stack(list(losses)).tolist(), first):
            self._check_loss(loss, epoch, number)
            total += loss * self.loader.full_batch_size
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
        self._head.body.eval()
        with torch.no_grad(), self._products():
            with self._autocast():
                held = self._swept(self._sweeps["valid"]) if "valid" in self._sweeps else self._exact(nodes)
            return self.ranks.from_lead(self._score(held, nodes))  # other processors may round otherwise

    def stop(self) -> None:
        """Free what only training needs."""
        while self._sweeps:
            self._sweeps.popitem()[1].close()
        self.loader.graph = self.graph
        self.optimizer.zero_grad()
        self.optimizer.state.clear()
        if self.x.dtype != torch.float32:
            self.x = self.x.new_empty(0)
        pool.release()

    def final_scores(self) -> tuple[float, float | None]:
        """Stop training, and give the exact validation and test scores, in float32 whatever its precision was."""
        self.stop()
        if self.x.dtype != torch.float32:
            in_host = self.plan.placement != "device" or not tables.fits(self._features.nbytes, self.device)
            self.x = moved(self._features, self.device, in_host and self._features.device.type != "cuda")
        valid, test = self.graph.valid, self.graph.test
        self._head.body.eval()
        with torch.no_grad(), matmul_precision(tf32=False):
            of_valid, of_test = self._exact(torch.cat([valid, test])).split([len(valid), len(test)])
            return self._score(of_valid, valid), self._score(of_test, test) if len(test) else None

    def _exact(self, nodes: Tensor) -> Tensor:
        return infer(self._head.body, self.graph, nodes, self.x, ranks=self.ranks, scratch=self.scratch)[0]

    def _swept(self, sweep: Sweep) -> Tensor:
        """The body's output for each of the sweep's nodes, from every rank."""
        logits = torch.zeros(len(sweep.loader.nodes), self._head.body.out_channels, device=self.device)
        for number, (rows, outputs) in enumerate(zip(logits.split(sweep.loader.batch_size), sweep(0), strict=True)):
            own = rows[self.ranks.part]
            own.copy_(outputs[: len(own)])
            if (number + 1) % self.stride == 0:
                self.ranks.meet()
        return self.ranks.add_up(logits)

    def _learn(self, batch: Batch, step: Key) -> Tensor:
        """The one training step. A seed counts the same whichever batch it is in, and whichever rank has it."""
        if isinstance(step, Tensor) and self.config.norm == "batch":  # a replayed batch is not the loader's
            batch.fullness = self.loader.fullness(step)
        with self._products():
            with self._autocast():
                logits = self.model(self.x, batch, dropout_key=(self.config.seed, step))
            summed = loss_of(logits, self.graph.y[batch.seeds], batch.seeds >= 0, self.meaning)
            loss = summed / self.loader.full_batch_size
            self.optimizer.zero_grad()
            loss.backward()
        loss = loss.detach() if self.ranks.alone else self._exchange(loss.detach())
        self.optimizer.step()
        return loss

    def _exchange(self, loss: Tensor) -> Tensor:
        """Add up the ranks' gradients and losses, in one message."""
        parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        grads = [(torch.zeros_like(p) if p.grad is None else p.grad).reshape(-1) for p in parameters]
        *sums, loss = self.ranks.add_up_in_step(torch.cat([*grads, loss[None]])).split([*map(len, grads), 1])
        for parameter, grad in zip(parameters, sums, strict=True):
            parameter.grad = grad.view_as(parameter)
        return loss[0].clone()  # a view would keep the whole message for an epoch

    def _products(self) -> AbstractContextManager[None]:
        return matmul_precision(tf32=self.config.precision == "tf32" and backends.is_gpu(self.device))

    def _autocast(self) -> torch.autocast:
        enabled = self.config.precision == "bf16"
        return torch.autocast(self.device.type, torch.bfloat16, enabled, cache_enabled=False)  # a capture forbids it

    def _check_loss(self, loss: float, epoch: int, number: int) -> None:
        if not math.isfinite(loss):
            step = epoch * len(self.loader) + number
            raise self._diverged(f"The loss became {loss} in epoch {epoch + 1}, at step {step + 1}")

    def _score(self, held: Tensor, nodes: Tensor) -> float:
        """From the body's output for `nodes`."""
        outputs = self._head.outputs(held)
        bound = outputs.bound() if isinstance(outputs, DeferredOutputs) else float(largest(outputs))
        if not math.isfinite(bound):
            raise self._diverged("The model's output stopped being finite in evaluation")
        if self.meaning.task == "regression":
            outputs = self.meaning.in_users_units(outputs[:])
        return METRICS[self.config.metric][0](outputs, self.graph.y[nodes])

    def _diverged(self, event: str) -> DivergedError:
        values = self._features.values if isinstance(self._features, SparseRows) else self._features
        if len(values) and (feature := float(largest(values))) > 1e6:
            cause = f"The features reach {feature:.3g} and overflow: scale them to about 1."
        else:
            cause = f"The weights have grown too large: lower the learning rate, which is {self.config.lr:g}."
        return DivergedError(f"{event}. {cause}")
