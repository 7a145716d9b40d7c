"""Running a step on the user's own parameters, and undoing all that it does to them and to their optimisers.

The parameters cannot be exchanged for other tensors, as in a plain check: optimisers, hooks and the reducer of
`DistributedDataParallel` hold the original objects. Private API: `torch._C._swap_tensor_impl`.
"""

import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils._pytree import tree_map_only

from gradconform.backends.keeping import Kept
from gradconform.backends.reachable import reach
from gradconform.backends.torch.snapshots import has_moved, snapshot, unobserved
from gradconform.backends.torch.training.following import existing
from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.options import Options
from gradconform.core.protocols.backend import Backend

UNSEEN_OPTIMISER = (
    "the step runs an optimiser that check_step could not find beforehand, so it could not undo the update. "
    "The update was not made. Pass that optimiser to the step as an argument."
)
NO_GRADIENT = "the {} leaves no .grad on any parameter of the model; it must call backward()"
OVERFLOW = "The GradScaler found an overflow and skipped the update. Give it a smaller init_scale for the check."


class Calls:
    """The step, and any twin or surrogate, with their arguments."""

    def __init__(self, step: Callable[..., Any], model: torch.nn.Module, args: Sequence[Any], options: Options) -> None:
        functions = {"twin": options.twin, "surrogate": options.surrogate, "step": step}
        self._functions = {name: function for name, function in functions.items() if function is not None}
        self.model, self.names, self._arguments = model, list(self._functions), (args, dict(options.kwargs or {}))
        self.roots = [*self._functions.values(), self._arguments]

    def make(self, name: str) -> Tensor | float:
        """Returns the loss, after its backward pass."""
        args, kwargs = tree_map_only(Tensor, _copy, self._arguments)
        with torch.enable_grad():
            loss = _as_loss(self._functions[name](self.model, *args, **kwargs), name)
        if name != "step":
            if not (isinstance(loss, Tensor) and loss.requires_grad):
                raise UsageError(f"the {name} must return its loss as a tensor that requires a gradient")
            torch.autograd.backward(loss)
        return loss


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
        self.optimizers = [one for one in helpers if isinstance(one, Optimizer) and "param_groups" in vars(one)]
        self._helpers = [(vars(helper), dict(vars(helper))) for helper in helpers]
        self._own = set(map(id, self.tensors.values()))
        groups = [group for _, saved in self._helpers for group in saved.get("param_groups", ())]
        self._others = [snapshot(p) for group in groups for p in group["params"] if id(p) not in self._own]
        held = {id(p) for group in groups for p in group["params"]}
        leave = {*self._own, *held, *map(id, helpers), *map(id, filter(_is_distributed_state, reached))}
        self._kept = Kept([model, *roots], backend, leave=leave, whole_models=True)
        # With values of their own, since a `.grad` may be a view of a bucket that the step fills.
        leaves = [tensor for tensor in self.tensors.values() if tensor.is_leaf]
        self._grads = [(t, t.grad, None if t.grad is None else t.grad.clone()) for t in leaves]

    def is_wide(self, values: Sequence[Tensor]) -> bool:
        return any(value.dtype != own.dtype for value, own in zip(values, self.originals.values(), strict=True))

    @property
    def values(self) -> list[Tensor]:
        return list(self.originals.values())

    def require_known(self, optimizer: Optimizer) -> None:
        if any(optimizer is stranger for stranger in self._strangers):
            raise UsageError(UNSEEN_OPTIMISER)

    @contextmanager
    def at(self, values: Sequence[Tensor]) -> Iterator[None]:
        """The state before a step, with these values in `tensors`."""
        with ExitStack() as stack:
            with unobserved():
                self._reset(is_wide=self.is_wide(values))
                for tensor, value in zip(self.tensors.values(), values, strict=True):
                    if value.dtype == tensor.dtype:
                        tensor.copy_(value)
                    else:
                        stack.enter_context(_holding(tensor, value))
            yield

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
        for part in (part for part, _ in self._modes if hasattr(type(part), "reshard")):
            part.reshard()  # FSDP2 keeps gathered parameters after a step that has not ended as usual.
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


def _copy(tensor: Tensor) -> Tensor:
    """A step may write to its batch, or leave a gradient on it."""
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def _as_loss(returned: Any, name: str) -> Tensor | float:
    if isinstance(returned, Tensor) and returned.is_floating_point() and returned.numel() == 1:
        return returned
    if isinstance(returned, Real) and not isinstance(returned, int):
        return float(returned)
    given = f"a {returned.dtype} tensor of shape {tuple(returned.shape)}" if isinstance(returned, Tensor) else ""
    given = given or ("None" if returned is None else f"a {type(returned).__name__}")
    raise UsageError(f"the {name} must return its loss, as a float or a tensor of one number, but it returned {given}")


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


def _is_distributed_state(value: Any) -> bool:
    """FSDP2 sets its own up in the first call, and cannot go on from only a part of that."""
    is_plain = issubclass(type(value), torch.nn.Module | Tensor)
    return not is_plain and type(value).__module__.startswith("torch.distributed.")


def _helpers_of(reached: list[Any]) -> tuple[list[Any], list[Any]]:
    """The optimisers of anything that is reached, their schedules and all loss scalers; and the other optimisers."""
    kinds = (Optimizer, LRScheduler, torch.amp.GradScaler)
    found = existing(*kinds)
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
