"""Which of a job's tables go on the GPU, and which stay in host memory."""

from dataclasses import dataclass
from typing import NamedTuple

from sagehop.runtime import InputError

LOWER = "Lower --batch-size, --fanouts or --hidden, or use --precision bf16"


class Placement(NamedTuple):
    features_in_host: bool
    topology_in_host: bool

    def __str__(self) -> str:
        if self.topology_in_host:
            return "the features and the topology in host memory"
        if self.features_in_host:
            return "the features in host memory, the topology on the GPU"
        return "everything on the GPU"


ON_DEVICE = Placement(features_in_host=False, topology_in_host=False)
PLACEMENTS = {  # by the setting's values, fastest first
    "device": ON_DEVICE,
    "host-features": Placement(features_in_host=True, topology_in_host=False),
    "host": Placement(features_in_host=True, topology_in_host=True),
}


@dataclass(frozen=True)
class Needs:
    """A job's sizes in bytes.

    Attributes:
        work: What is always on the GPU: the steps' buffers, weights, optimizer and the arrays of nodes.
        scoring: The forms of the features that the final scores hold, in place of `features`. Each goes on the
            GPU if there is room, else in host memory. Unlike a layer's output, they cannot go to disk.
    """

    work: int
    topology: int
    features: int
    scoring: tuple[int, ...] = ()

    def in_host(self, placement: Placement) -> int:
        """Pinned, beside the graph as it was loaded."""
        topology = self.topology if placement.topology_in_host else 0
        features = self.features if placement.features_in_host else 0
        return topology + features

    def on_gpu(self, placement: Placement) -> int:
        return self.work + self.topology + self.features - self.in_host(placement)

    def in_host_for_scoring(self, placement: Placement, gpu_free: int) -> int:
        in_host = self.topology if placement.topology_in_host else 0
        spare = gpu_free - self.work - self.topology + in_host
        for table in self.scoring:
            if table <= spare:
                spare -= table
            else:
                in_host += table
        return in_host


def candidates(setting: str) -> list[Placement]:
    return list(PLACEMENTS.values()) if setting == "auto" else [PLACEMENTS[setting]]


def place(needs: Needs, gpu_free: int, host_free: int, setting: str = "auto") -> Placement:
    """The fastest placement that fits, of those that the setting allows."""
    allowed = candidates(setting)
    for placement in allowed:
        if _problem(needs, placement, gpu_free, host_free) is None:
            return placement
    # The first that the GPU has room for asks the least of the host.
    closest = next((placement for placement in allowed if needs.on_gpu(placement) <= gpu_free), allowed[-1])
    ending = "." if setting == "auto" else ", or try --placement auto."
    raise InputError(f"With {closest}, this job needs {_problem(needs, closest, gpu_free, host_free)}{ending}")


def gigabytes(size: int) -> str:
    return f"{size / 1e9:,.2f} GB"


def _problem(needs: Needs, placement: Placement, gpu_free: int, host_free: int) -> str | None:
    """What is needed and missing, and the cure."""
    if needs.on_gpu(placement) > gpu_free:
        return f"{gigabytes(needs.on_gpu(placement))} on the GPU, where {gigabytes(gpu_free)} is free. {LOWER}"
    shortage = f"where {gigabytes(host_free)} is free. Give it more"
    if needs.in_host(placement) > host_free:
        return f"{gigabytes(needs.in_host(placement))} of host memory, {shortage}, or use --precision bf16"
    for_scoring = needs.in_host_for_scoring(placement, gpu_free)
    if for_scoring > host_free:
        return f"{gigabytes(for_scoring)} of host memory for its final scores, {shortage}, or import it with --half"
    return None
