"""Running a step on the user's own parameters, and undoing all that it does to them and to their optimisers.

The parameters cannot be exchanged for other tensors, as in a plain check: optimisers, hooks and the reducer of
`DistributedDataParallel` hold the original objects. Private API: `torch._C._swap_tensor_impl`.
"""

import copy
import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._python_dispatch import _disable_current_modes

from gradconform.core.errors import UsageError


@contextmanager
def unobserved() -> Iterator[None]:
    """For our own bookkeeping, which must be neither widened nor recorded."""
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
        yield


class TrainingState:
    def __init__(self, model: torch.nn.Module) -> None:
        self.tensors: dict[str, Tensor] = {**dict(model.named_parameters()), **dict(model.named_buffers())}
        if lazy := [name for name, tensor in self.tensors.items() if torch.nn.parameter.is_lazy(tensor)]:
            raise UsageError(f"the model's {lazy[0]} has no value yet; call the model once before the check")
        self.originals = {name: tensor.detach().clone() for name, tensor in self.tensors.items()}
        self._buffers = [(part._buffers, dict(part._buffers)) for part in model.modules()]
        self._helpers = [(vars(helper), dict(vars(helper))) for helper in _helpers_of(model)]
        own = set(map(id, self.tensors.values()))
        groups = [group for _, saved in self._helpers for group in saved.get("param_groups", ())]
        self._others = [(p, p.detach().clone()) for group in groups for p in group["params"] if id(p) not in own]
        everything = [*self.tensors.values(), *(tensor for tensor, _ in self._others)]
        # With values of their own, since a `.grad` may be a view of a bucket that the step fills.
        self._grads = [(t, t.grad, None if t.grad is None else t.grad.clone()) for t in everything if t.is_leaf]

    def is_wide(self, values: Sequence[Tensor]) -> bool:
        return any(value.dtype != own.dtype for value, own in zip(values, self.originals.values(), strict=True))

    @contextmanager
    def at(self, values: Sequence[Tensor]) -> Iterator[Callable[[], list[Tensor | None]]]:
        """The state before a step, with these values in `tensors`. Gives a function that reads the gradients."""
        applied: dict[int, Tensor] = {}

        def before_update(optimizer: Optimizer, *_: Any) -> None:
            """The gradient that an optimiser is given counts, even if it is cleared or overwritten afterwards."""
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
        for buffers, originals in self._buffers:
            buffers.update(originals)
        for attributes, saved in self._helpers:
            attributes.clear()
            attributes.update(_scratch_copy(saved, is_wide))
        for tensor, original in self._others:
            tensor.copy_(original)
        for tensor, _, _ in self._grads:
            tensor.grad = None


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


def _helpers_of(model: torch.nn.Module) -> list[Any]:
    """The model's optimisers, their schedules, and loss scalers. A step may reach them by any route."""
    kinds = (Optimizer, LRScheduler, torch.amp.GradScaler)
    found = [item for item in gc.get_objects() if issubclass(type(item), kinds)]
    own = set(map(id, model.parameters()))

    def is_concerned(item: Any) -> bool:
        groups = getattr(getattr(item, "optimizer", item), "param_groups", ())
        return isinstance(item, torch.amp.GradScaler) or any(id(p) in own for group in groups for p in group["params"])

    return list(filter(is_concerned, found))


def _scratch_copy(value: Any, is_wide: bool) -> Any:
    """New containers and state tensors, around the same parameters."""
    if isinstance(value, dict):
        other = copy.copy(value)
        other.update({key: _scratch_copy(item, is_wide) for key, item in value.items()})
        return other
    if type(value) in (list, tuple):
        return type(value)(_scratch_copy(item, is_wide) for item in value)
    if isinstance(value, Tensor) and not (value.requires_grad or isinstance(value, torch.nn.Parameter)):
        return value.to(torch.float64 if is_wide and value.is_floating_point() else value.dtype, copy=True)
    return value
