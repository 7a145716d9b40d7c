"""Judging a function at other shapes, which are made from the given one."""

import math
import time
from collections import Counter
from dataclasses import replace
from functools import partial, wraps
from itertools import islice
from typing import Any

import numpy as np

from gradconform.backends.nested import dtype_of
from gradconform.core.attempt import Diagnose
from gradconform.core.binding.arguments import argument_names
from gradconform.core.binding.door import CallCounter, guarded
from gradconform.core.checks.trial import bind
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import Refusal, UsageError
from gradconform.core.contract.evidence import Claim, Confirmed, Evidence, Refuted, Unresolved, amended
from gradconform.core.contract.options import Reference
from gradconform.core.contract.results import Finding, Result, listed
from gradconform.core.engine import settle, trial_context
from gradconform.core.protocols.backend import Backend, as_numpy
from gradconform.core.protocols.slots import LONG
from gradconform.core.references.twin import OtherShape, twin_forms
from gradconform.run.shapes import lengths
from gradconform.run.shapes.arrays import arrays_in, is_offsets, resized
from gradconform.run.shapes.lengths import Shape

PROBE = "other shapes"
CHECKS = ("value", "forward", "layouts")  # History and batching are the same at every shape.
TRIES_PER_SHAPE = 8  # A function that takes fewer than one shape in this many has no more to try.
GROWTH = 8  # The most entries that a shape may have, as a multiple of the given ones or of a long array's.


def search(case: Case, backend: Backend, seed: int, result: Result, diagnose: Diagnose) -> Result:
    """`result`, which is that of the given shape, with what the others add. They can fail it, but not confirm it."""
    if result.status not in ("pass", "inconclusive"):
        return result
    start, counter = time.perf_counter(), CallCounter(result.calls)
    result = amended(result, _Shapes(case, backend, int(seed), counter).evidence(diagnose))
    return replace(result, seconds=result.seconds + time.perf_counter() - start, calls=counter.count)


class _Shapes:
    def __init__(self, case: Case, backend: Backend, seed: int, counter: CallCounter) -> None:
        options, self._wanted = case.options, case.options.shapes
        value = getattr(options.reference, "value", None)
        changes: dict[str, Any] = {"reference": Reference(value=value) if callable(value) else None, "shapes": 0}
        options = replace(options, checks=[name for name in case.checks if name in CHECKS], **changes)
        self._case = replace(case, options=options, first_at=None)
        self._backend, self._seed, self._counter = backend, seed, counter
        with trial_context(case, backend):
            fn, args = guarded(case, backend.xp)
            named = [*zip(argument_names(fn, len(args)), args, strict=True), *(options.kwargs or {}).items()]
            arrays = dict(pair for name, value in named for pair in arrays_in(value, backend, name))
            self._shapes = {path: tuple(np.shape(array)) for path, array in arrays.items()}
            self._usual = {length: length for shape in self._shapes.values() for length in shape}
            integers = (as_numpy(backend, one) for one in arrays.values() if "int" in dtype_of(backend, one))
            self._counts = {len(values) for values in integers if is_offsets(values, self._usual)}
        self._is_taken: dict[tuple[int, ...], bool] = {}
        self._results: dict[tuple[int, ...], Result | str] = {}  # or why the shape is left out

    def evidence(self, diagnose: Diagnose) -> list[Evidence]:
        axes = [length for length in self._usual if length not in self._counts]
        if not axes:
            return [Unresolved(Claim(PROBE), "no argument has an axis whose length could change")]
        for partial_shape in islice(lengths.shapes(axes, self._is_taken, self._seed), TRIES_PER_SHAPE * self._wanted):
            result = self._result(shape := self._usual | partial_shape)
            self._is_taken[tuple(partial_shape.values())] = isinstance(result, Result)
            if isinstance(result, Result) and result.findings and self._is_repeatable(shape):
                return self._failure(shape, result.findings[0], diagnose)
            if sum(isinstance(one, Result) for one in self._results.values()) == self._wanted:
                break
        return self._tally()

    def _result(self, shape: Shape) -> Result | str:
        if shape == self._usual or self._entries(shape) > GROWTH * max(self._entries(self._usual), LONG // GROWTH):
            return "it is too large"
        if (key := tuple(shape.values())) not in self._results:
            self._results[key] = self._judged(shape, self._seed, _undiagnosed)
        return self._results[key]

    def _entries(self, shape: Shape) -> int:
        return sum(math.prod(map(shape.__getitem__, given)) for given in self._shapes.values())

    def _judged(self, shape: Shape, seed: int, diagnose: Diagnose) -> Result | str:
        """The twin is asked first, since a kernel may not survive a shape that makes no sense."""
        refusals = []
        for case in (self._resized(shape, with_integers=with_integers) for with_integers in (True, False)):
            if refusal := self._refusal(case):
                refusals.append(refusal)
                continue
            try:
                return settle(case, self._backend, seed, self._counter, diagnose)[1]
            except OtherShape as other:
                message = f"{str(other)[0].upper()}{str(other)[1:]}."
                return Result(status="fail", findings=(Finding(kind="wrong-value", message=message),))
            except UsageError as error:
                return Result(status="inconclusive", reason=str(error))
        return refusals[-1]

    def _refusal(self, case: Case) -> str:
        """Why the twin, or without one the function, does not take the case's arguments, if it does not."""
        twin = case.options.twin
        with trial_context(case, self._backend) as cleanup:
            try:
                binding = bind(case, self._backend, self._seed, cleanup, self._counter)
                if case.options.domain is not None and not binding.fence:
                    return "the input is outside the domain"
                forms = (
                    binding.function(binding.point) if twin is None else twin_forms(binding, None, twin, twin, "twin")
                )
            except (Refusal, UsageError) as refusal:
                return str(refusal)
        return "" if forms[-1].has_finite else "the value is not finite"

    def _resized(self, shape: Shape, *, with_integers: bool) -> Case:
        given = self._case
        resize = partial(resized, backend=self._backend, lengths=shape, seed=self._seed, with_integers=with_integers)

        @wraps(given.build)
        def build(*arguments: Any) -> Any:
            fn, args, *_ = given.build(*arguments)
            return fn, resize(tuple(args))

        with trial_context(given, self._backend):
            kwargs = given.options.kwargs and resize(dict(given.options.kwargs))
        return replace(given, build=build, options=replace(given.options, kwargs=kwargs))

    def _is_repeatable(self, shape: Shape) -> bool:
        """Dozens of shapes are dozens of chances for an unlucky draw, so a fault must show with a second seed."""
        again = self._judged(shape, self._seed + 1, _undiagnosed)
        if isinstance(again, Result) and again.findings:
            return True
        reason = "A discrepancy did not recur with other random directions."
        self._results[tuple(shape.values())] = Result(status="inconclusive", reason=reason)
        return False

    def _failure(self, shape: Shape, first: Finding, diagnose: Diagnose) -> list[Evidence]:
        def fails(shape: Shape) -> bool:
            result = self._result(shape)
            return isinstance(result, Result) and [one.kind for one in result.findings[:1]] == [first.kind]

        shape = lengths.smallest(shape, fails)
        result = self._judged(shape, self._seed, diagnose)
        shown = listed([f"{path} {tuple(map(shape.__getitem__, given))}" for path, given in self._shapes.items()])
        findings = result.findings if isinstance(result, Result) and result.findings else (first,)
        words = f"\nThat is at other shapes. The smallest that fail are: {shown}."
        return [Refuted(Claim(PROBE), replace(one, message=one.message + words)) for one in findings]

    def _tally(self) -> list[Evidence]:
        results = [one for one in self._results.values() if isinstance(one, Result)]
        passes, doubts = sum(map(bool, results)), Counter(one.reason for one in results if not one)
        evidence: list[Evidence] = [Confirmed(Claim(f"{passes} {PROBE}"))] if passes else []
        if passes < self._wanted:
            refusals = Counter(one for one in self._results.values() if isinstance(one, str))
            reasons = (doubts or refusals).most_common(1)
            count = f"{doubts.total()} undecided" if doubts else f"only {passes} of {self._wanted} could be made"
            evidence.append(Unresolved(Claim(PROBE), ". Most often: ".join([count, *(why for why, _ in reasons)])))
        return evidence


def _undiagnosed(trial: object, faults: list[Refuted]) -> list[Finding]:
    return [fault.finding for fault in faults]
