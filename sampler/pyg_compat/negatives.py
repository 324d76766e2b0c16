"""The negatives of a `LinkNeighborLoader`."""

from typing import Literal

import torch
from torch import Tensor
from torch_geometric.sampler import NegativeSampling

from sagehop.graph import checks
from sagehop.runtime import InputError
from sagehop.sampler.pyg_compat.arguments import one_each


class Negatives(NegativeSampling):
    """PyG's, but they follow a loader's generator, and the weights are summed once and not for each batch."""

    def __init__(self, asked: object, num_src: int, num_dst: int, generator: torch.Generator | None) -> None:
        try:
            given = NegativeSampling.cast(asked)
        except (TypeError, ValueError) as error:
            raise InputError(f"neg_sampling cannot be used: {error}.") from error
        super().__init__(given.mode, given.amount, given.src_weight, given.dst_weight)
        self._generator = generator
        self._counts = {"src": num_src, "dst": num_dst}
        self._sums = {
            "src": _running_sums(self.src_weight, num_src, "src_weight"),
            "dst": _running_sums(self.dst_weight, num_dst, "dst_weight"),
        }

    def sample(self, num_samples: int, endpoint: Literal["src", "dst"], num_nodes: int | None = None) -> Tensor:
        generator = self._generator
        device = "cpu" if generator is None else generator.device
        sums = self._sums[endpoint]
        if sums is None:
            return torch.randint(self._counts[endpoint], (num_samples,), generator=generator, device=device).cpu()
        fractions = torch.rand(num_samples, dtype=torch.float64, generator=generator, device=device).cpu()
        return torch.searchsorted(sums, fractions, right=True)


def as_negatives(
    asked: object, num_src: int, num_dst: int, generator: torch.Generator | None
) -> NegativeSampling | None:
    """A user's own subclass keeps its way of drawing."""
    is_own = isinstance(asked, NegativeSampling) and type(asked) not in (NegativeSampling, Negatives)
    return asked if asked is None or is_own else Negatives(asked, num_src, num_dst, generator)


def _running_sums(weights: Tensor | None, count: int, name: str) -> Tensor | None:
    """They end at exactly 1."""
    if weights is None:
        return None
    sums = one_each(checks.as_weights(weights, name), count, name, "nodes").cpu().cumsum(0, dtype=torch.float64)
    if count == 0 or sums[-1] == 0:
        raise InputError(f"{name} has no weight above 0, so no negative can be drawn.")
    return sums / sums[-1]
