"""What testing one version says about the case."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from gradconform.core.contract.results import Kind, Result, Status

# "unsupported" is an exception too: one that the backend recognises as a missing derivative.
RAISING = ("error", "unsupported")
UNDECIDED = frozenset({"inconclusive", "untestable"})
CRASHED = "the process crashed"
IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError", "SyntaxError", "IndentationError", "TabError")


class Untestable(Exception):
    """This version cannot be checked out, installed or built. The message says why."""


class BuildFailed(Untestable):
    """The user's build command failed. Unlike a download, it is not worth trying again in a resumed search."""


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """A result cut down to what a search needs, or the reason why there is none."""

    status: Status | Literal["untestable"]
    kinds: Sequence[Kind] = ()
    reason: str = ""
    case: str = ""
    detail: str = ""  # the result as `run` prints it, or the output of whatever failed
    checked: Sequence[str] = ()
    tests: Mapping[str, str] = field(default_factory=dict)  # the status of each pytest test that was chosen
    packages: Mapping[str, str] = field(default_factory=dict)  # the environment's other releases, by package
    as_of: str | None = None  # the date at which those were current

    @classmethod
    def of(cls, result: Result) -> "Verdict":
        """The verdict in a result."""
        return cls(
            status=result.status,
            kinds=[finding.kind for finding in result.findings],
            reason=result.reason.partition("\n")[0],
            case=result.case,
            detail=str(result),
            checked=result.checked,
        )

    @classmethod
    def untestable(cls, text: str) -> "Verdict":
        """No verdict. The first line of the text is the reason, and the rest is detail."""
        reason, _, detail = text.partition("\n")
        return cls(status="untestable", reason=reason, detail=detail)

    def unless_an_import(self, traceback: str) -> "Verdict":
        """An import that fails inside the function is no more a diagnosis than one outside it."""
        if self.raises and (self.exception in IMPORT_ERRORS or ", in <module>" in traceback):
            return replace(self, status="untestable", reason=f"an import fails: {self.reason}")
        return self

    @property
    def asserts(self) -> bool:
        """Whether a test failed on an assertion of its own, with no finding behind it."""
        return self.status == "fail" and not self.kinds

    @property
    def decided(self) -> bool:
        """Whether this is a diagnosis at all."""
        return self.status not in UNDECIDED

    @property
    def raises(self) -> bool:
        """Whether the function, or its first derivative, raised or crashed."""
        return self.status in RAISING

    @property
    def exception(self) -> str:
        """The type of that exception."""
        return self.reason.partition(":")[0] if self.status == "error" else self.status

    @property
    def diagnosis(self) -> str:
        """The status and the first finding's kind."""
        return f"{self.status} ({self.kinds[0]})" if self.kinds else self.status

    def __str__(self) -> str:
        return f"{self.diagnosis}: {self.reason}" if self.reason and not self.kinds else self.diagnosis
