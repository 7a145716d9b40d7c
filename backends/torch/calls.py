"""Recording calls on torch tensors, for a sweep."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, cast
from unittest import mock

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch._C import _functorch
from torch.utils._python_dispatch import _disable_current_modes

from gradconform.backends.calls import Calls, Form, Script
from gradconform.backends.torch import storages
from gradconform.core.protocols.arrays import Array

PLAIN = (Tensor, torch.nn.Parameter)
WIDER = {torch.bfloat16: torch.float32, torch.complex32: torch.complex64}  # types that NumPy lacks
BLANK_MODULE = vars(torch.nn.Module())


class TorchCalls(Calls):
    name = "torch"
    script = Script(
        imports=("import torch",),
        default_type={
            name: f"torch.set_default_dtype(torch.{name})" for name in ("float16", "bfloat16", "float32", "float64")
        },
        array="torch.tensor(values, dtype=getattr(torch, dtype), device=device)",
        moved="x = x.clone()\n    x[index] += step\n    return x",
        slope="torch.autograd.functional.jacobian({}, torch.tensor(0.0))",
        inner_slope="torch.autograd.functional.jacobian({}, torch.tensor(0.0), create_graph=True)",
        tracked=".requires_grad_()",
        seed="torch.manual_seed(0)",
    )
    is_compiling = staticmethod(torch.compiler.is_compiling)

    def owns(self, value: Any) -> bool:
        return issubclass(type(value), Tensor)

    def form(self, array: Array) -> Form | None:
        is_special = array.is_nested or array.is_meta or array.is_quantized or storages.is_wrapper(array)
        if array.layout != torch.strided or is_special or torch.nn.parameter.is_lazy(array):
            return None
        is_tracked = array.requires_grad and (torch.is_grad_enabled() or type(array) is torch.nn.Parameter)
        return Form(str(array.dtype).removeprefix("torch."), tuple(array.shape), is_tracked, str(array.device))

    def reduced(self, array: Array) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
        if type(array) in PLAIN or self.form(array) is None:
            return None
        return torch._tensor._rebuild_from_type_v2, (
            torch.clone,
            type(array),
            (Tensor.as_subclass(array, Tensor),),
            vars(array),
        )

    def peek(self, array: Array) -> NDArray[Any] | None:
        is_at_hand = array.is_cpu and type(array) in PLAIN and not _functorch.is_functorch_wrapped_tensor(array)
        return _values(array) if is_at_hand else None

    def copy(self, array: Array) -> NDArray[Any]:
        """Under `vmap`, that of the first member of the batch."""
        batch_axes = []
        while _functorch.is_functorch_wrapped_tensor(array):
            batch_axes += [_functorch.maybe_get_bdim(array)] * _functorch.is_batchedtensor(array)
            array = _functorch.get_unwrapped(array)
        values = _values(array)
        for axis in reversed(batch_axes):
            values = values.take([0], axis).squeeze(axis)
        return values.copy()

    def is_in_backward(self) -> bool:
        return torch._C._current_graph_task_id() != -1

    @contextmanager
    def unobserved(self) -> Iterator[None]:
        tracer, set_tracer = torch._C._get_tracing_state(), vars(torch._C)["_set_tracing_state"]
        modes = _disable_current_modes() if torch._C._len_torch_dispatch_stack() else nullcontext()
        set_tracer(None)
        try:
            with torch._C.DisableTorchFunction(), torch._C._DisableFuncTorch(), modes:
                yield
        finally:
            set_tracer(tracer)

    def attributes(self, value: Any) -> Mapping[str, Any] | None:
        """Buffers and frozen parameters are left out, and so are the other constants of a module with parameters."""
        if not issubclass(type(value), torch.nn.Module) or not isinstance((own := vars(value)).get("_modules"), dict):
            return None
        plain = {name: one for name, one in own.items() if name not in BLANK_MODULE or name == "training"}
        tensors = dict(own["_parameters"]) | dict(own["_buffers"])
        if own["_parameters"]:
            tensors |= {name: plain.pop(name) for name in list(plain) if self.owns(plain[name])}
        tracked = {name: one for name, one in tensors.items() if one is not None and one.requires_grad}
        return plain | tracked | dict(own["_modules"])

    def blank_attributes(self, kind: type) -> tuple[str, Mapping[str, Any]] | None:
        return ("torch.nn.Module.__init__", BLANK_MODULE) if issubclass(kind, torch.nn.Module) else None

    def home(self, value: Any) -> str | None:
        if type(value) is torch.jit.ScriptFunction:
            return value.qualified_name.removeprefix("__torch__.").partition(".___torch_mangle")[0].rpartition(".")[0]
        owner = value.__self__ if inspect.ismethod(value) or inspect.isbuiltin(value) else None
        return owner.__module__ if isinstance(owner, type) and self.is_rule(owner) else None

    def parameters(self, function: Any) -> list[str] | None:
        if type(function) is torch.jit.ScriptFunction:
            return [one.name for one in cast(Any, function).schema.arguments]
        forward = getattr(getattr(function, "__self__", None), "forward", None)
        return forward and [name for name in inspect.signature(forward).parameters if name != "ctx"]

    def is_rule(self, kind: type) -> bool:
        return issubclass(kind, torch.autograd.Function)

    def default_type(self) -> str:
        return str(torch.get_default_dtype()).removeprefix("torch.")

    def use_default_type(self, dtype: str) -> None:
        torch.set_default_dtype(getattr(torch, dtype))

    def make(self, values: NDArray[Any], dtype: str, device: str) -> Array:
        return torch.from_numpy(values.copy()).to(device, getattr(torch, dtype))

    def tracking(self, array: Array) -> Array:
        return array.requires_grad_()

    def writable(self, array: Array) -> Array:
        return array.clone()

    def uncompiled(self) -> AbstractContextManager[Any]:
        plain = torch.jit.ScriptFunction.__call__

        def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            python = getattr(function, "_torchdynamo_inline", None)  # which `torch.jit.script` leaves on it
            return python(*args, **kwargs) if python else plain(function, *args, **kwargs)

        return mock.patch.object(torch.jit.ScriptFunction, "__call__", call)


def _values(tensor: Tensor) -> NDArray[Any]:
    tensor = tensor.detach()
    return (tensor.to(WIDER[tensor.dtype]) if tensor.dtype in WIDER else tensor).numpy(force=True)
