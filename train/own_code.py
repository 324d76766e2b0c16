"""Telling one user's layers or loss from another's, although our files hold no code.

A description has the code's *settings*, which are what can be read off its modules, and its *responses*: a few numbers
that it gives for each of some fixed inputs. Responses are compared within rounding, as processors differ.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sagehop.model import GraphSAGE
from sagehop.model.layers.probe import fixed_numbers, probing, tiny_graph, with_fixed_weights
from sagehop.model.layers.traits import Traits
from sagehop.runtime.disk.manifest import Json
from sagehop.runtime.process.generators import seeded
from sagehop.train.tasks.own_loss import OwnLoss

ROUNDING = 2e-4  # of a response's length
RESPONSE_SIZE = 8
LAYER_SCALES = (1, 30)  # of the input, as a clamp shows only on large values
LOSS_SCALES = (0.1, 1, 10, 100)
LOSS_ROWS = 64  # at least; with more classes, a row for each
LOSS_CELLS = 1 << 20  # at most, if there are that few rows


def describe_layers(model: GraphSAGE) -> list[Json]:
    """Of a model that has just been made, and so has its first buffers."""
    return [_describe_layer(conv, width) for conv, width in zip(model.convs, model.widths[:-1], strict=True)]


def describe_loss(loss: OwnLoss, device: torch.device) -> Json:
    """By its values and its gradient. It is tried on the job's device, where a tensor that it holds must be."""
    width = loss.task.num_outputs
    rows = max(LOSS_ROWS, min(width, LOSS_CELLS // width))
    numbers = fixed_numbers(2, rows, width).to(device)
    responses = []
    for scale in LOSS_SCALES:
        outputs = (scale * numbers[0]).requires_grad_()
        with seeded(0, device):
            losses = loss.tried_on(outputs, loss.task.example_targets(scale * numbers[1]))
        (gradient,) = torch.autograd.grad(losses.sum(), outputs, materialize_grads=True)
        responses += [_response(losses), _response(gradient)]
    settings = _settings(loss.function) if isinstance(loss.function, nn.Module) else {}
    return {"settings": settings, "responses": responses}


def is_description(value: object) -> bool:
    """Whether what a file holds has the form of a job's `layers` and `loss`."""

    def is_response(numbers: object) -> bool:
        if not isinstance(numbers, list) or len(numbers) != RESPONSE_SIZE:
            return False
        return all(isinstance(number, int | float) for number in numbers)

    def is_part(part: object) -> bool:
        match part:
            case {"settings": dict(), "responses": list(responses)}:
                return all(map(is_response, responses))
        return False

    def is_layer(part: object) -> bool:
        match part:
            case {"name": str(), "weights": dict(), "buffers": buffers}:
                return is_part(part) and is_response(buffers)
        return False

    if not isinstance(value, dict) or not isinstance(value.get("layers", []), list):
        return False
    return all(map(is_layer, value.get("layers", []))) and ("loss" not in value or is_part(value["loss"]))


def differences(theirs: Json, ours: Json) -> list[str]:
    """What the first of two jobs trains with in place of the second's, each as a phrase."""
    their_layers, our_layers = theirs.get("layers"), ours.get("layers")
    layers = None
    if their_layers is not None and our_layers is not None and names(their_layers) == names(our_layers):
        layers = _difference_in_training(their_layers, our_layers)
    layers = layers or difference_in_outputs(their_layers, our_layers)
    loss = _loss_difference(theirs.get("loss"), ours.get("loss"))
    return [phrase for phrase in (layers, loss) if phrase is not None]


def difference_in_outputs(theirs: Sequence[Json] | None, ours: Sequence[Json] | None) -> str | None:
    """The first that would change what saved weights predict. None stands for sagehop's own layers."""
    if theirs is None or ours is None or names(theirs) != names(ours):
        return None if theirs == ours else f"other layers: {names(theirs)}, not {names(ours)}"
    for number, (their, our) in enumerate(zip(theirs, ours, strict=True), 1):
        if their["weights"] != our["weights"]:
            return f"other layers: {their['name']} {number} has other weights, or weights of other shapes"
        if not _agree(their["responses"], our["responses"]):
            return f"other layers: {their['name']} {number} computes something else from the same weights"
    return None


def names(layers: Sequence[Json] | None) -> str:
    return "sagehop's" if layers is None else ", ".join(layer["name"] for layer in layers)


def _difference_in_training(theirs: Sequence[Json], ours: Sequence[Json]) -> str | None:
    for number, (their, our) in enumerate(zip(theirs, ours, strict=True), 1):
        setting = _other_setting(their["settings"], our["settings"])
        if setting is not None:
            return f"other layers: {their['name']} {number} has {setting}"
        if not _agree([their["buffers"]], [our["buffers"]]):
            return f"other layers: {their['name']} {number} starts with other buffers"
    return None


def _loss_difference(theirs: Json | None, ours: Json | None) -> str | None:
    if theirs is None:
        return None if ours is None else "the usual loss, not your own"
    if ours is None:
        return "a loss of your own"
    setting = _other_setting(theirs["settings"], ours["settings"])
    if setting is not None:
        return f"another loss, which has {setting}"
    return None if _agree(theirs["responses"], ours["responses"]) else "another loss"


def _other_setting(theirs: dict[str, str], ours: dict[str, str]) -> str | None:
    """Of those that both have, as a later PyG may have others."""
    for name, value in theirs.items():
        if ours.get(name, value) != value:
            return f"{name} {value}, not {ours[name]}"
    return None


def _describe_layer(conv: nn.Module, in_channels: int) -> Json:
    with probing():
        twin = with_fixed_weights(conv)
        probe = tiny_graph(in_channels)
        outputs = [probe._replace(x=scale * probe.x).run(twin) for scale in LAYER_SCALES]
    buffers = [buffer.to("cpu", torch.float64).flatten() for buffer in conv.buffers()]
    return {
        "name": type(conv).__name__,
        "weights": {name: list(tensor.shape) for name, tensor in conv.state_dict().items()},
        "settings": _settings(conv),
        "buffers": _response(torch.cat(buffers) if buffers else torch.empty(0)),
        "responses": [_response(output) for output in outputs],
    }


def _settings(root: nn.Module) -> dict[str, str]:
    """The classes and plain public attributes of a module's parts. Some, such as dropout, show in no response."""
    settings = {}
    for path, module in root.named_modules():
        public = {name: value for name, value in vars(module).items() if not name.startswith("_")}
        public.pop("training", None)
        if module is not root:
            public["class"] = type(module)
        for name, value in public.items():
            text = _spelled(value)
            if text is not None:
                settings[f"{path}.{name}".lstrip(".")] = text
    for name, weight in root.named_parameters():
        settings[f"{name}.requires_grad"] = str(weight.requires_grad)
    return settings


def _spelled(value: object) -> str | None:
    """A plain value, a list of them, or a function's or class's name. None for anything else."""
    if value is None or isinstance(value, bool | str):
        return str(value)
    if isinstance(value, int | float):
        return f"{value:.12g}"  # so that 0 and 0.0 are the same
    if isinstance(value, list | tuple) and not isinstance(value, Traits):
        return f"[{', '.join(str(_spelled(item)) for item in value)}]"
    return getattr(value, "__name__", None) if callable(value) else None


def _response(values: Tensor) -> list[float]:
    """A few mixtures of all the values. One that is not finite counts as zero."""
    flat = values.detach().to("cpu", torch.float64).flatten().nan_to_num(0, 0, 0)
    return (fixed_numbers(RESPONSE_SIZE, len(flat)).double() @ flat).tolist()


def _agree(theirs: Sequence[Sequence[float]], ours: Sequence[Sequence[float]]) -> bool:
    if len(theirs) != len(ours):
        return False
    return all(math.dist(one, other) <= ROUNDING * math.hypot(*one) for one, other in zip(theirs, ours, strict=True))
