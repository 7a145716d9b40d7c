"""What the checks find out, and the one function that turns it into a status."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Literal, NamedTuple

from gradconform.core.contract.errors import Random, Refusal, summarise
from gradconform.core.contract.results import Finding, Result, Status, listed

Mode = Literal["reverse", "forward"]

NOT_EXAMINED = "The check ended before this step."


@dataclass(frozen=True)
class Derivative:
    """The derivative by `outer` mode of the function, or of its derivative by `inner` mode."""

    outer: Mode
    inner: Mode | None = None

    def __str__(self) -> str:
        return f"{self.outer}-over-{self.inner}" if self.inner else self.outer


REVERSE, FORWARD = Derivative("reverse"), Derivative("forward")


class Claim(NamedTuple):
    """That one derivative of one array is right, or that a named probe of the whole function finds nothing."""

    about: Derivative | str
    array: str = ""


@dataclass(frozen=True)
class Confirmed:
    claim: Claim
    resolution: float = 0.0  # the smallest error that would have been reported, as a share of the array's derivative
    is_zero: bool = False  # The derivative cannot be told from zero, so an error in proportion to it would not show.


@dataclass(frozen=True)
class Refuted:
    claim: Claim
    finding: Finding
    cause: object = field(default=None, compare=False)  # the measurement behind it, from which a diagnosis starts


@dataclass(frozen=True)
class Unresolved:
    claim: Claim
    reason: str
    resolution: float | None = None  # where it was measured, but too coarsely


class Lacking(Unresolved):
    """The caller asked for a check that the backend cannot run."""


class Blocking(Unresolved):
    """A claim that only this function needs for a pass, such as one about a further output."""


class Halted(Blocking):
    """No later check could be trusted, as when the function is random."""


@dataclass(frozen=True)
class Noted:
    """Something that limits the verdict, and leaves the status as it is."""

    claim: Claim
    note: str


Evidence = Confirmed | Refuted | Unresolved | Noted


def attempt(claims: Sequence[Claim], check: Callable[[], Iterable[Evidence]]) -> list[Evidence]:
    """The check's evidence. Each of these claims that it refuses or does not get to stays unresolved."""
    evidence: list[Evidence] = []
    reason, kind = NOT_EXAMINED, Unresolved
    try:
        evidence.extend(check())
    except Refusal as refusal:
        reason, kind = summarise(refusal), Halted if isinstance(refusal, Random) else Unresolved
    examined = {item.claim for item in evidence}
    return [*evidence, *(kind(claim, reason) for claim in claims if claim not in examined)]


def probe(name: str, script: Callable[[], Iterable[Finding]], most: int | None = None) -> list[Evidence]:
    """The evidence of a script that yields what is wrong, and raises a Refusal if it cannot tell."""
    claim = Claim(name)

    def check() -> Iterable[Evidence]:
        finding = None
        for finding in islice(script(), most):
            yield Refuted(claim, finding)
        if finding is None:
            yield Confirmed(claim)

    return attempt([claim], check)


def until_refuted(scripts: Mapping[str, Callable[[], Iterable[Finding]]]) -> list[Evidence]:
    """Run each probe in turn, until one finds something."""
    evidence: list[Evidence] = []
    for name, script in scripts.items():
        if not findings_of(evidence):
            evidence += probe(name, script, most=1)
    return evidence


def findings_of(evidence: Iterable[Evidence]) -> list[Finding]:
    return [item.finding for item in evidence if isinstance(item, Refuted)]


def open_claims(claims: Iterable[Claim], evidence: Sequence[Evidence]) -> list[Unresolved]:
    """Those claims that nothing has confirmed or refuted, each with the first reason that was given."""
    settled = {item.claim for item in evidence if isinstance(item, Confirmed | Refuted)}
    reasons = {item.claim: item for item in reversed(evidence) if isinstance(item, Unresolved)}
    return [reasons.get(claim, Unresolved(claim, NOT_EXAMINED)) for claim in claims if claim not in settled]


def verdict(required: Sequence[Claim], evidence: Sequence[Evidence]) -> Result:
    """It is `fail` if any claim is refuted, and `pass` only if every required claim is confirmed."""
    required = list(dict.fromkeys([*required, *(item.claim for item in evidence if isinstance(item, Blocking))]))
    findings, doubts = findings_of(evidence), open_claims(required, evidence)
    lacking = next((item.reason for item in evidence if isinstance(item, Lacking)), "")
    status: Status = "fail" if findings else "inconclusive" if doubts else "unsupported" if lacking else "pass"

    claims = list(dict.fromkeys(item.claim for item in evidence if not isinstance(item, Noted)))
    refuted = {item.claim.about for item in evidence if isinstance(item, Refuted)}
    unchecked: dict[Derivative | str, str] = {}
    for item in sorted(open_claims(claims, evidence), key=lambda item: item.reason == NOT_EXAMINED):
        if item.claim.about not in refuted:
            unchecked.setdefault(item.claim.about, item.reason)
    in_reason = {claim.about for claim in required} if status == "inconclusive" else set()
    return Result(
        status=status,
        findings=tuple(findings),
        reason="" if findings else _explain(doubts, len(required)) if doubts else lacking,
        checked=tuple(dict.fromkeys(str(claim.about) for claim in claims if claim.about not in unchecked)),
        not_checked={str(about): reason for about, reason in unchecked.items() if about not in in_reason},
        resolution=_resolutions(required, evidence),
        notes=tuple(item.note for item in evidence if isinstance(item, Noted)),
    )


def amended(result: Result, evidence: Sequence[Evidence]) -> Result:
    """The result with evidence from outside its trial, which can take a pass away and never give one."""
    more = verdict([], evidence)
    decisive = more if more.status == "fail" or result.status == "pass" else result
    return replace(
        result,
        status=decisive.status,
        reason=decisive.reason,
        traceback=decisive.traceback,
        findings=(*more.findings, *result.findings),
        checked=tuple(name for name in (*result.checked, *more.checked) if name not in more.not_checked),
        not_checked={**result.not_checked, **more.not_checked},
    )


def _explain(doubts: list[Unresolved], count: int) -> str:
    """The first reason, and the arrays that are left open."""
    reason = min((doubt.reason for doubt in doubts), key=lambda reason: reason == NOT_EXAMINED)
    names = [doubt.claim.array for doubt in doubts if doubt.claim.array]
    others = " The other arrays are confirmed." * (len(names) == len(doubts) < count)
    return f"{reason} Not confirmed: {listed(names)}.{others}" if names else reason


def _resolutions(required: Sequence[Claim], evidence: Sequence[Evidence]) -> dict[str, float]:
    """The finest that any source has reached, for each array whose gradient is not refuted."""
    measured: dict[Claim, list[float]] = {claim: [] for claim in required}
    for item in evidence:
        if isinstance(item, Refuted):
            measured.pop(item.claim, None)
        elif item.claim in measured and not isinstance(item, Noted) and item.resolution is not None:
            measured[item.claim].append(item.resolution)
    return {claim.array: float(min(values)) for claim, values in measured.items() if values}
