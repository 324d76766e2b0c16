"""What the user has asked of an import."""

from collections.abc import Mapping
from dataclasses import dataclass

from numpy.typing import ArrayLike
from torch import Tensor

from sagehop.graph.tables.schema import Schema
from sagehop.runtime.disk.files import PathLike

FeatureSource = PathLike | ArrayLike | Tensor | Mapping


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `import_tables`, checked. `like` is a run's schema, which then decides the encoding."""

    edges: list[object]
    nodes: list[object]
    label: list[str]
    id: str | None
    src: str | None
    dst: str | None
    split: str | None
    features: list[str] | None
    exclude: list[str]
    keep: list[str]
    feature_file: FeatureSource | None
    categories: list[str]
    lists: list[str]
    numbers: list[str]
    directed: bool
    task: str | None
    positive: object
    unlabelled: list[str]
    decimal: str | None
    hash_lines: str | None
    drop_dangling: bool
    add_missing_nodes: bool
    like: Schema | None
    accept_shift: bool
    seed: int
    memory: int

    def remembered(self, role: str) -> str | None:
        """The name of the column that was the `id`, `src` or `dst` in the run's own tables."""
        return self.like.names[role] if self.like else None
