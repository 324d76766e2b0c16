"""The name of the recipe that suits a newly imported graph. `train/recipes.py` has the settings."""

LINKS = "links"  # that of a graph with no labels
# Up to these, a step can afford to reach the whole graph, and an epoch has few steps.
SMALL_NODES = 50_000
SMALL_EDGES = 5_000_000
# Features are a bag of words if they are many and mostly zero. A model can then tell every node apart by them.
FEWEST_WORDS = 200
WORD_DENSITY = 0.1
FEW_LABELS = 50_000  # in training; up to here an epoch has few steps, so a score takes many epochs to improve


def recipe_for(nodes: int, edges: int, features: int, nonzeros: int) -> str:
    """That of a plain graph."""
    has_words = features >= FEWEST_WORDS and nonzeros < WORD_DENSITY * nodes * features
    kind = "words" if has_words else "tables"
    is_small = nodes <= SMALL_NODES and edges <= SMALL_EDGES
    return kind if is_small else f"large-{kind}"


def typed_recipe_for(training_labels: int, *, timed: bool) -> str:
    """That of any other graph."""
    kind = "timed" if timed else "typed"
    return kind if training_labels <= FEW_LABELS else f"large-{kind}"
