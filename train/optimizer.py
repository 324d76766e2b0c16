"""Adam, and its state as a checkpoint holds it."""

import torch
from torch import Tensor, nn

from sagehop.runtime import backends
from sagehop.train.config import Config


def new_optimizer(model: nn.Module, config: Config, device: torch.device, *, replayed: bool) -> torch.optim.Adam:
    # On a GPU the rate is a tensor, as a replay would keep a number for ever.
    rate = torch.tensor(config.lr, device=device) if backends.is_gpu(device) else config.lr
    return torch.optim.Adam(model.parameters(), rate, weight_decay=config.weight_decay, fused=True, capturable=replayed)


def moments_of(optimizer: torch.optim.Optimizer, model: nn.Module) -> dict[str, Tensor]:
    """Its tensors, under names such as convs.0.lin_l.weight/exp_avg."""
    return {
        f"{name}/{moment}": tensor
        for name, parameter in model.named_parameters()
        for moment, tensor in optimizer.state.get(parameter, {}).items()
    }


def restore_moments(optimizer: torch.optim.Optimizer, model: nn.Module, moments: dict[str, Tensor]) -> None:
    numbers = {name: number for number, (name, _) in enumerate(model.named_parameters())}
    state: dict[int, dict[str, Tensor]] = {}
    for key, tensor in moments.items():
        name, moment = key.rsplit("/", 1)
        state.setdefault(numbers[name], {})[moment] = tensor
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
