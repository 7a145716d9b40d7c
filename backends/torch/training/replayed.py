"""Recorded losses as a function for the engine, whose gradient is the one that the optimiser received.

That gradient exists at one point only. At the nearby points where the engine measures rounding, it is taken to differ
from the replay's own gradient by what it does here. A mistake then persists there, and rounding comes out afresh.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from gradconform.backends.torch.training.first_order import FirstOrder
from gradconform.backends.torch.training.losses import Losses
from gradconform.backends.torch.training.measures import blocks
from gradconform.backends.torch.vectors import copy_like
from gradconform.core.protocols.arrays import Array, Arrays, Flat
from gradconform.core.protocols.backend import Backend, Node, Widening


class Replayed:
    """Its methods `loss` and `twin` take no arguments, and work at the parameters that were last set."""

    def __init__(self, losses: Losses, received: Mapping[str, Tensor], scale: float, twin: Losses | None) -> None:
        """The losses still have their loss scale, so the gradient on trial is `scale` times the one received."""
        self.types: set[str] = set()  # that a replay in float64 has replaced
        self.is_wide = False
        self.known: dict[bool, float] = {}  # the value at the recorded point, by whether it is in float64
        self.wide_gradient: list[Tensor] | None = None  # there, until it is first asked for
        self._losses, self._twin, self._received, self._scale = losses, twin, received, scale
        self._origin = {name: losses.origin[name] for name in received}
        self._values: Sequence[Tensor] = ()

    def loss(self) -> Tensor:
        return self._apply(is_twin=False)

    def twin(self) -> Tensor:
        return self._apply(is_twin=True)

    def node(self) -> Node:
        def rebuild(children: list[Tensor]) -> "Replayed":
            self._values = children
            return self

        return Node([f".{name}" for name in self._origin], list(self._origin.values()), rebuild, restore=lambda: None)

    def evaluate(self, values: Sequence[Tensor], *, is_twin: bool, has_gradient: bool) -> tuple[float, Any, float]:
        """The value, and the gradient as tensors and a factor, which is 0 if the tensors may be overwritten."""
        point, types = dict(zip(self._origin, values, strict=True)), self.types if self.is_wide else None
        losses = self._twin if is_twin and self._twin else self._losses
        is_recorded = not is_twin and all(map(_equal, values, self._origin.values()))
        if not has_gradient:
            return (
                self.known[self.is_wide] if is_recorded and self.is_wide in self.known else losses.value(point, types),
                None,
                0.0,
            )
        if is_recorded and not self.is_wide:
            return self.known[False], list(self._received.values()), self._scale
        if is_recorded and self.wide_gradient:
            gradient, self.wide_gradient = self.wide_gradient, None
            return self.known[True], gradient, 0.0
        offsets = [] if self.is_wide or is_twin else self._offsets
        value, gradient = losses.gradient(point, types)
        return value, [*map(torch.add, gradient, offsets)] or gradient, 0.0

    @cached_property
    def _offsets(self) -> list[Tensor]:
        own = self._losses.gradient(self._origin)[1]
        return [_scaled(a, self._scale).sub_(b) for a, b in zip(self._received.values(), own, strict=True)]

    def _apply(self, *, is_twin: bool) -> Tensor:
        loss = _Loss.apply(self, is_twin, *self._values)
        self._values = ()
        return loss


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, replayed: Replayed, is_twin: bool, *values: Tensor) -> Tensor:
        has_gradient = any(ctx.needs_input_grad)
        value, ctx.gradient, ctx.factor = replayed.evaluate(values, is_twin=is_twin, has_gradient=has_gradient)
        ctx.applied, is_double = (
            1.0,
            all(torch.finfo(one.dtype).bits == torch.finfo(torch.float64).bits for one in values),
        )
        return torch.tensor(value, dtype=torch.float64 if is_double else torch.float32)

    @staticmethod
    def backward(ctx: Any, cotangent: Any) -> Any:
        weight = float(cotangent)
        if ctx.factor or ctx.applied != 1 or not weight:
            factor = weight * (ctx.factor or 1 / ctx.applied)
            return None, None, *(_scaled(one, factor) for one in ctx.gradient)
        ctx.applied = weight  # A gradient in float64 is the largest thing in memory, so it is not copied.
        return None, None, *(one.mul_(weight) for one in ctx.gradient)


class ReplayBackend(FirstOrder):
    own_gradient = Backend.own_gradient

    def __init__(self, replayed: Replayed) -> None:
        self._replayed = replayed

    def expand(self, value: Any) -> Node | None:
        return value.node() if isinstance(value, Replayed) else None

    def widenings(self) -> Sequence[Widening]:
        return [_Widening(self._replayed)]

    def eagerly(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def stops_by_design(self) -> None:  # type: ignore[override]
        return None


class _Widening:
    def __init__(self, replayed: Replayed) -> None:
        self.types, self._replayed = replayed.types, replayed

    def __call__(self, fn: Flat, xs: Arrays) -> Flat:
        def flat(*arrays: Array) -> Arrays:
            with self._wide():
                return fn(*arrays)

        return flat

    @contextmanager
    def _wide(self) -> Iterator[None]:
        self._replayed.is_wide = True
        try:
            yield
        finally:
            self._replayed.is_wide = False


def _equal(value: Tensor, origin: Tensor) -> bool:
    return all(torch.equal(a, b.to(a.device, a.dtype)) for a, b in zip(blocks(value), blocks(origin), strict=True))


def _scaled(tensor: Tensor, factor: float) -> Tensor:
    return copy_like(tensor, torch.promote_types(tensor.dtype, torch.float32), tensor.device).mul_(factor)
