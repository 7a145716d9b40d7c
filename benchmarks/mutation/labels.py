"""Verifying, with the framework alone, that a program's clean version is right and its mutant is wrong.

Clean: in its own precision, each argument's gradient is the plain float64 program's, to MATERIAL or negligibly.
Wrong: in float64, some argument's gradient is off by MATERIAL and by far more than its rounding, and the very function
that the checker gets shows that error too.
Resolvable: central differences in the program's own precision can show the error. Otherwise it is below the noise.

A second-order fault is judged as a first-order fault of the gradient.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mutation.frameworks import Array, Framework, Function
from mutation.functions import build
from mutation.programs import FAULTS, PRECISIONS, Numbers, Program, draw

MATERIAL = 1e-3  # the least fault that is kept, as a share of the norm of its argument's gradient
FAINTEST = 1e-12  # the least effect that is kept, as a share of the value, over a move of the argument by its own size
NEGLIGIBLE = 1e-6  # a clean gradient may also be off by this share of the largest argument's gradient
LARGEST_VALUE = 1e30  # leaves room below float32's overflow
NUDGE = 1e-13  # a relative move of the inputs, by which the sensitivity of the true gradient to rounding is measured
ABOVE_ROUNDING = 10  # times that rounding, which a fault must exceed
SHOWN_WITHIN = 0.25  # the mutant's own derivative must be this near the float64 mutant's, as a share of the error
WITNESS_MISS = 0.1  # a difference is a witness if it misses the truth by less than this share of the error
WITNESSES = 3  # at so many successive steps, since one may be luck
WIDE_HALVINGS = 40  # of the step, in a program that is all float64
NARROW_HALVINGS = 24  # in any other, which is the number of bits in a float32


class Label(NamedTuple):
    resolvable: bool
    effect: float  # the error over a move of the argument by its own size, as a share of the value
    error: float  # as a share of the norm of the argument's true gradient
    argument: str  # the one that shows the fault best


def problem(fw: Framework, seed: int, index: int) -> tuple[Program, Label]:
    """A program whose labels are certain.

    The fault and the precision are drawn first, so that discarding programs does not thin out any of them.
    """
    rng = np.random.default_rng([seed, index])
    precision, fault = str(rng.choice(PRECISIONS)), str(rng.choice(list(FAULTS)))
    attempts = (np.random.default_rng([seed, index, attempt]) for attempt in itertools.count(1))
    return next(
        (program, found)
        for rng in attempts
        if (program := draw(rng, precision, fault)) and (found := label(fw, program, rng))
    )


def label(fw: Framework, program: Program, rng: np.random.Generator) -> Label | None:
    """The mutant's label, or None unless the clean version is certainly right and the mutant certainly wrong."""
    ideal = replace(program, precision="float64", narrow=range(0), modes="both")
    true, wide = build(fw, ideal, "plain")
    clean, own = build(fw, program, "clean")
    versions = _Versions(true, build(fw, ideal, "mutant")[0], clean, build(fw, program, "mutant")[0])
    truth = _Truth(fw, program, versions, wide, own, rng)
    if program.fault == "second order" and truth.clean_is_right():
        truth = _Truth(fw, program, _Versions(*map(truth.gradient_function, versions)), wide, own, rng)
    return max(truth.faults(), default=None) if truth.clean_is_right() else None


class _Versions(NamedTuple):
    true: Function  # plain, in float64
    wrong: Function  # the mutant, in float64
    clean: Function  # these two are in the program's own precision
    mutant: Function


@dataclass
class _Truth:
    """The float64 gradient for one random cotangent, and the other versions measured against it."""

    fw: Framework
    program: Program
    versions: _Versions
    wide: Sequence[Array]  # the arguments in float64
    own: Sequence[Array]  # and in the program's type
    rng: np.random.Generator

    def __post_init__(self) -> None:
        value = self._numbers(self.versions.true(*self.wide))
        self.height = float(np.linalg.norm(value))
        self.cotangent = self.rng.choice([-1.0, 1.0], value.shape)
        self.sizes = [float(np.sqrt(np.mean(x**2))) for x in self.program.arguments]
        self.gradients = [self._numbers(gradient) for gradient in self._pull(self.versions.true, self.wide)]
        self.norms = self._errors([0 * x for x in self.wide])
        self.clean_errors = self._errors(self._pull(self.versions.clean, self.own))

    def clean_is_right(self) -> bool:
        allowed = MATERIAL * self.norms + NEGLIGIBLE * self.norms.max()
        return bool(np.all(self.clean_errors <= allowed)) and 0 < self.height < LARGEST_VALUE

    def gradient_function(self, fn: Function) -> Function:
        """The gradients of `fn` as one vector, each on the scale of its argument."""

        def gradient(*xs: Array) -> Array:
            parts = zip(self.sizes, self._pull(fn, xs), strict=True)
            return self.fw.xp.hstack([size * part.ravel() for size, part in parts])

        return gradient

    def faults(self) -> list[Label]:
        """A label for each argument whose derivative is certainly wrong."""
        nudged = [x * (1 + NUDGE) for x in self.wide]
        rounding = self.clean_errors + self._errors(self._pull(self.versions.true, nudged))
        wrong = self._pull(self.versions.wrong, self.wide)
        found = []
        for i, (name, error) in enumerate(zip(self.program.units, self._errors(wrong), strict=True)):
            if error >= MATERIAL * self.norms[i] and error > max(ABOVE_ROUNDING * rounding[i], FAINTEST * self.height):
                gap = self._numbers(wrong[i]) - self.gradients[i]
                direction = gap * self.sizes[i] / np.abs(gap).max()
                if self._mutant_shows(i, gap, direction):
                    resolvable = self._differences_show(i, gap, direction)
                    share = float(error / self.norms[i]) if self.norms[i] else np.inf
                    found.append(Label(resolvable, float(error / self.height), share, name))
        return found

    def _mutant_shows(self, i: int, gap: Numbers, direction: Numbers) -> bool:
        """Whether the mutant, in its own precision, has the error along this direction of argument `i`."""
        fw, mutant = self.fw, self.versions.mutant
        if self.program.fault == "forward only":
            tangents = tuple(fw.cast(direction, x.dtype) if j == i else 0 * x for j, x in enumerate(self.own))
            claimed = np.sum(self.cotangent * self._numbers(fw.ad.jvp(mutant, tuple(self.own), tangents)[1]))
        else:
            claimed = np.sum(self._numbers(self._pull(mutant, self.own)[i]) * direction)
        expected = np.sum((self.gradients[i] + gap) * direction)
        return bool(abs(claimed - expected) < SHOWN_WITHIN * np.sum(gap * direction))

    def _differences_show(self, i: int, gap: Numbers, direction: Numbers) -> bool:
        """Whether central differences of the clean version come far nearer to the truth than the mutant does."""
        point, own, streak = self.program.arguments[i], self.own, 0
        halvings = WIDE_HALVINGS if self.program.precision == "float64" else NARROW_HALVINGS
        for step in 0.5 ** np.arange(halvings):
            ends = [self.fw.cast(point + sign * step * direction, own[i].dtype) for sign in (1, -1)]
            ahead, behind = (self._numbers(self.versions.clean(*own[:i], end, *own[i + 1 :])) for end in ends)
            move = self._numbers(ends[0]) - self._numbers(ends[1])
            miss = np.sum(self.cotangent * (ahead - behind)) - np.sum(self.gradients[i] * move)
            streak = streak + 1 if abs(miss) < WITNESS_MISS * np.sum(gap * move) else 0
            if streak == WITNESSES:
                return True
        return False

    def _pull(self, fn: Function, xs: Sequence[Array]) -> Sequence[Array]:
        output, pullback = self.fw.ad.vjp(fn, *xs)
        return pullback(self.fw.cast(self.cotangent, output.dtype))

    def _errors(self, gradients: Sequence[Array]) -> Numbers:
        """For each argument, the distance from the true gradient, times the argument's size."""
        parts = zip(self.sizes, gradients, self.gradients, strict=True)
        return np.array([size * np.linalg.norm(self._numbers(one) - true) for size, one, true in parts])

    def _numbers(self, array: Array) -> Numbers:
        return np.array(np.asarray(self.fw.detach(array)), float)
