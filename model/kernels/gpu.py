"""The model's kernels in Triton."""

from sagehop.model.kernels.gpu_aggregate import aggregate, aggregate_backward
from sagehop.model.kernels.gpu_rows import activate, activate_backward, linear, linear_backward, take

__all__ = ["activate", "activate_backward", "aggregate", "aggregate_backward", "linear", "linear_backward", "take"]
