"""A function between two spaces, and its derivatives as the backend computes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradconform.core.binding.domain import Fence
from gradconform.core.binding.door import Counted, guarded
from gradconform.core.binding.space import Space
from gradconform.core.binding.vector import Vector
from gradconform.core.contract.errors import Refusal
from gradconform.core.contract.evidence import Derivative, Mode
from gradconform.core.protocols.arrays import Arrays, Flat, Pullback
from gradconform.core.protocols.backend import Backend
from gradconform.core.protocols.slots import Slot


@dataclass(frozen=True)
class Pass:
    """One forward pass of reverse mode, still holding the backend's own arrays."""

    subject: "Subject"
    inputs: Arrays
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
    bookmark: Callable[[], Callable[[], None]] = lambda: lambda: None
    fence: Fence | None = None
    seeds: int = 0  # how many of the last inputs are a cotangent or a tangent, in which it is linear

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

    def value(self, point: Vector, *, is_spare: bool = False) -> Vector:
        """With `is_spare`, the point is not used again, and the value is read before the next call."""
        return self.outputs.pack(self.evaluate(self.inputs.unpack(point, is_spare=is_spare)), may_share=is_spare)

    def value_or_nan(self, point: Vector, *, is_spare: bool = False) -> Vector:
        """The value at a point that we chose, and that the function is entitled to refuse."""
        try:
            return self.value(point, is_spare=is_spare)
        except Refusal:
            return self.outputs.full(np.nan)

    def continued_value(self, spare: Vector) -> Vector:
        """Past an edge that the given input lies on, a parabola through values inside: a one-sided difference."""
        if not self.fence or (edge := self.fence.onto_edge(spare)).equals(spare):
            return self.value_or_nan(spare, is_spare=True)
        on_edge, near, far = (self.value_or_nan(edge.plus(steps, (edge - spare).finite)) for steps in (0, 1, 2))
        return far + (on_edge - near) + 2 * (on_edge - near)

    def forward(self, arrays: Arrays) -> Pass:
        outputs, pullback = guarded(self.backend.vjp, self.flat, self.inside(arrays))
        rebind = self.bookmark()

        def bound(cotangents: Arrays) -> Arrays:
            rebind()
            return guarded(pullback, cotangents)

        return Pass(self, arrays, outputs, bound)

    def forward_at(self, point: Vector) -> Pass:
        return self.forward(self.inputs.unpack(point))

    def gradient(self, point: Vector, cotangent: Vector) -> Vector:
        # The pass is dropped before the gradient is copied, which frees the inputs that it holds.
        return self.inputs.pack(self.forward_at(point).pullback(self.outputs.unpack(cotangent)))

    def ready_to_pull(self, *arrays: object) -> Arrays:
        """The function, for a backend that takes the pullback as soon as it has returned."""
        outputs = self.flat(*arrays)
        self.bookmark()()
        return outputs

    def push(self, arrays: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        return guarded(self.backend.jvp, self.flat, self.inside(arrays), tangents)

    def tangent(self, point: Vector, direction: Vector) -> Vector:
        return self.outputs.pack(self.push(self.inputs.unpack(point), self.inputs.bare(direction))[1])

    def assign(self, arrays: Arrays, point: Vector) -> None:
        """Overwrite input arrays in place, as an optimiser would. Values stay on a device that computes with them."""
        for i, (array, slot) in enumerate(zip(arrays, self.inputs.slots, strict=True)):
            values = self.inputs.take([i]).bare(point.take([i]))[0] if slot.vectors else point.host(i)
            guarded(self.backend.assign, array, values)

    def prepared(self, arrays: Arrays) -> "Subject":
        """The function recorded or compiled at these inputs, or itself if the backend does neither."""
        plain = self.flat.fn if isinstance(self.flat, Counted) else self.flat
        if (flat := guarded(self.backend.prepare, plain, arrays)) is plain:
            return self
        return replace(self, flat=Counted(flat, self.flat.counter) if isinstance(self.flat, Counted) else flat)

    def quicker(self, point: Vector) -> Flat:
        """The backend's faster route to the values, which may be the same."""
        return guarded(self.backend.quickened, self.flat, self.inputs.unpack(point))

    def partial_gradient(self, chosen: Sequence[int], point: Vector, cotangent: Vector, *, may_share: bool) -> Vector:
        """The gradient when only these input arrays are differentiated, with zeros for the others."""
        arrays = dict(enumerate(self.inside(self.inputs.unpack(point))))

        def flat(*given: object) -> Arrays:
            return self.flat(*(arrays | dict(zip(chosen, given, strict=True))).values())

        part = replace(self, flat=flat, inputs=self.inputs.take(chosen), fence=None)
        gradient = part.forward(tuple(map(arrays.get, chosen))).pull(cotangent, may_share=may_share)
        return self.inputs.full(0.0).updated(chosen, gradient)

    def of_outputs(self, positions: Sequence[int]) -> "Subject":
        """The function with only these outputs, so that the others get no cotangent at all."""

        def flat(*arrays: object) -> Arrays:
            return tuple(map(self.flat(*arrays).__getitem__, positions))

        return replace(self, flat=flat, outputs=self.outputs.take(positions))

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
        outputs, flat = Space(_renamed(result, name), self.backend), pull if mode == "reverse" else push
        return replace(self, flat=flat, inputs=inputs, outputs=outputs, seeds=len(seed.slots))


def _renamed(space: Space, name: str) -> list[Slot]:
    return [replace(slot, path=f"{name} of {slot.path}") for slot in space.slots]
