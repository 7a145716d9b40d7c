"""What a check returns: a status and findings with the root cause first, and the same as plain text."""

import re
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Literal, get_args

Status = Literal["pass", "fail", "inconclusive", "unsupported", "error"]

# Most basic first: a fault of an earlier kind can cause the symptoms of a later one.
Kind = Literal[
    "import-interference",
    "input-mutated",
    "stale-value",
    "cache-leak",
    "wrong-value",
    "zeroed-gradient",
    "nonfinite-gradient",
    "wrong-gradient",
    "wrong-tangent",
    "wrong-second-order",
    "memory-leak",
    "cost-blowup",
    "host-read",
]

# Whose fault a finding is. "conformance" is built-in correct code, so the backend's. "reproduction" is a fault
# planted on purpose, so nobody's. "user" is anything outside the built-in suites.
Role = Literal["user", "conformance", "reproduction", "framework-bug", "library-bug", "documented-trap"]

STATUSES: tuple[Status, ...] = get_args(Status)
KINDS: tuple[Kind, ...] = get_args(Kind)
WIDTH = 110  # characters, for a list of names or a framework's error
DIGITS = 8  # significant digits that are printed: enough to show the smallest difference that is ever reported


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One fault, with the numbers that show it. A field that does not apply is None or empty.

    Attributes:
        kind: The kind of fault, such as `"wrong-gradient"`.
        message: What is wrong.
        argument: The path of the array concerned, such as `params["w"]`.
        index: The entry of that array.
        output: The entry of the output, such as `output[1][0, 2]`.
        observed: The number that is wrong.
        expected: The number that it should be.
        bound: The error bound of `expected`.
        observed_by: Where `observed` came from, such as `"reverse mode"`.
        expected_by: Where `expected` came from, such as `"finite differences"`.
        evidence: Further numbers, keyed by where they came from.
        curve: Pairs of a step size and the distance between `observed` and the central difference at that step size.
        location: The source line that causes the fault, as `"file.py:LINE"`.
        code: The text of that line.
        operation: The operation or custom rule at fault.
        advice: What to look for or do.
        region: The part of the array that differs from the twin's, such as `"rows 64 to 69"`.
        multiple: The error in that region, as a multiple of the expected rounding error.
        shape: The shape of that array.
        error_map: The same multiple for each block of the array. Columns follow the last axis, and rows follow all
            the others.
    """

    kind: Kind
    message: str
    argument: str | None = None
    index: tuple[int, ...] | None = None
    output: str | None = None
    observed: float | None = None
    expected: float | None = None
    bound: float | None = None
    observed_by: str = "observed"
    expected_by: str = "expected"
    evidence: Mapping[str, float] = field(default_factory=dict)
    curve: tuple[tuple[float, float], ...] = ()
    location: str | None = None
    code: str | None = None
    operation: str | None = None
    advice: str = ""
    region: str | None = None
    multiple: float | None = None
    shape: tuple[int, ...] | None = None
    error_map: tuple[tuple[float, ...], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Result:
    """The verdict on one function under one backend. It is true only if it is a pass, and printing it explains it.

    Attributes:
        status: One of `"pass"`, `"fail"`, `"inconclusive"`, `"unsupported"` and `"error"`.
        findings: The faults that were found, with the root cause first.
        reason: Why the status is inconclusive, unsupported or error.
        traceback: The traceback of an error, without gradconform's own frames.
        checked: The checks that reached a verdict.
        not_checked: The checks that did not, each with its reason.
        case: The id of the case. It is empty for a call of `check`.
        backend: The name of the backend.
        version: The framework and its release, such as `"torch 2.13.0"`.
        seed: The seed of the check.
        seconds: The time that the check took.
        role: Whose fault a finding would be. It is `"user"` except for built-in cases and planted faults.
        must_find: The kind of finding that the case is written to produce.
        source: The URL that the case comes from.
        replay: A command that gives this result again, if it is that of a case.
        resolution: For each array's path, the smallest error that would have been reported, as a fraction of that
            array's gradient.
        errors: For a watched step, the relative error of each parameter's gradient, in the order of the layers.
        at_kinks: For a case that is inconclusive at a kink or a tie, the partial derivatives that the backend chose
            there, by entry.
        calls: How many times the function was called, with or without differentiation.
        notes: Remarks that limit the verdict, such as that a gradient is all zero at this input.
    """

    status: Status
    findings: tuple[Finding, ...] = ()
    reason: str = ""
    traceback: str = ""
    checked: tuple[str, ...] = ()
    not_checked: Mapping[str, str] = field(default_factory=dict)
    case: str = ""
    backend: str = ""
    version: str = ""
    seed: int = 0
    seconds: float = field(default=0.0, compare=False)
    role: Role = "user"
    must_find: Kind | None = None
    source: str | None = None
    replay: str = ""
    resolution: Mapping[str, float] = field(default_factory=dict)
    errors: Mapping[str, float] = field(default_factory=dict)
    at_kinks: Mapping[str, float] = field(default_factory=dict)
    calls: int = field(default=0, compare=False)
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.status == "pass"

    def __str__(self) -> str:
        return describe(self)

    def _repr_html_(self) -> str:
        return renderers["html"](self)


renderers: dict[str, Callable[[Result], str]] = {}  # by format; filled from outside, since reports lie above the core


def describe(result: Result) -> str:
    """Every finding of a result, or the reason for its status, and what was left unchecked."""
    lines = [line for finding in result.findings for line in describe_finding(finding, result.version)]
    if not lines:
        lines = [_heading(result.status, result.case, result.version)]
        lines += _indent(result.reason) + _indent(result.traceback)
        if result.status == "pass" and result.resolution:
            lines.append(f"  Differentiated: {listed(list(result.resolution))}")
            path = max(result.resolution, key=result.resolution.__getitem__)
            among = f", the coarsest of {len(result.resolution):,} arrays" if len(result.resolution) > 1 else ""
            lines.append(f"  Resolution: {result.resolution[path]:.1e} of the gradient of {path}{among}")
        if result.checked and result.status == "pass":
            groups = dict.fromkeys(probe.partition(":")[0] for probe in result.checked)
            lines.append(f"  Checked: {', '.join(groups)}")
        for probe, why in result.not_checked.items():
            is_repeated = result.status == "inconclusive" and why and result.reason.startswith(why)
            lines.append(f"  Not checked: {probe} ({'for the same reason' if is_repeated else _brief(why)})")
    lines += [f"  Note: {note}" for note in result.notes]
    if result.replay and result.status != "pass":
        lines.append(f"  Replay: {result.replay}")
    return "\n".join(lines)


def describe_finding(finding: Finding, version: str = "") -> list[str]:
    """The lines for one finding: where, the numbers, what they mean, and what to do."""
    lines = [_heading(finding.kind, place(finding), version)]
    numbers = {finding.observed_by: finding.observed, **finding.evidence, finding.expected_by: finding.expected}
    rows = {label: f"{number + 0.0: .{DIGITS}g}" for label, number in numbers.items() if number is not None}
    if finding.bound and finding.expected_by in rows:
        rows[finding.expected_by] += f" ± {finding.bound:.0e}"
    width = max(map(len, rows), default=0)
    lines += [f"  {label:<{width}}  {number}" for label, number in rows.items()]
    lines += _indent(finding.message)
    if finding.location:
        lines.append(f"  {finding.location}   {finding.code or ''}".rstrip())
    if finding.operation:
        lines.append(f"  Operation: {finding.operation}")
    return lines + _indent(finding.advice)


def place(finding: Finding) -> str:
    """The argument entry and output entry that a finding is about."""
    argument = entry(finding.argument, finding.index) if finding.argument else ""
    if argument and finding.output == "output":
        return argument
    return " -> ".join(part for part in (argument, finding.output) if part)


def entry(path: str, index: tuple[int, ...] | None) -> str:
    """A path with its index, as one would write it in Python."""
    return f"{path}[{', '.join(map(str, index))}]" if index else path


def listed(names: list[str]) -> str:
    """The first few names, and how many others there are."""
    shown = max(1, sum(width <= WIDTH for width in accumulate(len(name) + 2 for name in names)))
    return ", ".join(names[:shown]) + f" and {len(names) - shown:,} more" * (len(names) > shown)


def _brief(why: str) -> str:
    """A framework's error is cut short here, and kept whole in `not_checked`."""
    return textwrap.shorten(why, WIDTH, placeholder=" ...") if re.match(r"\w+(Error|Exception): ", why) else why


def _heading(label: str, subject: str, version: str) -> str:
    return "  ".join(part for part in (label, subject, f"({version})" if version else "") if part)


def _indent(text: str) -> list[str]:
    return [f"  {line}" for line in text.splitlines()]
