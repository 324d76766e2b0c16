"""Checkpoints that are damaged, cannot be written, or come from a later release."""

import errno
import os
from pathlib import Path

import pytest
import safetensors.torch

from sagehop.runtime import InputError
from sagehop.train import fit
from sagehop.train.runs import checkpoints
from tests import damage
from tests.jobs import QUICK, outcome
from tests.train.watching import Steps, snapshot, stop_after, undisturbed

FOLDER = Path("run/checkpoints")


@pytest.mark.parametrize(
    ("harm", "damaged", "first_step"),
    [
        (damage.cut_off_the_end, 1, 8),
        (damage.flip_a_last_bit, 1, 8),
        (damage.empty, 1, 8),
        (damage.flip_a_last_bit, 2, 1),  # only two are kept, so the run starts again
    ],
)
def test_a_damaged_checkpoint_is_reported_and_passed_over(awkward, caplog, harm, damaged, first_step):
    stop_after(8, awkward, checkpoint_seconds=0)
    for file in sorted(FOLDER.iterdir())[-damaged:]:
        harm(file)
    steps = Steps()

    fit(awkward, QUICK, on_step=steps)

    assert caplog.text.count("is damaged") == damaged
    assert steps.taken[0] == first_step
    assert outcome("run") == undisturbed(awkward)


def test_a_full_disk_leaves_the_last_checkpoint_whole(awkward, monkeypatch):
    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[: len(content) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    stop_after(5, awkward)
    before = snapshot(FOLDER)

    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"Cannot write .*safetensors: No space left"):
        patch.setattr(Path, "write_bytes", write_half)
        fit(awkward, QUICK, checkpoint_seconds=0)

    assert snapshot(FOLDER) == before
    fit(awkward, QUICK)
    assert outcome("run") == undisturbed(awkward)


def test_a_checkpoint_of_a_newer_format_is_refused(awkward):
    stop_after(2, awkward)
    metadata = {"sagehop_checkpoint": str(checkpoints.VERSION + 1)}
    safetensors.torch.save_file({}, FOLDER / "00000009.safetensors", metadata)

    with pytest.raises(InputError, match="newer checkpoint format"):
        fit(awkward, QUICK)
