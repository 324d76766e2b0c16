import pytest

from sagehop.train.evaluation.sampling import Estimate
from sagehop.train.evaluation.verdict import Gains, verdict

BETTER = Estimate(0.1, 0.05, 0.15)
CLOSE = Estimate(0.1, -0.01, 0.2)
WORSE = Estimate(-0.1, -0.15, -0.05)


@pytest.mark.parametrize(
    ("gains", "start", "end"),
    [
        (Gains(BETTER, BETTER, BETTER), "The graph helped:", "better than boosting on neighbour means by 0.1000."),
        (Gains(BETTER, WORSE, BETTER), "The graph helped:", "worse than boosting on neighbour means by 0.1000."),
        (Gains(BETTER, CLOSE, CLOSE), "The graph may have helped", "within noise of boosting on neighbour means."),
        (Gains(CLOSE, WORSE, BETTER), "The graph helps boosting, but this model shows no gain", "by 0.1000."),
        (Gains(WORSE, WORSE, CLOSE), "The graph did not help: the model is worse", "by 0.1000."),
        (Gains(CLOSE, CLOSE, CLOSE), "Whether the graph helped is too close to call", "neighbour means."),
    ],
)
def test_the_sentence_claims_only_what_the_intervals_show(gains, start, end):
    sentence = verdict(gains, "the features alone")
    assert sentence.startswith(start)
    assert sentence.endswith(end)
