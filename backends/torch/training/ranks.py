"""Keeping the ranks in step while `check_step` calls a step on each.

Every rank sees the same averaged numbers, so each makes the same calls. Before each collective operation, and at the
end of each call, the ranks tell each other what they are about to do. One that has raised is noticed there, where
the others would otherwise wait for it for ever.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils._python_dispatch import TorchDispatchMode

from gradconform.backends.torch.recording.collectives import group_of
from gradconform.backends.torch.recording.layout import NO_DISPATCH
from gradconform.backends.torch.recording.operators import traits
from gradconform.backends.torch.snapshots import unobserved
from gradconform.backends.torch.training.causes import ranks_differ
from gradconform.backends.torch.training.following import is_real
from gradconform.backends.torch.training.shards import apart
from gradconform.core.contract.errors import UsageError, summarise
from gradconform.core.contract.results import Finding, Result

Gradients = list[Tensor | None]
PAIRWISE = "send|recv|p2p"  # operations in which the other ranks take no part
RANK_LEFT = "another rank has left check_step early; every rank must call it with the same options"
OUT_OF_STEP = "the ranks make different collective calls in the step, as when only some of them use no_sync()"


class OneRank:
    """A model that lives in one process."""

    disagreement: Finding | None = None
    group: Any = None

    @contextmanager
    def in_step(self, *, syncs: bool) -> Iterator[None]:
        """A context for one call. Unless it `syncs`, the parameters are stand-ins that the reducer does not know."""
        yield

    def average(
        self, loss: Tensor, gradients: Gradients, values: Sequence[Tensor], names: list[str], *, must_agree: bool
    ) -> tuple[Tensor, Gradients]:
        return loss, gradients

    def finish(self, result: Result | None) -> Result | None:
        """The result that all ranks share, or None if one of them has none."""
        return result


class Intent(IntEnum):
    COLLECTIVE = 0
    CALL = 1
    RETURN = 2
    RAISE = 3
    LEAVE = 4


class Ranks(OneRank):
    def __init__(self, wrappers: list[DistributedDataParallel]) -> None:
        """Without wrappers, they are all the ranks."""
        self._wrappers = wrappers
        self._members = dist.get_process_group_ranks(wrappers[0].process_group if wrappers else dist.group.WORLD)
        # A group of our own, whose operations cannot be mistaken for the step's.
        is_part = len(self._members) < dist.get_world_size()
        self.group = dist.new_group(self._members, backend="gloo", use_local_synchronization=is_part)
        self._is_broken = self._has_left = self._has_compared = False

    @contextmanager
    def in_step(self, *, syncs: bool) -> Iterator[None]:
        if self._has_left or not self._all_intend(Intent.CALL):
            raise UsageError(RANK_LEFT)
        settings = [wrapper.require_backward_grad_sync for wrapper in self._wrappers]
        error, self._is_broken = None, False
        try:
            for wrapper in self._wrappers:
                wrapper.require_backward_grad_sync &= syncs
            with BeforeCollectives(self.before_collective):
                yield
        except Exception as raised:  # noqa: BLE001  It is the step's, and the other ranks must hear of it.
            error = raised
        finally:
            for wrapper, setting in zip(self._wrappers, settings, strict=True):
                wrapper.require_backward_grad_sync = setting
        if self._is_broken or not self._all_intend(Intent.RAISE if error else Intent.RETURN) or error:
            self._fail_together(None if self._is_broken else error)

    def before_collective(self, size: int) -> None:
        if size == len(self._members):
            self._is_broken = self._is_broken or not self._all_intend(Intent.COLLECTIVE)
            if self._is_broken:
                raise RuntimeError(OUT_OF_STEP)

    def average(
        self, loss: Tensor, gradients: Gradients, values: Sequence[Tensor], names: list[str], *, must_agree: bool
    ) -> tuple[Tensor, Gradients]:
        is_given = self._reduced(torch.tensor([g is not None for g in gradients]), dist.ReduceOp.MAX).tolist()
        means: Gradients = []
        for name, gradient, value, given in zip(names, gradients, values, is_given, strict=True):
            own = torch.zeros_like(value) if gradient is None else gradient
            if given and must_agree and not self._has_compared and not self.disagreement:
                self.disagreement = self._compare(name, own)
            means.append(self._mean(own) if given else None)
        self._has_compared = True
        return self._mean(loss), means

    def finish(self, result: Result | None) -> Result | None:
        results: list[Any] = [None] * len(self._members)
        if not self._has_left and self._all_intend(Intent.LEAVE):
            dist.all_gather_object(results, result, self.group)
        dist.destroy_process_group(self.group)
        return None if any(other is None for other in results) else results[0]

    def _all_intend(self, intent: Intent) -> bool:
        with unobserved():
            counts = self._reduced(torch.eye(len(Intent))[intent], dist.ReduceOp.SUM).tolist()
        self._has_left = counts[Intent.LEAVE] > 0
        return bool(counts[intent] == len(self._members))

    def _fail_together(self, error: Exception | None) -> None:
        """Every rank raises the same kind of error, and the reducer forgets the pass that it had begun."""
        if self._has_left:
            raise UsageError(RANK_LEFT) from error
        reports: list[Any] = [None] * len(self._members)
        with unobserved():
            dist.all_gather_object(reports, error and (isinstance(error, UsageError), summarise(error)), self.group)
            for wrapper in self._wrappers:
                wrapper.reducer._reset_state()
        for rank, report in zip(self._members, reports, strict=True):
            if report:
                raise (UsageError if report[0] else RuntimeError)(f"rank {rank}: {report[1]}") from error
        raise RuntimeError(OUT_OF_STEP)

    def _reduced(self, tensor: Tensor, operation: Any) -> Tensor:
        shared = tensor.to("cpu", torch.promote_types(tensor.dtype, torch.float64), copy=True).contiguous()
        dist.all_reduce(shared, operation, self.group)
        return shared

    def _mean(self, tensor: Tensor) -> Tensor:
        return (self._reduced(tensor, dist.ReduceOp.SUM) / len(self._members)).to(tensor.device, tensor.dtype)

    def _compare(self, name: str, gradient: Tensor) -> Finding | None:
        low, high = (self._reduced(gradient.real, way) for way in (dist.ReduceOp.MIN, dist.ReduceOp.MAX))
        found = apart(low, high, torch.finfo(gradient.dtype).eps)
        return found and ranks_differ(name, found)


class BeforeCollectives(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, announce: Callable[[int], None]) -> None:
        """It announces the size of each collective's group."""
        super().__init__()
        self._announce = announce

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not is_real(func, types):
            return func(*args, **(kwargs or {}))
        if any(kind.__torch_dispatch__ is not NO_DISPATCH for kind in types):
            return NotImplemented
        is_shared = traits(func).is_collective and not re.search(PAIRWISE, func.__name__)
        if is_shared and (group := group_of(func, args, kwargs or {})):
            self._announce(group.size())
        return func(*args, **(kwargs or {}))


def replicas_in(model: torch.nn.Module) -> list[DistributedDataParallel]:
    return [part for part in model.modules() if isinstance(part, DistributedDataParallel)]
