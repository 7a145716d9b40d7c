"""The derivative's work grows no faster than the function's. Work is counted, so the machine's load cannot matter."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from gradconform.core.binding.door import guarded
from gradconform.core.binding.instructions import located
from gradconform.core.checks.sizes import at_sizes, exponent, largest_sizes
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal
from gradconform.core.contract.results import Finding
from gradconform.core.protocols.meter import Instruction, Work

BLOWUP = 0.5  # in the exponent: halfway to one more power of the size
HARMLESS = 0.3  # a factor of log(size) adds less than this from size 32 up
ADVICE = "Look for a loop over columns or entries, or a Jacobian built in full, where one pullback would do."


class Counts(NamedTuple):
    entries: int  # of the arguments and outputs, which any derivative must touch
    function: Work
    derivative: Work


class Growth(NamedTuple):
    """Exponents of the size."""

    function: float
    derivative: float


def check(trial: Trial) -> Iterator[Finding]:
    small, large = at_sizes(trial, count)
    growth, (start, end) = growth_of(trial, small, large), largest_sizes(trial)
    excess = growth.derivative - growth.function
    rates = (
        f"the derivative's work grows as size^{growth.derivative:.2f} and the function's as size^{growth.function:.2f}"
    )
    if excess > BLOWUP and not large.function.hidden:
        place = _costliest(small.derivative, large.derivative)
        yield Finding(
            kind="cost-blowup",
            message=f"From size {start:,} to {end:,}, {rates}. At {end:,} they touch "
            f"{large.derivative.elements:,} and {large.function.elements:,} elements.",
            observed=round(growth.derivative, 2),
            expected=round(growth.function, 2),
            observed_by="derivative's exponent",
            expected_by="function's exponent",
            advice=ADVICE,
            **(located(place.code.co_filename, place.line) if place else {}),
        )
    elif hidden := large.function.hidden or large.derivative.hidden:
        raise Refusal(f"{rates}, but {hidden} does work that cannot be counted")
    elif excess > HARMLESS:
        raise Refusal(f"{rates}, which is too close to call: declare larger sizes")
    elif (small.entries, small.function.elements) == (large.entries, large.function.elements):
        raise Refusal("the case is the same at both sizes")


def count(trial: Trial) -> Counts:
    """The work at one size, as the code is written: before any recording or compiling by the backend."""
    function, meter = trial.eager, guarded(trial.backend.meter)
    return Counts(
        function.inputs.size + function.outputs.size,
        guarded(meter.function_work, function.flat, function.inputs.unpack(trial.point)),
        guarded(
            meter.derivative_work,
            function.flat,
            function.inputs.unpack(trial.point),
            function.outputs.unpack(trial.cotangent),
        ),
    )


def growth_of(trial: Trial, small: Counts, large: Counts) -> Growth:
    """A function that reads few of its arguments, or has a large fixed cost, still grows as they do."""
    function = exponent(trial, *(at.entries + at.function.elements for at in (small, large)))
    derivative = exponent(trial, *(at.entries + at.derivative.elements for at in (small, large)))
    return Growth(max(function, exponent(trial, small.entries, large.entries)), derivative)


def _costliest(small: Work, large: Work) -> Instruction | None:
    """A place on the line whose work grew most, if the user's code has most of the growth."""
    growth = large.by_place - small.by_place
    by_line: Counter[tuple[str, int]] = Counter()
    places = {}
    for place, elements in growth.items():
        if place is not None:
            by_line[line := (place.code.co_filename, place.line)] += elements
            places[line] = place
    return places[by_line.most_common(1)[0][0]] if by_line.total() > growth[None] else None
