"""A run's links, ranked as for its final scores, beside the baselines."""

from pathlib import Path

from torch import Tensor

from sagehop.graph import Graph
from sagehop.runtime.disk.files import PathLike
from sagehop.runtime.memory import pool
from sagehop.train.applied_links.applying import AppliedLinks
from sagehop.train.evaluation import judge, sections
from sagehop.train.evaluation.links import comparing
from sagehop.train.evaluation.links.comparing import NAMES, Baselines
from sagehop.train.evaluation.links.selection import Selection
from sagehop.train.evaluation.paired import Paired
from sagehop.train.evaluation.result import MODEL, LinkEvaluation, Row
from sagehop.train.evaluation.sections import Section
from sagehop.train.links import effort
from sagehop.train.links.ranked import Ranked
from sagehop.train.links.ranking import Exam, rank
from sagehop.train.links.scores import model_scores
from sagehop.train.runs.origin import Origin
from sagehop.train.tasks.links import notes_on_repeats

METRICS_EXPLAINED = (
    "A source's known links are left out of its ranking, and ties take their mean rank. "
    "Recall and NDCG count each source alike, and the others each link."
)


def evaluate_links(
    applied: AppliedLinks, chosen: Selection, origin: Origin, report: Path, device: str, scratch: PathLike | None
) -> tuple[LinkEvaluation, list[Section]]:
    """`applied` has the selection's graph. The sections are for the report, which is not written here."""
    graph, metric = chosen.graph, origin.metric
    exams = _exams(graph)
    whole = exams[chosen.split]
    candidates = effort.candidates_of(graph, effort.final_candidates(graph, list(exams.values())))
    try:
        baselines = Baselines({}, whole, [])
        if chosen.is_checked:
            baselines = Baselines.of(graph, chosen.split, whole, candidates)
        exam, notes, of_baselines = baselines.exam, baselines.notes, baselines.ranked()
        del baselines  # whose matrices may be as large as the graph
        sampled_queries = None if exam is whole else len(exam.queries.src)
        on_all, on_compared = _ranked_by_model(applied, chosen.split, sampled_queries, candidates, device, scratch)
    finally:
        pool.release()

    comparison = comparing.paired({MODEL: on_compared, **of_baselines}, metric)
    rows = comparison.rows(NAMES)
    of_all = rows if exam is whole else comparing.paired({MODEL: on_all}, metric).rows(NAMES)
    if comparison.bootstrap.rows < judge.ENOUGH_NODES:
        notes.append("On so few sources the intervals are too narrow.")
    parts = _sections(graph, exam, comparison, rows, origin)
    evaluation = LinkEvaluation(
        run=applied.folder,
        split=chosen.split,
        nodes=len(whole.queries.src.unique()),
        metric=metric,
        score=of_all[MODEL].score,
        compared_nodes=comparison.bootstrap.rows,
        comparison=rows,
        verdict=comparing.verdict(comparison),
        notes=[*origin.notes(), *chosen.notes, *notes_on_repeats(chosen.graph), *notes],
        details={"scores": of_all[MODEL].metrics, **sections.figures_of(parts)},
        report=report,
        links=whole.targets.num_edges,
        compared_links=exam.targets.num_edges,
        ranked=effort.among(graph, len(candidates)),
        **effort.described(graph, len(candidates)),
    )
    return evaluation, parts


def _exams(graph: Graph) -> dict[str, Exam]:
    assert graph.links is not None
    return {split: Exam.of(graph, split) for split, links in graph.links.held_out.items() if links.size}


def _ranked_by_model(
    applied: AppliedLinks,
    split: str,
    sampled_queries: int | None,
    candidates: Tensor,
    device: str,
    scratch: PathLike | None,
) -> tuple[Ranked, Ranked]:
    """All the split's links, and those that are compared. It embeds the nodes that the run did, and so rounds alike."""
    with applied.embedding(device, scratch=scratch) as embedder:
        graph = embedder.graph
        exams = _exams(graph)
        links = [exam.links for exam in exams.values()]
        scores = model_scores(embedder, applied.task.similarity, links, candidates.to(graph.device))
        on_all = rank(exams[split], scores)
        return on_all, on_all if sampled_queries is None else rank(Exam.of(graph, split, sampled_queries), scores)


def _sections(graph: Graph, exam: Exam, comparison: Paired, rows: dict[str, Row], origin: Origin) -> list[Section]:
    degrees = graph.known_links.degrees(exam.queries.src.unique())
    explanation = "Of the compared links, by how many targets their source has among the training links."
    return [
        sections.all_metrics(rows, "links", [METRICS_EXPLAINED]),
        sections.by_degree(comparison, rows, degrees, "sources", explanation),
        *sections.training(origin),
    ]
