"""Running jax's operations in float64: the function is traced in the caller's types, and its jaxpr is evaluated wider.

So it takes the caller's own Python path and draws the caller's own random numbers. What does not depend on the inputs
keeps its type. Private API: `subjaxprs`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import core as jax_internals
from jax.extend import core

from gradconform.core.contract.errors import Unsupported
from gradconform.core.protocols.arrays import Array, Arrays, Flat

WIDER = {"float32": "float64", "float16": "float64", "bfloat16": "float64", "complex64": "complex128"}
# Primitives that only call a jaxpr. Their derivative rules are not needed, since the result is not differentiated.
CALLS = ("jit", "pjit", "closed_call", "core_call", "checkpoint", "remat2", "custom_jvp_call", "custom_vjp_call")
CALLED_JAXPR = ("jaxpr", "call_jaxpr", "fun_jaxpr")  # the names that releases give to that parameter
ON_BITS = ("bitcast_convert_type", "nextafter")  # they mean something else in another type
FOREIGN = ("pure_callback", "io_callback", "ffi_call", "pallas_call")  # code that is written for the traced types


class Value(NamedTuple):
    array: Array
    moves: bool  # it depends on the inputs


class JaxWidening:
    """Widens each operation that the inputs reach, or with `constants` every operation."""

    def __init__(self, *, constants: bool = False) -> None:
        self.types: set[str] = set()
        self._constants = constants

    def __call__(self, fn: Flat, xs: Arrays) -> Flat:
        closed = jax.make_jaxpr(lambda *arrays: tuple(fn(*arrays)))(*xs)

        @jax.jit
        def run(consts: Sequence[Array], *arrays: Array) -> Arrays:
            return tuple(self._run_wide(closed.jaxpr, consts, arrays))

        self._note_types(closed.jaxpr)
        return (lambda *arrays: run(closed.consts, *arrays)) if self.types else fn

    def _note_types(self, jaxpr: Any) -> None:
        variables = [*jaxpr.invars, *(variable for equation in jaxpr.eqns for variable in equation.outvars)]
        self.types |= {_type_name(variable.aval) for variable in variables} & WIDER.keys()
        for inner in jax_internals.subjaxprs(jaxpr):
            self._note_types(inner)

    def _run_wide(self, jaxpr: Any, consts: Sequence[Array], arrays: Sequence[Array]) -> list[Array]:
        return [_widen(value.array) for value in self._run(jaxpr, consts, [Value(array, True) for array in arrays])]

    def _run(self, jaxpr: Any, consts: Sequence[Array], inputs: Sequence[Value]) -> list[Value]:
        values = dict(zip(jaxpr.invars, inputs, strict=True))
        values.update(zip(jaxpr.constvars, (Value(const, False) for const in consts), strict=True))

        def read(atom: Any) -> Value:
            if isinstance(atom, core.Literal):
                return Value(np.asarray(atom.val, _type_name(atom.aval)), False)
            return values[atom]

        for equation in jaxpr.eqns:
            values.update(zip(equation.outvars, self._apply(equation, list(map(read, equation.invars))), strict=True))
        return list(map(read, jaxpr.outvars))

    def _apply(self, equation: Any, inputs: list[Value]) -> list[Value]:
        name, params = equation.primitive.name, equation.params
        if name.removesuffix("_jaxpr") in CALLS:
            called = next(params[key] for key in CALLED_JAXPR if key in params)
            return self._run(getattr(called, "jaxpr", called), getattr(called, "consts", ()), inputs)
        arrays, moves = [value.array for value in inputs], any(value.moves for value in inputs)
        if moves and name in FOREIGN:
            raise Unsupported(f"{name} cannot be widened")
        if name in ON_BITS:
            arrays = [jnp.asarray(array, atom.aval.dtype) for array, atom in zip(arrays, equation.invars, strict=True)]
        elif (
            moves
            or self._constants
            or not all(isinstance(atom.aval, jax.core.ShapedArray) for atom in equation.outvars)
        ):
            moves = True  # A new Ref counts too, since it may be written to later.
            arrays, params = list(map(_widen, arrays)), {key: self._widen_param(item) for key, item in params.items()}
        results = equation.primitive.bind(*arrays, **params)
        return [Value(result, moves) for result in (results if equation.primitive.multiple_results else [results])]

    def _widen_param(self, param: Any) -> Any:
        """A type, or the body of a loop, a branch or a reduction."""
        if isinstance(param, np.dtype):
            return np.dtype(WIDER.get(param.name, param))
        if isinstance(param, tuple) and any(isinstance(item, core.Jaxpr | core.ClosedJaxpr) for item in param):
            items = list(map(self._widen_param, param))
            return type(param)(*items) if hasattr(param, "_fields") else tuple(items)
        if not isinstance(param, core.Jaxpr | core.ClosedJaxpr):
            return param
        jaxpr, consts = getattr(param, "jaxpr", param), getattr(param, "consts", ())
        avals: list[Any] = [variable.aval for variable in jaxpr.invars]
        shapes = [jax.ShapeDtypeStruct(aval.shape, WIDER.get(_type_name(aval), aval.dtype)) for aval in avals]
        closed = jax.make_jaxpr(lambda *arrays: self._run_wide(jaxpr, consts, arrays))(*shapes)
        return closed if isinstance(param, core.ClosedJaxpr) else closed.jaxpr


def _type_name(typed: Any) -> str:
    return str(getattr(typed, "dtype", ""))


def _widen(array: Array) -> Array:
    wider = WIDER.get(_type_name(array))
    return array if wider is None else jnp.asarray(array).astype(wider)
