"""A recorded call as a function of some of its arrays, in the recorded types or in float64."""

import pickle
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from gradconform.backends.calls import Calls
from gradconform.core.binding.function import Binding
from gradconform.core.binding.state import seed_generators
from gradconform.core.binding.vector import Numbers
from gradconform.core.contract.errors import Refusal, UsageError
from gradconform.core.contract.options import Options
from gradconform.core.numerics.limits import FLOAT32
from gradconform.core.protocols.arrays import Array
from gradconform.core.protocols.backend import Backend
from gradconform.core.protocols.slots import EPSILON, Entry, Slot
from gradconform.run.registry import load_backend
from gradconform.sweep.call import Call, Stored, Target, fleshed_out
from gradconform.sweep.contents import floating_outputs
from gradconform.sweep.frameworks import framework

WIDER = {name: "complex128" if name.startswith("complex") else "float64" for name in EPSILON}


@dataclass(frozen=True)
class Point:
    call: Call
    varied: tuple[int, ...]  # the positions of the arrays that are differentiated
    symmetric: frozenset[int] = frozenset()  # and of those that may only move symmetrically
    hermitian: frozenset[int] = frozenset()  # those of them that are conjugated as they are transposed
    tracked: frozenset[int] = frozenset()  # and of those that a caller has differentiated
    is_random: bool = False  # whether it draws from the global generators, which are then seeded for each call
    is_squared: bool = False  # whether it gives the squares of its outputs
    around: Callable[[], AbstractContextManager[Any]] = nullcontext  # each call

    @property
    def framework(self) -> Calls:
        return framework(self.call.backend)

    @property
    def backend(self) -> Backend:
        return load_backend(self.call.backend)

    def paths(self, positions: Iterable[int] | None = None) -> list[str]:
        return [self.call.arrays[i].path for i in (self.varied if positions is None else positions)]

    def only(self, positions: Iterable[int]) -> "Point":
        kept = set(positions)
        return replace(self, varied=tuple(i for i in self.varied if i in kept))

    def without(self, positions: Iterable[int]) -> "Point":
        return self.only(set(self.varied) - set(positions))

    def is_held_and_tracked(self, position: int) -> bool:
        """Such an array still requires a gradient, since the function may rely on that."""
        return position not in self.varied and self.call.arrays[position].form.is_tracked

    def default_type(self, *, is_wide: bool) -> str:
        return "float64" if is_wide else self.call.default_type

    def dtype(self, position: int, *, is_wide: bool) -> str:
        """NumPy's numbers get the type that the framework would have given them."""
        stored = self.call.arrays[position]
        dtype, is_narrowed = stored.form.dtype, stored.is_numpy and position in self.varied
        if is_narrowed and self.call.default_type == "float32":
            dtype = {"float64": "float32", "complex128": "complex64"}.get(dtype, dtype)
        return WIDER.get(dtype, dtype) if is_wide else dtype

    def arrays(self, *, is_wide: bool = False) -> list[Array]:
        """This sets the framework's default type too."""
        self.framework.use_default_type(self.default_type(is_wide=is_wide))

        def made(position: int, stored: Stored) -> Array:
            dtype = self.dtype(position, is_wide=is_wide)
            if stored.is_numpy and position not in self.varied:
                return stored.values.astype(dtype)
            array = self.framework.make(stored.values, dtype, stored.form.device)
            return self.framework.tracking(array) if self.is_held_and_tracked(position) else array

        return [made(*pair) for pair in enumerate(self.call.arrays)]


class Function:
    """It takes the varied arrays by their paths. Each call gets new objects, so none leaves a trace in the next."""

    def __init__(self, point: Point, *, is_wide: bool = False) -> None:
        arrays = dict(enumerate(point.arrays(is_wide=is_wide)))
        given = {point.call.arrays[i].path: arrays[i] for i in point.varied}
        self.options = Options(kwargs=given, symmetric=(), opens_wrappers=False, is_about_arguments=True)
        self.outputs: list[str] = []  # their paths, once it has been called
        self.has_subclass = any(point.call.arrays[i].is_subclass for i in point.varied)  # or returns one
        held = pickle.dumps({i: one for i, one in arrays.items() if type(one) is np.ndarray})
        self._point, self._arrays = point, {i: one for i, one in arrays.items() if type(one) is not np.ndarray}
        make = _quicker if point.around is nullcontext else _caller
        self._call = make(point.call.target, point.call.backend, point.call.skeleton, held)

    def __call__(self, /, **given: Array) -> Any:
        point = self._point
        if point.is_random:
            seed_generators(point.backend, 0)
        arrays = self._arrays | dict(zip(point.varied, given.values(), strict=True))
        for i in point.symmetric.intersection(point.varied):
            mirrored = arrays[i].swapaxes(-1, -2)
            arrays[i] = (arrays[i] + (mirrored.conj() if i in point.hermitian else mirrored)) / 2
        with point.around():
            outputs = self._call(*arrays.values())
        if not self.outputs:
            self.outputs = list(outputs)
            self.has_subclass |= any(map(point.framework.reduced, outputs.values()))
        results = tuple(one * one if point.is_squared else one for one in outputs.values())
        return results[0] if len(results) == 1 else results


def _caller(target: Target, backend: str, skeleton: bytes, held: bytes) -> Callable[..., Mapping[str, Array]]:
    """It takes the framework's arrays. `held` is a pickle of NumPy's, by position."""
    calls = framework(backend)

    def call(*given: Array) -> Mapping[str, Array]:
        arrays = list(map(calls.writable, given))
        for position, array in pickle.loads(held).items():
            arrays.insert(position, array)
        return OrderedDict(floating_outputs(target.call(*fleshed_out(skeleton, arrays)), calls))

    return call


@lru_cache(maxsize=16)
def _quicker(target: Target, backend: str, skeleton: bytes, held: bytes) -> Callable[..., Mapping[str, Array]]:
    """The points that are made from one call share what is compiled for it."""
    return framework(backend).quicker(_caller(target, backend, skeleton, held))


class Probe:
    """The function and its derivatives on plain vectors of real numbers. Making one may raise a Refusal."""

    def __init__(self, point: Point, *, is_wide: bool = False) -> None:
        self.point, self.is_wide, function = point, is_wide, Function(point, is_wide=is_wide)
        try:
            binding = Binding(function, (), point.backend, function.options)
            self.subject, value = binding.function(binding.point)
        except UsageError as error:  # It returns no floating array here, or is too large.
            raise Refusal(str(error)) from error
        self.x, self.y, self.is_random = np.asarray(binding.point), np.asarray(value), binding.replay.is_on
        self.has_subclass = function.has_subclass
        outputs = zip(self.subject.outputs.slots, function.outputs, strict=True)
        self.inputs, self.outputs = self.subject.inputs.slots, tuple(replace(one, path=path) for one, path in outputs)

    def value(self, x: Numbers) -> Numbers:
        """It is NaN where the function raises."""
        self._use_types()
        return np.asarray(self.subject.value_or_nan(self.subject.inputs.vector(x)))

    def pullback(self, x: Numbers) -> Callable[[Numbers], Numbers]:
        self._use_types()
        forward = self.subject.forward_at(self.subject.inputs.vector(x))
        return lambda weights: np.asarray(forward.pull(self.subject.outputs.vector(weights)))

    def curvature(self, weights: Numbers, inner: Numbers) -> Numbers:
        """The Hessian of the weighted outputs, times `inner`."""
        self._use_types()
        derivative = self.subject.derivative("reverse")
        point = derivative.inputs.vector(np.concatenate([self.x, weights]))
        return np.asarray(derivative.gradient(point, derivative.outputs.vector(inner)))[: len(self.x)]

    @cached_property
    def owners(self) -> Numbers:
        """For each number of the input, the position of its array in the call."""
        return np.repeat(self.point.varied, [slot.size for slot in self.inputs])

    @cached_property
    def sizes(self) -> Numbers:
        """The scale on which each number of the input is moved. One that is all but zero takes its array's, or 1."""
        sizes, least = np.where(np.isfinite(self.x), np.abs(self.x), 0.0), np.sqrt(FLOAT32)
        for own in (self.owners == i for i in self.point.varied):
            usual = sizes[own].mean() if sizes[own].mean() > least else 1.0
            sizes[own] = np.where(sizes[own] > least * usual, sizes[own], usual)
        return np.where(np.isfinite(self.x), sizes, 0.0)

    def _use_types(self) -> None:
        self.point.framework.use_default_type(self.point.default_type(is_wide=self.is_wide))


def entry_at(slots: tuple[Slot, ...], offset: int) -> Entry:
    """The one that is this far into a vector of these arrays."""
    ends = np.cumsum([slot.size for slot in slots])
    array = int(np.searchsorted(ends, offset, side="right"))
    return Entry(slots[array], array, int(offset - ends[array] + slots[array].size))
