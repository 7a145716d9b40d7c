"""A function between two spaces, and its derivatives as the backend computes them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gradconform.core.protocols.backend import Arrays, Backend, Flat, Mode, Pullback
from gradconform.core.space import Slot, Space, Vector


def _nothing() -> None:
    pass


@dataclass(frozen=True)
class Pass:
    """One forward pass of reverse mode, still holding the backend's own arrays."""

    function: "Function"
    outputs: Arrays
    pullback: Pullback

    @property
    def value(self) -> Vector:
        return self.function.outputs.pack(self.outputs)

    def pull(self, cotangent: Vector) -> Vector:
        return self.function.inputs.pack(self.pullback(self.function.outputs.unpack(cotangent)))


@dataclass(frozen=True)
class Function:
    """Every call on vectors makes new arrays, so nothing that the user's code does to them can spread."""

    backend: Backend
    flat: Flat
    inputs: Space
    outputs: Space
    # Called after a forward pass. What it returns puts that pass's parameters back into the user's modules.
    bookmark: Callable[[], Callable[[], None]] = lambda: _nothing

    @property
    def epsilon(self) -> float:
        return max(self.inputs.epsilon, self.outputs.epsilon)

    def value(self, point: Vector) -> Vector:
        return self.outputs.pack(self.flat(*self.inputs.unpack(point)))

    def value_or_nan(self, point: Vector) -> Vector:
        """The value at a point that we chose, and that the function is entitled to refuse."""
        try:
            return self.value(point)
        except Exception:
            return np.full(self.outputs.size, np.nan)

    def forward(self, arrays: Arrays) -> Pass:
        outputs, pullback = self.backend.vjp(self.flat, arrays)
        rebind = self.bookmark()

        def bound(cotangents: Arrays) -> Arrays:
            rebind()
            return pullback(cotangents)

        return Pass(self, outputs, bound)

    def forward_at(self, point: Vector) -> Pass:
        return self.forward(self.inputs.unpack(point))

    def gradient(self, point: Vector, cotangent: Vector) -> Vector:
        return self.forward_at(point).pull(cotangent)

    def tangent(self, point: Vector, direction: Vector) -> Vector:
        unpack = self.inputs.unpack
        return self.outputs.pack(self.backend.jvp(self.flat, unpack(point), unpack(direction))[1])

    def on(self, backend: Backend) -> "Function":
        return replace(self, backend=backend)

    def derivative(self, mode: Mode) -> "Function":
        """The derivative as a function of the inputs followed by a cotangent, or by a tangent."""
        count = len(self.inputs.slots)

        def pull(*arrays: object) -> Arrays:
            return self.backend.vjp(self.flat, arrays[:count])[1](arrays[count:])

        def push(*arrays: object) -> Arrays:
            return self.backend.jvp(self.flat, arrays[:count], arrays[count:])[1]

        seed, result = (self.outputs, self.inputs) if mode == "reverse" else (self.inputs, self.outputs)
        seed_name, name = ("cotangent", "gradient") if mode == "reverse" else ("tangent", "tangent")
        inputs = Space([*self.inputs.slots, *_renamed(seed, seed_name)], self.backend)
        outputs = Space(_renamed(result, name), self.backend)
        return replace(self, flat=pull if mode == "reverse" else push, inputs=inputs, outputs=outputs)


def _renamed(space: Space, name: str) -> list[Slot]:
    return [replace(slot, path=f"{name} of {slot.path}") for slot in space.slots]
