"""How the recipe `links` follows a graph's features, times and size. It needs no torch, and reads no array."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from sagehop.runtime.disk.manifest import PLAIN_RECIPE, STORE, Json, Manifest

ENCODING = Manifest("encoding", "encoding.json", version=99)

STEPS_IN_AN_EPOCH = 8  # at least, so that a batch hides no more than a small part of the graph
SMALLEST_BATCH = 8
LONGEST_EPOCH = 1_000_000  # links
SMALL = 200_000  # links; up to here an epoch takes a second or so, and a score takes many to improve

FROM_FEATURES: Json = {
    "fanouts": (10, 10),
    "hidden": 256,
    "dropout": 0.0,
    "degree": True,
    "scale_features": True,
    "lr": 0.003,
    "epochs": 200,
    "patience": 20,
}
FROM_IDS: Json = {
    "fanouts": (10,),
    "hidden": 128,
    "batch_size": 4096,
    "negatives": 1024,
    "lr": 0.01,
}
ID_WIDTH = 128
IN_TIME: Json = {"batch_size": 256, "negatives": 256, "norm": "layer"}
FOR_LARGE: Json = {"epochs": 30, "patience": 3}


class Outline(NamedTuple):
    """All of a graph that its settings depend on.

    Attributes:
        recipe: The one that it names.
        edges: How many there are of each type, by (src, name, dst).
        featureless: Whether each node type is.
    """

    recipe: object
    has_labels: bool
    edges: Mapping[tuple[str, ...], int]
    featureless: Sequence[bool] = (False,)
    is_timed: bool = False

    @classmethod
    def of_store(cls, path: Path) -> "Outline":
        """A path that is no store is refused later, when it is opened."""
        if not (path / STORE.file).is_file():
            return cls(PLAIN_RECIPE, True, {})
        manifest = STORE.read(path, shapes=dict)
        encoding = ENCODING.read(path, encoding=dict)["encoding"] if (path / ENCODING.file).is_file() else {}
        shapes = manifest["shapes"]
        has_labels = bool(encoding.get("label")) or any(
            shapes.get(split) != [0] for split in ("train", "valid", "test")
        )
        edge_types = manifest.get("types", {}).get("edges", [()])
        return cls.of_shapes(manifest.get("recipe", PLAIN_RECIPE), has_labels, edge_types, shapes, encoding)

    @classmethod
    def of_shapes(
        cls, recipe: object, has_labels: bool, edge_types: Sequence[Sequence[str]], shapes: Json, encoding: Json
    ) -> "Outline":
        """`shapes` are those of a store's arrays by their paths, in the order of the types."""

        def named(*names: str) -> list[Sequence[int]]:
            return [shape for path, shape in shapes.items() if path.rpartition("/")[2] in names]

        edges = {tuple(names): shape[0] for names, shape in zip(edge_types, named("indices"), strict=False)}
        has_only_degree = [feature["kind"] for feature in encoding.get("features", [])] == ["degree"]
        featureless = [has_only_degree or tuple(shape[1:]) == (0,) for shape in named("x", "x_indptr")]
        return cls(recipe, has_labels, edges, featureless, bool(named("edge_time", "node_time")))


def settings_for(outline: Outline, edge_type: object) -> Json:
    """`edge_type` is the setting of that name."""
    of_that_type = [
        count for names, count in outline.edges.items() if edge_type in (names, ".".join(names), *names[1:2])
    ]
    links = max(of_that_type or outline.edges.values(), default=LONGEST_EPOCH)
    settings = dict(FROM_FEATURES)
    if any(outline.featureless):
        settings |= FROM_IDS | {"id_embeddings": ID_WIDTH}
    if outline.is_timed:
        settings |= IN_TIME
    if links > SMALL:
        settings |= FOR_LARGE
    if links > LONGEST_EPOCH:
        settings["epoch_size"] = LONGEST_EPOCH
    largest_batch = 1 << max(SMALLEST_BATCH, links // STEPS_IN_AN_EPOCH).bit_length() - 1
    return settings | {"batch_size": min(settings.get("batch_size", 1024), largest_batch)}
