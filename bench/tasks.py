"""What is compared, and who takes part."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from sagehop.bench.workers.protocol import Job
from sagehop.train.recipes import FAST

REFERENCE = Job()

# The graphs that tasks run on. `stores.py` makes them.
Subject = Literal["products", "million", "cora", "mag", "spread-mag", "events", "short-history", "long-history"]


class Entrant(NamedTuple):
    """One row of a comparison: the function `work` of the program `workers/with_<library>.py`.

    Attributes:
        subject: Its graph, if not the task's.
        prefetches: Whether processes of its own go on sampling for a while after its turn.
        note: What a reader of its row must know of its work.
        changes: Those of its settings that are not the task's.
    """

    label: str
    library: str
    work: str
    subject: Subject | None = None
    prefetches: bool = False
    note: str = ""
    changes: tuple[tuple[str, object], ...] = ()

    def job(self, usual: Job) -> Job:
        return replace(usual, work=self.work, **dict(self.changes))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Task:
    """One comparison.

    Attributes:
        entrants: Ratios are against the first.
        units: Units of work in one round.
        job: The settings. Its store, work, seed and epochs are filled in when it runs.
        alone: Whether each round gets a new process and seed, and no warm-up, with no other worker alive.
        subject: The graph that it runs on, if any.
        inputs: The form of the graph that it starts from, if not the store: a key of `inputs.WRITERS`.
        unit: Of the values: seconds, score, operations or bytes.
        once: Whether it has one round however many are asked for, as that takes minutes or always gives the same.
        is_race: Whether a round lasts until the entrant has reached a score. See `racing.py`.
    """

    entrants: tuple[Entrant, ...]
    units: int = 1
    job: Job = REFERENCE
    alone: bool = False
    subject: Subject | None = "products"
    inputs: str | None = None
    unit: str = "seconds"
    once: bool = False
    is_race: bool = False


def _each(work: str, *libraries: str) -> tuple[Entrant, ...]:
    """Several libraries at the same work."""
    return tuple(Entrant(library, library, work) for library in libraries)


def _script(work: str, units: int, job: Job = REFERENCE, subject: Subject = "products") -> Task:
    """A work of `workers/pyg_script.py`, on our classes and on PyG's."""
    return Task(_each(work, "sagehop", "pyg"), units, job, subject=subject, inputs="edge_index")


def _typed_script(work: str, units: int, subject: Subject) -> Task:
    """The same for a work of `workers/pyg_typed_script.py`."""
    return Task(_each(work, "sagehop", "pyg"), units, _TO_HETERO, subject=subject)


def _typed_script_step(work: str, subject: Subject) -> Task:
    """PyG also runs it with workers, which pay on some machines."""
    task = _typed_script(work, 4, subject)
    with_workers = Entrant("pyg, workers", "pyg", f"{work}_with_workers", prefetches=True)
    return replace(task, entrants=(*task.entrants, with_workers))


def _typed_steps(subject: Subject, job: Job, *peers: str) -> Task:
    """Our step beside each peer's, which samples in its own process and then in workers."""
    entrants = [Entrant("sagehop", "sagehop", "step")]
    for peer in peers:
        entrants.append(Entrant(peer, peer, "typed_step"))
        entrants.append(Entrant(f"{peer}, workers", peer, "typed_step_with_workers", prefetches=True))
    return Task(tuple(entrants), units=20, job=job, subject=subject)


def _counted(unit: str) -> Task:
    """In a replayed bf16 step on a GPU, with none. See `gpu_counts.py`."""
    entrant = Entrant("sagehop", "sagehop", f"gpu_{unit}", note="counted from shapes, and not measured on a GPU")
    return Task((entrant,), job=Job(precision="bf16"), alone=True, unit=unit, once=True)


def _growth(job: Job, smaller: Subject, larger: Subject) -> Task:
    """Our step on a graph, and on one that has ten times as much of something."""
    entrants = (Entrant("sagehop", "sagehop", "step"), Entrant("sagehop, ten times", "sagehop", "step", larger))
    return Task(entrants, units=20, job=job, subject=smaller)


_STEPPERS = (
    Entrant("sagehop, fit", "sagehop", "step"),
    Entrant("sagehop, own loop", "sagehop", "own_loop"),
    Entrant("sagehop, own model", "sagehop", "own_model"),
    Entrant("sagehop, own model, our dropout", "sagehop", "own_model_our_dropout"),
    *_each("step", "dgl", "pyg"),
)
_WITH_MEANS = (
    Entrant("sagehop, 10,5,-1", "sagehop", "step", changes=(("fanouts", (10, 5, -1)),)),
    Entrant("sagehop, 10,5,5", "sagehop", "step", changes=(("fanouts", (10, 5, 5)),)),
    Entrant("sagehop, 15,10,5", "sagehop", "step"),
    Entrant("dgl, 15,10,5", "dgl", "step"),
)
_PREDICTORS = (Entrant("inference alone", "sagehop", "inference"), Entrant("predict", "sagehop", "to_parquet"))
_LINK_STEPPERS = (
    Entrant("sagehop, fit", "sagehop", "step"),
    Entrant("dgl", "dgl", "link_step"),
    Entrant("pyg", "pyg", "link_step", note="does not hide the batch's edges, which its loader cannot do"),
)
_RANKERS = (
    Entrant("products alone", "sagehop", "top_products", note="the faster of torch.mm and ours, at its best tile"),
    Entrant("predict --top 20", "sagehop", "top", note="with opening the store, embedding, and writing the file"),
)
_SAMPLED = FAST | {"fanouts": (5, 5, 5)}  # for DGL, every outermost neighbour would be forty times the work
_LEAN = FAST | {"fanouts": (3, 3, 3)}
_RACERS = (
    Entrant("sagehop, fast", "sagehop", "race", changes=tuple(FAST.items())),
    Entrant("sagehop, 3,3,3", "sagehop", "race", changes=tuple(_LEAN.items())),
    Entrant("sagehop, usual", "sagehop", "race"),
    Entrant("dgl, 5,5,5", "dgl", "race", changes=tuple(_SAMPLED.items())),
    Entrant("dgl, 3,3,3", "dgl", "race", changes=tuple(_LEAN.items())),
    Entrant("dgl, LABOR 5,5,5", "dgl", "race_by_labor", changes=tuple(_SAMPLED.items())),
    Entrant("dgl, usual", "dgl", "race"),
)
_LOADERS = ("neighbor", "disjoint", "weighted", "timed", "typed", "link")
_LINKS = Job(task="links", batch_size=512)
_CORA_TUTORIAL = Job(fanouts=(-1, -1), hidden=128, lr=0.001, dropout=0.0)
_CORA_DEEP = Job(fanouts=(-1, -1, -1))
_TYPED = Job(fanouts=(25, 20), hidden=64)
_WITH_IDS = replace(_TYPED, id_embeddings=64)
_RECENT = replace(_TYPED, neighbours="recent")
_UNIFORM = replace(_TYPED, neighbours="uniform")
_TO_HETERO = Job(fanouts=(10, 10), hidden=64, dropout=0.0, batch_size=512)

TASKS = {
    "step-fp32": Task(_STEPPERS, units=4),
    "step-bf16": Task(_STEPPERS, units=4, job=Job(precision="bf16")),
    "step-means": Task(_WITH_MEANS, units=4),
    "gpu-operations": _counted("operations"),
    "gpu-bytes": _counted("bytes"),
    "link-step": Task(_LINK_STEPPERS, units=4, job=_LINKS),
    "link-step-bf16": Task(_LINK_STEPPERS, units=4, job=replace(_LINKS, precision="bf16")),
    "sample": Task(_each("sample", "sagehop", "dgl", "pyg"), units=20),
    "inference": Task(_each("inference", "sagehop", "dgl"), alone=True),
    "cora": Task(_each("epoch", "sagehop", "pyg"), units=20, job=_CORA_TUTORIAL, subject="cora"),
    "cora-deep": Task(_each("epoch", "sagehop", "pyg"), units=20, job=_CORA_DEEP, subject="cora"),
    "typed-step": _typed_steps("mag", _TYPED, "dgl", "pyg"),
    "typed-step-ids": _typed_steps("mag", _WITH_IDS, "dgl", "pyg"),
    "timed-step": _typed_steps("events", _RECENT, "pyg"),
    "timed-step-uniform": _typed_steps("events", _UNIFORM, "pyg"),
    "hub-history": _growth(_RECENT, "short-history", "long-history"),
    "learned-rows": _growth(_WITH_IDS, "mag", "spread-mag"),
    "pyg-loader": _script("neighbor_loader", units=10),
    "pyg-sampler": _script("neighbor_sampler", units=3),
    "build-loader": _script("build_loader", units=1),
    "build-sampler": _script("build_sampler", units=1),
    "loader-step": _script("loader_script", units=2),
    "model-step": _script("model_script", units=2),
    "model-step-all": _script("model_script", units=2, job=Job(fanouts=(-1,))),
    "model-step-norm": _script("model_script", units=2, job=Job(norm="batch")),
    "sampler-step": _script("sampler_script", units=2),
    "conv": _script("conv", units=1),
    "conv-tiny": _script("tiny_conv", units=200),
    "link-loader": _script("link_loader", units=3),
    "typed-loader": _typed_script("typed_batches", 20, "mag"),
    "timed-loader": _typed_script("typed_batches", 20, "events"),
    "typed-link-loader": _typed_script("typed_link_batches", 20, "mag"),
    "typed-model-step": _typed_script_step("typed_script", "mag"),
    "timed-model-step": _typed_script_step("typed_script", "events"),
    "link-model-step": _typed_script_step("typed_link_script", "mag"),
    **{f"cora-{kind}-loader": _script(f"{kind}_loader", units=20, subject="cora") for kind in _LOADERS},
    "import-ogb": Task(_each("from_ogb", "sagehop", "pyg"), alone=True, inputs="ogb"),
    "import-tables": Task(_each("from_tables", "sagehop", "pandas"), alone=True, inputs="tables"),
    "predict": Task(_PREDICTORS, alone=True),
    "top": Task(_RANKERS, job=Job(hidden=128), alone=True, subject="million", once=True),
    "help": Task(_each("show_help", "sagehop"), units=3, subject=None),
    "time-to-accuracy": Task(_RACERS, alone=True, is_race=True),
    "accuracy": Task(_each("accuracy", "sagehop", "dgl"), alone=True, unit="score"),
}
DEFAULT_TASKS = ("step-fp32", "step-bf16", "sample", "inference", "help")
