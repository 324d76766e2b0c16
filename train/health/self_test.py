"""A GPU must give the CPU's results in a small trial before a job relies on it. A pass is remembered."""

import contextlib
import dataclasses
import hashlib
import json
import logging
from pathlib import Path

import torch

import sagehop
from sagehop.runtime import InputError, backends
from sagehop.runtime.cpu.code_cache import sources_digest
from sagehop.runtime.cuda import devices
from sagehop.runtime.disk.files import atomic, cache_folder
from sagehop.train.health.trial import Difference, Trial, differences
from sagehop.train.machine import triton_version

log = logging.getLogger(__name__)

SHOWN = 3  # differences in a message; the later ones mostly follow from the first

Setup = dict[str, str | bool]  # all that a verdict depends on

_passed: set[Path] = set()  # the records of this process's passes, in case they cannot be written


def require_sound(
    device: torch.device,
    *,
    precision: str = "fp32",
    in_host: bool = False,
    capture: bool = False,
    typed: bool = False,
    links: bool = False,
) -> None:
    """Refuse a GPU that fails a trial of what a job will use: bf16, tables in host memory, a captured step.

    `typed` stands for any of types, weights, time and learned ids, and `links` for a model of links.
    """
    if not backends.is_gpu(device):
        return
    precisions = ["fp32", "bf16"] if precision == "bf16" else ["fp32"]  # fp32 shows far smaller faults
    trials = [Trial(each, "host" if in_host else "device", capture) for each in precisions]
    if typed:
        trials.append(dataclasses.replace(trials[0], kind="typed"))
    if links:
        trials.append(dataclasses.replace(trials[0], kind="links"))
    for trial in trials:
        if has_passed(device, trial):
            continue
        name = torch.cuda.get_device_name(device)
        log.info(f"Testing the {name} in {trial.precision} against the CPU, once for this driver and these versions.")
        failure = examine(device, trial)
        if failure:
            raise InputError(f"The {name} failed its self-test, so nothing was run on it. {failure}")


def examine(device: torch.device, trial: Trial) -> str | None:
    """Run the trial whatever is remembered. Returns what went wrong and what to try, or None for a pass."""
    try:
        found = differences(device, trial)
        failure = f"{_describe(found)} {_advice(device, trial, found)}" if found else None
    except InputError as error:  # it names its own cure
        failure = f"A small job could not run. {error}"
    except Exception as error:  # Triton, CUDA and Numba raise all kinds
        cause = f"{type(error).__name__}: {error}".strip().rstrip(".")
        failure = f"A small job could not run. {cause}. {_advice(device, trial, [])}"
    if backends.is_gpu(device):
        _remember(_setup(device, trial), failure)
    return failure


def _describe(found: list[Difference]) -> str:
    more = f"; and {len(found) - SHOWN} more" if len(found) > SHOWN else ""
    return f"A small job gave a wrong result: {'; '.join(map(str, found[:SHOWN]))}{more}."


def _advice(device: torch.device, trial: Trial, found: list[Difference]) -> str:
    if not backends.is_gpu(device):
        return f"Delete {cache_folder() / 'kernels'}, and reinstall Numba."
    # The first step and inference are never replayed.
    only_replays_differ = all(difference.quantity.step not in (1, None) for difference in found)
    flags = []
    if trial.capture and only_replays_differ:
        flags.append("--no-capture")
    if trial.precision == "bf16":
        flags.append("--precision fp32")
    if trial.placement == "host":
        flags.append("--placement device")
    flags.append("--device cpu")
    return f"Try {' or '.join(flags)}. Another driver, or another version of torch and Triton, may mend it."


def has_passed(device: torch.device, trial: Trial) -> bool:
    """A pass with capture stands for one without, too. A failure is never trusted, as its cause may be mended."""
    setups = (_setup(device, each) for each in {trial, dataclasses.replace(trial, capture=True)})
    return any(map(_is_recorded_as_passed, setups))


def forget_passes() -> None:
    """From now on only the records on disk count, as in a new process."""
    _passed.clear()


def _is_recorded_as_passed(setup: Setup) -> bool:
    record = _record(setup)
    return record in _passed or _read(record) == _verdict(setup, failure=None)


def _setup(device: torch.device, trial: Trial) -> Setup:
    properties = torch.cuda.get_device_properties(device)
    return {
        "gpu": f"{properties.name} {properties.uuid}",
        "driver": devices.driver(),
        "sagehop": f"{sagehop.__version__} {sources_digest()}",
        "torch": f"{torch.__version__} for CUDA {torch.version.cuda}",
        "triton": triton_version(),
        **dataclasses.asdict(trial),
    }


def _record(setup: Setup) -> Path:
    """A file for each setup, so that ranks which test their GPUs at once need no lock."""
    return cache_folder() / "self-tests" / f"{hashlib.sha256(json.dumps(setup).encode()).hexdigest()[:16]}.json"


def _verdict(setup: Setup, failure: str | None) -> dict[str, str | bool | None]:
    return {**setup, "passed": failure is None, "failure": failure}


def _read(record: Path) -> object:
    try:
        return json.loads(record.read_bytes())
    except (OSError, ValueError):
        return None


def _remember(setup: Setup, failure: str | None) -> None:
    record = _record(setup)
    if failure:
        _passed.discard(record)
    else:
        _passed.add(record)
    with contextlib.suppress(InputError), atomic(record) as draft:  # with no writable cache, each start tests again
        draft.write_text(json.dumps(_verdict(setup, failure), indent=2))
