"""A tiny fixed job, run on a device and in float64 on the CPU, and where the two differ.

Both runs are made of the real `TrainingStep`. In float64 the model computes in plain torch, so none of its kernels is
compiled for the reference or shared with it.
"""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.train.answering import answers
from sagehop.train.config import Config
from sagehop.train.health.trial_graphs import SEED, TRAINING_NODES, links_graph, plain_graph, typed_graph
from sagehop.train.job import prepare
from sagehop.train.trainer import Trainer

BATCH_SIZE = 16  # three steps: one run as it is, one captured, and a short one only replayed
PLAIN_FANOUTS = (5, 5, 3)  # a GPU then activates the first layer as it writes it, and the second as it reads it
ADAM_EPSILON = 1e-2  # with the usual one, Adam would turn the rounding of a tiny gradient into a whole step

# The error's norm as a share of the reference's. In bf16 some ReLUs do switch, which moves gradients but not outputs.
OUTPUT_TOLERANCE = {"fp32": 1e-3, "bf16": 0.04}
GRADIENT_TOLERANCE = {"fp32": 1e-3, "bf16": 0.4}

Kind = Literal["plain", "typed", "links"]


@dataclass(frozen=True)
class Trial:
    """A job, and the ways to run it, named as in `Config`.

    Attributes:
        kind: A typed job has types, weights, time and learned ids. One of links hides its batches' weighted edges, and
            strikes out the negatives that are known.
    """

    precision: str = "fp32"
    placement: str = "device"
    capture: bool = True
    kind: Kind = "plain"


class Quantity(NamedTuple):
    name: str
    step: int | None  # from 1; None for exact inference
    follows_gradient: bool = False


class Difference(NamedTuple):
    quantity: Quantity
    error: float
    tolerance: float

    def __str__(self) -> str:
        where = "exact inference" if self.quantity.step is None else f"step {self.quantity.step}"
        size = f"is off by {self.error:.2%}" if np.isfinite(self.error) else "is not finite"
        return f"in {where}, {self.quantity.name} {size}, where rounding explains {self.tolerance:.2%}"


def differences(device: torch.device, trial: Trial) -> list[Difference]:
    """What differs from the reference by more than rounding, in the order of its computation."""
    with torch.inference_mode(False), torch.enable_grad():
        expected = reference(trial.kind)
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            found = _observe(_trainer(device.type, trial))
    beyond_rounding = []
    for quantity, value in expected.items():
        tolerance = (GRADIENT_TOLERANCE if quantity.follows_gradient else OUTPUT_TOLERANCE)[trial.precision]
        error = float((found[quantity] - value).norm() / value.norm())
        if not error <= tolerance:  # NaN too
            beyond_rounding.append(Difference(quantity, error, tolerance))
    return beyond_rounding


def reference(kind: Kind) -> dict[Quantity, Tensor]:
    """What the job gives in float64 on the CPU."""
    with torch.device("cpu"):
        return _observe(_trainer("cpu", Trial(kind=kind), torch.float64))


def _trainer(device: str, trial: Trial, dtype: torch.dtype | None = None) -> Trainer:
    config = Config(
        fanouts=(5, 5),
        hidden=32,
        batch_size=BATCH_SIZE,
        lr=0.1,
        validation="sampled",
        device=device,
        precision=trial.precision,
        placement=trial.placement,
        capture=trial.capture,
    )
    job = prepare(*_graph_and_settings(trial.kind, config))
    job.model.to(dtype=dtype)
    trainer = Trainer(job, dtype=dtype)
    trainer.optimizer.param_groups[0]["eps"] = ADAM_EPSILON
    return trainer


def _graph_and_settings(kind: Kind, config: Config) -> tuple[Graph, Config]:
    match kind:
        case "plain":
            return plain_graph(), replace(config, fanouts=PLAIN_FANOUTS)
        case "typed":
            typed = replace(config, id_embeddings=8, degree=True, edge_fanouts="rates=3,3", neighbours="uniform")
            return typed_graph(), typed
        case "links":
            return links_graph(), replace(config, task="links", epoch_size=TRAINING_NODES, negatives=12, degree=True)


def _observe(trainer: Trainer) -> dict[Quantity, Tensor]:
    """Each step starts from fixed weights of its own, so that one step's rounding does not grow in the next."""
    observed: dict[Quantity, Tensor] = {}
    random = np.random.RandomState(SEED)
    precision = trainer.step.precision
    steps = trainer.steps(0)
    try:
        for step in range(1, len(trainer.loader) + 1):
            before = _draw_weights(trainer.model, random)
            with torch.autocast(precision.device.type, enabled=False):  # the program may have turned it on
                observed[Quantity("the loss", step)] = _copy(next(steps))
            for name, weight in trainer.model.state_dict(keep_vars=True).items():
                if weight.requires_grad:  # learned rows keep no gradient
                    observed[Quantity(f"the gradient of {name}", step, True)] = _copy(weight.grad)
                observed[Quantity(f"the update of {name}", step, True)] = _copy(weight) - before[name]
        _draw_weights(trainer.model, random)
        graph, features = trainer.step.graph, trainer.step.features
        with torch.no_grad(), precision.products(), precision.autocast():
            network = trainer.model.eval().network(features)
            rows = graph.train[:BATCH_SIZE] if graph.is_timed else None
            outputs = answers(network, graph, rows, features, trainer.job.batching)
        observed[Quantity("the output", None)] = _copy(outputs)
    finally:
        trainer.close()
    return observed


def _draw_weights(model: torch.nn.Module, random: np.random.RandomState) -> dict[str, Tensor]:
    """In place, as a replay reads the same memory each time."""
    weights = {
        name: torch.from_numpy(random.normal(scale=0.2, size=weight.shape).astype(np.float32))
        for name, weight in model.state_dict().items()
    }
    model.load_state_dict(weights)
    return weights


def _copy(tensor: Tensor | None) -> Tensor:
    assert tensor is not None
    return tensor.detach().to("cpu", torch.float64, copy=True)
