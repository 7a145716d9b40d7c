"""From the verdicts at all inputs to one result for each case, with each fault reported once."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from gradconform.core.contract.results import Result
from gradconform.sweep.running import Checked
from gradconform.sweep.verdict import CALLED, NEARBY, RECORDED, Order, Verdict

SUITE = "sweep"
STOPS = re.compile("detach|stop_gradient|no_grad")


@dataclass(frozen=True)
class Swept:
    """One case."""

    variant: str
    verdict: Verdict
    is_made: bool  # whether its input is a special point, or comes from one
    callers: tuple[str, ...] = ()  # that inherit its fault

    @property
    def function(self) -> str:
        return self.verdict.function

    @property
    def result(self) -> Result:
        result = self.verdict.result
        notes = [f"Inherited by {', '.join(self.callers)}."] * bool(self.callers)
        return replace(result, case=f"{SUITE}/{self.function}/{self.variant}", notes=(*result.notes, *notes))

    @property
    def is_failure(self) -> bool:
        return self.verdict.result.status in ("fail", "error")

    @property
    def rank(self) -> tuple[bool | str, ...]:
        """First order before second, a recorded input before a made one, and a silent fault before a loud one.

        Last of all come those where the code itself stops the gradient, which is often meant.
        """
        findings = self.verdict.result.findings
        is_loud = not (findings and math.isfinite(findings[0].observed or 0.0))
        is_stopped = bool(findings and STOPS.search(findings[0].operation or ""))
        return is_stopped, self.verdict.order is Order.SECOND, self.is_made, is_loud, not findings, self.function


def cases_of(checked: Checked) -> list[Swept]:
    """Those of one function, as far as they are known without the others."""
    variants: dict[str, list[Verdict]] = defaultdict(list)
    for variant, verdict in checked.verdicts:
        variants[variant].append(verdict)
    return [Swept(name, _together(verdicts), _is_made(name)) for name, verdicts in variants.items()]


def all_cases(everything: Iterable[Checked]) -> list[Swept]:
    """Also a case for each fault that showed only when a caller was checked."""
    everything = sorted(everything, key=lambda checked: checked.function)
    cases = [case for checked in everything for case in cases_of(checked)]
    faults = {_fault(case.verdict): case for case in cases if case.verdict.script}
    callers: dict[tuple[str, bool], dict[str, None]] = defaultdict(dict)
    inherited = [(one.function, name, verdict.origin) for one in everything for name, verdict in one.verdicts]
    for caller, variant, origin in sorted(inherited, key=lambda one: _is_made(one[1])):
        if origin:
            callers[_fault(origin)][caller] = None
            if _fault(origin) not in faults:
                name = f"{CALLED}-second-order" if origin.order is Order.SECOND else CALLED
                note = f"The input is what {caller} passes on in its case {variant}."
                origin = replace(origin, result=replace(origin.result, notes=(*origin.result.notes, note)))
                faults[_fault(origin)] = Swept(name, origin, _is_made(variant))
                cases.append(faults[_fault(origin)])
    return [replace(one, callers=tuple(callers[_fault(one.verdict)])) if one.verdict.script else one for one in cases]


def _fault(verdict: Verdict) -> tuple[str, bool]:
    return verdict.function, verdict.order is Order.SECOND


def _is_made(variant: str) -> bool:
    return variant not in (RECORDED, NEARBY)


def _together(verdicts: list[Verdict]) -> Verdict:
    """The worst failure if there is one. Otherwise a pass counts, and says what the other inputs left open."""

    def urgency(verdict: Verdict) -> tuple[bool, int, bool, int]:
        result, order = verdict.result, len(Order) if verdict.order is None else verdict.order
        return result.status not in ("fail", "error"), order, not result, len(result.not_checked)

    first = min(verdicts, key=urgency)
    doubts = [one.result.reason for one in verdicts if one.result.status in ("inconclusive", "unsupported")]
    notes = [f"Undecided at {len(doubts)} of its {len(verdicts)} inputs: {why}" for why in doubts[: bool(first.result)]]
    seconds, calls = sum(one.result.seconds for one in verdicts), sum(one.result.calls for one in verdicts)
    result = replace(first.result, notes=(*first.result.notes, *notes), seconds=seconds, calls=calls)
    return replace(first, result=result)
