"""Searching orders of calls. Whatever came before it, a call must give what it gives on its own."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from hypothesis import strategies as st

from gradconform.core.binding.domain import Domain
from gradconform.core.binding.subject import Pass, Subject
from gradconform.core.binding.vector import Vector
from gradconform.core.checks.agreement import gradients_differ, values_differ
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal, summarise
from gradconform.core.contract.results import Finding
from gradconform.core.protocols.arrays import Arrays
from gradconform.run.search.example import moved
from gradconform.run.search.explorer import Budget, Exploration, Outcome, explore
from gradconform.run.search.places import admits

NAMES = "ABCDEF"  # of the inputs: more than a small cache holds
MOST_RUNS, LONGEST_RUN = 5, 6  # a sequence is up to 30 calls
SHRINKS = 500  # a sequence costs a small part of a trial
COTANGENTS = "uv"
ADVICE = "Look for state outside the rule's own context or residuals: a global, an attribute, a shared buffer."
FIELDS = {"observed_by": "in this order", "expected_by": "on its own", "advice": ADVICE}

Action = Literal["evaluate", "forward", "pull", "update"]


class Step(NamedTuple):
    action: Action
    target: int  # an input, or for "pull" a live pullback
    variant: bool  # for "pull", the second cotangent; for a call, the kept arrays in place of new ones


class Known(NamedTuple):
    """An input, and what a call there gives on its own."""

    name: str
    point: Vector
    value: Vector
    gradients: tuple[Vector, ...]  # for each cotangent


@dataclass(frozen=True)
class Live:
    """A forward pass whose pullback may be used."""

    name: str
    forward: Pass
    known: Known
    on_kept: bool


class Player:
    """Makes the calls of one sequence, and keeps their script."""

    def __init__(self, trial: Trial, function: Subject, inputs: list[Known], cotangents: list[Vector]) -> None:
        self._trial, self._function, self._inputs, self._cotangents = trial, function, inputs, cotangents
        self._kept, self._held = function.inputs.unpack(inputs[0].point), inputs[0]  # arrays that are updated in place
        self._live: list[Live] = []
        self._rereads: list[tuple[bool, Callable[[], Iterator[Finding]]]] = []
        self._passes = 0
        self.script: list[str] = []

    def play(self, steps: list[Step]) -> Iterator[Finding]:
        for step in steps:
            yield from getattr(self, f"_{step.action}")(step)
        for _, reread in self._rereads:
            for finding in reread():
                message = "A later call overwrites a result already returned."
                yield replace(finding, kind="cache-leak", message=message, observed_by="read at the end")

    def _evaluate(self, step: Step) -> Iterator[Finding]:
        name, arrays, known = self._arguments(step)
        self.script.append(f"f({name})")
        outputs = self._function.evaluate(arrays)
        yield from self._now_and_later(step.variant, lambda: self._value(outputs, known))

    def _forward(self, step: Step) -> Iterator[Finding]:
        name, arrays, known = self._arguments(step)
        self._passes += 1
        self.script.append(f"pullback{self._passes} = vjp(f, {name})")
        forward = self._function.forward(arrays)
        self._live.append(Live(f"pullback{self._passes}", forward, known, step.variant))
        yield from self._now_and_later(step.variant, lambda: self._value(forward.outputs, known))

    def _pull(self, step: Step) -> Iterator[Finding]:
        if not self._live:
            return
        live = self._live[step.target % len(self._live)]
        self.script.append(f"{live.name}({COTANGENTS[step.variant]})")
        gradients = live.forward.pullback(self._function.outputs.unpack(self._cotangents[step.variant]))
        yield from self._now_and_later(live.on_kept, lambda: self._gradient(gradients, live.known, step.variant))

    def _update(self, step: Step) -> Iterator[Finding]:
        """Pullbacks and results may rightly share memory with their input, so those of the kept arrays end here."""
        self._live = [live for live in self._live if not live.on_kept]
        self._rereads = [(on_kept, reread) for on_kept, reread in self._rereads if not on_kept]
        self._held = self._inputs[step.target % len(self._inputs)]
        self._mention_kept()
        self.script.append(f"x[...] = {self._held.name}")
        self._function.assign(self._kept, self._held.point)
        yield from ()

    def _arguments(self, step: Step) -> tuple[str, Arrays, Known]:
        if step.variant:
            self._mention_kept()
            return "x", self._kept, self._held
        known = self._inputs[step.target % len(self._inputs)]
        return known.name, self._function.inputs.unpack(known.point), known

    def _mention_kept(self) -> None:
        if (line := f"x = {NAMES[0]}.copy()") not in self.script:
            self.script.append(line)

    def _now_and_later(self, on_kept: bool, compare: Callable[[], Iterator[Finding]]) -> Iterator[Finding]:
        self._rereads.append((on_kept, compare))
        return compare()

    def _value(self, outputs: Arrays, known: Known) -> Iterator[Finding]:
        space = self._function.outputs
        if difference := values_differ(self._trial, space.pack(outputs), known.value):
            yield difference.in_value("stale-value", "The last call gives a wrong value.", **FIELDS)

    def _gradient(self, gradients: Arrays, known: Known, which: int) -> Iterator[Finding]:
        space = self._function.inputs
        if difference := gradients_differ(self._trial, space.pack(gradients), known.gradients[which]):
            message = "The last call gives a wrong gradient."
            yield difference.in_gradient("cache-leak", message, self._cotangents[which], **FIELDS)


class Sequences:
    """Sequences of calls at a few inputs near the given one. Making one calls the function at each of those."""

    def __init__(self, given: Trial, domain: Domain) -> None:
        self._given = given
        self._cotangents = [given.cotangent, given.subject.outputs.rounded(self._other_cotangent())]
        points = (
            point
            for point in _nearby(given)
            if point is given.point or admits(domain, moved(given.binding, np.asarray(point)))
        )
        self._inputs: list[Known] = []
        for point in points:
            with suppress(Refusal):  # the function may refuse any input but the given one
                self._learn(point)
        self._failed = False

    def search(self) -> Exploration[Any]:
        count = self._given.options.examples
        if not self._inputs or self._inputs[0].point is not self._given.point:
            tally: Exploration[Any] = Exploration(count)
            tally.refusals["The same call, made twice, raises or gives two results."] += 1
            return tally
        actions: list[Action] = ["evaluate", "forward", "pull", "forward", "pull"]
        actions += ["update"] if self._can_update() else []
        steps = st.builds(Step, st.sampled_from(actions), st.integers(0, len(NAMES) - 1), st.booleans())
        # A list of lists, since one list is mostly too short for a deep history.
        runs = st.lists(st.lists(steps, min_size=1, max_size=LONGEST_RUN), min_size=1, max_size=MOST_RUNS)
        sequences = runs.map(lambda runs: [step for run in runs for step in run])
        return explore(sequences, self._judge, tuple, Budget(count, SHRINKS), self._given.seed)

    def _judge(self, steps: list[Step]) -> Outcome:
        try:
            outcome = self._play(steps)
            if outcome.finding and self._failed:  # while shrinking: it must not owe its failure to the run before
                outcome = self._play(steps)
        except Refusal as error:
            return Outcome(doubt=f"A call raised {summarise(error)}")
        self._failed = self._failed or outcome.finding is not None
        return outcome

    def _play(self, steps: list[Step]) -> Outcome:
        player = Player(self._given, self._given.subject, self._inputs, self._cotangents)
        for finding in player.play(steps):
            heading = (
                f"Found by search, with these calls ({NAMES[0]} is the given input, and other capitals are near it):"
            )
            lines = [finding.message, heading, *(f"  {line}" for line in player.script)]
            return Outcome(replace(finding, message="\n".join(lines)))
        return Outcome()

    def _learn(self, point: Vector) -> None:
        """Adds an input, if the function is finite and not random there."""
        given, function = self._given, self._given.subject
        first, second = (
            (function.value(point), *(function.gradient(point, cotangent) for cotangent in self._cotangents))
            for _ in range(2)
        )
        repeats = not (
            values_differ(given, first[0], second[0])
            or any(map(partial(gradients_differ, given), first[1:], second[1:]))
        )
        if repeats and first[0].is_finite_like(given.value):
            self._inputs.append(Known(NAMES[len(self._inputs)], point, first[0], first[1:]))

    def _other_cotangent(self) -> Vector:
        return self._given.cotangent * self._given.cotangent.weights(self._given.rng("second cotangent"))

    def _can_update(self) -> bool:
        space, point = self._given.subject.inputs, self._given.point
        try:
            self._given.subject.assign(space.unpack(point), point)
        except Refusal:
            return False
        return True


def _nearby(given: Trial) -> Iterator[Vector]:
    """The given input, and others that a careless key takes for it or for each other."""
    yield given.point
    try:
        point, other = np.asarray(given.point), np.asarray(given.neighbour.point)
    except ValueError:
        return
    first_half = np.arange(len(point)) < len(point) / 2
    halfway = (point + other) / 2
    others = [other, halfway, np.where(first_half, point, other), np.where(first_half, halfway, point), point[::-1]]
    seen = [given.point]
    for candidate in (given.subject.inputs.rounded(given.subject.inputs.vector(other)) for other in others):
        if not any(map(candidate.equals, seen)):
            seen.append(candidate)
            yield candidate
