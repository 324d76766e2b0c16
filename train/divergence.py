"""The likely cause of a number that is not finite."""

from sagehop.model.head import largest
from sagehop.runtime import DivergedError
from sagehop.train.job import Job

LARGE_FEATURE = 1e6


def diverged(job: Job, event: str) -> DivergedError:
    tables = [table.tensors[-1] for table in job.features.values()]
    feature = max((float(largest(values)) for values in tables if values.numel()), default=0)
    if feature > LARGE_FEATURE:
        return DivergedError(f"{event}. The features reach {feature:.3g} and overflow: scale them to about 1.")
    cause = f"The weights have grown too large: lower the learning rate, which is {job.config.lr:g}."
    if job.own_code:
        cause += f" Or the fault is in your own {' or '.join(job.own_code)}."
    return DivergedError(f"{event}. {cause}")
