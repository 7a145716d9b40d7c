"""Looking into a call of MLX code: for source lines, for custom rules, and to keep it in float64."""

import gc
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import mlx.core as mx

from gradconform.backends.patching import PatchingLocator, Target, mapped, patched
from gradconform.core.binding.frames import definition
from gradconform.core.contract.evidence import Mode
from gradconform.core.protocols.arrays import Array, Arrays, Flat
from gradconform.core.protocols.backend import Backend
from gradconform.core.protocols.locator import Rule

NARROW = (mx.float32, mx.float16, mx.bfloat16)
STOPS = {"stop_gradient", "item", "tolist", "__float__", "__complex__"}
# These take arrays, and are no operation on them.
NOT_OPERATIONS = {"eval", "async_eval", "vjp", "jvp", "result_type", "can_cast", "save", "savez", "depends", "asarray"}
ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
SPECIAL_METHODS = {
    *(f"__{prefix}{name}__" for name in ARITHMETIC for prefix in ("", "r")),
    *(f"__{name}__" for name in ("neg", "abs", "getitem", "setitem", "float", "complex")),
}
RULE_ARGUMENTS: dict[Mode, int] = {"reverse": 3, "forward": 2}  # (primals, cotangent, output) and (primals, tangents)


@contextmanager
def uncompiled() -> Iterator[None]:
    """Turn compilation off, and afterwards leave it as it was."""
    was_on = _is_compiling()
    mx.disable_compile()
    try:
        yield
    finally:
        if was_on:
            mx.enable_compile()


def _is_compiling() -> bool:
    """MLX cannot be asked, but it runs a compiled function's Python only once."""
    calls: list[None] = []

    @mx.compile
    def traced(x: Array) -> Array:
        calls.append(None)
        return x

    for _ in range(2):
        traced(mx.array(0))
    return len(calls) == 1


def inner_function(fn: Any) -> Any:
    """For the result of a transform such as `mx.compile`: a plain function that holds the same, and is not compiled."""
    if type(fn).__name__ != "_gc_func":
        return fn
    held = gc.get_referents(fn)

    def call(*args: Any, **kwargs: Any) -> Any:
        _ = held  # Its models are found through this closure.
        with uncompiled():
            return fn(*args, **kwargs)

    return call


def _functions(custom: Any) -> list[Any]:
    """A custom function's body and then its rules, which only the garbage collector is told of."""
    return [item for item in gc.get_referents(custom) if callable(item) and not inspect.isclass(item)]


def _rule_of(custom: Any, mode: Mode) -> Any:
    rules = _functions(custom)[1:]
    return next((rule for rule in rules if len(inspect.signature(rule).parameters) == RULE_ARGUMENTS[mode]), None)


def _describe(custom: Any, *args: Any) -> tuple[str, Rule]:
    body = _functions(custom)[0]
    return getattr(body, "__name__", "custom_function"), lambda mode: definition(_rule_of(custom, mode) or body)


def rule_without_jvp(fn: Flat, xs: Arrays) -> str:
    """The name of the first custom function in the call that has a reverse rule alone, or an empty string."""
    names = []

    def note(original: Callable[..., Any], custom: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _rule_of(custom, "reverse") and not _rule_of(custom, "forward"):
            names.append(_describe(custom)[0])
        return original(custom, *args, **kwargs)

    with uncompiled(), patched([(mx.custom_function, "__call__", note)]):
        fn(*xs)
    return names[0] if names else ""


@cache
def _operations() -> list[tuple[Any, str]]:
    return [
        (owner, name)
        for owner in (mx, mx.linalg, mx.fft, mx.fast, mx.array)
        for name, member in vars(owner).items()
        if type(member).__name__ in ("nb_func", "nb_method")
        and (name in SPECIAL_METHODS or not (name.startswith("_") or name in NOT_OPERATIONS))
    ]


def locator(backend: Backend) -> PatchingLocator:
    targets = [Target(owner, name, stop=name in STOPS) for owner, name in _operations()]
    return PatchingLocator(backend, [*targets, Target(mx.custom_function, "__call__", describe=_describe)], uncompiled)


class MlxWidening:
    """MLX promotes to float64 by itself, so what is left is to undo the casts of whatever the inputs have reached."""

    def __init__(self) -> None:
        self.types: set[str] = set()

    def __call__(self, fn: Flat, xs: Arrays) -> Flat:
        patches = [(owner, "astype", self._cast) for owner in (mx, mx.array)]
        patches += [(mx.fast, name, self._composed(form)) for name, form in FLOAT64_FORMS.items()]

        def flat(*arrays: Array) -> Arrays:
            with uncompiled(), patched(patches):
                return fn(*arrays)

        return flat

    def _cast(self, original: Callable[..., Array], x: Array, dtype: Any, *args: Any, **kwargs: Any) -> Array:
        if not (x.dtype == mx.float64 and dtype in NARROW):
            return original(x, dtype, *args, **kwargs)
        self.types.add(str(dtype).removeprefix("mlx.core."))
        return x[...]

    def _composed(self, form: Callable[..., Array]) -> Callable[..., Array]:
        def call(original: Callable[..., Array], /, *args: Any, **kwargs: Any) -> Array:
            types: list[Any] = []
            mapped(lambda value: types.append(getattr(value, "dtype", None)), args)
            if not any(dtype is not None and dtype == mx.float64 for dtype in types):
                return original(*args, **kwargs)
            self.types.add("float32")
            return form(*args, **kwargs)

        return call


def _rms_norm(x: Array, weight: Array, eps: float, stream: Any = None) -> Array:
    return x / mx.sqrt(mx.mean(x * x, -1, keepdims=True) + eps) * (1 if weight is None else weight)


def _layer_norm(x: Array, weight: Array, bias: Array, eps: float, stream: Any = None) -> Array:
    return _rms_norm(x - mx.mean(x, -1, keepdims=True), weight, eps) + (0 if bias is None else bias)


FLOAT64_FORMS: dict[str, Callable[..., Array]] = {"rms_norm": _rms_norm, "layer_norm": _layer_norm}  # these cast down
