"""What must be known of a layer that is not ours, found by trying it: its width, its sums and its memory."""

import copy
from contextlib import ExitStack
from typing import NamedTuple

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn

from sagehop.model.layers.probe import Probe, agree, few_targets, fixed_numbers, probing, tiny_graph, with_fixed_weights
from sagehop.model.layers.sums import Sums, parts_of, scaling_sums
from sagehop.model.modes import evaluating
from sagehop.runtime import InputError
from sagehop.sampler.capacity import HopSize

ATTRIBUTE = "sagehop_traits"  # under which a module keeps them, so that they follow its copies
SETTLING = 0.6  # as degrees quadruple, an output that settles changes by a quarter of its last change; a sum by four


class Traits(NamedTuple):
    """Of one layer.

    Attributes:
        sums: The aggregates that must be scaled by degree over sample size.
        needs_every_edge: Whether its output grows with the degree in a way that no such scaling makes up for.
        edge_elements: The numbers that it holds for each edge.
    """

    out_channels: int
    sums: Sums
    needs_every_edge: bool
    edge_elements: int


class BytesOfEach(NamedTuple):
    target: int
    edge: int
    source: int


def traits_of(conv: nn.Module, in_channels: int) -> Traits:
    """They are found at the first call, which also makes the layer's lazy weights."""
    if not hasattr(conv, ATTRIBUTE):
        out_channels = _first_call(conv, in_channels)
        with probing():
            twin = with_fixed_weights(conv)
            sums = _scalable_sums(twin, tiny_graph(in_channels))
            needs_every_edge = not sums and _grows_with_degree(twin, few_targets(in_channels))
        edge_elements = bytes_of_each(conv, in_channels).edge // torch.float32.itemsize
        setattr(conv, ATTRIBUTE, Traits(out_channels, sums, needs_every_edge, edge_elements))
    return getattr(conv, ATTRIBUTE)


def refuse_sampling(conv: nn.Module) -> InputError:
    """For a layer that needs every edge."""
    return InputError(
        f"{type(conv).__name__}'s output grows with the number of neighbours, and not as a plain sum's does. Trained "
        "on samples, it would give other outputs on the whole graph. Use fanouts of -1, or a mean in its place."
    )


def bytes_of_each(conv: nn.Module, in_channels: int) -> BytesOfEach:
    """What a training pass holds for one more target, edge or source, from the tensors that autograd saves."""
    base = HopSize(targets=8, edges=64, sources=32)
    step = 8
    with probing(), torch.enable_grad():
        twin = copy.deepcopy(conv).to("cpu", torch.float32).train()
        saved = _saved_bytes(twin, in_channels, base)

        def slope(larger: HopSize) -> int:
            return max(0, _saved_bytes(twin, in_channels, larger) - saved) // step

        gathered_row = in_channels * torch.float32.itemsize  # a plain sum makes it, but need not save it
        return BytesOfEach(
            target=slope(base._replace(targets=base.targets + step)),
            edge=max(gathered_row, slope(base._replace(edges=base.edges + step))),
            source=max(gathered_row, slope(base._replace(sources=base.sources + step))),
        )


def _first_call(conv: nn.Module, in_channels: int) -> int:
    """Run the layer itself, refuse it unless it is bipartite, and return the width of its output."""
    name = type(conv).__name__
    like = next(conv.parameters(), torch.empty(0))
    x, num_dst, edge_index = tiny_graph(in_channels)
    probe = Probe(x.to(like.device, like.dtype), num_dst, edge_index.to(like.device))
    try:
        with evaluating(conv), torch.no_grad():
            out = probe.run(conv)
    except Exception as error:  # the user's code may raise anything
        raise InputError(
            f"{name} must be a bipartite layer, which is called as conv((x_src, x_dst), edge_index). With "
            f"{in_channels} channels, that call raised {type(error).__name__}: {error}"
        ) from error
    if not isinstance(out, Tensor) or out.dim() != 2 or len(out) != num_dst:
        found = f"the shape {tuple(out.shape)}" if isinstance(out, Tensor) else f"a {type(out).__name__}"
        raise InputError(f"{name} must return a row for each of its {num_dst} targets, but gave {found}.")
    for key, value in conv.state_dict().items():
        if not isinstance(value, Tensor):
            raise InputError(f"{name}'s state has {key}, which is no tensor, and could not be saved.")
    return out.size(1)


def _scalable_sums(conv: nn.Module, probe: Probe) -> Sums:
    """The aggregates that grow as the edges do, if scaling them gives just the layer's output for more edges.

    Attention adds up too, but its weights shrink. A mean that is written as a sum over a count must not be scaled.
    """
    sample = probe.repeated(16)  # past the degrees that a layer may treat each in its own way
    whole = probe.repeated(64)
    of_sample = _aggregates(conv, sample)
    of_whole = _aggregates(conv, whole)
    sums = {}
    for name, aggregate in of_sample.items():
        count = len(parts_of(conv.get_submodule(name)))
        pairs = zip(aggregate.chunk(count, dim=-1), of_whole[name].chunk(count, dim=-1), strict=True)
        is_sum = [bool(part.any()) and agree(4 * part, larger) for part, larger in pairs]
        if any(is_sum) and len(aggregate) == probe.num_dst:
            sums[name] = is_sum
    with scaling_sums(conv, sums, torch.full((probe.num_dst,), 4.0)):
        estimate = sample.run(conv)
    return sums if agree(estimate, whole.run(conv), share=1e-3) else {}


def _grows_with_degree(conv: nn.Module, probe: Probe) -> bool:
    """Whether the output keeps changing as the same neighbours are repeated. Attention with a self-loop settles."""
    few, more, most = (probe.repeated(times).run(conv) for times in (64, 256, 1024))
    settles = (most - more).norm() <= SETTLING * (more - few).norm()
    return not (settles or agree(more, most, share=1e-3))


def _aggregates(conv: nn.Module, probe: Probe) -> dict[str, Tensor]:
    """What each aggregator in the layer gives, by its name."""
    names = {module: name for name, module in conv.named_modules() if isinstance(module, pyg.Aggregation)}
    for aggregator in list(names):  # the outermost stands for its parts
        for part in aggregator.modules():
            if part is not aggregator:
                names.pop(part, None)
    found: dict[str, Tensor] = {}

    def note(aggregator: nn.Module, inputs: object, output: Tensor) -> None:
        found[names[aggregator]] = output.clone()  # the layer may go on to edit it

    with ExitStack() as hooks:
        for aggregator in names:
            hooks.enter_context(aggregator.register_forward_hook(note))
        probe.run(conv)
    return found


def _saved_bytes(conv: nn.Module, in_channels: int, size: HopSize) -> int:
    storages: dict[int, Tensor] = {}

    def note(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided:
            storages[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    edges = torch.arange(size.edges)
    edge_index = torch.stack([edges % size.sources, edges * size.targets // size.edges])
    probe = Probe(fixed_numbers(size.sources, in_channels).requires_grad_(), size.targets, edge_index)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        probe.run(conv)
    return sum(tensor.untyped_storage().nbytes() for tensor in storages.values())
