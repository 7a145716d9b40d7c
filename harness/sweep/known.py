"""Holding a sweep's cases to the known failures, and bringing their file into line with it."""

from collections.abc import Sequence
from pathlib import Path

from gradconform.planning.expectations.entries import read_entries
from gradconform.planning.expectations.judge import Judge
from gradconform.planning.expectations.update import Update
from gradconform.planning.plan import Origin
from gradconform.reports.run import Record, plural
from gradconform.sweep.cases import Swept
from gradconform.sweep.verdict import RECORDED


def judged(judge: Judge, cases: Sequence[Swept]) -> list[Record]:
    """An entry for all of a function's variants expects only that one of them fails."""
    entries = [judge.entry_for(case.result, Origin()) for case in cases]
    met = {(case.function, entry) for case, entry in zip(cases, entries, strict=True) if case.is_failure}

    def record(case: Swept, is_met: bool) -> Record:
        # Most special points are kinks, and a caller is undecided only for the sake of another case.
        is_strict = judge.strict and case.variant == RECORDED and not case.verdict.origin
        held = () if is_met and not case.is_failure else judge.entries
        return Judge(held, judge.packages, strict=is_strict).record(case.result, Origin())

    return [record(case, (case.function, entry) in met) for case, entry in zip(cases, entries, strict=True)]


def updated(judge: Judge, cases: Sequence[Swept], path: Path) -> tuple[Judge, str]:
    """Change the file. Returns the judge of its new entries, and words on what has changed."""
    records = [record for record in judged(judge, cases) if record.unexpected or record.outcome == "expected"]
    origins = {record.result.case: Origin() for record in records}
    removed, added = Update(path, judge.packages, records, origins, (), covers_variants=True).write()
    changes = f"added {plural(added, 'result')}, removed {plural(removed, 'case name')}"
    return Judge(read_entries(path), judge.packages, strict=judge.strict), changes
