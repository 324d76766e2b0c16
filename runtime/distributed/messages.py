"""What ranks send each other: a line of JSON, and then its tensors in the safetensors format.

The sockets are not authenticated, so reading a message builds only the types named here and never runs code.
"""

import dataclasses
import json
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from sagehop.runtime.errors import BusyError, DivergedError, InputError, SagehopError

ERRORS = {kind.__name__: kind for kind in (SagehopError, InputError, BusyError, DivergedError)}

_dataclasses: dict[str, type] = {}


def allow(*kinds: type) -> None:
    """Let messages hold these dataclasses."""
    _dataclasses.update({kind.__name__: kind for kind in kinds})


def encode(value: object) -> bytes:
    """For JSON's values, tuples, paths, tensors, our errors and the allowed dataclasses, nested in any way."""
    tensors: dict[str, Tensor] = {}
    text = json.dumps(_to_json(value, tensors))
    return text.encode() + b"\n" + safetensors.torch.save(tensors)


def decode(message: bytes) -> object:
    """The value that was encoded, with its tensors on the CPU."""
    text, _, tensors = message.partition(b"\n")
    return _from_json(json.loads(text), safetensors.torch.load(tensors))


def _to_json(value: object, tensors: dict[str, Tensor]) -> object:
    """All but a scalar becomes an object whose key names its type. Its tensors are added to `tensors`."""
    match value:
        case None | bool() | int() | float() | str():
            return value
        case list():
            return {"list": [_to_json(item, tensors) for item in value]}
        case tuple():
            return {"tuple": [_to_json(item, tensors) for item in value]}
        case dict():
            return {"dict": [[_to_json(key, tensors), _to_json(item, tensors)] for key, item in value.items()]}
        case Path():
            return {"path": str(value)}
        case Tensor():
            name = str(len(tensors))
            # safetensors refuses tensors that are strided or share memory.
            tensors[name] = value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            return {"tensor": name}
        case SagehopError():
            nearest = next(kind for kind in type(value).__mro__ if kind in ERRORS.values())
            return {"error": nearest.__name__, "message": str(value)}
    if dataclasses.is_dataclass(value) and type(value) in _dataclasses.values():
        fields = {field.name: _to_json(getattr(value, field.name), tensors) for field in dataclasses.fields(value)}
        return {"dataclass": type(value).__name__, "fields": fields}
    raise TypeError(f"Ranks cannot send each other a {type(value).__name__}.")


def _from_json(value: object, tensors: dict[str, Tensor]) -> object:
    match value:
        case None | bool() | int() | float() | str():
            return value
        case {"list": list(items)}:
            return [_from_json(item, tensors) for item in items]
        case {"tuple": list(items)}:
            return tuple(_from_json(item, tensors) for item in items)
        case {"dict": list(pairs)}:
            return {_from_json(key, tensors): _from_json(item, tensors) for key, item in pairs}
        case {"path": str(path)}:
            return Path(path)
        case {"tensor": str(name)}:
            return tensors[name]
        case {"error": str(name), "message": str(message)} if name in ERRORS:
            return ERRORS[name](message)
        case {"dataclass": str(name), "fields": dict(fields)} if name in _dataclasses:
            return _dataclasses[name](**{field: _from_json(item, tensors) for field, item in fields.items()})
    raise ValueError(f"Another rank sent {value!r:.100}, which is not a value that ranks exchange.")
