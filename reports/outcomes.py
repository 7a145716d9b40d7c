"""What a result means for a run: its status, read against the case's role and the known failures."""

import re
from dataclasses import dataclass
from typing import Literal

from gradconform.core.contract.results import Result, Role

Outcome = Literal[
    "framework-fault",
    "fail",
    "error",
    "missed",
    "unexpected-pass",
    "expected",
    "reproduced",
    "inconclusive",
    "unsupported",
    "pass",
]


@dataclass(frozen=True)
class Look:
    """How an outcome is shown. The symbol and the label each tell it from the others without the colour."""

    symbol: str
    label: str
    colour: str
    meaning: str


# In the order in which they need a reader's attention.
LOOKS: dict[Outcome, Look] = {
    "framework-fault": Look("▲", "framework fault", "red", "Correct code got a wrong result from the framework."),
    "fail": Look("✗", "fail", "red", "A check found a fault."),
    "error": Look("!", "error", "red", "The case raised, crashed or ran out of time."),
    "missed": Look("◇", "missed", "magenta", "The finding that the case must produce was not found first."),
    "unexpected-pass": Look("↑", "unexpected pass", "magenta", "A known failure now passes."),
    "expected": Look("≈", "expected failure", "cyan", "A known failure, which does not fail the run."),
    "reproduced": Look("◆", "planted", "blue", "Planted on purpose, and found. Not a framework's bug."),
    "inconclusive": Look("?", "inconclusive", "yellow", "The reference is too poor to tell."),
    "unsupported": Look("∅", "unsupported", "grey", "The backend cannot do this."),
    "pass": Look("✓", "pass", "green", "The derivatives agree with their references."),
}
RANK = {outcome: rank for rank, outcome in enumerate(LOOKS)}
UNEXPECTED: frozenset[Outcome] = frozenset({"framework-fault", "fail", "error", "missed", "unexpected-pass"})
VOLATILE = re.compile(r"(?<![\w.])(?:0x[0-9a-fA-F]+|(?:[A-Za-z]:\\|/)[^\s'\")]+|-?\d[\d.]*(?:e[-+]?\d+)?)")

ROLES: dict[Role, str] = {
    "user": "",
    "conformance": "The case is correct code, so a finding is the backend's fault.",
    "reproduction": "The case plants a fault on purpose. It shows no bug in the framework.",
    "framework-bug": "The case shows a bug in the framework.",
    "library-bug": "The case shows a bug in a library that is built on the framework.",
    "documented-trap": "The case shows a trap that the framework documents. It is not a bug.",
}


def diagnosis(result: Result) -> str:
    """The first finding's kind, or the status if there is no finding."""
    return result.findings[0].kind if result.findings else result.status


def plain_outcome(result: Result) -> Outcome:
    """The outcome before any expectation file is applied."""
    if result.must_find and result.status not in ("unsupported", "error"):
        if diagnosis(result) != result.must_find:
            return "missed"
        return "expected" if result.role in ("framework-bug", "documented-trap") else "reproduced"
    if result.status == "fail" and result.role in ("conformance", "framework-bug"):
        return "framework-fault"
    return result.status


def is_crash(result: Result) -> bool:
    """Whether the process died or ran out of time, as against raising an exception."""
    return result.status == "error" and result.reason.startswith(("the process ", "timed out "))


def error_pattern(result: Result) -> str:
    """The first line of an error, with `*` for the numbers, addresses and paths that differ from run to run."""
    return VOLATILE.sub("*", result.reason.strip().partition("\n")[0])
