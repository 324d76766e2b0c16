"""A tiny fixed job, run on a device and in float64 on the CPU, and where the two differ.

Both runs are made of the real `TrainingStep`. In float64 the model computes in plain torch, so none of its kernels is
compiled for the reference or shared with it.
"""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.train.config import Config
from sagehop.train.job import prepare
from sagehop.train.trainer import Trainer

NODES, FEATURES, CLASSES = 150, 20, 5
HUB_DEGREE = 300  # a GPU reduces a row this long in parts
BATCH_SIZE, TRAINING_NODES = 16, 41  # three steps: one run as it is, one captured, and a short one only replayed
SEED = 5  # keeps every ReLU's input clear of zero, where float32's rounding could switch a gradient off
ADAM_EPSILON = 1e-2  # with the usual one, Adam would turn the rounding of a tiny gradient into a whole step

# The error's norm as a share of the reference's. In bf16 some ReLUs do switch, which moves gradients but not outputs.
OUTPUT_TOLERANCE = {"fp32": 1e-3, "bf16": 0.04}
GRADIENT_TOLERANCE = {"fp32": 1e-3, "bf16": 0.4}


@dataclass(frozen=True)
class Trial:
    """The ways to run the job, named as in `Config`."""

    precision: str = "fp32"
    placement: str = "device"
    capture: bool = True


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
        expected = reference()
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            found = _observe(_trainer(device.type, trial))
    beyond_rounding = []
    for quantity, value in expected.items():
        tolerance = (GRADIENT_TOLERANCE if quantity.follows_gradient else OUTPUT_TOLERANCE)[trial.precision]
        error = float((found[quantity] - value).norm() / value.norm())
        if not error <= tolerance:  # NaN too
            beyond_rounding.append(Difference(quantity, error, tolerance))
    return beyond_rounding


def reference() -> dict[Quantity, Tensor]:
    """What the job gives in float64 on the CPU."""
    with torch.device("cpu"):
        trainer = _trainer("cpu", Trial(), torch.float64)
        trainer.model.double()
        return _observe(trainer)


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
    trainer = Trainer(prepare(_graph(), config), dtype=dtype)
    trainer.optimizer.param_groups[0]["eps"] = ADAM_EPSILON
    return trainer


def _graph() -> Graph:
    """Degrees from 0 to above the fanout, and one hub."""
    random = np.random.RandomState(SEED)  # NumPy never changes this generator's numbers
    degrees = random.randint(10, size=NODES)
    degrees[0] = HUB_DEGREE
    with torch.device("cpu"):
        return Graph.from_csr(
            np.append(0, degrees.cumsum()),
            random.randint(NODES, size=degrees.sum()),
            x=random.normal(size=(NODES, FEATURES)).astype(np.float32),
            y=np.arange(NODES) % CLASSES,
            train=np.arange(TRAINING_NODES),
            valid=np.arange(TRAINING_NODES, NODES),
        )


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
            for name, weight in trainer.model.named_parameters():
                observed[Quantity(f"the gradient of {name}", step, True)] = _copy(weight.grad)
                observed[Quantity(f"the update of {name}", step, True)] = _copy(weight) - before[name]
        _draw_weights(trainer.model, random)
        with precision.products(), precision.autocast():
            outputs = trainer.model.inference(trainer.step.graph, x=trainer.step.features)
        observed[Quantity("the output", None)] = _copy(outputs)
    finally:
        trainer.close()
    return observed


def _draw_weights(model: torch.nn.Module, random: np.random.RandomState) -> dict[str, Tensor]:
    """In place, as a replay reads the same memory each time."""
    weights = {
        name: torch.from_numpy(random.normal(scale=0.2, size=weight.shape).astype(np.float32))
        for name, weight in model.named_parameters()
    }
    model.load_state_dict(weights)
    return weights


def _copy(tensor: Tensor | None) -> Tensor:
    assert tensor is not None
    return tensor.detach().to("cpu", torch.float64, copy=True)
