"""One function under test: what every check starts from. A check reads it, and returns evidence."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from itertools import product
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gradconform.core.binding.door import CallCounter, guarded
from gradconform.core.binding.function import Binding
from gradconform.core.binding.state import seed_generators
from gradconform.core.binding.subject import Pass, Subject
from gradconform.core.binding.vector import Vector
from gradconform.core.checks.facts import Facts
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import Refusal, UsageError
from gradconform.core.contract.evidence import REVERSE, Claim, Derivative, Halted
from gradconform.core.contract.options import DEFAULT_CHECKS, Options
from gradconform.core.numerics.moves import balanced_cotangent, relative_move
from gradconform.core.protocols.backend import Backend

NEAR = (2.0**-4, 2.0**-10, 2.0**-18)  # Relative moves to another input, each tried if the one before is refused.

T = TypeVar("T")


class Call(NamedTuple):
    """What one forward pass and its pullback of the trial's cotangent give."""

    value: Vector
    gradient: Vector


class Neighbour(NamedTuple):
    """Another input that the function accepts."""

    point: Vector
    value: Vector
    call: Call | None = None  # if it is known, and small enough to keep


class Opening(NamedTuple):
    """The calls before the first pass: at another input, and then at the given one."""

    subject: Subject
    near: Neighbour
    cotangent: Vector | None
    plain: Vector | None = None  # the value after an update in place, if the arrays allow one
    call: Call | None = None


def once(find: Callable[["Trial"], T]) -> Callable[["Trial"], T]:
    """For what takes calls to find out about the function, and is then kept with the trial."""

    @wraps(find)
    def found(trial: "Trial") -> T:
        if found not in trial.known:
            trial.known[found] = find(trial)
        return trial.known[found]

    return found


@dataclass(frozen=True)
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
    primed: Neighbour | None  # where the function's very first call and pullback were made, if not at the point
    opening: Opening | None  # until the first pass has been compared with it
    settled: tuple[str, ...] = ()  # the probes that this comparison has confirmed
    first_pass: Call | None = None
    live: Pass | None = None  # the first pass itself, if it is small enough to keep
    known: dict[Any, Any] = field(default_factory=dict)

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
        primes = is_first_use and not case.rebuilds and case.first_at is None and "history" in case.checks
        opening = _prime(binding, seed) if primes else None
        first_point = binding.point if case.first_at is None else binding.point_of(case.first_at)
        if opening and opening.plain and _is_alike(opening.near.value, opening.plain):
            eager, eager_value = opening.subject, opening.plain
        else:
            eager, eager_value = binding.function(first_point)
        if not eager.outputs.size:
            raise UsageError("nothing to differentiate: every floating output is empty")
        subject = prepare(eager) if prepare else eager.prepared(eager.inputs.unpack(first_point))
        value = eager_value if subject is eager and case.first_at is None else subject.value(binding.point)
        if opening and not (_is_alike(opening.near.value, value) and subject is eager):
            opening = opening._replace(near=opening.near._replace(call=None), cotangent=None, call=None)
        known, rng = opening and opening.cotangent, _stream(seed, "cotangent")
        cotangent = subject.outputs.own(known or balanced_cotangent(subject.outputs, value, rng))
        functions = first_point, eager, eager_value, subject, value, cotangent
        return cls(case, backend, seed, cleanup, binding, *functions, opening and opening.near, opening)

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
    def entries(self) -> int:
        return self.subject.inputs.size + self.subject.outputs.size

    @property
    def is_replayed(self) -> bool:
        """Compiled code may draw other numbers than plain code does from the same state, so it is not replayed."""
        return self.binding.replay.is_on and self.subject is self.eager

    @property
    @once
    def facts(self) -> Facts:
        return Facts(self.eager, self.point, self.options, self.subject.epsilon)

    @property
    @once
    def neighbour(self) -> Neighbour:
        if self.primed and _is_alike(self.primed.value, self.value) and self.subject is self.eager:
            return self.primed
        for point in _nearby(self.binding, self.rng("neighbour")):
            if (value := self.subject.value_or_nan(point)).is_finite_like(self.value):
                return Neighbour(point, value)
        raise Refusal("the function has no finite value at any nearby input")

    def call(self, forward: Pass, *, may_share: bool = False) -> Call:
        return Call(forward.value, forward.pull(self.cotangent, may_share=may_share))

    def call_at(self, point: Vector, *, may_share: bool = False) -> Call:
        return self.call(self.subject.forward_at(point), may_share=may_share)

    def gradient_at(self, point: Vector, cotangent: Vector) -> Vector:
        """The subject's gradient, without another call if it is known."""
        if cotangent is self.cotangent and point is self.point and self.first_pass:
            return self.first_pass.gradient
        if cotangent is self.cotangent and self.primed and self.primed.call and point is self.primed.point:
            return self.primed.call.gradient
        return self.subject.gradient(point, cotangent)

    def pulls(self) -> Callable[[Vector], Vector]:
        """What pulls cotangents back at the point: the first pass, if that still gives its gradient."""
        with suppress(Refusal):
            if self.live and self.live.pull(self.cotangent).equals(self.first.gradient):
                return self.live.pull
        return partial(self.subject.gradient, self.point)

    def weighted(self, cotangent: Vector) -> "Trial":
        """The same trial for another cotangent, with all that is known about the function itself."""
        first, primed = Call(self.first.value, self.pulls()(cotangent)), self.primed and self.primed._replace(call=None)
        return replace(self, cotangent=cotangent, first_pass=first, primed=primed)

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


def _stream(seed: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])


def _is_alike(a: Vector, b: Vector) -> bool:
    is_same_form = [slot.grid for slot in a.slots] == [slot.grid for slot in b.slots]
    return is_same_form and a.is_finite_like(b) and b.is_finite_like(a)


def _nearby(binding: Binding, rng: np.random.Generator) -> Iterator[Vector]:
    point, move = binding.point, relative_move(binding.point, rng)
    for distance, moves_zeros in product(NEAR, (True, False)):
        moved = move if moves_zeros else move.map(lambda xp, move, x: xp.where(x == 0, 0.0, move), point)
        if not (other := binding.inputs.rounded(point.plus(distance, moved))).equals(point):
            yield other


def _prime(binding: Binding, seed: int) -> Opening | None:
    """Make the first call and pullback at an input of our choosing, and then update its arrays to the given one.

    After its first call, a rule that keeps something from that call looks just like a wrong rule that keeps nothing.
    Only the first is right at whichever input it met first. A case needs none of this, since it can be built afresh.
    """
    opening, inputs = None, binding.inputs
    with suppress(Refusal):
        point = next(_nearby(binding, _stream(seed, "neighbour")), binding.point)
        subject, value = binding.function(point, arrays=(arrays := inputs.unpack(point)))
        if point is binding.point or not subject.outputs.size or not value.has_finite:
            return None
        cotangent = balanced_cotangent(subject.outputs, value, _stream(seed, "cotangent"))
        forward = subject.forward(arrays)
        call = Call(forward.value, forward.pull(cotangent, may_share=inputs.is_large))
        opening, plain = Opening(subject, Neighbour(point, value, None if inputs.is_large else call), cotangent), None
        del forward, call
        try:
            subject.assign(arrays, binding.point)
            plain = subject.outputs.pack(subject.evaluate(arrays))
        except Refusal:
            arrays = inputs.unpack(binding.point)
        forward = subject.forward(arrays)
        return opening._replace(plain=plain, call=Call(forward.value, forward.pull(cotangent)))
    return opening
