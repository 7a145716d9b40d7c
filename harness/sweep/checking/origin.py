"""Tracing a fault to the innermost public function that has it."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gradconform.core.binding.door import answer, guarded
from gradconform.core.contract.errors import Refusal
from gradconform.sweep.call import Call, Skeleton, Target, fleshed_out
from gradconform.sweep.checking.examining import examine
from gradconform.sweep.checking.point import Point, Probe
from gradconform.sweep.checking.slopes import random_weights
from gradconform.sweep.checking.survey import point_of
from gradconform.sweep.checking.traits import Traits, is_square
from gradconform.sweep.checking.witness import Search
from gradconform.sweep.contents import contents, form_of, is_floating
from gradconform.sweep.recording.capture import Capture
from gradconform.sweep.recording.stand_ins import After, Function
from gradconform.sweep.recording.wrapping import Listener, Wrapping
from gradconform.sweep.verdict import Order, Verdict

MOST_OF_ONE, MOST_IN_ALL = 4, 40  # inner calls that are examined
INHERITED = "It inherits a fault of {}, and can be judged once that is mended."
UNMEANT = "It calls {}, which takes an attribute for a setting. No test differentiates that attribute."


def traced(point: Point, verdict: Verdict, wrapping: Wrapping, seed: int) -> Verdict:
    """The verdict with its origin, if it has one. It keeps its own failure only if that outlasts the origin's."""
    order = verdict.order
    assert order is not None
    is_finite = all(math.isfinite(finding.observed or 0.0) for finding in verdict.result.findings)
    has_fault = partial(Search(order, np.random.default_rng(seed)).finds, is_finite=is_finite)
    blamed = {finding.argument for finding in verdict.result.findings}
    if order is Order.FIRST:
        point = point.only(i for i in point.varied if point.call.arrays[i].path in blamed)
    faulty = [inner for inner in _inner_points(point, wrapping) if has_fault(inner)]
    # An attribute that no test differentiates is no more meant for that inside a call than outside it.
    is_unmeant = all("." in path for path in point.paths()) and not point.tracked.intersection(point.varied)
    judged = (replace(inner, tracked=frozenset()) if is_unmeant else inner for inner in faulty)
    verdicts = (examine(inner, max(order, Order.FIRST), seed, is_recorded=False) for inner in judged)
    origin = next((one for one in verdicts if one.order is not None), None)
    if origin is None and not (faulty and is_unmeant):
        return verdict
    stand_ins = _Linear({inner.call.target for inner in faulty}, point)
    if has_fault(replace(point, around=partial(stand_ins.in_place, wrapping))):
        return replace(verdict, origin=origin)
    reason = INHERITED.format(origin.function) if origin else UNMEANT.format(faulty[0].call.target.name)
    result = replace(verdict.result, status="inconclusive", reason=reason, findings=(), traceback="")
    return Verdict(verdict.function, result, order if origin else None, origin=origin)


@contextmanager
def _listening(wrapping: Wrapping, point: Point, listener: Listener) -> Iterator[None]:
    """To the calls that the point's function makes."""
    before, own = wrapping.listener, point.call.target
    wrapping.listener = lambda target, *call: None if target == own else listener(target, *call)
    try:
        with point.framework.uncompiled():
            yield
    finally:
        wrapping.listener = before


def _inner_points(point: Point, wrapping: Wrapping) -> list[Point]:
    """The calls that the gradient goes through, each after those that it makes itself."""
    framework, calls, counts = point.framework, list[Call](), Counter[Target]()

    def before(target: Target, original: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> After | None:
        forms = (form_of(value, [framework]) for _, value in contents([("", (args, kwargs))], [framework]))
        if counts[target] >= MOST_OF_ONE or not any(form and form.is_tracked for form in forms):
            return None
        counts[target] += 1
        capture = answer(guarded, Capture, target, original, args, kwargs, framework)

        def after(result: Any) -> Any:
            if not isinstance(capture, Refusal):
                capture.send(calls.append)
            return result

        return after

    with suppress(Refusal):
        probe = Probe(replace(point, around=partial(_listening, wrapping, point, before)))
        probe.pullback(probe.x)
    inner = (replace(point_of(call, Traits([call])), is_random=point.is_random) for call in calls[:MOST_IN_ALL])
    return [one.only(one.tracked) for one in inner if one.tracked]


class _Linear:
    """Gives some functions' results a linear dependence on their arguments, whose derivatives are surely right.

    The first call must be at the point itself. There the results keep their values, so the caller takes the same path.
    """

    def __init__(self, targets: set[Target], point: Point) -> None:
        self._targets, self._point = targets, point
        self._firsts: dict[int, tuple[float, list[Any]]] = {}  # by the number of the call, its mixture and its results
        self._numbers = itertools.count()

    @contextmanager
    def in_place(self, wrapping: Wrapping) -> Iterator[None]:
        self._numbers = itertools.count()
        with _listening(wrapping, self._point, self._before):
            yield

    def _before(self, target: Target, original: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if target not in self._targets:
            return None
        framework = self._point.framework
        values = Skeleton((args, kwargs), framework).arrays
        arrays = [one for one in values if framework.owns(one) and is_floating(framework.form(one))]
        mixture = sum((one * self._weights(one, i)).sum().real for i, one in enumerate(arrays))
        return partial(self._after, next(self._numbers), mixture)

    def _after(self, number: int, mixture: Any, result: Any) -> Any:
        framework, skeleton = self._point.framework, Skeleton(result, self._point.framework)
        if number not in self._firsts:
            copies = [framework.copy(one) if framework.owns(one) else None for one in skeleton.arrays]
            self._firsts[number] = float(framework.copy(mixture)), copies
        start, firsts = self._firsts[number]
        arrays = [
            framework.make(first, form.dtype, form.device) + (mixture - start) * self._weights(array, number)
            if first is not None and is_floating(form)
            else array
            for array, form, first in zip(skeleton.arrays, skeleton.forms, firsts, strict=True)
        ]
        return fleshed_out(skeleton.data, arrays)

    def _weights(self, like: Any, seed: int) -> Any:
        form = self._point.framework.form(like)
        assert form is not None
        weights = random_weights(np.random.default_rng(seed), int(np.prod(form.shape))).reshape(form.shape)
        weights = weights + weights.swapaxes(-1, -2) if is_square(weights) else weights  # The caller may rely on that.
        return self._point.framework.make(weights / weights.size, form.dtype, form.device)
