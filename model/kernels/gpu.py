"""The model's kernels in Triton. Its norms are torch's, with our activation."""

from sagehop.model.kernels import torch_norm
from sagehop.model.kernels.gpu_adam import adam_rows
from sagehop.model.kernels.gpu_aggregate import aggregate, aggregate_backward, mean_log_age
from sagehop.model.kernels.gpu_rows import activate, activate_backward, linear, linear_backward, take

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

_norms = torch_norm.WithActivation(activate, activate_backward)
column_moments = torch_norm.column_moments
normalise = _norms.normalise
norm_parameter_gradients = _norms.norm_parameter_gradients
normalise_backward = _norms.normalise_backward
