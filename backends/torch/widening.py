"""Running torch's operations in float64, whatever types the code asks for. Private API: `TorchDispatchMode`."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from gradconform.backends.torch import devices
from gradconform.backends.torch.compiled import uncompiled
from gradconform.core.contract.errors import Unsupported
from gradconform.core.protocols.arrays import Array, Arrays, Flat

WIDER = {
    **dict.fromkeys((torch.float32, torch.float16, torch.bfloat16), torch.float64),
    **dict.fromkeys((torch.complex64, torch.complex32), torch.complex128),
}
WIDE = set(WIDER.values())
BUFFER_MAKERS = ("empty", "zeros", "ones", "full", "new_")  # what they make may be written to later
# They take a loss scaler's numbers only in float32. They can be left out, since the gradient has been read by then.
FUSED_UPDATES = ("_fused_adam_.", "_fused_adamw_.", "_fused_sgd_.", "_fused_adagrad_.")
FILLERS = ("full", "full_like", "new_full", "scalar_tensor")  # they refuse a number that their type cannot hold


class TorchWidening:
    """Widens each operation that the inputs reach, or with `constants` every operation.

    Left alone, constants and frozen layers keep the very values that the caller's code gives them. But then the
    function must not write what the inputs reach into one of them.
    """

    def __init__(self, *, constants: bool) -> None:
        self.types: set[str] = set()
        self._constants = constants

    def __call__(self, fn: Flat, xs: Arrays) -> Flat:
        drawn_in = next((x.dtype for x in xs if x.dtype in WIDER and not x.dtype.is_complex), torch.float64)

        is_needed = True

        def flat(*arrays: Array) -> Arrays:
            """Once a whole call has had nothing to widen, the modes would only slow the others."""
            nonlocal is_needed
            types: set[str] = set()
            kind = _UncompiledFloat64Mode if "torch._dynamo" in sys.modules else _Float64Mode
            mode = kind(types, self._constants, drawn_in)
            with uncompiled():
                if not is_needed:
                    with suppress(RuntimeError):  # Another input may take a branch that mixes types.
                        return fn(*arrays)
                with _SameTypesMode(types), mode:
                    outputs = fn(*arrays)
            self.types |= types
            is_needed = bool(types) or mode.has_replaced_an_operation
            return outputs

        return flat


class _SameTypesMode(TorchFunctionMode):
    """Widens the other operands of a float64 tensor. `conv2d` and others refuse two types before any operation runs."""

    def __init__(self, types: set[str]) -> None:
        super().__init__()
        self._types = types

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors, name = tensors_in([*args, *kwargs.values()]), getattr(func, "__name__", "")
        if len(tensors) < 2 or not (wide := [tensor for tensor in tensors if tensor.dtype in WIDE]):
            return func(*args, **kwargs)
        device = wide[0].device.type
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):  # It leaves float64 alone.
            widen(torch.get_autocast_dtype(device), self._types)
        # An operand that is written to, or differentiated by, must stay the same tensor.
        if name.endswith("_") or name in ("grad", "backward") or "out" in kwargs:
            return func(*args, **kwargs)
        args, kwargs = widen((args, kwargs), self._types)
        return func(*args, **kwargs)


class _Float64Mode(TorchDispatchMode):
    def __init__(self, types: set[str], constants: bool, drawn_in: torch.dtype) -> None:
        super().__init__()
        self._types, self._constants, self._drawn_in = types, constants, drawn_in
        self._has_accelerator = bool(devices.accelerators())
        self.has_replaced_an_operation = self._has_accelerator and not devices.has_float64(devices.default_device())

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """torch would import its compiler, which takes a second or more, only to keep that out of this class."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # A copy would lose the writes that are made through a view, or by other processes.
        if func.is_view or func.namespace == "c10d":
            return func(*args, **kwargs)
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        is_left_out = func.__name__.startswith(FUSED_UPDATES)
        self.has_replaced_an_operation |= is_random or is_left_out or func.__name__ in FLOAT64_FORMS
        if is_left_out:
            return None
        is_reached = any(tensor.dtype in WIDE for tensor in tensors_in([*args, *kwargs.values()]))
        written = (args[i] if i < len(args) else kwargs.get(name) for i, name in written_arguments(func))
        if any(tensor.dtype in WIDER for tensor in tensors_in(written)):
            if is_reached and not self._constants:
                raise Unsupported(f"{func} writes to a tensor that was not widened")
            return func(*args, **kwargs)
        # Random numbers are drawn in the type that was asked for, since float64 draws others.
        if is_reached and is_random and func.overloadpacket.__name__.endswith(("_", "_like", "native_dropout")):
            return self._draw(func, args, kwargs)
        if func.overloadpacket.__name__ in FILLERS and any(map(_needs_float64, args)):
            return func(*args, **kwargs | {"dtype": widen(kwargs.get("dtype") or torch.float32, self._types)})
        if is_reached or (self._constants and not is_random):
            args, kwargs = widen((args, kwargs), self._types)
            if self._has_accelerator:
                args, kwargs = _without_narrow_devices((args, kwargs))
            return FLOAT64_FORMS.get(func.__name__, func)(*args, **kwargs)
        result = func(*args, **kwargs)
        return widen(result, self._types) if self._constants or func.__name__.startswith(BUFFER_MAKERS) else result

    def _draw(self, func: Any, args: Any, kwargs: Any) -> Any:
        """For an operation that draws numbers in the type of its first operand, which has been widened."""
        first, rest = args[0], args[1:]
        drawn = func(first.to(self._drawn_in) if first.dtype == torch.float64 else first, *rest, **kwargs)
        if isinstance(drawn, tuple):  # A fused dropout gives its result and its mask.
            probability, is_training = rest
            kept = first * drawn[1]
            return (kept / (1 - probability) if is_training and probability < 1 else kept), drawn[1]
        return first.copy_(drawn) if written_arguments(func) else widen(drawn, self._types)


class _UncompiledFloat64Mode(_Float64Mode):
    """For a process that has loaded the compiler, which must not trace the mode itself."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return super().__torch_dispatch__(func, types, args, kwargs)


# This and `tensors_in` run for every operation. torch's pytrees take four times as long, longer than a small one.
def widen(value: Any, replaced: set[str]) -> Any:
    """Tensors and types, also inside a plain container. The names of the types that go are added to `replaced`."""
    if type(value) in (list, tuple):
        return type(value)(widen(item, replaced) for item in value)
    if type(value) is dict:
        return {key: widen(item, replaced) for key, item in value.items()}
    dtype = value.dtype if isinstance(value, Tensor) else value
    if not (isinstance(dtype, torch.dtype) and dtype in WIDER):
        return value
    replaced.add(str(dtype).removeprefix("torch."))
    if not isinstance(value, Tensor):
        return WIDER[dtype]
    # In two steps, since a device that lacks float64 cannot convert to it either.
    return value.to(devices.holding(WIDER[dtype], value.device)).to(WIDER[dtype])


def _without_narrow_devices(operands: Any) -> Any:
    """With the indices, masks and `device=` that belong to a device without float64 moved to the CPU too."""

    def moved(item: Tensor | torch.device) -> Any:
        device = devices.holding(torch.float64, item.device if isinstance(item, Tensor) else item)
        return item.to(device) if isinstance(item, Tensor) else device

    return tree_map_only((Tensor, torch.device), moved, operands)


def _needs_float64(value: Any) -> bool:
    """An attention mask is often filled with `finfo(x.dtype).min`, which is float64's once `x` is widened."""
    return type(value) is float and torch.finfo(torch.float32).max < abs(value) < torch.inf


def tensors_in(values: Any) -> list[Tensor]:
    items = (item for value in values for item in (value if type(value) in (list, tuple) else (value,)))
    return [item for item in items if isinstance(item, Tensor)]


@cache
def written_arguments(func: Any) -> list[tuple[int, str]]:
    arguments = enumerate(func._schema.arguments)
    return [(i, argument.name) for i, argument in arguments if argument.alias_info and argument.alias_info.is_write]


def _grouped_mm(a: Tensor, b: Tensor, offs: Any = None, bias: Any = None, out_dtype: Any = None) -> Tensor:
    """One matrix product for each group, as mixtures of experts use. `offs` ends the groups of each 2-D operand."""
    if bias is not None:
        raise Unsupported("a grouped product with a bias has no float64 form")
    if offs is None:
        return a @ b
    groups = [slice(start, stop) for start, stop in pairwise([0, *offs.tolist()])]
    if a.ndim == b.ndim:
        return torch.stack([a[:, group] @ b[group] for group in groups])
    result = a.new_zeros(a.shape[-2], b.shape[-1])
    for i, group in enumerate(groups):
        if a.ndim == 2:
            result[group] = a[group] @ b[i]
        else:
            result[:, group] = a[i] @ b[:, group]
    return result


def _unscale(gradients: list[Tensor], found_inf: Tensor, inverse_scale: Tensor) -> None:
    """A loss scaler's division. Nothing overflows in float64."""
    for gradient in gradients:
        gradient.mul_(inverse_scale.squeeze())


FLOAT64_FORMS: dict[str, Callable[..., Any]] = {  # of the operators that have no float64 kernel
    "_grouped_mm.default": _grouped_mm,
    "_amp_foreach_non_finite_check_and_unscale_.default": _unscale,
    "_amp_update_scale_.default": lambda scale, *_: scale,  # The next step's scale does not bear on this one.
}
