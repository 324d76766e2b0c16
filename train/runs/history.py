"""A line for each finished epoch, in metrics.jsonl and for TensorBoard."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sagehop.runtime.disk.files import atomic, writing
from sagehop.runtime.disk.manifest import Json

FILE = "metrics.jsonl"
EVENTS = "tensorboard/events.out.tfevents.*"


def read(folder: Path) -> list[Json]:
    return [json.loads(line) for line in (folder / FILE).read_text().splitlines()]


@contextmanager
def recording(folder: Path, metric: str, lines: list[Json]) -> Iterator[Callable[[Json], None]]:
    """Write both afresh with these lines, and yield the function that adds another."""
    from torch.utils.tensorboard import SummaryWriter

    with atomic(folder / FILE) as draft:
        draft.write_text("".join(json.dumps(line) + "\n" for line in lines))
    with writing(folder):
        for file in filter(Path.is_file, folder.glob(EVENTS)):
            file.unlink()
        events = SummaryWriter(str(folder / "tensorboard"), purge_step=0)

    def plot(line: Json) -> None:
        with writing(folder):
            events.add_scalar("train/loss", line["loss"], line["epoch"])
            events.add_scalar(f"valid/{metric}", line["valid"], line["epoch"])

    def record(line: Json) -> None:
        with writing(folder), (folder / FILE).open("a") as file:
            file.write(json.dumps(line) + "\n")
        plot(line)

    try:
        for line in lines:
            plot(line)
        yield record  # outside `writing`, as an OSError in the caller's code is not a write of ours
    finally:
        with writing(folder):
            events.close()
