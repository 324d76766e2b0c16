"""What is compared, and who takes part."""

from dataclasses import dataclass
from typing import NamedTuple

from sagehop.bench.workers.protocol import Job

REFERENCE = Job()


class Entrant(NamedTuple):
    """One row of a comparison: the function `work` of the program `workers/with_<library>.py`."""

    label: str
    library: str
    work: str


@dataclass(frozen=True)
class Task:
    """One comparison.

    Attributes:
        entrants: Ratios are against the first.
        units: Units of work in one round.
        job: The settings. Its store, work, seed and epochs are filled in when it runs.
        alone: Whether each round gets a new process and seed, and no warm-up, with no other worker alive.
        on_cora: Whether it runs on Cora, and not on the store.
        inputs: The form of the graph that it starts from, if not the store: a key of `inputs.WRITERS`.
        unit: Of the values: seconds, or a score.
    """

    entrants: tuple[Entrant, ...]
    units: int = 1
    job: Job = REFERENCE
    alone: bool = False
    on_cora: bool = False
    inputs: str | None = None
    unit: str = "seconds"


def _each(work: str, *libraries: str) -> tuple[Entrant, ...]:
    """Several libraries at the same work."""
    return tuple(Entrant(library, library, work) for library in libraries)


def _script(work: str, units: int) -> Task:
    """A work of `workers/pyg_script.py`, on our classes and on PyG's."""
    return Task(_each(work, "sagehop", "pyg"), units, inputs="edge_index")


_STEPPERS = (
    Entrant("sagehop, fit", "sagehop", "step"),
    Entrant("sagehop, own loop", "sagehop", "own_loop"),
    Entrant("sagehop, own model", "sagehop", "own_model"),
    Entrant("sagehop, own model, our dropout", "sagehop", "own_model_our_dropout"),
    *_each("step", "dgl", "pyg"),
)
_PREDICTORS = (Entrant("inference alone", "sagehop", "inference"), Entrant("predict", "sagehop", "to_parquet"))
_CORA_TUTORIAL = Job(fanouts=(-1, -1), hidden=128, lr=0.001, dropout=0.0)
_CORA_DEEP = Job(fanouts=(-1, -1, -1))

TASKS = {
    "step-fp32": Task(_STEPPERS, units=4),
    "step-bf16": Task(_STEPPERS, units=4, job=Job(precision="bf16")),
    "sample": Task(_each("sample", "sagehop", "dgl", "pyg"), units=20),
    "inference": Task(_each("inference", "sagehop", "dgl"), alone=True),
    "cora": Task(_each("epoch", "sagehop", "pyg"), units=20, job=_CORA_TUTORIAL, on_cora=True),
    "cora-deep": Task(_each("epoch", "sagehop", "pyg"), units=20, job=_CORA_DEEP, on_cora=True),
    "pyg-loader": _script("neighbor_loader", units=10),
    "pyg-sampler": _script("neighbor_sampler", units=3),
    "build-loader": _script("build_loader", units=1),
    "build-sampler": _script("build_sampler", units=1),
    "loader-step": _script("loader_script", units=2),
    "model-step": _script("model_script", units=2),
    "sampler-step": _script("sampler_script", units=2),
    "conv": _script("conv", units=1),
    "conv-tiny": _script("tiny_conv", units=200),
    "import-ogb": Task(_each("from_ogb", "sagehop", "pyg"), alone=True, inputs="ogb"),
    "import-tables": Task(_each("from_tables", "sagehop", "pandas"), alone=True, inputs="tables"),
    "predict": Task(_PREDICTORS, alone=True),
    "help": Task(_each("show_help", "sagehop"), units=3),
    "accuracy": Task(_each("accuracy", "sagehop", "dgl"), alone=True, unit="score"),
}
DEFAULT_TASKS = ("step-fp32", "step-bf16", "sample", "inference", "help")
