"""What a check returns: a status, and findings with the root cause first."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field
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
Role = Literal["user", "conformance", "reproduction", "framework-bug", "documented-trap"]

STATUSES: tuple[Status, ...] = get_args(Status)
KINDS: tuple[Kind, ...] = get_args(Kind)


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One fault, with the numbers that show it."""

    kind: Kind
    message: str
    argument: str | None = None  # a path such as params["w"]
    index: tuple[int, ...] | None = None  # the entry of that argument
    output: str | None = None  # the output entry concerned, such as output[1][0, 2]
    observed: float | None = None
    expected: float | None = None
    bound: float | None = None  # the error bound of `expected`
    observed_by: str = "observed"  # where each number came from, such as "reverse mode"
    expected_by: str = "expected"
    evidence: Mapping[str, float] = field(default_factory=dict)  # further numbers, by source
    curve: tuple[tuple[float, float], ...] = ()  # (step, distance of the central difference from `observed`)
    location: str | None = None  # "file.py:LINE"
    code: str | None = None  # the text of that line
    operation: str | None = None  # the operation or custom rule at fault
    advice: str = ""


@dataclass(frozen=True, kw_only=True)
class Result:
    """The verdict on one function under one backend."""

    status: Status
    findings: tuple[Finding, ...] = ()
    reason: str = ""  # why the status is inconclusive, unsupported or error
    traceback: str = ""
    checked: tuple[str, ...] = ()  # the probes that ran to a verdict
    not_checked: Mapping[str, str] = field(default_factory=dict)  # the other probes, each with its reason
    case: str = ""
    backend: str = ""
    version: str = ""  # the backend's framework, such as "torch 2.13.0"
    seed: int = 0
    seconds: float = field(default=0.0, compare=False)
    role: Role = "user"
    must_find: Kind | None = None  # the kind that the case is written to produce
    source: str | None = None  # the URL that the case comes from
    replay: str = ""  # a command that gives this result again
    resolution: Mapping[str, float] = field(default_factory=dict)
    calls: int = field(default=0, compare=False)

    def __str__(self) -> str:
        from gradconform.core.text import describe

        return describe(self)

    def _repr_html_(self) -> str:
        # By name, since only a notebook ever asks, and the core must not depend on the reports.
        return importlib.import_module("gradconform.reports.details").result_html(self)
