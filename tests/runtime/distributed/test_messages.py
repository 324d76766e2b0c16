import dataclasses
import json
import math
import pickle
from pathlib import Path

import pytest
import safetensors.torch
import torch

from sagehop.runtime import DivergedError, InputError
from sagehop.runtime.distributed import messages


@dataclasses.dataclass
class Position:
    epoch: int
    folder: Path


def sent(value):
    return messages.decode(messages.encode(value))


@pytest.mark.parametrize(
    "value",
    [None, True, 2**70, 0.1, -math.inf, "two\nlines", Path("r\udcffn"), (1, [2, ()]), {"tensor": "0", 3: {"path": 1}}],
)
def test_a_value_arrives_with_its_types(value):
    assert repr(sent(value)) == repr(value)


def test_tensors_arrive_exactly_whatever_their_layout():
    table = torch.randn(3, 4)
    tensors = [table, table, table.T, table.bfloat16(), table[:0], torch.tensor(7)]
    torch.testing.assert_close(sent(tensors), tensors, atol=0, rtol=0)


def test_an_error_arrives_as_the_nearest_of_ours():
    class Particular(InputError):
        pass

    errors = sent([DivergedError("not finite"), Particular("no such file")])
    assert [(type(error), str(error)) for error in errors] == [
        (DivergedError, "not finite"),
        (InputError, "no such file"),
    ]


def test_an_allowed_dataclass_arrives():
    messages.allow(Position)
    position = Position(3, Path("run"))
    assert sent(position) == position


def test_any_other_dataclass_is_neither_sent_nor_built():
    @dataclasses.dataclass
    class Stranger:
        epoch: int
        folder: Path

    with pytest.raises(TypeError, match="cannot send each other a Stranger"):
        messages.encode(Stranger(3, Path("run")))

    messages.allow(Position)
    forged = messages.encode(Position(3, Path("run"))).replace(b"Position", b"Stranger")
    with pytest.raises(ValueError, match="not a value that ranks exchange"):
        messages.decode(forged)


@pytest.mark.parametrize("head", [pickle.dumps([1]), json.dumps({"error": "SystemExit", "message": ""}).encode()])
def test_anything_else_is_refused(head):
    with pytest.raises(ValueError):
        messages.decode(head + b"\n" + safetensors.torch.save({}))
