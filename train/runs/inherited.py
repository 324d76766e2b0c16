"""The held-out links that a run does not score, as the weights that it started from had trained on them.

The run keeps them itself, so that it and any later run know of them once the earlier runs are gone.
"""

from pathlib import Path

import safetensors.torch

from sagehop.graph.link_set import Links
from sagehop.runtime import InputError
from sagehop.runtime.disk.files import atomic
from sagehop.train.runs.checkpoints import checksum, read_tensors

FILE = "inherited_links.safetensors"


def write(folder: Path, links: Links) -> None:
    tensors = {name: values for name, values in links.to("cpu")._asdict().items() if values is not None}
    with atomic(folder / FILE) as draft:
        draft.write_bytes(safetensors.torch.save(tensors, {"digest": checksum("", tensors)}))


def read(folder: Path) -> Links | None:
    """By the nodes' numbers in the run's graph. None if it started afresh, or they could not be found."""
    if not (folder / FILE).exists():
        return None
    try:
        metadata, tensors = read_tensors(folder / FILE)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{folder / FILE} is damaged: {error}") from error
    if metadata.get("digest") != checksum("", tensors):
        raise InputError(f"{folder / FILE} is damaged: its content has changed since it was written.")
    return Links(**tensors)
