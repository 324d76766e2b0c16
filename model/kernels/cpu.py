"""The model's kernels in Numba."""

from sagehop.model.kernels.cpu_activation import activate, activate_backward
from sagehop.model.kernels.cpu_adam import adam_rows
from sagehop.model.kernels.cpu_ages import mean_log_age
from sagehop.model.kernels.cpu_aggregate import aggregate, aggregate_backward
from sagehop.model.kernels.cpu_linear import linear, linear_backward
from sagehop.model.kernels.cpu_norm import column_moments, norm_parameter_gradients, normalise, normalise_backward
from sagehop.model.kernels.plain import take

__all__ = [
    "activate",
    "activate_backward",
    "adam_rows",
    "aggregate",
    "aggregate_backward",
    "column_moments",
    "linear",
    "linear_backward",
    "mean_log_age",
    "norm_parameter_gradients",
    "normalise",
    "normalise_backward",
    "take",
]
