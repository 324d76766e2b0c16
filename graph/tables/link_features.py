"""The columns of nodes that are no features, by default, of a graph with no labels."""

import re

from sagehop.graph.tables import split
from sagehop.graph.tables.cells import has
from sagehop.graph.tables.column import Column
from sagehop.graph.tables.names import as_typed, plain_name
from sagehop.graph.tables.proposing import words
from sagehop.graph.tables.times import is_temporal

# It matches a `plain_name`.
STATISTIC = re.compile(
    r"(node|in|out|total|weighted|log)*deg(ree)?(in|out)?|pagerank(score)?|.*centrality|betweenness|closeness"
    r"|clustering(coef(ficient)?)?|triangles|trianglecount|kcore|corenumber|coreness|(n|num)(edges|neighbou?rs)"
)
TOP = slice(1000)


def reason_against(column: Column) -> str | None:
    """A label that the user forgot to name would reach the embeddings, and flatter whatever is fitted to them."""
    if is_temporal(column.cells.type):
        return None
    name = as_typed(column.name)
    if words.is_label_name(column.name):
        return f"it is named as a label; pass --label {name} to predict it, or --keep {name} to use it"
    if split.holds_split_words(column) or _is_a_mask(column):
        return split.HOLDS_A_SPLIT
    if STATISTIC.fullmatch(plain_name(column.name)) and _holds_numbers(column):
        return f"it is named as a statistic of the graph, which counts the held-out edges; --keep {name} uses it"
    return None


def _is_a_mask(column: Column) -> bool:
    return split.is_named_as_one(column.name) and "mask" in plain_name(column.name)


def _holds_numbers(column: Column) -> bool:
    """A degree may also be a person's."""
    return not column.is_text or bool(has(column.read(TOP), r"^[-+]?[\d.,]+([eE][-+]?\d+)?$").any())
