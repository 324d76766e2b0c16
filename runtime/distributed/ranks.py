"""The processes of one job, and all that passes between them.

They *meet* before every exchange outside a step, and between steps. One that has to leave, for a signal or
an error, goes to the next meeting with its reason, from wherever it is. So all end together and for that reason.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Protocol, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from sagehop.runtime.distributed import messages
from sagehop.runtime.errors import RankLostError, SagehopError
from sagehop.runtime.stopping import Stopped, Stopper

T = TypeVar("T")


class Ranks:
    """With no groups it is a process on its own, for which every exchange is free.

    Attributes:
        rank, size: This process's number, and how many there are.
        on_this_machine: The ranks that are, this one included.
        alone: Whether this is a process on its own.
        part: This rank's share of a batch.
    """

    def __init__(
        self,
        control: dist.ProcessGroup | None = None,
        data: dist.ProcessGroup | None = None,
        stopper: Stopper | None = None,
        timeout: float = 0,
    ) -> None:
        """`control` is a Gloo group for meetings, and `data` a group for the device's tensors."""
        self.rank: int = control.rank() if control else 0
        self.size: int = control.size() if control else 1
        self.on_this_machine = [self.rank]
        self.alone = control is None
        self.part = slice(self.rank, None, self.size)
        self._control = control
        self._data = data
        self._stopper = stopper or Stopper()
        self._timeout = timeout
        self._on_nccl = data is not None and dist.get_backend(data) == "nccl"
        self._last_meeting = time.monotonic()
        self._all_are_leaving = False  # as the last meeting decided
        self._left_together = False
        self._out_of_turn = False  # the other ranks may be waiting in an exchange that this one will never make

    @property
    def leads(self) -> bool:
        """Whether this is the rank that writes files."""
        return self.rank == 0

    @property
    def neighbours(self) -> int:
        """How many ranks are on this machine."""
        return len(self.on_this_machine)

    def meet(self) -> None:
        """Wait for every rank. If one must stop, all raise its reason."""
        if self.alone:
            self._stopper.check()
            return
        with self._stopper.held():
            reason = self._first_reason(self._stopper.reason)
            if isinstance(reason, SagehopError):
                raise reason
            if reason:
                self._stopper.ask(reason)
                self._stopper.check()

    def gather(self, value: T) -> list[T]:
        """Each rank's `value`, which is of the types that `messages` carries."""
        if self.alone:
            return [value]
        with self._meeting():
            assert self._control is not None
            return gather_over(self._control, value)

    def from_lead(self, value: T | None) -> T:
        """The first rank's `value`, which is of the types that `messages` carries. The others may pass None."""
        if self.alone:
            return cast(T, value)
        with self._meeting():
            message = _pack(value if self.leads else None)
            length = torch.tensor([len(message)])
            dist.broadcast(length, 0, self._control)
            if not self.leads:
                message = message.new_empty(int(length))
            dist.broadcast(message, 0, self._control)
        return cast(T, value if self.leads else _unpack(message))

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite tensors on the job's device with the first rank's, which have the same shapes and types."""
        if self.alone:
            return
        with self._meeting(), torch.no_grad():
            for tensor in tensors:
                contiguous = tensor.detach().contiguous()
                dist.broadcast(contiguous, 0, self._data)
                if not tensor.is_contiguous():
                    tensor.copy_(contiguous)

    def add_up(self, tensor: Tensor) -> Tensor:
        """The sum over the ranks, in place."""
        if not self.alone:
            with self._meeting():
                dist.all_reduce(tensor, group=self._data)
        return tensor

    def add_up_in_step(self, tensor: Tensor) -> Tensor:
        """The same with no meeting, so that a CUDA graph can hold it."""
        if not self.alone:
            with self._connected():
                dist.all_reduce(tensor, group=self._data)
        return tensor

    def join_in_step(self, tensor: Tensor) -> Tensor:
        """Every rank's rows, in the ranks' order. All give one shape. Like `add_up_in_step`, it holds no meeting."""
        if self.alone:
            return tensor
        parts = tensor.new_empty(self.size, *tensor.shape)
        with self._connected():
            dist.all_gather(list(parts), tensor.contiguous(), self._data)
        return parts.flatten(0, 1)

    def share(
        self, work: Callable[[Tensor], tuple[Tensor, ...]], chunks: Sequence[Tensor]
    ) -> Iterator[tuple[Tensor, ...]]:
        """`map(work, chunks)`, with each chunk computed by one rank. Each result has a row for each of its items."""
        if self.alone:
            yield from map(work, chunks)
            return
        for start in range(0, len(chunks), self.size):
            turn = chunks[start : start + self.size]
            # A rank with no chunk in the last turn works on an empty one, to learn the results' widths and types.
            own_chunk = turn[self.rank] if self.rank < len(turn) else turn[0][:0]
            own = work(own_chunk)
            results = [
                own if rank == self.rank else tuple(part.new_empty(len(chunk), part.size(1)) for part in own)
                for rank, chunk in enumerate(turn)
            ]
            with self._meeting():
                for rank, parts in enumerate(results):
                    for part in parts:
                        dist.broadcast(part, rank, self._data)
            yield from results

    @contextmanager
    def stepping(self) -> Iterator[None]:
        """Around steps. A rank that fails in one cannot tell the others, as they wait in that step's exchange."""
        self._out_of_turn = True
        yield
        self._out_of_turn = False

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Ends the process if meetings stop. NCCL's own time-out does not see into a CUDA graph."""
        over = threading.Event()
        self._last_meeting = time.monotonic()

        def watch() -> None:
            while not over.wait(self._timeout / 10):
                if time.monotonic() - self._last_meeting > self._timeout:
                    _abandon(f"No step has ended for {self._timeout:g} s")

        if self._on_nccl:
            threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def finish(self) -> None:
        """End a job that has gone well here. If it has not on another rank, all raise that one's reason."""
        if not self.alone:
            with self._stopper.held():
                self.meet()
                self._leave_together()

    def leave(self, error: BaseException) -> None:
        """Tell the others why, and wait until the first rank has saved: launchers kill a job once one rank exits."""
        if self.alone or self._out_of_turn or not isinstance(error, Stopped | SagehopError):
            return
        with self._stopper.held(), suppress(RankLostError):
            if not self._all_are_leaving:
                self._first_reason(error.reason if isinstance(error, Stopped) else error)
            self._leave_together()

    def disconnect(self) -> None:
        """Let go of the groups, so that destroying them closes their sockets and waits for no other rank."""
        if self._on_nccl and self._data is not None and not self._left_together:
            self._data.abort()  # an orderly shutdown would wait for kernels that wait for the other ranks
        self._control = None
        self._data = None

    def _leave_together(self) -> None:
        """A rank that closed its sockets any sooner could cut off what it had last sent."""
        with suppress(RuntimeError):  # a rank that has passed the barrier may be gone already
            dist.barrier(self._control)
            self._left_together = True

    def _first_reason(self, own: str | SagehopError | None) -> str | SagehopError | None:
        """Hold a meeting. It gives the reason of the first rank that has one to leave, or None if none has."""
        with self._connected():
            assert self._control is not None
            leaving = torch.tensor([int(own is not None)])
            dist.all_reduce(leaving, group=self._control)
            self._last_meeting = time.monotonic()
            self._all_are_leaving = bool(leaving)
            if not self._all_are_leaving:
                return None
            return next(reason for reason in gather_over(self._control, own) if reason)

    @contextmanager
    def _meeting(self) -> Iterator[None]:
        with self._stopper.held():
            self.meet()
            with self._connected():
                yield

    @contextmanager
    def _connected(self) -> Iterator[None]:
        """Around an exchange, whose failure means that a rank is lost."""
        if self._control is None:
            raise RuntimeError("The job of these ranks has ended, so they can exchange nothing.")
        try:
            yield
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:  # Gloo raises nothing more specific
            self._out_of_turn = True
            if self._on_nccl and not self._stopper.reason:
                _abandon(str(error))
            raise RankLostError(str(error).splitlines()[0]) from error


def gather_over(group: dist.ProcessGroup, value: T) -> list[T]:
    """The `value` of each rank in a Gloo group, with no meeting. torch's own `all_gather_object` would pickle it."""
    own = _pack(value)
    lengths = torch.zeros(group.size(), dtype=torch.long)
    lengths[group.rank()] = len(own)
    dist.all_reduce(lengths, group=group)
    padded = own.new_zeros(group.size(), int(lengths.max()))
    sent = torch.nn.functional.pad(own, (0, padded.size(1) - len(own)))
    dist.all_gather(list(padded), sent, group)
    return [cast(T, _unpack(row[:length])) for row, length in zip(padded, lengths.tolist(), strict=True)]


def _pack(value: object) -> Tensor:
    return torch.frombuffer(bytearray(messages.encode(value)), dtype=torch.uint8)


def _unpack(message: Tensor) -> object:
    return messages.decode(message.numpy().tobytes())


class _TotalContext(Protocol):
    ranks: Ranks


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _TotalContext, tensor: Tensor, ranks: Ranks) -> Tensor:
        ctx.ranks = ranks
        return ranks.add_up_in_step(tensor.clone())

    @staticmethod
    def backward(ctx: _TotalContext, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.ranks.add_up_in_step(grad.clone(memory_format=torch.contiguous_format)), None


def total(tensor: Tensor, ranks: Ranks | None) -> Tensor:
    """The differentiable sum over the ranks, inside a step."""
    return tensor if ranks is None else _Total.apply(tensor, ranks)


def _abandon(cause: str) -> None:
    """Any orderly exit would wait for a kernel that waits for the lost rank."""
    os.write(2, f"error: {RankLostError(cause)}\n".encode())
    os._exit(1)
