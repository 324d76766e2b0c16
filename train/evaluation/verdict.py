"""The sentence that says whether the graph helped, or whether a model of links beats the baselines."""

from collections.abc import Mapping
from typing import NamedTuple

from sagehop.train.evaluation.sampling import Estimate
from sagehop.train.spelling import format_score


class Gains(NamedTuple):
    """Paired differences of scores. Each is positive where the first of its two is the better.

    The last compares like with like. The model may beat boosting on the features by being a neural network.
    """

    model_over_features: Estimate
    model_over_neighbours: Estimate
    neighbours_over_features: Estimate


def verdict(gains: Gains, own_inputs: str) -> str:
    """`own_inputs` says what the baseline with no neighbours saw, such as "the features alone"."""
    model = _sign(gains.model_over_features)
    boosting = _sign(gains.neighbours_over_features)
    against_features = _comparison(gains.model_over_features, f"boosting on {own_inputs}")
    against_neighbours = _comparison(gains.model_over_neighbours, "boosting on neighbour means")
    facts = f"the model is {against_features}, and {against_neighbours}."
    if model > 0 and boosting > 0:
        return f"The graph helped: {facts}"
    if model > 0:
        return f"The graph may have helped, though boosting gains nothing clear from it: {facts}"
    if boosting > 0:
        return f"The graph helps boosting, but this model shows no gain from it: {facts}"
    if model < 0:
        return f"The graph did not help: {facts}"
    return f"Whether the graph helped is too close to call: {facts}"


def verdict_on_links(leads: Mapping[str, Estimate]) -> str:
    """`leads` has the model's over each baseline, by its name."""
    facts = ", and ".join(_comparison(lead, name) for name, lead in leads.items())
    worst = min(map(_sign, leads.values()))
    if worst > 0:
        return f"The model beats {'the baselines' if len(leads) > 1 else 'the one baseline'}: it is {facts}."
    if worst < 0:
        return f"A baseline does better: the model is {facts}."
    return f"Whether the model beats the baselines is too close to call: it is {facts}."


def _sign(gain: Estimate) -> int:
    """0 unless the whole interval lies on one side."""
    if gain.low is not None and gain.low > 0:
        return 1
    return -1 if gain.high is not None and gain.high < 0 else 0


def _comparison(gain: Estimate, other: str) -> str:
    if _sign(gain) == 0:
        return f"within noise of {other}"
    return f"{'better' if gain.value > 0 else 'worse'} than {other} by {format_score(abs(gain.value))}"
