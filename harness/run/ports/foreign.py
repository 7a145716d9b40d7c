"""A twin of another framework. Each framework differentiates its own part, and the numbers cross through NumPy."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gradconform.backends.nested import dotted, dtype_of, is_floating, tree_of
from gradconform.core.binding.door import guarded
from gradconform.core.binding.function import Binding
from gradconform.core.binding.space import Space
from gradconform.core.binding.stops import Stopped
from gradconform.core.binding.subject import Subject
from gradconform.core.binding.vector import Vector
from gradconform.core.contract.errors import Refusal, Unsupported, UsageError, summarise
from gradconform.core.contract.evidence import Mode
from gradconform.core.contract.options import Options
from gradconform.core.numerics.limits import FLOAT64
from gradconform.core.protocols.arrays import Flat
from gradconform.core.protocols.backend import Backend, as_numpy
from gradconform.core.references.float64 import Widened
from gradconform.core.references.twin import Forms, in_both_precisions
from gradconform.run.ports.feed import Converted, Feed

Context = Callable[[], AbstractContextManager[Any]]


class Foreign(Converted):
    def in_both_precisions(self, binding: Binding, outputs: Space | None, function: object, name: str) -> Forms:
        if (function.fn if isinstance(function, Stopped) else function) is not self:  # a surrogate, which is native
            return in_both_precisions(binding, outputs, function, name)
        feed, other = Feed(self.weights, binding), self.weights.backend
        narrow_feed, wide_feed, _ = in_both_precisions(binding, None, feed, "converter")
        holding = partial(_holding, other, feed.subject.outputs)
        with holding():
            own = self._bound(feed, binding, outputs)
            instead: Any = own.arguments.fn
            if isinstance(function, Stopped):
                locators = other.stops_by_design(), other.locator() if binding.options.allow_detach else None
                instead = Stopped(instead, list(filter(None, locators)))
            narrow, wide, value = in_both_precisions(own, outputs, instead, name)
        outputs = outputs or wide.outputs
        chained = partial(Chained.of_parts, moving=feed.moving, at=binding.point, holding=holding)
        exact = chained(wide_feed, wide, outputs.widened())
        rounded = narrow_feed and narrow and chained(narrow_feed, narrow, outputs)
        return rounded, exact, _crossed(value, exact.outputs)

    def plain_call(self, binding: Binding, *, wide: bool) -> Callable[[], object]:
        """What calls the twin at the point, outside any transform."""
        feed = Feed(self.weights, binding)
        with _holding(self.weights.backend, feed.subject.outputs):
            own = self._bound(feed, binding, None)

        def call() -> None:
            with _holding(own.backend, own.inputs.widened() if wide else own.inputs):
                own.function(own.point, wide=wide, instead=own.arguments.fn)

        return call

    def _bound(self, feed: Feed, binding: Binding, outputs: Space | None) -> Binding:
        """The twin as a function of the arrays that are fed, in its own framework."""
        other, native, arrays = self.weights.backend, binding.backend, feed.arrays
        paths = [dotted(slot.path) for slot in outputs.slots] if outputs else []

        def converted(array: Any) -> Any:
            if other.owns(array) and not native.owns(array):
                return array
            dtype = dtype_of(native, array)  # jax's labels have 32 bits, and torch takes only 64.
            return other.from_numpy(np.array(as_numpy(native, array)), "int64" if dtype == "int32" else dtype)

        try:
            values: list[Any] = guarded(list, map(converted, arrays))
        except Refusal as refusal:
            raise UsageError(f"an argument cannot be given to {other.framework}: {summarise(refusal)}") from refusal
        places = [i for i, array in enumerate(arrays) if feed.is_fed(array)]

        def twin(*fed: Any) -> Any:
            given = dict(enumerate(values)) | dict(zip(places, fed, strict=True))
            return _in_order(self.weights.run(feed.call_with(list(given.values()))), paths, other)

        ignored = binding.arguments.ignored_outputs
        options = Options(wrt=feed.moving, ignore=ignored, opens_wrappers=False)
        return Binding(twin, [values[i] for i in places], other, options)


@dataclass(frozen=True, kw_only=True)
class Chained(Widened):
    """The twin after its feed. It has values and first derivatives, as vectors."""

    twin: Subject
    holding: Context  # the one in which the twin was first called
    of_derivative: Callable[[Vector], Vector] | None = None  # gives the value, if this is a derivative

    @classmethod
    def of_parts(
        cls, feed: Subject, twin: Subject, outputs: Space, moving: Sequence[int], at: Vector, holding: Context
    ) -> "Chained":
        hidden = max(part.replaced_epsilon if isinstance(part, Widened) else FLOAT64 for part in (feed, twin))
        part: Subject = feed.source if isinstance(feed, Widened) else feed
        part = part.of_outputs(moving)
        part = Widened.of(part, feed.widening, at) if isinstance(feed, Widened) else part
        fields: dict[str, Any] = {"source": part, "widening": None, "point": at, "hidden_epsilon": hidden}
        return cls(
            feed.backend, feed.flat, feed.inputs, outputs, fence=feed.fence, twin=twin, holding=holding, **fields
        )

    def value(self, point: Vector, *, is_spare: bool = False) -> Vector:
        if self.of_derivative:
            return self.outputs.own(self.of_derivative(point))
        return self._by_twin(self.twin.value, self.outputs, self._fed(point))

    def gradient(self, point: Vector, cotangent: Vector) -> Vector:
        weights = _crossed(cotangent, self.twin.outputs)
        pulled = self._by_twin(self.twin.gradient, self.source.outputs, self._fed(point), weights)
        return self.source.gradient(point, pulled)

    def tangent(self, point: Vector, direction: Vector) -> Vector:
        pushed = _crossed(self.source.tangent(point, direction), self.twin.inputs)
        return self._by_twin(self.twin.tangent, self.outputs, self._fed(point), pushed)

    def derivative(self, mode: Mode) -> "Chained":
        count, take = len(self.inputs.slots), self.gradient if mode == "reverse" else self.tangent

        def value(both: Vector) -> Vector:
            return take(both.take(range(count)), both.take(range(count, len(both.slots))))

        spaces = Subject.derivative(self, mode)
        return replace(self, inputs=spaces.inputs, outputs=spaces.outputs, seeds=spaces.seeds, of_derivative=value)

    def on(self, backend: Backend) -> "Chained":
        raise Unsupported("second derivatives are not compared across frameworks")

    def quicker(self, point: Vector) -> Flat:
        return self.flat

    def _fed(self, point: Vector) -> Vector:
        return _crossed(self.source.value(point), self.twin.inputs)

    def _by_twin(self, take: Callable[..., Vector], space: Space, *vectors: Vector) -> Vector:
        with self.holding():
            return _crossed(take(*vectors), space)


def _crossed(vector: Vector, space: Space) -> Vector:
    return space.vector(np.asarray(vector))


def _holding(backend: Backend, space: Space) -> AbstractContextManager[Any]:
    """A context in which the backend has the types of these arrays."""
    return backend.float64() if any(slot.epsilon == FLOAT64 for slot in space.slots) else nullcontext()


def _in_order(result: Any, paths: list[str], backend: Backend) -> Any:
    """Outputs are matched in order, unless they have the same names. jax sorts the keys of a dict."""
    leaves = tree_of(result, backend, partial(is_floating, backend)).leaves
    found = {dotted(f"output.{leaf.path}"): leaf.value for leaf in leaves}
    return [found[path] for path in paths] if list(found) != paths and sorted(found) == sorted(paths) else result
