"""The state of torch's tensors and generators, to be put back after a check."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils._python_dispatch import _disable_current_modes

from gradconform.core.contract.errors import Unsupported
from gradconform.core.protocols.backend import Snapshot


@contextmanager
def unobserved(*, keeps_grad_mode: bool = False) -> Iterator[None]:
    """For our own bookkeeping, which must be neither widened nor recorded."""
    is_enabled = keeps_grad_mode and torch.is_grad_enabled()
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.set_grad_enabled(is_enabled):
        yield


def is_model(value: Any) -> bool:
    """A lazy layer cannot be made lazy again, and the attributes of a DDP wrapper follow its reducer's state."""
    if isinstance(value, torch.nn.Module):
        return not isinstance(value, DistributedDataParallel | torch.nn.modules.lazy.LazyModuleMixin)
    return isinstance(value, torch.optim.Optimizer)


def snapshot(value: Any) -> Snapshot | None:
    if isinstance(value, Tensor):
        return _TensorState(value)
    return _GeneratorState(value) if isinstance(value, torch.Generator) else None


def has_moved(tensor: Tensor, data: Tensor) -> bool:
    """Whether something else has been assigned to the tensor's `.data` since that was read."""
    if tensor.layout != torch.strided:
        return False
    return (tensor.data_ptr(), tensor.shape, tensor.dtype) != (data.data_ptr(), data.shape, data.dtype)


class _TensorState:
    """Its values, the memory that holds them, its flag and its `.grad`."""

    def __init__(self, tensor: Tensor) -> None:
        if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested:
            raise Unsupported("the tensor has no dense values")
        with unobserved():
            self._tensor, self._memory, self._flag = tensor, tensor.data, tensor.requires_grad
            self._values = tensor.detach().clone()
            self._grad = tensor.grad if tensor.is_leaf else None
            self._grad_values = None if self._grad is None else self._grad.clone()
            self.has_changed()  # so that a tensor which cannot be compared is refused now

    def has_changed(self) -> bool:
        tensor = self._tensor
        with unobserved():
            if tensor.is_leaf and (tensor.requires_grad != self._flag or tensor.grad is not self._grad):
                return True
            return has_moved(tensor, self._memory) or not (
                _equal(tensor, self._values) and _equal(self._grad, self._grad_values)
            )

    def restore(self) -> None:
        tensor = self._tensor
        with torch.inference_mode(tensor.is_inference()), unobserved():
            if has_moved(tensor, self._memory):
                tensor.data = self._memory
            for now, then in ((tensor, self._values), (self._grad, self._grad_values)):
                if now is not None and then is not None and not _equal(now, then):
                    now.copy_(then)
            if tensor.is_leaf:
                tensor.requires_grad_(self._flag).grad = self._grad


class _GeneratorState:
    def __init__(self, generator: torch.Generator) -> None:
        self._generator, self._state = generator, generator.get_state()

    def has_changed(self) -> bool:
        return not torch.equal(self._generator.get_state(), self._state)

    def restore(self) -> None:
        self._generator.set_state(self._state)


def _equal(now: Tensor | None, then: Tensor | None) -> bool:
    """NaN equals NaN."""
    if now is None or then is None:
        return now is then
    now, then = now.to_dense(), then.to_dense()
    return torch.equal(now, then) or (
        now.shape == then.shape and bool(((now == then) | now.isnan() & then.isnan()).all())
    )
