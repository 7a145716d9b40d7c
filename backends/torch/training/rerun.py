"""A training step as a function of the model's parameters, whose gradient is the one that its optimiser gets."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from gradconform.backends.torch.recording.nodes import Site
from gradconform.backends.torch.snapshots import unobserved
from gradconform.backends.torch.training.first_order import FirstOrder
from gradconform.backends.torch.training.following import Follower, held_by
from gradconform.backends.torch.training.ranks import OneRank
from gradconform.backends.torch.training.remarks import on_clipping
from gradconform.backends.torch.training.state import NO_GRADIENT, OVERFLOW, Calls, TrainingState
from gradconform.core.contract.errors import Unsupported, UsageError
from gradconform.core.protocols.backend import Node


class Rerun:
    """Its methods `step`, `twin` and `surrogate` take no arguments, and work at the parameters that were last set."""

    def __init__(self, calls: Calls, state: TrainingState, ranks: OneRank) -> None:
        self._calls, self._state, self._ranks = calls, state, ranks
        self._values: list[Tensor] = []
        self._clips: set[Site | None] = set()

    @property
    def notes(self) -> Iterator[str]:
        return on_clipping(sorted(self._clips, key=str))

    def step(self) -> Any:
        return _LeftGradient.apply(self, "step", *self._values)

    def twin(self) -> Any:
        return _LeftGradient.apply(self, "twin", *self._values)

    def surrogate(self) -> Any:
        return _LeftGradient.apply(self, "surrogate", *self._values)

    def node(self) -> Node:
        def rebuild(children: list[Tensor]) -> "Rerun":
            self._values = children
            return self

        tensors = self._state.originals
        fixed = frozenset(f".{name}" for name, tensor in self._state.tensors.items() if not tensor.requires_grad)
        return Node([f".{name}" for name in tensors], list(tensors.values()), rebuild, fixed, restore=lambda: None)

    def run(self, name: str, values: Sequence[Tensor]) -> tuple[Tensor, list[Tensor | None]]:
        """The loss and each tensor's gradient, both averaged over the ranks."""
        is_wide, receiver = self._state.is_wide(values), _Receiver(self._state)
        with self._ranks.in_step(syncs=not is_wide), self._state.at(values), receiver.installed([]):
            returned = self._calls.make(name)
            if isinstance(returned, Tensor):
                loss = returned.detach().reshape(()).clone()
            else:
                is_double = any(value.dtype == torch.float64 for value in values)
                loss = torch.tensor(returned, dtype=torch.float64 if is_double else torch.float32)
            gradients = receiver.gradients(name)
        self._clips |= receiver.clips
        with unobserved():
            return self._ranks.average(loss, gradients, values, list(self._state.tensors), must_agree=not is_wide)


class _Receiver(Follower):
    """Keeps the first gradient that an optimiser gets for each parameter, which may be cleared afterwards."""

    def __init__(self, state: TrainingState) -> None:
        super().__init__()
        self.clips: set[Site | None] = set()
        self._state, self._has_overflowed = state, False
        self._kept: dict[int, Tensor] | None = None  # until an optimiser has stepped

    @contextmanager
    def on_backward(self, outputs: Any, cotangents: Any, inputs: Any, *, accumulates: bool) -> Iterator[list[Tensor]]:
        self.is_wanted = True
        yield [tensor for tensor in self._state.tensors.values() if tensor.requires_grad and tensor.is_leaf]

    def on_gradients(self, optimizer: Optimizer, evaluation: int) -> None:
        self._state.require_known(optimizer)
        self._kept = self._copies(held_by(optimizer), optimizer) | (self._kept or {})

    def on_skipped(self, optimizer: Optimizer) -> None:
        self._has_overflowed = True

    def gradients(self, name: str) -> list[Tensor | None]:
        """Without an optimiser, they are those that the step has left."""
        tensors = list(self._state.tensors.values())
        if self._has_overflowed:
            raise Unsupported(OVERFLOW)
        kept = self._copies([one for one in tensors if one.is_leaf], None) if self._kept is None else self._kept
        if self._kept is None and not kept:
            raise UsageError(NO_GRADIENT.format(name))
        return [kept.get(id(tensor)) for tensor in tensors]

    def _copies(self, tensors: list[Tensor], optimizer: Optimizer | None) -> dict[int, Tensor]:
        with self.paused(), unobserved():
            found = {id(tensor): given for tensor in tensors if (given := self.given(tensor, optimizer))}
            self.clips.update(given.clip for given in found.values())
            return {key: given.unclipped.clone() for key, given in found.items()}


class _LeftGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rerun: Rerun, name: str, *values: Tensor) -> Tensor:
        loss, ctx.gradients = rerun.run(name, values)
        return loss

    @staticmethod
    def backward(ctx: Any, cotangent: Any) -> Any:
        return None, None, *(None if left is None else left * cotangent.to(left.device) for left in ctx.gradients)


class RerunBackend(FirstOrder):
    def expand(self, value: Any) -> Node | None:
        return value.node() if isinstance(value, Rerun) else None
