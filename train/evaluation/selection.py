"""Which nodes are scored, and what a reader must know of that choice."""

from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.graph import Graph, label_forms
from sagehop.runtime import InputError
from sagehop.runtime.errors import did_you_mean
from sagehop.train.runs.origin import among_ids_of
from sagehop.train.training_period import count_earlier_than_training

SPLITS = {"test": "test nodes", "valid": "validation nodes", "train": "training nodes", "all": "labelled nodes"}
FLATTERY = {
    "valid": "The validation nodes chose the best epoch and any threshold, so the model's score on them flatters it.",
    "train": "The model learned from these nodes, so its score flatters it.",
    "all": "The model learned from some of these nodes, so its score flatters it.",
}


class Selection(NamedTuple):
    """The nodes to score.

    Attributes:
        split: One of `SPLITS`.
        is_comparable: A mask of the nodes. The others' labels are among those that the baselines learn from.
    """

    split: str
    nodes: Tensor
    is_comparable: Tensor
    notes: list[str]


def check_split(split: object) -> None:
    if split is not None and split not in list(SPLITS):
        raise InputError(f"--split cannot be {split!r}. {did_you_mean(str(split), SPLITS)}")


def of_own_graph(graph: Graph, split: str | None) -> Selection:
    """For the graph that the run trained on."""
    chosen = split or ("test" if len(graph.test) else "valid")
    notes = [FLATTERY[chosen]] if chosen in FLATTERY else []
    if split is None and chosen == "valid":
        notes.insert(0, "The graph has no test split.")
    nodes = _nodes(graph, chosen)
    learned_from = graph.train if chosen == "valid" else torch.cat([graph.train, graph.valid])
    return Selection(chosen, nodes, ~torch.isin(nodes, learned_from), notes)


def of_other_graph(graph: Graph, split: str | None, own: Graph | None) -> Selection:
    """For a later graph. `own` is the one that the run trained on, if that is at hand.

    A split that the import drew means nothing to a model that did not train on it. So every labelled node is scored,
    but for those whose ids the run learned from.
    """
    notes = ["This is not the graph that the run trained on.", *_notes_on_new_classes(graph)]
    labelled = _nodes(graph, "all")
    is_known = _learned_from(graph, own)
    if split is None and _has_drawn_split(graph) and is_known is not None and not is_known[labelled].all():
        unseen = labelled[~is_known[labelled]]
        if len(unseen) < len(labelled):
            notes.append(f"Left out: {len(labelled) - len(unseen):,} labelled nodes whose ids the run learned from.")
        return Selection("all", unseen, ~is_known[unseen], notes + _notes_on_hindsight(graph, unseen, own))

    chosen = split or ("test" if len(graph.test) else "valid" if len(graph.valid) else "all")
    nodes = _nodes(graph, chosen)
    if is_known is None:
        notes.append("Whether the run learned from any of the scored nodes cannot be checked.")
        is_known = torch.zeros(len(graph.y), dtype=torch.bool)
    elif is_known[nodes].any():
        known = int(is_known[nodes].sum())
        notes.append(f"The run learned from {known:,} of the scored ids, which may flatter its score.")
    if split is None and len(nodes) < len(labelled):
        notes.append(f"--split all scores all its {len(labelled):,} labelled nodes.")
    return Selection(chosen, nodes, ~is_known[nodes], notes + _notes_on_hindsight(graph, nodes, own))


def _nodes(graph: Graph, split: str) -> Tensor:
    labelled = (~label_forms.form_of(graph.y).is_unlabelled(graph.y)).nonzero()[:, 0]
    if not len(labelled):
        raise InputError(
            "This graph has no labels, so there is nothing to score. Import it with its label column, "
            "or use `sagehop predict` for the predictions alone."
        )
    nodes = {"test": graph.test, "valid": graph.valid, "train": graph.train, "all": labelled}[split]
    if not len(nodes):
        raise InputError(f"This graph has no {SPLITS[split]}. Choose another --split, such as all.")
    return nodes


def _notes_on_new_classes(graph: Graph) -> list[str]:
    """The import drops a label that the run has no output for, so the model's sure mistakes are not scored."""
    count = (graph.audit or {}).get("label", {}).get("unseen")
    if not count:
        return []
    return [f"Left out: {count:,} label(s) of classes that the run never saw. It cannot get those right."]


def _notes_on_hindsight(graph: Graph, nodes: Tensor, own: Graph | None) -> list[str]:
    earlier = 0 if own is None else count_earlier_than_training(graph, nodes, own)
    if not earlier:
        return []
    return [f"The run learned from labels that are later than {earlier:,} of the scored ones, which may flatter it."]


def _has_drawn_split(graph: Graph) -> bool:
    return graph.audit is not None and graph.audit.get("split", {}).get("method", "").startswith(("drawn", "by time"))


def _learned_from(graph: Graph, own: Graph | None) -> Tensor | None:
    """A mask of the nodes whose ids are among `own`'s training and validation nodes, if both graphs have ids."""
    return None if own is None else among_ids_of(graph, own, torch.cat([own.train, own.valid]))
