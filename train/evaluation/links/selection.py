"""Which links are scored, and what a reader must know of that choice."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.graph import Graph, Relation
from sagehop.graph.link_set import Links
from sagehop.graph.links.splitting import MOST_HELD_OUT
from sagehop.graph.relation import TEST, TRAIN, VALID
from sagehop.runtime import InputError
from sagehop.runtime.hashing import Purpose, derive, draw_tensor
from sagehop.train.applied_links.applying import prepared_as
from sagehop.train.applied_links.seen import Seen, without_seen
from sagehop.train.evaluation.result import LINK_SPLITS
from sagehop.train.tasks import LinkTask

CODES = {"valid": VALID, "test": TEST}
NEW_ONE_IN = 4  # at most so many of a later graph's edges are held out, as the model needs the rest for its messages
EDGES_AT_ONCE = 1 << 22
ANOTHER_GRAPH = "This is not the graph that the run trained on."
UNCHECKED_INIT = (
    "The run started from weights whose graph was not found. Those may have trained on the scored links, which would "
    "flatter it, so the baselines are left out."
)


class Selection(NamedTuple):
    """The links of `split` in a `graph` that is prepared for links.

    Attributes:
        is_checked: Whether it is known which links the run trained on. None of those is scored then.
    """

    graph: Graph
    split: str
    notes: list[str]
    is_checked: bool = True


class Lesson(NamedTuple):
    """What the run in `folder` learned from: its `own` graph if that is at hand, and perhaps an earlier run."""

    folder: Path
    task: LinkTask
    own: Graph | None
    had_init: bool


def choose(given: Graph, split: str | None, lesson: Lesson) -> Selection:
    """Both graphs are on the CPU."""
    if split is not None and split not in LINK_SPLITS:
        raise InputError(
            f"--split {split} is for labels. Only held-out links can be scored, as the model sees the others as edges. "
            "Choose test or valid."
        )
    if lesson.own is not None:
        seen = Seen.by(lesson.folder, lesson.task, lesson.own)
        chosen = _of_own_graph(seen, split) if lesson.own is given else _of_later_graph(given, split, lesson.task, seen)
        if lesson.had_init and seen.inherited is None:
            return chosen._replace(notes=[*chosen.notes, UNCHECKED_INIT], is_checked=False)
        return chosen
    unchecked = (
        "The run may have trained on the scored links, which would flatter it, so the baselines are left out. "
        "To leave out those links instead, name the run's graph with --trained-on."
    )
    graph = prepared_as(lesson.task, given, hold_out=True)
    return Selection(graph, _held_out_split(graph, split), [ANOTHER_GRAPH, unchecked], is_checked=False)


def _of_own_graph(seen: Seen, split: str | None) -> Selection:
    graph = seen.own if seen.inherited is None else without_seen(seen.own, seen).graph
    chosen = _held_out_split(graph, split)
    notes = []
    if split is None and chosen == "valid":
        notes.append("The graph has no test links.")
    if chosen == "valid":
        notes.append("The validation links chose the best epoch, so the model's score on them flatters it.")
    return Selection(graph, chosen, notes)


def _held_out_split(graph: Graph, split: str | None) -> str:
    assert graph.links is not None
    chosen = split or ("test" if graph.links.test.size else "valid")
    if not graph.links.held_out[chosen].size:
        raise InputError(f"This graph has no {LINK_SPLITS[chosen]} that can be scored. Choose another --split.")
    return chosen


def _of_later_graph(given: Graph, split: str | None, task: LinkTask, seen: Seen) -> Selection:
    """The links that the run did not learn from are held out: those of the graph's own split, or else any."""
    whole = prepared_as(task, given, hold_out=False)
    relation = given.edges[task.edge_type]
    in_time = whole.edges[task.edge_type]  # its edges are in the same order, and no earlier than their targets
    timed = relation if in_time.time is None else in_time
    chosen, is_in_split = _in_split(relation, split)
    is_new = _is_new(timed, given, seen)

    if is_in_split is None:
        is_scored = _thinned(timed, is_new, one_type=task.edge_type.src == task.edge_type.dst)
        note = "The links that the run neither trained nor validated on are held out"
        if not torch.equal(is_scored, is_new):
            which = "a fixed sample" if timed.time is None else "the latest"
            note += f": {which} {int(is_scored.sum()):,} of {int(is_new.sum()):,}"
    else:
        is_scored = is_in_split & is_new
        note = f"Its own {LINK_SPLITS[chosen]} are held out"
        if not torch.equal(is_scored, is_in_split):
            note += f", but for {int((is_in_split & ~is_new).sum()):,} that the run trained or validated on"
    messages = "Messages pass along the rest." if timed.time is None else "Each sees all earlier events."
    return Selection(_holding_out(given, task, is_scored, chosen), chosen, [f"{ANOTHER_GRAPH} {note}. {messages}"])


def _in_split(relation: Relation, split: str | None) -> tuple[str, Tensor | None]:
    """The split to score, and a mask of the edges that the user has put in it, if there are any."""
    for name in [split] if split else ["test", "valid"]:
        if relation.split is not None and (relation.split == CODES[name]).any():
            return name, relation.split == CODES[name]
    if split == "valid":
        raise InputError(
            "This is not the graph that the run trained on, and no --edge-split gave it validation links. "
            "Leave out --split, and its new links are scored."
        )
    return "test", None


def _is_new(relation: Relation, graph: Graph, seen: Seen) -> Tensor:
    """A mask of the edges."""
    is_new = torch.ones(relation.num_edges, dtype=torch.bool)
    for start in range(0, relation.num_edges, EDGES_AT_ONCE):
        part = is_new[start : start + EDGES_AT_ONCE]
        links = Links.at(relation, torch.arange(start, start + len(part)))
        part &= ~(seen.in_training(links, graph) | seen.in_validation(links, graph))
    return is_new


def _thinned(relation: Relation, is_new: Tensor, *, one_type: bool) -> Tensor:
    """If they are too many, the latest; or else a sample that keeps an edge with its reverse and its repeats."""
    most = max(1, min(relation.num_edges // NEW_ONE_IN, 2 * MOST_HELD_OUT))
    positions = is_new.nonzero()[:, 0]
    if len(positions) <= most:
        return is_new
    src, dst, time = Links.at(relation, positions)
    if one_type:
        src, dst = torch.minimum(src, dst), torch.maximum(src, dst)
    order = draw_tensor(derive(Purpose.EDGE_SPLIT, 1), (src << 32) | dst) if time is None else -time
    return torch.zeros_like(is_new).index_fill_(0, positions[order <= order.kthvalue(most).values], True)


def _holding_out(given: Graph, task: LinkTask, is_scored: Tensor, split: str) -> Graph:
    """Prepared, with these edges as its `split`. Validation links see no test link, and test links see all others."""
    nothing_to_score = InputError(
        "The run trained or validated on every link that could be scored in this graph. Give it one with newer links."
    )
    if not is_scored.any():
        raise nothing_to_score
    relation = given.edges[task.edge_type]
    codes = torch.full((relation.num_edges,), TRAIN, dtype=torch.int8)
    codes[is_scored] = VALID  # for test links too, as a split with no validation edges would be given some
    if split == "valid":
        codes[relation.split == TEST] = TEST
    edges = {**given.edges, task.edge_type: dataclasses.replace(relation, split=codes)}
    graph = prepared_as(task, dataclasses.replace(given, edges=edges), hold_out=True)

    assert graph.links is not None
    scored = graph.links.valid
    if not scored.size:  # they were self-loops
        raise nothing_to_score
    none = scored.among(slice(0))
    valid, test = (scored, none) if split == "valid" else (none, scored)
    return dataclasses.replace(graph, links=dataclasses.replace(graph.links, valid=valid, test=test))
