"""How the recipe `links` follows a graph's features, times and size. It needs no torch, and reads no array."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from sagehop.runtime.disk.manifest import ENCODING, PLAIN_RECIPE, STORE, Json

STEPS_IN_AN_EPOCH = 8  # at least, so that a batch hides no more than a small part of the graph
SMALLEST_BATCH = 8
LONGEST_EPOCH = 1_000_000  # links
FEW_LINKS = 200_000  # up to here an epoch has few steps, so a score takes many epochs to improve
PASSES_FOR_IDS = 10  # over many links; after that, learned rows gain little but the links by heart
MANY_FEATURES = 200  # from here on, a node's own are enough to learn it by heart

# They were chosen on validation links alone; docs/performance.md has the graphs and the scores.
FROM_FEATURES: Json = {
    "fanouts": (25, 10),
    "hidden": 256,
    "dropout": 0.0,
    "degree": True,
    "scale_features": True,
    "batch_size": 4096,
    "temperature": 0.05,
    "lr": 0.001,
    "epochs": 200,
    "patience": 10,
}
FROM_MANY_FEATURES: Json = {"input_dropout": 0.3}
# A second layer made a step twice as long, and the scores no better.
FROM_IDS: Json = {
    "fanouts": (30,),
    "hidden": 128,
    "id_embeddings": 128,
    "lr": 0.0005,
    "id_lr": 0.1,
    "average_weights": True,
    "temperature": 0.15,
}
FROM_MANY_IDS: Json = {"negatives": 2048, "temperature": 0.1}
IN_TIME: Json = {"batch_size": 512, "negatives": 256, "patience": 5}  # a batch's negatives are as of its first link
FOR_MANY_LINKS: Json = {"epochs": 25, "patience": 4}


class Outline(NamedTuple):
    """All of a graph that its settings depend on.

    Attributes:
        recipe: The one that it names.
        edges: How many there are of each type, by (src, name, dst).
        features: How many each node type has. Sparse ones count as many.
    """

    recipe: object
    has_labels: bool
    edges: Mapping[tuple[str, ...], int]
    features: Sequence[int] = (MANY_FEATURES,)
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
        features = [shape[1] if len(shape) == 2 else MANY_FEATURES for shape in named("x", "x_indptr")]
        return cls(
            recipe, has_labels, edges, [0] if has_only_degree else features, bool(named("edge_time", "node_time"))
        )


def settings_for(outline: Outline, edge_type: object) -> Json:
    """`edge_type` is the setting of that name."""
    of_that_type = [
        count for names, count in outline.edges.items() if edge_type in (names, ".".join(names), *names[1:2])
    ]
    links = max(of_that_type or outline.edges.values(), default=LONGEST_EPOCH)
    has_many_links = links > FEW_LINKS
    settings = dict(FROM_FEATURES)
    if 0 in outline.features:
        settings |= FROM_IDS | (FROM_MANY_IDS if has_many_links else {})
    elif min(outline.features, default=0) >= MANY_FEATURES:
        settings |= FROM_MANY_FEATURES
    if outline.is_timed:
        settings |= IN_TIME
    if has_many_links:
        settings |= FOR_MANY_LINKS
    if has_many_links and "id_embeddings" in settings:
        settings["epochs"] = min(settings["epochs"], PASSES_FOR_IDS * max(1, round(links / LONGEST_EPOCH)))
    if links > LONGEST_EPOCH:
        settings["epoch_size"] = LONGEST_EPOCH
    most_in_a_batch = max(SMALLEST_BATCH, links // STEPS_IN_AN_EPOCH)
    power_of_two = 1 << (most_in_a_batch.bit_length() - 1)
    return settings | {"batch_size": min(settings["batch_size"], power_of_two)}
