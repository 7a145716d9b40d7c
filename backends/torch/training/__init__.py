"""A training step as a function of the model's parameters, whose gradient is the `.grad` that the step leaves."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from gradconform.backends.torch.eager import Torch
from gradconform.backends.torch.snapshots import unobserved
from gradconform.backends.torch.training.ranks import RANK_LEFT, ranks_of
from gradconform.backends.torch.training.state import TrainingState
from gradconform.core.contract.errors import Unsupported, UsageError
from gradconform.core.contract.evidence import Claim, Refuted, amended
from gradconform.core.contract.options import Options
from gradconform.core.contract.results import Result
from gradconform.core.protocols.arrays import Arrays, Flat
from gradconform.core.protocols.backend import Backend, Node
from gradconform.core.protocols.meter import Meter

Loss = Callable[..., Any]  # takes the model and the step's arguments
ONLY_GRADIENTS = "check_step checks only the reverse-mode gradient"


class Training:
    """Its methods `step`, `twin` and `surrogate` take no arguments, and work at the parameters that were last set."""

    def __init__(self, step: Loss, model: torch.nn.Module, args: Sequence[Any], options: Options) -> None:
        self.backend: Backend = TorchStep()
        self._model, self._arguments = model, (args, dict(options.kwargs or {}))
        self._losses = {"step": step, "twin": options.twin, "surrogate": options.surrogate}
        self._state = TrainingState(model, [*self._losses.values(), self._arguments], self.backend)
        self._ranks = ranks_of(model)
        self._values: list[Tensor] = []

    def step(self) -> Any:
        return _LeftGradient.apply(self, "step", *self._values)

    def twin(self) -> Any:
        return _LeftGradient.apply(self, "twin", *self._values)

    def surrogate(self) -> Any:
        return _LeftGradient.apply(self, "surrogate", *self._values)

    @staticmethod
    def accepts(model: Any) -> bool:
        return isinstance(model, torch.nn.Module)

    def judge(self, check: Callable[[], Result]) -> Result:
        """Run the check, and leave the model and its optimisers as they were. All ranks get one result."""
        result = None
        try:
            result = check()
            if found := self._ranks.disagreement:
                result = amended(replace(result, resolution={}), [Refuted(Claim("ranks agree"), found)])
        finally:
            self._state.restore()
            shared = self._ranks.finish(result)
        if shared is None:
            raise UsageError(RANK_LEFT)
        return shared

    def node(self) -> Node:
        def rebuild(children: list[Tensor]) -> "Training":
            self._values = children
            return self

        tensors = self._state.originals
        fixed = frozenset(f".{name}" for name, tensor in self._state.tensors.items() if not tensor.requires_grad)
        return Node([f".{name}" for name in tensors], list(tensors.values()), rebuild, fixed, restore=lambda: None)

    def run(self, name: str, values: Sequence[Tensor]) -> tuple[Tensor, list[Tensor | None]]:
        """The loss and each tensor's gradient, both averaged over the ranks."""
        function, is_wide = self._losses[name], self._state.is_wide(values)
        assert function is not None
        with self._ranks.in_step(syncs=not is_wide), self._state.at(values) as gradients, torch.enable_grad():
            args, kwargs = tree_map_only(Tensor, _copy, self._arguments)
            returned = function(self._model, *args, **kwargs)
            loss = _as_loss(returned, name, values)
            if name != "step":
                if not (isinstance(returned, Tensor) and returned.requires_grad):
                    raise UsageError(f"the {name} must return its loss as a tensor that requires a gradient")
                torch.autograd.backward(returned)
            left = gradients()
            if all(gradient is None for gradient in left):
                raise UsageError(f"the {name} leaves no .grad on any parameter of the model; it must call backward()")
        with unobserved():
            return self._ranks.average(loss, left, values, list(self._state.tensors), must_agree=not is_wide)


class _LeftGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, training: Training, name: str, *values: Tensor) -> Tensor:
        loss, ctx.gradients = training.run(name, values)
        return loss

    @staticmethod
    def backward(ctx: Any, cotangent: Any) -> Any:
        return None, None, *(None if left is None else left * cotangent.to(left.device) for left in ctx.gradients)


class TorchStep(Torch):
    """The step's own operations are out of sight, so nothing that looks into a graph applies."""

    accumulates = False

    def expand(self, value: Any) -> Node | None:
        return value.node() if isinstance(value, Training) else None

    def first_order_only(self, fn: Flat, xs: Arrays) -> str:
        return ONLY_GRADIENTS

    def summed_by_rules(self, fn: Flat, xs: Arrays) -> Collection[int]:
        return ()

    def other_trainables(self, fn: Flat, xs: Arrays) -> Arrays:
        return ()

    def locator(self) -> None:  # type: ignore[override]
        return None

    def meter(self) -> Meter:
        raise Unsupported(ONLY_GRADIENTS)


def _copy(tensor: Tensor) -> Tensor:
    """A step may write to its batch, or leave a gradient on it."""
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def _as_loss(returned: Any, name: str, values: Sequence[Tensor]) -> Tensor:
    if isinstance(returned, Tensor) and returned.is_floating_point() and returned.numel() == 1:
        return returned.detach().reshape(()).clone()
    if isinstance(returned, Real) and not isinstance(returned, int):
        is_double = any(value.dtype == torch.float64 for value in values)
        return torch.tensor(float(returned), dtype=torch.float64 if is_double else torch.float32)
    given = f"a {returned.dtype} tensor of shape {tuple(returned.shape)}" if isinstance(returned, Tensor) else ""
    given = given or ("None" if returned is None else f"a {type(returned).__name__}")
    raise UsageError(f"the {name} must return its loss, as a float or a tensor of one number, but it returned {given}")
