"""Telling one user's layers or loss from another's, although our files hold no code.

A description has what can be read off the code, and its *response*: a few numbers that it gives for a fixed input.
Responses are compared within rounding, as processors differ.
"""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sagehop.model import GraphSAGE
from sagehop.model.layers import probing
from sagehop.runtime.disk.manifest import Json
from sagehop.runtime.process.generators import seeded
from sagehop.train.tasks.own_loss import OwnLoss

ROUNDING = 1e-4  # of a response's length
RESPONSE_SIZE = 8
LOSS_ROWS = 64  # at least; with more classes, a row for each
LOSS_CELLS = 1 << 20  # at most, if there are that few rows


def describe_layers(model: GraphSAGE) -> list[Json]:
    """Of a model that has just been made, and so has its first buffers."""
    widths = [model.in_channels, *[model.hidden_channels] * (model.num_layers - 1)]
    return [_describe_layer(conv, width) for conv, width in zip(model.convs, widths, strict=True)]


def describe_loss(loss: OwnLoss, device: torch.device) -> Json:
    """On the job's device, where a tensor that the loss holds, such as class weights, must be."""
    width = loss.task.num_outputs
    rows = max(LOSS_ROWS, min(width, LOSS_CELLS // width))
    outputs, numbers = probing.fixed_numbers(2, rows, width).to(device)
    with seeded(0, device):
        losses = loss.of_each(outputs.clone().requires_grad_(), loss.task.example_targets(numbers))
    return {"response": _response(losses)}


def is_description(value: object) -> bool:
    """Whether what a file holds has the form of a job's `layers` and `loss`."""

    def is_response(part: object) -> bool:
        match part:
            case {"response": list(numbers)}:
                return len(numbers) == RESPONSE_SIZE and all(isinstance(each, int | float) for each in numbers)
        return False

    def is_layer(part: object) -> bool:
        match part:
            case {"name": str(), "settings": dict(), "weights": dict()}:
                return is_response(part)
        return False

    if not isinstance(value, dict) or not isinstance(value.get("layers", []), list):
        return False
    return all(map(is_layer, value.get("layers", []))) and ("loss" not in value or is_response(value["loss"]))


def differences(theirs: Json, ours: Json) -> list[str]:
    """What the first of two jobs has in place of the second's, each as a phrase. Both may have layers and a loss."""
    found = [layer_difference(theirs.get("layers"), ours.get("layers"))]
    if ("loss" in theirs) != ("loss" in ours):
        found.append("a loss of your own" if "loss" in theirs else "the usual loss, not your own")
    elif "loss" in theirs and not _agree(theirs["loss"]["response"], ours["loss"]["response"]):
        found.append("another loss")
    return [phrase for phrase in found if phrase is not None]


def layer_difference(theirs: Sequence[Json] | None, ours: Sequence[Json] | None) -> str | None:
    """The first one. None stands for sagehop's own layers."""
    if theirs is None or ours is None or names(theirs) != names(ours):
        return None if theirs == ours else f"other layers: {names(theirs)}, not {names(ours)}"
    for number, (their, our) in enumerate(zip(theirs, ours, strict=False), 1):
        layer = f"other layers: {their['name']} {number}"
        for name, value in their["settings"].items():
            if our["settings"].get(name, value) != value:  # a later PyG may have other settings
                return f"{layer} has {name} {value}, not {our['settings'][name]}"
        if their["weights"] != our["weights"]:
            return f"{layer} has other weights, or weights of other shapes"
        if not _agree(their["response"], our["response"]):
            return f"{layer} computes something else from the same weights"
    return None


def names(layers: Sequence[Json] | None) -> str:
    return "sagehop's" if layers is None else ", ".join(layer["name"] for layer in layers)


def _describe_layer(conv: nn.Module, in_channels: int) -> Json:
    twin = copy.deepcopy(conv).cpu().eval()
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        by_name = [twin.get_parameter(name) for name in sorted(dict(twin.named_parameters()))]
        sizes = [weight.numel() for weight in by_name]
        for weight, part in zip(by_name, probing.fixed_numbers(sum(sizes)).split(sizes), strict=True):
            weight.copy_(part.view_as(weight) / math.sqrt(weight.size(-1) if weight.dim() else 1))
        response = _response(probing.tiny_graph(twin, in_channels).run(twin))
    weights = {name: list(tensor.shape) for name, tensor in conv.state_dict().items()}
    return {"name": type(conv).__name__, "settings": _settings(conv), "weights": weights, "response": response}


def _settings(conv: nn.Module) -> dict[str, str]:
    """The plain public attributes of the layer and its parts. Some, such as dropout, do not show in a response."""
    settings = {}
    for path, module in conv.named_modules():
        for name, value in vars(module).items():
            if isinstance(value, bool | int | float | str) and not name.startswith("_") and name != "training":
                settings[f"{path}.{name}".lstrip(".")] = _spelled(value)
    for name, weight in conv.named_parameters():
        settings[f"{name}.requires_grad"] = str(weight.requires_grad)
    return settings


def _spelled(value: bool | float | str) -> str:
    """So that 0 and 0.0 are the same."""
    return str(value) if isinstance(value, bool | str) else f"{value:.12g}"


def _response(values: Tensor) -> list[float]:
    """A few mixtures of all the values. One that is not finite counts as zero."""
    flat = values.detach().to("cpu", torch.float64).flatten().nan_to_num(0, 0, 0)
    return (probing.fixed_numbers(RESPONSE_SIZE, len(flat)).double() @ flat).tolist()


def _agree(one: Sequence[float], other: Sequence[float]) -> bool:
    return math.dist(one, other) <= ROUNDING * math.hypot(*one)
