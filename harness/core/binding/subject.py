"""A function between two spaces, and its derivatives as the backend computes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradconform.core.binding.domain import Fence
from gradconform.core.binding.door import Counted, guarded
from gradconform.core.binding.space import Slot, Space
from gradconform.core.contract.errors import Refusal
from gradconform.core.contract.evidence import Derivative, Mode
from gradconform.core.protocols.arrays import Arrays, Flat, Pullback
from gradconform.core.protocols.backend import Backend
from gradconform.core.protocols.lazy import blocks, constant
from gradconform.core.protocols.vectors import Vector, zeros


def _nothing() -> None:
    pass


@dataclass(frozen=True)
class Pass:
    """One forward pass of reverse mode, still holding the backend's own arrays."""

    subject: "Subject"
    outputs: Arrays
    pullback: Pullback

    @property
    def value(self) -> Vector:
        return self.subject.outputs.pack(self.outputs)

    def pull(self, cotangent: Vector, *, may_share: bool = False) -> Vector:
        return self.subject.inputs.pack(self.pullback(self.subject.outputs.unpack(cotangent)), may_share=may_share)


@dataclass(frozen=True)
class Subject:
    """Every call on vectors makes new arrays, so nothing that the user's code does to them can spread."""

    backend: Backend
    flat: Flat  # for the backend to call; the core calls `evaluate`
    inputs: Space
    outputs: Space
    # Called after a forward pass. What it returns restores what that pass's pullback needs, such as its parameters.
    bookmark: Callable[[], Callable[[], None]] = lambda: _nothing
    fence: Fence | None = None

    @property
    def epsilon(self) -> float:
        """That of the narrowest type among the inputs and outputs."""
        return max(self.inputs.epsilon, self.outputs.epsilon)

    def evaluate(self, arrays: Arrays) -> Arrays:
        return guarded(self.flat, *self.inside(arrays))

    def inside(self, arrays: Arrays) -> Arrays:
        """The same inputs. Raises a Refusal if they are outside the declared domain."""
        if self.fence:
            self.fence.require(arrays)
        return arrays

    def value(self, point: Vector, *, may_share: bool = False) -> Vector:
        """`may_share` is as in `Space.pack`."""
        return self.outputs.pack(self.evaluate(self.inputs.unpack(point)), may_share=may_share)

    def value_or_nan(self, point: Vector, *, may_share: bool = False) -> Vector:
        """The value at a point that we chose, and that the function is entitled to refuse."""
        try:
            return self.value(point, may_share=may_share)
        except Refusal:
            return constant(np.nan, self.outputs.size)

    def continued_value(self, point: Vector) -> Vector:
        """Past an edge that the given input lies on, a parabola through values inside: a one-sided difference.

        The result must be read before the next call.
        """
        if not (self.fence and (past := self.fence.overshoot(point)).any()):
            return self.value_or_nan(point, may_share=True)
        edge, near, far = (self.value_or_nan(self.fence.onto_edge(point) - steps * past) for steps in range(3))
        return 3 * (edge - near) + far

    def forward(self, arrays: Arrays) -> Pass:
        outputs, pullback = guarded(self.backend.vjp, self.flat, self.inside(arrays))
        rebind = self.bookmark()

        def bound(cotangents: Arrays) -> Arrays:
            rebind()
            return guarded(pullback, cotangents)

        return Pass(self, outputs, bound)

    def forward_at(self, point: Vector) -> Pass:
        return self.forward(self.inputs.unpack(point))

    def gradient(self, point: Vector, cotangent: Vector) -> Vector:
        # The pass is dropped before the gradient is copied, which frees the inputs that it holds.
        return self.inputs.pack(self.forward_at(point).pullback(self.outputs.unpack(cotangent)))

    @property
    def ready_to_pull(self) -> Flat:
        """The function, for a backend that takes the pullback as soon as it has returned."""

        def flat(*arrays: object) -> Arrays:
            outputs = self.flat(*arrays)
            self.bookmark()()
            return outputs

        return flat

    def push(self, arrays: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        return guarded(self.backend.jvp, self.flat, self.inside(arrays), tangents)

    def tangent(self, point: Vector, direction: Vector) -> Vector:
        return self.outputs.pack(self.push(self.inputs.unpack(point), self.inputs.bare(direction))[1])

    def assign(self, arrays: Arrays, point: Vector) -> None:
        """Overwrite input arrays in place, as an optimiser would."""
        for array, slot, span in zip(arrays, self.inputs.slots, self.inputs.spans, strict=True):
            guarded(self.backend.assign, array, slot.view(point[span]))

    def prepared(self, arrays: Arrays) -> "Subject":
        """The function recorded or compiled at these inputs, or itself if the backend does neither."""
        plain = self.flat.fn if isinstance(self.flat, Counted) else self.flat
        flat = guarded(self.backend.prepare, plain, arrays)
        if flat is plain:
            return self
        return replace(self, flat=Counted(flat, self.flat.counter) if isinstance(self.flat, Counted) else flat)

    def quickened(self, point: Vector, value: Vector, share: float) -> tuple["Subject", Vector]:
        """The backend's faster route to the values, and the value by it, if that is within this share of `value`."""
        try:
            flat = guarded(self.backend.quickened, self.flat, self.inputs.unpack(point))
        except Refusal:
            return self, value
        return (self, value) if flat is self.flat else self._by_route(flat, point, value, share)

    def _by_route(self, flat: Flat, point: Vector, value: Vector, share: float) -> tuple["Subject", Vector]:
        """This subject with another route to its values, unless that does not give this value."""
        quick = replace(self, flat=flat)
        again = quick.value_or_nan(point)  # NaN if it cannot be traced
        is_same = all(np.allclose(a, b, rtol=share, atol=0, equal_nan=True) for a, b in blocks(again, value))
        return (quick, again) if is_same else (self, value)

    def partial_gradient(self, positions: Sequence[int], point: Vector, cotangent: Vector) -> Vector:
        """The gradient when only these input arrays are differentiated, with zeros for the others."""
        arrays, chosen = (
            self.inside(self.inputs.unpack(point)),
            Space([self.inputs.slots[i] for i in positions], self.backend),
        )

        def flat(*given: object) -> Arrays:
            return self.flat(
                *map((dict(enumerate(arrays)) | dict(zip(positions, given, strict=True))).get, range(len(arrays)))
            )

        forward = replace(self, flat=flat, inputs=chosen, fence=None).forward(tuple(arrays[i] for i in positions))
        found, gradient = forward.pull(cotangent), zeros(len(point))
        for i, span in zip(positions, chosen.spans, strict=True):
            gradient[self.inputs.spans[i]] = found[span]
        return gradient

    def gradient_from(self, positions: Sequence[int], point: Vector, cotangent: Vector) -> Vector:
        """The gradient when only these output arrays are used, so that the others get no cotangent at all."""

        def flat(*arrays: object) -> Arrays:
            return tuple(map(self.flat(*arrays).__getitem__, positions))

        used = replace(self, flat=flat, outputs=Space([self.outputs.slots[i] for i in positions], self.backend))
        return used.gradient(point, np.concatenate([cotangent[self.outputs.spans[i]] for i in positions]))

    def on(self, backend: Backend) -> "Subject":
        return replace(self, backend=backend)

    def nesting_backend(self, derivative: Derivative, point: Vector) -> Backend:
        """The backend that takes this second derivative. Raises Unsupported if there is none."""
        return guarded(self.backend.nested, derivative.outer, derivative.inner, self.flat, self.inputs.unpack(point))

    def derivative(self, mode: Mode) -> "Subject":
        """The derivative as a function of the inputs followed by a cotangent, or by a tangent."""
        count = len(self.inputs.slots)

        def pull(*arrays: object) -> Arrays:
            pullback = self.backend.vjp(self.flat, arrays[:count])[1]
            self.bookmark()()
            return pullback(arrays[count:])

        def push(*arrays: object) -> Arrays:
            return self.backend.jvp(self.flat, arrays[:count], arrays[count:])[1]

        seed, result = (self.outputs, self.inputs) if mode == "reverse" else (self.inputs, self.outputs)
        seed_name, name = ("cotangent", "gradient") if mode == "reverse" else ("tangent", "tangent")
        inputs = Space([*self.inputs.slots, *_renamed(seed, seed_name)], self.backend, self.inputs.arrange)
        outputs = Space(_renamed(result, name), self.backend)
        return replace(self, flat=pull if mode == "reverse" else push, inputs=inputs, outputs=outputs)


def _renamed(space: Space, name: str) -> list[Slot]:
    return [replace(slot, path=f"{name} of {slot.path}") for slot in space.slots]
