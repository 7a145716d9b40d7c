"""One function under test: what every check starts from. A check reads it, and returns evidence."""

import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gradconform.core.binding.door import CallCounter, guarded
from gradconform.core.binding.function import Binding
from gradconform.core.binding.space import Space
from gradconform.core.binding.state import seed_generators
from gradconform.core.binding.stops import Stop, Stopped
from gradconform.core.binding.subject import Subject
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import Refusal, UsageError, summarise
from gradconform.core.contract.evidence import REVERSE, Claim, Derivative, Halted
from gradconform.core.contract.options import DEFAULT_CHECKS, Options
from gradconform.core.numerics.compare import Difference, differ
from gradconform.core.numerics.limits import FLOAT32
from gradconform.core.numerics.line import natural_sizes
from gradconform.core.numerics.moves import balanced_cotangent
from gradconform.core.protocols.backend import Backend
from gradconform.core.protocols.locator import Locator
from gradconform.core.protocols.vectors import Vector, equal, finite, largest, random_weights, stays_finite
from gradconform.core.references.examination import Examination
from gradconform.core.references.other_code import Evaluate, OtherCode, Pull
from gradconform.core.references.twin.forms import Twin
from gradconform.core.references.wide_form import WideForm, find_wide_form

NEAR = (2.0**-4, 2.0**-10, 2.0**-18)  # Relative moves to another input, each tried if the one before is refused.
FARTHER = 4  # Times the first of those. With the largest random weight, an entry still keeps over half of its size.


class Call(NamedTuple):
    """What one forward pass and its pullback of the trial's cotangent give."""

    value: Vector
    gradient: Vector


@dataclass
class Jitter:
    """What each entry may change by between equal calls, where a kernel adds in no fixed order."""

    value: Vector | float = 0.0
    gradient: Vector | float = 0.0
    is_measured: bool = False


@dataclass(frozen=True, kw_only=True)
class Trial:
    case: Case
    backend: Backend
    seed: int
    cleanup: ExitStack
    binding: Binding
    first_point: Vector  # where the function is recorded or compiled
    eager: Subject
    eager_value: Vector  # at `first_point`
    subject: Subject  # as the backend runs it, which may be recorded or compiled
    value: Vector
    cotangent: Vector
    is_primed: bool  # the function's very first call and pullback were made at another input
    first_pass: Call | None = None
    jitter: Jitter = field(default_factory=Jitter)
    widening_failures: list[Refusal] = field(default_factory=list)  # filled when `wide` is first read

    @classmethod
    def start(
        cls,
        case: Case,
        backend: Backend,
        seed: int,
        cleanup: ExitStack,
        *,
        counter: CallCounter | None = None,
        binding: Binding | None = None,
        prepare: Callable[[Subject], Subject] | None = None,
        is_first_use: bool = False,
    ) -> "Trial":
        """Build the case, unless its `binding` is given, and make the plain call. Either may raise a Refusal."""
        binding = binding or bind(case, backend, seed, cleanup, counter)
        primes = is_first_use and not case.rebuilds and "history" in case.checks
        is_primed = primes and _prime(binding, _stream(seed, "first call"))
        first_point = binding.point if case.first_at is None else binding.point_of(case.first_at)
        eager, eager_value = binding.function(first_point)
        if not eager.outputs.size:
            raise UsageError("nothing to differentiate: every floating output is empty")
        subject = prepare(eager) if prepare else eager.prepared(eager.inputs.unpack(first_point))
        value = eager_value if subject is eager and case.first_at is None else subject.value(binding.point)
        return cls(
            case=case,
            backend=backend,
            seed=seed,
            cleanup=cleanup,
            binding=binding,
            first_point=first_point,
            eager=eager,
            eager_value=eager_value,
            subject=subject,
            value=value,
            cotangent=balanced_cotangent(subject.outputs, value, _stream(seed, "cotangent")),
            is_primed=is_primed,
        )

    @property
    def options(self) -> Options:
        return self.case.options

    @property
    def point(self) -> Vector:
        return self.binding.point

    @property
    def first(self) -> Call:
        """The first reverse pass, for the checks that come after it."""
        assert self.first_pass is not None
        return self.first_pass

    @property
    def primed_at(self) -> Vector | None:
        """That input. It is drawn again, since it is seldom needed and may be large."""
        return next(_nearby(self.binding.inputs, self.point, self.rng("first call"))) if self.is_primed else None

    @property
    def entries(self) -> int:
        return self.subject.inputs.size + self.subject.outputs.size

    def gradient_at(self, point: Vector, cotangent: Vector) -> Vector:
        """The subject's gradient, without another call if that of the first pass is asked for."""
        is_first = point is self.point and cotangent is self.cotangent
        return self.first.gradient if is_first else self.subject.gradient(point, cotangent)

    def weighted(self, cotangent: Vector) -> "Trial":
        """The same trial for another cotangent, with all that is known about the function itself."""
        first = Call(self.first.value, self.subject.gradient(self.point, cotangent))
        other = replace(self, cotangent=cotangent, first_pass=first)
        vars(other).update({name: known for name, known in vars(self).items() if name not in vars(other)})
        vars(other).pop("examination", None)
        return other

    def claims(self, derivative: Derivative = REVERSE) -> list[Claim]:
        """One for each differentiated array. Those about reverse mode are required for a pass."""
        return [Claim(derivative, slot.path) for slot in self.subject.inputs.slots]

    def halt(self, reason: str) -> list[Halted]:
        return [Halted(claim, reason) for claim in self.claims()]

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream of its own for each purpose, so that no check's draws depend on which others ran."""
        return _stream(self.seed, purpose)

    def rebuild(self) -> Binding:
        return bind(self.case, self.backend, self.seed, self.cleanup, self.binding.counter)

    def wants(self, group: str) -> bool:
        return group in (DEFAULT_CHECKS if self.options.checks is None else self.options.checks)

    def values_differ(self, observed: Vector, expected: Vector) -> Difference | None:
        """For two runs of the same code."""
        return differ(observed, expected, self.subject.outputs, self.options.accuracy, self.jitter.value)

    def gradients_differ(self, observed: Vector, expected: Vector) -> Difference | None:
        return differ(observed, expected, self.subject.inputs, self.options.accuracy, self.jitter.gradient)

    def other_values_differ(
        self, observe: Evaluate, expect: Evaluate, point: Vector, results: tuple[Vector, Vector]
    ) -> Difference | None:
        """For the values of different code, which are `results` at the point."""
        if self.values_differ(*results) is None:
            return None
        return self._other_code.beyond_noise(self.subject.outputs, observe, expect, point, results, self.jitter.value)

    def other_gradients_differ(
        self, observe: Pull, expect: Pull, point: Vector, allowed: Vector | float = 0.0
    ) -> Difference | None:
        """For the gradients of different code, each entry of which is `allowed` this much more."""
        results = observe(point, self.cotangent), expect(point, self.cotangent)
        if self.gradients_differ(*results) is None:
            return None
        return self._other_code.for_good(
            observe, expect, point, self.cotangent, results, self.jitter.gradient + allowed
        )

    @property
    def _other_code(self) -> OtherCode:
        return OtherCode(self.subject, self.epsilon, self.options.accuracy, self.rng("nudges"))

    @property
    def is_replayed(self) -> bool:
        """Compiled code may draw other numbers than plain code does from the same state, so it is not replayed."""
        return self.binding.replay.is_on and self.subject is self.eager

    @cached_property
    def residues(self) -> list[float]:
        """For each input, the gradient whose effect over a move by the array's size is lost in the value's rounding."""
        inputs, weighted = self.subject.inputs, largest(self.cotangent * np.maximum(np.abs(self.value), 1.0))
        typical, least = inputs.typical(self.point), min(self.subject.epsilon, FLOAT32) * weighted
        return [least / max(typical[span.start], 1.0) if span.stop > span.start else 0.0 for span in inputs.spans]

    @cached_property
    def transform_gap(self) -> str:
        """Why the function has its gradient only under plain reverse mode, if that is so."""
        try:
            return guarded(self.backend.first_order_only, self.eager.flat, self.eager.inputs.unpack(self.point))
        except Refusal as refusal:
            return summarise(refusal)

    @cached_property
    def forward_gap(self) -> str:
        """Why forward mode is not to be held against the function. `all_modes` asks for it regardless."""
        if stop := next((stop for stop in self.stops if stop.passes_tangents), None):
            return f"forward mode is not stopped by the {stop}"
        if self.options.all_modes:
            return ""
        return guarded(self.backend.reverse_only, self.eager.flat, self.eager.inputs.unpack(self.point))

    @cached_property
    def summed_by_rules(self) -> Collection[int] | Refusal:
        """The positions of the arrays whose gradient a hand-written rule adds up, or why the backend cannot tell."""
        try:
            return guarded(self.backend.summed_by_rules, self.eager.flat, self.eager.inputs.unpack(self.point))
        except Refusal as refusal:
            return Refusal(summarise(refusal))

    @cached_property
    def stops(self) -> list[Stop]:
        """Those that are held fixed in the differences: by `allow_detach`, or since an operator has them by design."""
        if not (stopped := Stopped(None, self._stop_locators)).locators:
            return []
        try:
            with self.backend.eagerly():
                return list(stopped.stops_in(self.eager, self.point))
        except Refusal as refusal:
            if self.options.allow_detach:
                raise UsageError(
                    f"allow_detach= cannot follow this function: it raised {summarise(refusal)}"
                ) from refusal
            return []

    @cached_property
    def _stop_locators(self) -> list[Locator]:
        of_detach = guarded(self.backend.locator) if self.options.allow_detach else None
        if self.options.allow_detach and of_detach is None:
            raise UsageError(
                f"allow_detach= cannot see where {self.backend.name} stops a gradient here; use surrogate="
            )
        by_design = None if self.options.all_modes else guarded(self.backend.stops_by_design)
        return [locator for locator in (by_design, of_detach) if locator]

    def stand_in(self, twin: Callable[..., Any] | None = None) -> Any:
        """What the derivatives of the function, or of its twin, are the slopes of, if that is something else."""
        return Stopped(self.options.surrogate or twin, self._stop_locators) if self.stops else self.options.surrogate

    @cached_property
    def truth(self) -> tuple[Subject, Vector]:
        """The function whose slopes the derivatives should be, with its value: the subject, or its stand-in."""
        if self.stand_in() is None:
            return self.subject, self.value
        try:
            stand_in, value = self.binding.function(self.point, instead=self.stand_in())
        except Refusal as refusal:
            raise UsageError(f"the surrogate raised {summarise(refusal)}") from refusal
        if [slot.shape for slot in stand_in.outputs.slots] != [slot.shape for slot in self.subject.outputs.slots]:
            raise UsageError("the surrogate must return arrays of the same shapes as the function")
        return stand_in, value

    @cached_property
    def wide(self) -> WideForm | str | None:
        """The function in float64, or why it has no such form, or None if it needs none."""
        stand_in = (self.stand_in(), self.truth[0]) if self.stand_in() else None
        rng, failures = self.rng("twin"), self.widening_failures
        return find_wide_form(self.binding, self.eager, self.subject, self.value, stand_in, self.options, rng, failures)

    @cached_property
    def twin(self) -> Twin:
        """For a trial whose options give one."""
        return Twin.bind(self.binding, self.subject, self.options.twin, self.stand_in(self.options.twin))

    @property
    def epsilon(self) -> float:
        """That of the narrowest type in the computation, as far as it is known."""
        return max(
            self.subject.epsilon, self.wide.function.replaced_epsilon if isinstance(self.wide, WideForm) else 0.0
        )

    @cached_property
    def examination(self) -> Examination:
        """The sources of truth at the point, which reverse and forward mode share."""
        return Examination(
            subject=self.subject,
            truth=self.truth[0],
            wide=self.wide if isinstance(self.wide, WideForm) else None,
            point=self.point,
            value=self.truth[1],
            cotangent=self.cotangent,
            gradient=self.first_pass.gradient if self.first_pass else None,
            accuracy=self.options.accuracy,
            rng=self.rng("differences"),
        )

    def examination_at(self, point: Vector, value: Vector | None = None) -> Examination:
        """A lighter one, at another input. `value` is the truth's there, if that is known."""
        examination = self.examination
        if self.stops:  # They are held at what they give there.
            truth, value = self.binding.function(point, instead=self.stand_in())
            wide = examination.wide and examination.wide.standing_for(self.binding, self.stand_in(), truth, point)
            examination = replace(examination, truth=truth, wide=wide)
        value = self.truth[0].value(point) if value is None else value
        cotangent = np.where(np.isfinite(value), self.cotangent, 0.0)
        return replace(examination, point=point, value=value, cotangent=cotangent, gradient=None, thorough=False)

    def sides(self) -> tuple[Vector, Vector, Vector]:
        """An input at which a fault that the given one hides would stand out, its value there, and the opposite."""
        (other, value), inputs = self.neighbour, self.subject.inputs
        # The usual move is only a few times the rounding of 16 bits.
        if (self.subject.epsilon if self.options.twin else self.epsilon) > FLOAT32:
            farther = inputs.rounded(self.point + FARTHER * finite(other - self.point))
            if stays_finite(farther_value := self.subject.value_or_nan(farther), self.value):
                other, value = farther, farther_value
        return other, value, inputs.rounded(np.where(other == self.point, other, 2 * self.point - other))

    @cached_property
    def neighbour(self) -> tuple[Vector, Vector]:
        """Another input that the function accepts, and its value there."""
        for point in _nearby(self.subject.inputs, self.point, self.rng("neighbour")):
            point = self.subject.inputs.stored(point)
            value = self.subject.value_or_nan(point)
            if stays_finite(value, self.value):
                return point, value
        raise Refusal("the function has no finite value at any nearby input")


def _stream(seed: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])


def bind(case: Case, backend: Backend, seed: int, cleanup: ExitStack, counter: CallCounter | None) -> Binding:
    """Call the case's builder, from the same random state each time if it can be built afresh."""
    if case.rebuilds:
        seed_generators(backend, seed)
    fn, args = guarded(case, backend.xp)
    try:
        binding = Binding(fn, args, backend, case.options, counter, seed)
    except Refusal:  # A model behind a wrapper may hold arrays that cannot be read.
        binding = Binding(fn, args, backend, replace(case.options, opens_wrappers=False), counter, seed)
    cleanup.callback(binding.release)
    return binding


def _nearby(inputs: Space, point: Vector, rng: np.random.Generator) -> Iterator[Vector]:
    move = random_weights(rng, len(point)) * natural_sizes(inputs, point)
    for distance in NEAR:
        for direction in (move, move * (point != 0)):
            if not equal(other := inputs.rounded(point + distance * direction), point, equal_nan=True):
                yield other


def _prime(binding: Binding, rng: np.random.Generator) -> bool:
    """Make the first call and pullback at an input of our choosing. Returns whether they ran.

    After its first call, a rule that keeps something from that call looks just like a wrong rule that keeps nothing.
    Only the first is right at whichever input it met first. A case needs none of this, since it can be built afresh.
    """
    with suppress(Refusal):
        for point in map(binding.inputs.stored, _nearby(binding.inputs, binding.point, rng)):
            subject, value = binding.function(point)
            if value.size and np.isfinite(value).any():
                subject.forward_at(point).pull(balanced_cotangent(subject.outputs, value, rng), may_share=True)
                subject.value(binding.point)  # Whatever lags by one call has now caught up.
                return True
            break
    return False
