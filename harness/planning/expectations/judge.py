"""Holding results to the known failures. That decides a result's outcome, and never its status."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from gradconform.core.contract.results import Result
from gradconform.planning.expectations.entries import Entry, read_entries
from gradconform.planning.plan import Listing, Origin
from gradconform.reports.outcomes import is_crash
from gradconform.reports.run import Record
from gradconform.run.loading import suite_module

SHIPPED_FILE = "expected.toml"
MAX_WARNINGS = 20


@cache
def shipped_entries(suite: str) -> list[Entry]:
    """The known failures that come with a built-in suite."""
    if not suite:
        return []
    path = Path(suite_module(suite).__path__[0], SHIPPED_FILE)
    return read_entries(path, f"{suite}/{SHIPPED_FILE}") if path.is_file() else []


class Judge:
    """The user's entries, laid over those that each suite ships."""

    def __init__(self, entries: Sequence[Entry], packages: Mapping[str, str], *, strict: bool = False) -> None:
        self.entries = entries
        self.packages = packages
        self.strict = strict

    def record(self, result: Result, origin: Origin) -> Record:
        """The result with its outcome."""
        record = replace(Record.of(result), path=origin.path)
        if record.outcome in ("inconclusive", "unsupported"):
            return replace(record, unexpected=self.strict and record.outcome == "inconclusive")
        entry = self.entry_for(result, origin)
        if entry is None or record.outcome in ("reproduced", "expected"):
            return record
        if not entry.allows(result):
            expectation = f"{entry.place} expects {entry.expected}: {entry.reason}"
            outcome = "unexpected-pass" if record.outcome == "pass" else record.outcome
            return replace(record, outcome=outcome, unexpected=True, expectation=expectation)
        if record.outcome == "pass":
            return record
        return replace(record, outcome="expected", unexpected=False, expectation=f"{entry.reason} ({entry.place})")

    def marked(self, result: Result, case: Listing) -> Record:
        """The same, for a case that may have an `xfail` mark. That never excuses a crash or a time-out."""
        record, xfail = self.record(result, case.origin), case.marked.xfail
        if xfail and record.outcome == "pass" and xfail.strict:
            expectation = f"The mark xfail is strict: {xfail.reason}"
            return replace(record, outcome="unexpected-pass", unexpected=True, expectation=expectation)
        fails = record.unexpected and record.outcome != "unexpected-pass"
        if xfail and fails and xfail.allows(result) and not is_crash(result):
            return replace(record, outcome="expected", unexpected=False, expectation=f"{xfail.reason} (the mark xfail)")
        return record

    def again(self, record: Record, case: Listing) -> Record:
        """A record that another judge made, held to these entries."""
        return replace(self.marked(record.result, case), note=record.note, test=record.test, printed=record.printed)

    def entry_for(self, result: Result, origin: Origin) -> Entry | None:
        """The last entry that matches, with the user's after the suite's."""
        entries = reversed([*shipped_entries(origin.suite), *self.entries])
        return next(
            (one for one in entries if one.cases.match(result.case) and one.covers(result, self.packages)), None
        )

    def unmatched(self, cases: Mapping[str, Origin], results: Sequence[Result], *, whole: bool) -> list[str]:
        """A line on each entry that matches nothing.

        Args:
            cases: Every case that was loaded, by id, whether or not it ran.
            results: What did run.
            whole: Whether nothing was left out. If something was, an entry is not blamed for matching no result.
        """
        lines = []
        for entry in self.entries:
            stale = _stale(entry, cases)
            if not stale and whole and not self._matches_any(entry, results):
                stale = [f"{entry.place}: the entry matches nothing: it is for other backends or versions"]
            lines += stale
        samples = {(result.backend, result.version): result for result in results}.values()
        for suite in sorted({origin.suite for origin in cases.values()}) if whole else ():
            for entry in shipped_entries(suite):
                if any(entry.covers(sample, self.packages) for sample in samples):
                    lines += _stale(entry, cases)
        left_out = len(lines) - MAX_WARNINGS
        return lines if left_out <= 0 else [*lines[:MAX_WARNINGS], f"{left_out:,} more entries match nothing."]

    def _matches_any(self, entry: Entry, results: Iterable[Result]) -> bool:
        return any(entry.cases.match(result.case) and entry.covers(result, self.packages) for result in results)


def _stale(entry: Entry, cases: Mapping[str, Origin]) -> list[str]:
    return [
        f"{entry.place}: {pattern!r} matches nothing: there is no such case"
        for pattern in entry.cases.texts
        if pattern not in cases and not ("*" in pattern and any(map(entry.cases.only(pattern).match, cases)))
    ]
