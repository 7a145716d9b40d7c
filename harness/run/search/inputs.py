"""Searching other inputs: generated from the given arrays, or drawn from the user's strategy."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from hypothesis.strategies import SearchStrategy

from gradconform.core.binding.arguments import argument_names
from gradconform.core.binding.domain import Domain
from gradconform.core.binding.door import guarded
from gradconform.core.binding.function import Binding
from gradconform.core.binding.vector import Numbers
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal, UsageError, summarise
from gradconform.core.contract.evidence import Refuted
from gradconform.core.contract.results import Finding
from gradconform.declaring import STRATEGY_FORMS
from gradconform.diagnose import diagnose
from gradconform.run.search.display import show_arguments, show_point
from gradconform.run.search.example import Recordings, examine, example, judge, moved
from gradconform.run.search.explorer import Budget, Exploration, Outcome, explore
from gradconform.run.search.places import admits, coordinates
from gradconform.run.search.points import points
from gradconform.run.search.simplify import simplify

SHRINKS = 100  # each costs up to two trials
LARGE = 10_000  # entries; there a failing trial is slow, so shrinking is left to `simplify`, which needs fewer
OUTSIDE = Outcome(doubt="It is outside the domain.", outside=True)
ADVICE = "If the function is not meant for such an input, say so with domain=."


class GeneratedInputs:
    """Other values in the given arrays, a model's parameters among them."""

    def __init__(self, given: Trial, domain: Domain) -> None:
        self._given, self._domain = given, domain
        self._recordings: Recordings = {}

    def search(self) -> Exploration[Any]:
        given = self._given
        strategy = points(given.subject.inputs, np.asarray(given.point), self._domain)
        budget = Budget(given.options.examples, SHRINKS if given.subject.inputs.size < LARGE else 0)
        tally = explore(strategy, self._judge, _digest, budget, given.seed)
        if tally.failure:
            point, finding = self._simplest(*tally.failure)
            binding = moved(given.binding, point)
            finding = _explained(
                finding, partial(self._trial, binding, given.seed), show_point(binding, np.asarray(given.point))
            )
            tally.failure = point, finding
        return tally

    def _trial(self, binding: Binding, seed: int) -> Trial:
        return example(self._given, binding, seed, self._recordings)

    def _judge(self, point: Numbers) -> Outcome:
        binding = moved(self._given.binding, point)
        return judge(partial(self._trial, binding), self._given) if admits(self._domain, binding) else OUTSIDE

    def _simplest(self, point: Numbers, finding: Finding) -> tuple[Numbers, Finding]:
        findings = [finding]

        def fails(candidate: Numbers) -> bool:
            found = self._judge(candidate).finding
            if found is None or found.kind != finding.kind:
                return False
            findings.append(found)
            return True

        suspects = coordinates(self._given.subject.inputs, finding.argument, finding.index)
        return simplify(point, np.asarray(self._given.point), suspects, fails), findings[-1]


class DrawnInputs:
    """Whole tuples of arguments, of any shapes, from the user's strategy."""

    def __init__(self, given: Trial, domain: Domain) -> None:
        self._given, self._domain = given, domain
        self._strategy = _as_strategy(given.options.strategy)
        self._fn, args = guarded(given.case, given.backend.xp)
        self._names = argument_names(self._fn, len(args))

    def search(self) -> Exploration[Any]:
        given = self._given
        given.binding.release()  # a model must have its own parameters again before it is bound to other arguments
        with given.backend.float64():  # NumPy's float64 must not be narrowed on its way into the framework
            tally = explore(self._strategy, self._judge, self._key, Budget(given.options.examples, SHRINKS), given.seed)
            if tally.failure:
                args, finding = self._arguments(tally.failure[0]), tally.failure[1]
                binding = self._bind(args)
                try:
                    make = partial(example, given, binding, given.seed)
                    tally.failure = args, _explained(finding, make, show_arguments(self._names, args))
                finally:
                    binding.release()
        return tally

    def _arguments(self, drawn: Any) -> tuple[Any, ...]:
        """For a function of one argument, the strategy may leave out the tuple."""
        count = len(self._names)
        if isinstance(drawn, tuple) and len(drawn) == count:
            return drawn
        if count != 1:
            raise UsageError(f"the strategy must give a tuple of {count} arguments, not {drawn!r:.60}")
        return (drawn,)

    def _key(self, drawn: Any) -> bytes:
        with np.printoptions(floatmode="unique", threshold=np.iinfo(np.int32).max):
            return hashlib.sha256(repr(drawn).encode()).digest()

    def _bind(self, args: tuple[Any, ...]) -> Binding:
        return Binding(self._fn, args, self._given.backend, self._given.options, self._given.binding.counter)

    def _judge(self, drawn: Any) -> Outcome:
        args = self._arguments(drawn)
        try:
            binding = self._bind(args)
        except UsageError as error:
            return Outcome(doubt=f"There is {error}.", outside=True)
        try:
            if not admits(self._domain, binding):
                return OUTSIDE
            return judge(partial(example, self._given, binding), self._given)
        finally:
            binding.release()


def _as_strategy(declared: Any) -> SearchStrategy[Any]:
    """A function that returns the strategy lets a file of cases load without Hypothesis."""
    try:
        strategy = guarded(declared) if callable(declared) else declared
    except Refusal as error:
        raise UsageError(f"the strategy raised {summarise(error)}") from error
    if not isinstance(strategy, SearchStrategy):
        raise UsageError(f"{STRATEGY_FORMS}, not {strategy!r:.60}")
    return strategy


def _digest(point: Numbers) -> bytes:
    return hashlib.sha256(point.tobytes()).digest()


def _explained(finding: Finding, make: Callable[[], Trial], shown: list[str]) -> Finding:
    """The finding with its source line, which is looked for only now, and with its input."""
    with suppress(Refusal):
        trial, evidence = examine(make())
        again = [item for item in evidence if isinstance(item, Refuted)][:1]
        finding = next((found for found in diagnose(trial, again) if found.kind == finding.kind), finding)
    message = "\n".join([finding.message, "Found by search, at", *(f"  {line}" for line in shown)])
    return replace(finding, message=message, advice=f"{finding.advice}\n{ADVICE}".strip())
