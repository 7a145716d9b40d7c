"""A run: results with their outcomes, and the environment and settings that gave them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gradconform.core.contract.results import Result
from gradconform.reports.outcomes import LOOKS, UNEXPECTED, Outcome, diagnosis, plain_outcome

# They install other packages and compute nothing, so their versions cannot explain a result.
INSTALLERS = frozenset({"pip", "setuptools", "uv", "wheel"})
NO_BACKEND = "(import)"  # in the record of a file that cannot be loaded


@dataclass(frozen=True, kw_only=True)
class Record:
    """A result, and what the run made of it."""

    result: Result
    outcome: Outcome
    unexpected: bool  # whether it fails the run
    expectation: str = ""  # the entry that it was held to, with its reason
    note: str = ""  # what a fresh process showed, if that differed
    path: str = ""  # the file of a user's case
    test: str = ""  # the name of the pytest test in that file, if pytest gave the result
    script: str = ""  # what follows `python` in the command of a watched script, quoted as for a POSIX shell
    printed: str = ""  # the end of what the case printed, unless it passed

    @classmethod
    def of(cls, result: Result) -> "Record":
        """The record of a result that no expectation file covers."""
        outcome = plain_outcome(result)
        return cls(result=result, outcome=outcome, unexpected=outcome in UNEXPECTED)

    @property
    def key(self) -> tuple[str, str]:
        """The case and the backend."""
        return self.result.case, self.result.backend

    @property
    def kind(self) -> str:
        """The first finding's kind, if there is one."""
        return self.result.findings[0].kind if self.result.findings else ""

    @property
    def label(self) -> str:
        """The outcome and the kind, in a few words."""
        label = LOOKS[self.outcome].label
        return f"{label}: {self.kind}" if self.kind else label

    @property
    def remarks(self) -> list[str]:
        """What a reader must know beside the result itself."""
        result = self.result
        missed = f"The case must find {result.must_find} first, but gave {diagnosis(result)}."
        return [text for text in (missed if self.outcome == "missed" else "", self.expectation, self.note) if text]

    @property
    def headline(self) -> str:
        """The one line that best says why the outcome is what it is."""
        own = self.result.findings[0].message if self.result.findings else self.result.reason
        about_outcome = self.remarks if self.outcome in ("missed", "unexpected-pass", "expected") else []
        return next((text for text in (*about_outcome, own, self.note) if text), "").partition("\n")[0]


@dataclass(frozen=True, kw_only=True)
class Environment:
    """Where a run was made."""

    python: str = ""
    platform: str = ""
    packages: Mapping[str, str] = field(default_factory=dict)  # every installed distribution's version
    imported: tuple[str, ...] = ()  # those of them that loading the cases imported
    commit: str = ""  # of the git repository that the run was started in
    sources: Mapping[str, str] = field(default_factory=dict)  # a digest of each of the user's files, by path

    @property
    def versions(self) -> dict[str, str]:
        """The version of everything that could change a result."""
        packages = {name: version for name, version in self.packages.items() if name not in INSTALLERS}
        own = {"python": self.python, "platform": self.platform}
        return {name: version for name, version in (own | packages).items() if version}


@dataclass(frozen=True, kw_only=True)
class Run:
    """The contents of one run file, or of several shards of one run."""

    environment: Environment = field(default_factory=Environment)
    settings: Mapping[str, Any] = field(default_factory=dict)
    shards: tuple[tuple[int, int], ...] = ()  # (I, N) for each --shard I/N that the run holds
    plan: str = ""  # a digest of the cases and backends that were dealt out to the shards
    running: bool = False  # true until the run ends, and so for ever if it is killed
    unfinished: int = 0  # how many results it lacks
    warnings: tuple[str, ...] = ()
    records: tuple[Record, ...] = ()
    earlier: tuple[Record, ...] = ()  # what its file held before, and it did not run again; they do not count
    name: str = ""  # tells the run from others beside it; not saved
    accepted: bool = False  # whether the user asked for only part of a run; not saved

    @property
    def falls_short(self) -> bool:
        """Whether the run fails for what it lacks."""
        return bool(self.gaps) and not self.accepted

    @property
    def lacks_shards(self) -> bool:
        """Whether the run was split, and some part is not here."""
        return bool(self.shards) and len(self.shards) < self.shards[0][1]

    @property
    def notices(self) -> list[str]:
        """What a reader of any report must be told."""
        failed = [record for record in self.earlier if record.unexpected]
        if not failed:
            return [*self.gaps, *self.warnings]
        case, backend = failed[0].key
        lack = f"{plural(len(failed), 'unexpected result')} of an earlier run, such as {case} on {backend}"
        return [*self.gaps, f"Not run again: {lack}.", *self.warnings]

    @property
    def gaps(self) -> list[str]:
        """The reasons why the run is not whole."""
        notices = []
        if self.running or self.unfinished:
            is_cut = "did not finish (it was killed, or is still going)"
            how = f"The run {is_cut if self.running else 'was stopped early or narrowed'}"
            lack = f", and lacks {plural(self.unfinished, 'result')}" if self.unfinished else ""
            notices.append(f"{how}{lack}.")
        if self.lacks_shards:
            held = ", ".join(str(index) for index, _ in self.shards)
            notices.append(f"This is part of a run: of its {self.shards[0][1]} shards, only {held}.")
        return notices

    def replacing(self, older: "Run | None") -> "Run":
        """This run as it is saved over another, with those results of the other that it has none of its own for."""
        known = {record.key: record for record in (*older.earlier, *older.records)} if older else {}
        own = {record.key for record in self.records}
        return replace(self, earlier=tuple(record for key, record in known.items() if key not in own))

    @property
    def frameworks(self) -> list[str]:
        """The name and release of each framework that gave a result."""
        return list(dict.fromkeys(record.result.version for record in self.records if record.result.version))

    @property
    def description(self) -> str:
        """The frameworks, the interpreter and the settings, in one line."""
        environment = self.environment
        parts = [*self.frameworks, environment.python and f"Python {environment.python}", environment.platform]
        for name, value in self.settings.items():
            values = value if isinstance(value, list | tuple) else [value] * bool(value)
            parts += [f"{name.replace('_', '-')} {one}" for one in values]
        return ", ".join(filter(None, parts))


def count_outcomes(records: Iterable[Record]) -> dict[Outcome, int]:
    """How often each outcome occurs, the most urgent first."""
    counts = Counter(record.outcome for record in records)
    return {outcome: counts[outcome] for outcome in LOOKS if counts[outcome]}


def unloaded(path: str, message: str) -> Record:
    """The record that stands for the unknown cases of a file that cannot be loaded."""
    reason, _, more = message.partition("\n")
    result = Result(status="error", case=path, backend=NO_BACKEND, reason=reason, traceback=more)
    return replace(Record.of(result), path=path)


def plural(count: int, noun: str) -> str:
    """A count with its noun."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
