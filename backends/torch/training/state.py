"""Running a step on the user's own parameters, and undoing all that it does to them and to their optimisers.

The parameters cannot be exchanged for other tensors, as in a plain check: optimisers, hooks and the reducer of
`DistributedDataParallel` hold the original objects. Private API: `torch._C._swap_tensor_impl`.
"""

import copy
import gc
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.optimizer import register_optimizer_step_pre_hook

from gradconform.backends.keeping import Kept
from gradconform.backends.reachable import reach
from gradconform.backends.torch.snapshots import has_moved, snapshot, unobserved
from gradconform.core.contract.errors import UsageError
from gradconform.core.protocols.backend import Backend

UNSEEN_OPTIMISER = (
    "the step runs an optimiser that check_step could not find beforehand, so it could not undo the update. "
    "The update was not made. Pass that optimiser to the step as an argument."
)


class TrainingState:
    """The model's own tensors and every optimiser are dealt with here, and all else that the step reaches by `Kept`."""

    def __init__(self, model: torch.nn.Module, roots: Sequence[Any], backend: Backend) -> None:
        self.tensors: dict[str, Tensor] = {**dict(model.named_parameters()), **dict(model.named_buffers())}
        if lazy := [name for name, tensor in self.tensors.items() if torch.nn.parameter.is_lazy(tensor)]:
            raise UsageError(f"the model's {lazy[0]} has no value yet; call the model once before the check")
        self.originals = {name: tensor.detach().clone() for name, tensor in self.tensors.items()}
        self._memory = [tensor.data for tensor in self.tensors.values()]
        self._flags = [tensor.requires_grad for tensor in self.tensors.values()]
        reached = [found.value for found in reach([model, *roots], backend).objects]
        self._modes = [(part, part.training) for part in reached if issubclass(type(part), torch.nn.Module)]
        helpers, self._strangers = _helpers_of(reached)
        self._helpers = [(vars(helper), dict(vars(helper))) for helper in helpers]
        self._own = set(map(id, self.tensors.values()))
        groups = [group for _, saved in self._helpers for group in saved.get("param_groups", ())]
        self._others = [snapshot(p) for group in groups for p in group["params"] if id(p) not in self._own]
        held = {id(p) for group in groups for p in group["params"]}
        self._kept = Kept([model, *roots], backend, leave={*self._own, *held, *map(id, helpers)}, whole_models=True)
        # With values of their own, since a `.grad` may be a view of a bucket that the step fills.
        leaves = [tensor for tensor in self.tensors.values() if tensor.is_leaf]
        self._grads = [(t, t.grad, None if t.grad is None else t.grad.clone()) for t in leaves]

    def is_wide(self, values: Sequence[Tensor]) -> bool:
        return any(value.dtype != own.dtype for value, own in zip(values, self.originals.values(), strict=True))

    @contextmanager
    def at(self, values: Sequence[Tensor]) -> Iterator[Callable[[], list[Tensor | None]]]:
        """The state before a step, with these values in `tensors`. Gives a function that reads the gradients."""
        applied: dict[int, Tensor] = {}

        def before_update(optimizer: Optimizer, *_: Any) -> None:
            """The gradient that an optimiser is given counts, even if it is cleared or overwritten afterwards."""
            if any(optimizer is stranger for stranger in self._strangers):
                raise UsageError(UNSEEN_OPTIMISER)
            scale = getattr(optimizer, "grad_scale", None)  # A fused optimiser does the unscaling itself.
            for parameter in (p for group in optimizer.param_groups for p in group["params"] if p.grad is not None):
                applied.setdefault(id(parameter), parameter.grad.clone() if scale is None else parameter.grad / scale)

        def gradients() -> list[Tensor | None]:
            left = [
                applied.get(id(tensor), tensor.grad if tensor.is_leaf else None) for tensor in self.tensors.values()
            ]
            return [None if gradient is None else gradient.detach().to_dense().clone() for gradient in left]

        with ExitStack() as stack:
            with unobserved():
                self._reset(is_wide=self.is_wide(values))
                for tensor, value in zip(self.tensors.values(), values, strict=True):
                    if value.dtype == tensor.dtype:
                        tensor.copy_(value)
                    else:
                        stack.enter_context(_holding(tensor, value))
            stack.enter_context(register_optimizer_step_pre_hook(before_update))
            yield gradients

    def restore(self) -> None:
        with unobserved():
            self._reset(is_wide=False)
            for attributes, saved in self._helpers:
                attributes.update(saved)
            for tensor, original in zip(self.tensors.values(), self.originals.values(), strict=True):
                tensor.copy_(original)
            for tensor, grad, values in self._grads:
                tensor.grad = grad if grad is None or values is None else grad.copy_(values)

    def _reset(self, *, is_wide: bool) -> None:
        self._kept.restore()
        for part, is_training in self._modes:
            part.training = is_training
        for attributes, saved in self._helpers:
            attributes.clear()
            attributes.update(_scratch_copy(saved, self._own if is_wide else ()))
        for other in self._others:
            if other and other.has_changed():
                other.restore()
        for tensor, memory, flag in zip(self.tensors.values(), self._memory, self._flags, strict=True):
            if has_moved(tensor, memory):
                tensor.data = memory
            if tensor.is_leaf:
                tensor.requires_grad_(flag).grad = None


@contextmanager
def _holding(tensor: Tensor, value: Tensor) -> Iterator[None]:
    """The same Python object, with a value of another type. Assigning `.data` would drop the reducer's hooks."""
    other = value.detach().clone().requires_grad_(tensor.requires_grad)
    torch._C._swap_tensor_impl(tensor, other)
    try:
        for name in ("_backward_hooks", "_post_accumulate_grad_hooks"):
            if hooks := getattr(tensor, name):
                setattr(tensor, name, hooks)  # This attaches them to the new value.
        yield
    finally:
        torch._C._swap_tensor_impl(tensor, other)


def _helpers_of(reached: list[Any]) -> tuple[list[Any], list[Any]]:
    """The optimisers of anything that is reached, their schedules and all loss scalers; and the other optimisers."""
    kinds = (Optimizer, LRScheduler, torch.amp.GradScaler)
    found = [item for item in gc.get_objects() if issubclass(type(item), kinds)]
    known = set(map(id, reached))

    def is_concerned(item: Any) -> bool:
        groups = getattr(getattr(item, "optimizer", item), "param_groups", ())
        return isinstance(item, torch.amp.GradScaler) or any(id(p) in known for one in groups for p in one["params"])

    return list(filter(is_concerned, found)), [item for item in found if not is_concerned(item)]


def _scratch_copy(value: Any, widened: Collection[int], is_wide: bool = False) -> Any:
    """New containers and state tensors, around the same parameters. The state of the `widened` ones is in float64."""
    if isinstance(value, dict):
        other = copy.copy(value)
        other.update({key: _scratch_copy(item, widened, is_wide or id(key) in widened) for key, item in value.items()})
        return other
    if type(value) in (list, tuple):
        return type(value)(_scratch_copy(item, widened, is_wide) for item in value)
    if isinstance(value, Tensor) and not (value.requires_grad or isinstance(value, torch.nn.Parameter)):
        return value.to(torch.float64 if is_wide and value.is_floating_point() else value.dtype, copy=True)
    return value
