"""How much ranking is affordable. It follows from sizes and never from a clock, so that a run can be repeated."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sagehop.graph import Graph
from sagehop.model.layers.sage import GATHER_COST
from sagehop.runtime.disk.manifest import Json
from sagehop.runtime.hashing import Purpose, derive, draw_tensor
from sagehop.sampler import LinkLoader
from sagehop.sampler.capacity import HopSizes, targets_in
from sagehop.train import memory
from sagehop.train.job import Job
from sagehop.train.links.ranking import Exam

# For the final scores. They do not depend on the model, so that all runs on one graph can be compared.
MOST_SCORES = 20_000_000_000  # of queries and candidates; about half a minute on two cores
MOST_SAMPLED = 2_000_000  # embeddings under time, where each time needs its own
FEWEST_CANDIDATES = 100

# For each epoch's. Work is counted in multiply-adds.
VALIDATION_SHARE = 1 / 7  # of an epoch's work; the estimate is rough, and a fifth of the time is the limit
TRAINING_PASSES = 3  # a step's work, over that of its forward pass
SCAN_COST = 16  # of comparing one score with a link's
ENOUGH_QUERIES = 2000  # before candidates are given up too
FEWEST_QUERIES = 100


class Effort(NamedTuple):
    """For validation: so many queries among so many candidates, with every neighbour or with sampled ones."""

    queries: int
    candidates: int
    exact: bool


class Work(NamedTuple):
    """Estimates for a job: of an epoch's training, of embedding one node from a sample, and all nodes exactly."""

    of_an_epoch: float
    of_a_seed: float
    of_every_node: float

    @classmethod
    def of(cls, job: Job) -> "Work":
        """It samples one batch."""
        graph, width = job.graph, job.config.hidden
        loader = job.loader(graph)
        assert isinstance(loader, LinkLoader)
        sizes = memory.measured_sizes(job, loader.batch_size)
        of_a_batch = _forward_work(sizes, width)
        of_a_step = TRAINING_PASSES * (of_a_batch + loader.full_batch_size * loader.negatives * width)
        of_a_seed = of_a_batch / sum(targets_in(sizes[0], name) for name in graph.types.seeded)
        return cls(len(loader) * of_a_step, of_a_seed, _forward_work(memory.whole_graph_sizes(job), width))

    def of_scoring(self, exam: Exam, effort: Effort, width: int) -> float:
        """Embedding and ranking, for so many of the exam's queries."""
        queries, candidates, exact = effort
        links_each = exam.targets.num_edges / len(exam.queries.src)
        ranking = queries * candidates * (width + SCAN_COST * links_each)
        if exact:
            return ranking + self.of_every_node
        return ranking + self.of_a_seed * (queries * (1 + links_each) + min(queries, exam.num_times) * candidates)


def candidates_of(graph: Graph, count: int) -> Tensor:
    """So many nodes of the targets' type in rising order: all, or a sample that is the same for every run."""
    nodes = torch.arange(num_targets(graph), device=graph.device)
    if count >= len(nodes):
        return nodes
    return draw_tensor(derive(Purpose.SCORING, 2), nodes).topk(count).indices.sort().values


def num_targets(graph: Graph) -> int:
    assert graph.links is not None
    return len(graph.nodes[graph.links.edge_type.dst])


def final_candidates(graph: Graph, exams: Sequence[Exam]) -> int:
    """Every node, or the most that are affordable, rounded down to one digit."""
    affordable = MOST_SCORES // max(len(exam.queries.src) for exam in exams)
    if graph.is_timed:
        affordable = min(affordable, MOST_SAMPLED // max(exam.num_times for exam in exams))
    if affordable >= num_targets(graph):
        return num_targets(graph)
    unit = 10 ** int(math.log10(max(1, affordable)))
    return min(num_targets(graph), max(FEWEST_CANDIDATES, affordable // unit * unit))


def among(graph: Graph, candidates: int) -> str:
    """Which candidates a score is among, as a phrase."""
    assert graph.links is not None
    nodes = f"{num_targets(graph):,} nodes"
    if len(graph.nodes) > 1:
        nodes += f" of the type {graph.links.edge_type.dst}"
    return (
        f"among all {nodes}"
        if candidates == num_targets(graph)
        else f"among a fixed sample of {candidates:,} of {nodes}"
    )


def described(graph: Graph, candidates: int) -> Json:
    """The same, for result.json."""
    return {"candidates": candidates, "all_candidates": candidates == num_targets(graph)}


def for_validation(job: Job, exam: Exam) -> Effort:
    """It halves the queries, then the candidates, and then the queries again, until the work is within its share."""
    graph, estimates = job.graph, Work.of(job)
    budget = VALIDATION_SHARE * estimates.of_an_epoch

    exact = job.config.validation == "exact"
    if job.config.validation == "auto" and not graph.is_timed:
        of_the_fewest = estimates.of_a_seed * (2 * FEWEST_QUERIES + FEWEST_CANDIDATES)
        exact = estimates.of_every_node <= max(budget / 2, of_the_fewest)
    estimates = estimates._replace(of_every_node=min(estimates.of_every_node, budget / 2))

    def work(queries: int, candidates: int) -> float:
        return estimates.of_scoring(exam, Effort(queries, candidates, exact), job.config.hidden)

    queries, candidates = len(exam.queries.src), final_candidates(graph, [exam])
    while work(queries, candidates) > budget:
        if queries > ENOUGH_QUERIES:
            queries = max(ENOUGH_QUERIES, queries // 2)
        elif candidates > FEWEST_CANDIDATES and work(queries, 0) < work(queries, candidates) / 2:
            candidates = max(FEWEST_CANDIDATES, candidates // 2)
        elif queries > FEWEST_QUERIES:
            queries = max(FEWEST_QUERIES, queries // 2)
        else:
            break
    return Effort(queries, candidates, exact)


def _forward_work(sizes: Sequence[HopSizes], width: int) -> int:
    """As if the features were as wide as the hidden layers."""
    blocks = [size for hop in sizes for size in hop.values()]
    return sum(2 * size.targets * width * width + GATHER_COST * size.edges * width for size in blocks)
