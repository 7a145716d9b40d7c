"""HIPS autograd, directly and from a recorded tape."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import autograd
import autograd.numpy as anp
import numpy as np
from autograd.builtins import tuple as traced_tuple
from autograd.extend import defjvp, defjvp_argnums, defvjp, primitive
from autograd.misc import const_graph
from autograd.tracer import getval, isbox
from numpy.typing import NDArray

from gradconform.backends import numpy_arrays
from gradconform.backends.autograd.namespace import AutogradNamespace
from gradconform.core.protocols.arrays import Array, Arrays, Flat, Pullback
from gradconform.core.protocols.backend import Backend, Memory, Node
from gradconform.core.protocols.locator import Locator
from gradconform.core.protocols.meter import Meter


@primitive
def _tap(root: Any, x: Array, derivatives: list[Array], position: int) -> Array:
    """`x`, traced from `root`. Its tangent comes from `derivatives`, or its gradient goes there as the rules left it.

    Tracing a tuple of inputs instead would add each gradient to zeros, which hides a wrong shape or type.
    """
    return x


def _record(ans: Array, root: Any, x: Array, gradients: list[Array], position: int) -> Any:
    def pull(gradient: Array) -> float:
        gradients[position] = gradient
        return 0.0

    return pull


defvjp(_tap, _record, lambda *_: lambda gradient: gradient)
defjvp(_tap, lambda _, ans, root, x, tangents, position: tangents[position], lambda tangent, *_: tangent)


@primitive
def _drain(root: Any, y: Array, duals: list[tuple[Array, Array]]) -> float:
    """Appends `y` and its tangent in the trace of `root`, as the rules left it. A traced tuple would hide its shape."""
    return 0.0


def _collect(positions: tuple[int, ...], tangents: Arrays, ans: float, args: Arrays, _: Any) -> float:
    if positions[0] == 0:  # otherwise this is an outer trace
        _, y, duals = args
        duals.append((y, tangents[1] if len(positions) > 1 else np.zeros_like(getval(y))))
    return 0.0


defvjp(_drain, None, None)
defjvp_argnums(_drain, _collect)


class Autograd(Backend):
    name = "autograd"
    xp = AutogradNamespace(anp)
    differentiates_floats = True

    def owns(self, value: Any) -> bool:
        if isbox(value):
            return isinstance(getval(value), np.ndarray | np.generic | float | complex)
        return isinstance(value, np.ndarray | np.generic)

    def dtype(self, array: Array) -> str:
        return np.asarray(getval(array)).dtype.name

    def from_numpy(self, values: NDArray[Any], dtype: str, like: Array = None) -> Array:
        return numpy_arrays.copy_like(values, dtype, like)

    def adopt(self, values: NDArray[Any], dtype: str, like: Array = None) -> Array:
        is_plain = like is None or like.flags.c_contiguous
        return np.asarray(values, dtype) if is_plain else self.from_numpy(values, dtype, like)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return np.asarray(getval(array))

    def vjp(self, fn: Flat, xs: Arrays) -> tuple[Arrays, Pullback]:
        gradients: list[Array] = []
        pull, ys = autograd.make_vjp(
            lambda root: traced_tuple(fn(*(_tap(root, x, gradients, i) for i, x in enumerate(xs))))
        )(0.0)

        def pullback(cotangents: Arrays) -> Arrays:
            gradients[:] = [None] * len(xs)
            pull(_conjugate(cotangents))
            found = (np.zeros_like(getval(x)) if g is None else g for x, g in zip(xs, gradients, strict=True))
            return _conjugate(tuple(found))

        return tuple(ys), pullback

    def jvp(self, fn: Flat, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        duals: list[tuple[Array, Array]] = []

        def traced(root: Any) -> Any:
            for y in fn(*(_tap(root, x, list(tangents), i) for i, x in enumerate(xs))):
                _drain(root, y, duals)
            return root

        autograd.make_jvp(traced)(0.0)(1.0)
        return tuple(y for y, _ in duals), tuple(tangent for _, tangent in duals)

    def is_gap(self, error: Exception) -> bool:
        return isinstance(error, NotImplementedError) and bool(
            re.search(r"VJP|JVP|[Gg]radient|not implemented|not supported", str(error))
        )

    def assign(self, array: Array, values: NDArray[Any]) -> None:
        array[...] = values

    def shared_memory(self, arrays: Arrays) -> Sequence[Memory]:
        return numpy_arrays.shared_memory(arrays)

    def layouts(self) -> Mapping[str, Callable[[Array], Array]]:
        return numpy_arrays.LAYOUTS

    def locator(self) -> Locator:
        from gradconform.backends.autograd import locator

        return locator.Locator()

    def meter(self) -> Meter:
        from gradconform.backends.autograd import meter

        return meter.Meter(Autograd().vjp)

    def expand(self, value: Any) -> Node | None:
        """A container that is traced as a whole, as a primitive with several outputs returns one."""
        if not isbox(value):
            return None
        plain = getval(value)
        if isinstance(plain, dict):
            return Node([f'["{key}"]' for key in plain], [value[key] for key in plain], list)
        return Node([f"[{i}]" for i in range(len(plain))], list(value), list)


class AutogradTape(Autograd):
    """`autograd.misc.const_graph`: the primitives of one call, replayed."""

    name = "autograd-tape"

    def prepare(self, fn: Flat, xs: Arrays) -> Flat:
        # The inputs ride along, since a tape cannot end in outputs that are all constant.
        tape = const_graph(lambda *arrays: traced_tuple((*fn(*arrays), *arrays)))
        tape(*xs)
        return lambda *arrays: tuple(tape(*arrays))[: -len(arrays)]

    def is_gap(self, error: Exception) -> bool:
        # A tape cannot hold a result that is not a float, such as that of a comparison.
        return super().is_gap(error) or (isinstance(error, TypeError) and "Can't differentiate w.r.t." in str(error))


def _conjugate(arrays: Arrays) -> Arrays:
    return tuple(anp.conj(array) if np.iscomplexobj(getval(array)) else array for array in arrays)
