"""Runs as pandas tables: one row for each result, and cases against backends."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.results import Finding
from gradconform.reports.merge import merge
from gradconform.reports.outcomes import RANK
from gradconform.reports.resolution import worst
from gradconform.reports.run import Record, Run
from gradconform.reports.runfile import read_run
from gradconform.reports.unchecked import left_out

if TYPE_CHECKING:
    import pandas as pd

RESULT_COLUMNS = ("role", "version", "seed", "seconds", "reason", "source", "replay")
FINDING_COLUMNS = ("argument", "index", "output", "observed", "expected", "bound", "message", "location", "operation")
COLUMNS = (
    *("run", "case", "backend", "status", "outcome", "unexpected", "kind", "findings"),
    *FINDING_COLUMNS,
    *RESULT_COLUMNS,
    *("expectation", "note", "resolution", "resolution_array", "not_checked"),
)
NUMBER_COLUMNS = ("observed", "expected", "bound", "seconds", "resolution")
ABSENT = -1


@dataclass(frozen=True)
class Matrix:
    """Cases against backends, with the cases that most need attention first."""

    records: list[Record]
    columns: list[tuple[str, int]]  # a backend, and the position of a run
    rows: list[tuple[str, list[int]]]  # a case, and for each column a position in `records` or ABSENT


def require(purpose: str, *modules: str) -> None:
    """Raise UsageError, with the command that installs them, unless these optional modules are there."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise UsageError(f"{purpose} needs {' and '.join(missing)}: pip install {' '.join(missing)}")


def dataframe(*run_files: str | os.PathLike[str]) -> "pd.DataFrame":
    """Saved runs as a DataFrame, with one row for each result and the numbers of its first finding."""
    require("dataframe()", "pandas")
    return results_frame(merge(map(read_run, run_files))).astype(dict.fromkeys(NUMBER_COLUMNS, float))


def results_frame(runs: Sequence[Run]) -> "pd.DataFrame":
    """One row for each result. The columns hold Python objects, so that an absent number is not a NaN."""
    import pandas as pd

    rows = [_row(run, record) for run in runs for record in run.records]
    frame = pd.DataFrame(rows, columns=list(COLUMNS), dtype=object)
    return frame.astype({"unexpected": bool, "findings": int})


def matrix(runs: Sequence[Run]) -> Matrix:
    """The runs side by side, with each backend's columns together."""
    import pandas as pd

    records = [record for run in runs for record in run.records]
    if not records:
        return Matrix([], [], [])
    # Names go by number, since pandas' own strings cannot hold all that Python's can.
    cases = {name: number for number, name in enumerate(dict.fromkeys(record.result.case for record in records))}
    backends = backend_order(records)
    cells = pd.DataFrame(
        [
            (cases[record.result.case], backends[record.result.backend], position, _urgency(record))
            for position, run in enumerate(runs)
            for record in run.records
        ],
        columns=["case", "backend", "run", "rank"],
    ).reset_index(names="record")
    cells["repeat"] = cells.groupby(["case", "backend", "run"]).cumcount()  # two test files may share a case id
    cells["rank"] = cells.groupby("case")["rank"].transform("min")
    table = cells.pivot(index=["rank", "case", "repeat"], columns=["backend", "run"], values="record")
    table = table.sort_index().sort_index(axis="columns").fillna(ABSENT).astype(int)
    case_names, backend_names = list(cases), list(backends)
    columns = [(backend_names[backend], int(run)) for backend, run in table.columns.to_frame().to_numpy()]
    names = [case_names[case] for case in table.index.get_level_values("case")]
    return Matrix(records, columns, list(zip(names, table.to_numpy().tolist(), strict=True)))


def backend_order(records: Sequence[Record]) -> dict[str, int]:
    """The column of each backend. Sorting by name puts each mode after its framework."""
    return {name: number for number, name in enumerate(sorted({record.result.backend for record in records}))}


def _urgency(record: Record) -> float:
    """Lower is more urgent. A user's undecided case needs action, so it comes before known and planted failures."""
    if record.outcome == "inconclusive" and record.result.role == "user":
        return RANK["expected"] - 0.5
    # A wrong second derivative is the least harmful kind, and a sweep may have dozens.
    return RANK[record.outcome] + 0.25 * (record.kind == "wrong-second-order")


def _row(run: Run, record: Record) -> list[Any]:
    result = record.result
    first: Finding | None = result.findings[0] if result.findings else None
    array, resolution = worst(result) or (None, None)
    return [
        *(run.name, result.case, result.backend, result.status, record.outcome, record.unexpected),
        *(record.kind or None, len(result.findings)),
        *(getattr(first, name) if first else None for name in FINDING_COLUMNS),
        *(getattr(result, name) for name in RESULT_COLUMNS),
        *(record.expectation, record.note, resolution, array, "\n".join(left_out(result))),
    ]
