"""What is compared, and who takes part."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Task:
    """
    Attributes:
        entrants: (label, library, work). Ratios are against the first.
        units: Units of work in one round.
        job: What differs from the reference job.
        alone: Whether each round gets a new process and seed, and no warm-up, with no other worker alive.
        on_cora: Whether it runs on Cora, and not on the store.
        inputs: The form of the graph that it starts from, if not the store: a key of `inputs.WRITERS`.
        unit: Of the values: seconds, or a score.
    """

    entrants: tuple[tuple[str, str, str], ...]
    units: int = 1
    job: dict[str, Any] = field(default_factory=dict)
    alone: bool = False
    on_cora: bool = False
    inputs: str | None = None
    unit: str = "seconds"


def _each(work: str, *libraries: str) -> tuple[tuple[str, str, str], ...]:
    return tuple((library, library, work) for library in libraries)


def _script(work: str, units: int) -> Task:
    return Task(_each(work, "sagehop", "pyg"), units, inputs="edge_index")


_STEPPERS = (
    ("sagehop, fit", "sagehop", "step"),
    ("sagehop, own loop", "sagehop", "own_loop"),
    ("sagehop, own model", "sagehop", "own_model"),
    ("sagehop, own model, our dropout", "sagehop", "own_model_our_dropout"),
    *_each("step", "dgl", "pyg"),
)
_TUTORIAL = {"fanouts": (-1, -1), "hidden": 128, "lr": 0.001, "dropout": 0.0}
_DEEPER = {"fanouts": (-1, -1, -1)}

TASKS = {
    "step-fp32": Task(_STEPPERS, 4),
    "step-bf16": Task(_STEPPERS, 4, {"precision": "bf16"}),
    "sample": Task(_each("sample", "sagehop", "dgl", "pyg"), 20),
    "inference": Task(_each("inference", "sagehop", "dgl"), alone=True),
    "cora": Task(_each("epoch", "sagehop", "pyg"), 20, _TUTORIAL, on_cora=True),
    "cora-deep": Task(_each("epoch", "sagehop", "pyg"), 20, _DEEPER, on_cora=True),
    "pyg-loader": _script("neighbor_loader", 10),
    "pyg-sampler": _script("neighbor_sampler", 3),
    "build-loader": _script("build_loader", 1),
    "build-sampler": _script("build_sampler", 1),
    "loader-step": _script("loader_script", 2),
    "model-step": _script("model_script", 2),
    "sampler-step": _script("sampler_script", 2),
    "conv": _script("conv", 1),
    "conv-tiny": _script("tiny_conv", 200),
    "import-ogb": Task(_each("from_ogb", "sagehop", "pyg"), alone=True, inputs="ogb"),
    "import-tables": Task(_each("from_tables", "sagehop", "pandas"), alone=True, inputs="tables"),
    "predict": Task((("inference alone", "sagehop", "inference"), ("predict", "sagehop", "to_parquet")), alone=True),
    "help": Task(_each("show_help", "sagehop"), 3),
    "accuracy": Task(_each("accuracy", "sagehop", "dgl"), alone=True, unit="score"),
}
DEFAULT_TASKS = ("step-fp32", "step-bf16", "sample", "inference", "help")
