"""A scaling of some features that a heavy tail does not break: linear near a column's bulk, logarithmic far from it."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from sagehop.runtime.disk.manifest import Json


class FeatureScaling(nn.Module):
    """In each of `columns`, x becomes `gain * (asinh((x - centre) / spread) + asinh(centre / spread))`.

    Zero stays zero, so sparse features stay sparse. It has nothing to learn, and no part in a `state_dict`.
    """

    columns: Tensor
    centre: Tensor
    spread: Tensor
    gain: Tensor

    def __init__(
        self, columns: Sequence[int], centre: Sequence[float], spread: Sequence[float], gain: Sequence[float]
    ) -> None:
        super().__init__()
        if not len(columns) == len(centre) == len(spread) == len(gain):
            raise ValueError("a scaling needs a centre, a spread and a gain for each column")
        self.register_buffer("columns", torch.tensor(columns, dtype=torch.int64), persistent=False)
        for name, values in (("centre", centre), ("spread", spread), ("gain", gain)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    @classmethod
    def from_json(cls, fields: Mapping[str, list]) -> "FeatureScaling":
        return cls(**fields)

    def to_json(self) -> Json:
        return {name: values.tolist() for name, values in self.named_buffers()}

    def forward(self, values: Tensor, places: Tensor | None = None) -> Tensor:
        """`places` says to which of `columns` each value belongs. By default the last dimension runs over them all."""
        # In float64, as a large value over a small spread may be beyond float32.
        settings = torch.stack([self.centre, self.spread, self.gain]).to(values.device, torch.float64)
        centre, spread, gain = (settings if places is None else settings[:, places]).unbind()
        from_centre = _asinh((values - centre) / spread)
        at_zero = _asinh(-centre / spread)
        return (gain * (from_centre - at_zero)).to(values.dtype)


def _asinh(x: Tensor) -> Tensor:
    if torch.jit.is_scripting():
        return torch.asinh(x)
    if torch.compiler.is_exporting() or torch.jit.is_tracing():
        return x.sign() * (x.abs() + (x * x + 1).sqrt()).log()  # onnxruntime has no asinh in float64
    return torch.asinh(x)
