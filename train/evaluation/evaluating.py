"""`evaluate`: a run's exact score beside those of baselines, and a report."""

import dataclasses
import math
import os
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from sagehop.graph import Graph
from sagehop.model.head import Outputs
from sagehop.model.layers.building import MakeConv
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import PathLike, as_path
from sagehop.runtime.memory import pool
from sagehop.runtime.process.precision import matmul_precision
from sagehop.sampler.topology import seen_degrees
from sagehop.train.applied_links.applying import AppliedLinks
from sagehop.train.applying import AppliedRun, OpenedRun
from sagehop.train.arguments import TO_A_GRAPH
from sagehop.train.config import Config
from sagehop.train.evaluation import page, sections, selection
from sagehop.train.evaluation.comparing import Comparison
from sagehop.train.evaluation.judge import Judge
from sagehop.train.evaluation.judges import judge_for
from sagehop.train.evaluation.links.evaluating import evaluate_links
from sagehop.train.evaluation.links.selection import Lesson, choose
from sagehop.train.evaluation.predicted import Predicted
from sagehop.train.evaluation.result import MODEL, Evaluation, Row
from sagehop.train.evaluation.sampling import Bootstrap, Estimate
from sagehop.train.evaluation.sections import Section
from sagehop.train.runs.origin import Origin, unseen_by
from sagehop.train.runs.result import Result
from sagehop.train.tasks import LinkTask
from sagehop.train.threshold_rule import Threshold


class _Request(NamedTuple):
    """What the run's folder says, the report's path, and the other arguments of `evaluate`."""

    origin: Origin
    report: Path
    split: str | None
    threshold: Threshold | None
    trained_on: Graph | PathLike | None
    device: str
    data_root: PathLike | None
    scratch: PathLike | None


def evaluate(
    run: Result | PathLike,
    graph: Graph | PathLike | None = None,
    out: PathLike | None = None,
    *,
    split: str | None = None,
    threshold: Threshold | None = None,
    trained_on: Graph | PathLike | None = None,
    conv: MakeConv | None = None,
    device: str = "auto",
    data_root: PathLike | None = None,
    scratch: PathLike | None = None,
) -> Evaluation:
    """Score a run exactly, beside a constant guess and gradient boosting, and write one HTML report.

    A run that learned links stands beside popularity and Adamic-Adar, or between two node types item-to-item
    neighbours. It has no threshold, and only the splits test and valid. Of a later graph, only links that it neither
    trained nor validated on are scored.

    Args:
        run, graph, conv, device, data_root, scratch: As in `predict`.
        out: An .html file, which replaces only an earlier report. By default report.html in the run's folder.
        split: test, valid, train or all. By default the test split, or the validation split if there is none. Of a
            later graph whose split was drawn, all the labelled nodes that the run did not learn from.
        threshold: A rule in place of the run's, as in `predict`. It is applied on the graph that the run trained on.
        trained_on: That graph, if it is not `graph` and not where the run's settings say. The baselines learn from it.
    """
    _check_types(run, graph, out, trained_on)
    selection.check_split(split)
    device = Config(device=device).device
    opened = OpenedRun.of(run, graph, conv, data_root)
    report = opened.folder / page.FILE if out is None else as_path(out)
    page.check_path(report)

    request = _Request(Origin.of(opened.folder), report, split, threshold, trained_on, device, data_root, scratch)
    evaluation, parts = (_of_links if opened.learned_links else _of_labels)(opened, request)
    page.write(evaluation, _name_of(graph, request.origin), parts)
    return evaluation


def _of_links(opened: OpenedRun, request: _Request) -> tuple[Evaluation, list[Section]]:
    origin, report, split, threshold, trained_on, device, data_root, scratch = request
    if threshold is not None:
        raise InputError("--threshold needs a run that learned labels, but this one learned links. Leave it out.")
    task = opened.saved.task
    assert isinstance(task, LinkTask)
    scored = opened.graph.to("cpu")
    own = origin.own_graph(scored, trained_on, data_root)
    chosen = choose(scored, split, Lesson(opened.folder, task, own, had_init=origin.settings.init is not None))
    applied = AppliedLinks(opened.folder, opened.model_for(chosen.graph), task, chosen.graph, opened.saved.batching)
    page.require_writable(report)
    return evaluate_links(applied, chosen, origin, report, device, scratch)


def _of_labels(opened: OpenedRun, request: _Request) -> tuple[Evaluation, list[Section]]:
    origin, report, split, threshold, trained_on, device, data_root, scratch = request
    applied = AppliedRun.of(opened)
    scored = applied.graph.to("cpu")
    own = origin.own_graph(scored, trained_on, data_root)
    if own is scored and origin.settings.init is not None:
        own = scored = unseen_by(origin.settings.init, scored, data_root)
    chosen = selection.of_own_graph(scored, split) if own is scored else selection.of_other_graph(scored, split, own)
    _check_labels(applied)
    applied = _with_thresholds(applied, own, threshold, device, scratch)
    page.require_writable(report)

    try:
        with matmul_precision(tf32=False):
            model = Predicted(applied.task, _outputs(applied, chosen.nodes, device, scratch), scored, chosen.nodes)
            judge = judge_for(model, applied.class_names)
            scores = judge.scorable_model.scores()
            metric = origin.metric if origin.metric in scores else next(iter(scores))
            comparison = Comparison.of(judge, metric, chosen, own)
            rows = comparison.rows()
            parts = _sections(comparison, rows, origin)
            score = rows[MODEL].score if len(comparison.model) == len(model) else _estimate(judge, metric, scores)
    finally:
        pool.release()

    undefined = [] if metric == origin.metric else [f"The run's metric, {origin.metric}, is undefined on these nodes."]
    notes = [*comparison.warnings(), *judge.notes(), *origin.notes(), *chosen.notes, *undefined, *comparison.notes]
    evaluation = Evaluation(
        run=applied.folder,
        split=chosen.split,
        nodes=len(model),
        metric=metric,
        score=score,
        compared_nodes=len(comparison.model),
        comparison=rows,
        verdict=comparison.verdict(),
        notes=notes,
        details={**applied.task.choices(), **sections.figures_of(parts)},
        report=report,
    )
    return evaluation, parts


def _check_types(run: object, graph: object, out: object, trained_on: object) -> None:
    if not isinstance(run, Result | str | os.PathLike):
        raise InputError(f"evaluate first takes a run's folder or the Result of fit, not a {type(run).__name__}.")
    for name, given in (("graph", graph), ("trained_on", trained_on)):
        if not isinstance(given, Graph | str | os.PathLike | None):
            raise InputError(f"{name} must be a Graph or a store, not a {type(given).__name__}. {TO_A_GRAPH}")
    if not isinstance(out, str | os.PathLike | None):
        raise InputError(f"out must be a file's path, not a {type(out).__name__}.")


def _check_labels(applied: AppliedRun) -> None:
    """A graph with no encoding may have the run's features and another label."""
    graph, task = applied.graph, applied.task
    if not task.can_read_labels_of(graph) or graph.num_classes > task.num_outputs:
        raise InputError(
            f"This graph's label is {graph.task} with {graph.num_outputs:,} output(s), but the run's was {task.name} "
            f"with {task.num_outputs:,}. Give it the run's label."
        )


def _with_thresholds(
    applied: AppliedRun, own: Graph | None, threshold: Threshold | None, device: str, scratch: PathLike | None
) -> AppliedRun:
    """Any that are yet to be chosen are chosen on the run's own validation nodes, and never on a later graph's."""
    task = applied.task if threshold is None else applied.task.with_rule(threshold)
    if task.is_settled:
        return dataclasses.replace(applied, task=task)
    if own is None:
        raise InputError(
            f"A threshold by {task.spec.threshold_rule} is chosen on the graph that the run trained on, which was not "
            "found. Name it with --trained-on, or pass --threshold with a number, such as 0.5."
        )
    settled = dataclasses.replace(applied, graph=own).settled(threshold, device, scratch=scratch)
    return dataclasses.replace(applied, task=settled.task)


def _outputs(applied: AppliedRun, nodes: Tensor, device: str, scratch: PathLike | None) -> Outputs:
    """Exact, and on the CPU."""
    outputs = applied.outputs(nodes.to(applied.graph.device), device, scratch=scratch)
    pool.release()
    if not math.isfinite(outputs.bound()):
        raise InputError("The model's output is not finite on this graph. Its features may be far too large.")
    return outputs.cpu()


def _estimate(judge: Judge, metric: str, scores: dict[str, float]) -> Estimate:
    """Of the model's score on all the scored nodes, of which there may be too many to resample whole."""
    model = judge.scorable_model
    bootstrap = Bootstrap(len(model), min(len(model), judge.sample_size), judge.resamples)
    return bootstrap.estimate(scores[metric], bootstrap.scores(model, metric))


def _sections(comparison: Comparison, rows: dict[str, Row], origin: Origin) -> list[Section]:
    parts = [sections.all_metrics(rows, "nodes", comparison.judge.task.notes()), *comparison.judge.sections()]
    if comparison.judge.resamples:
        degrees = seen_degrees(comparison.model.graph, comparison.model.nodes)
        explanation = "Of the compared nodes, by the edges into each that it sees. A dash marks an undefined score."
        parts.append(sections.by_degree(comparison.paired, rows, degrees, "nodes", explanation))
    return parts + sections.training(origin)


def _name_of(graph: Graph | PathLike | None, origin: Origin) -> str:
    if graph is None:
        return str(origin.settings.dataset)
    return f"one of {graph.num_nodes:,} nodes, given in Python" if isinstance(graph, Graph) else os.fspath(graph)
