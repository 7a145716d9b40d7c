"""Runs as one self-contained HTML page. Its script draws a page of rows at a time, so a large run stays quick."""

import base64
import hashlib
import json
import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from string import ascii_uppercase

from gradconform.core.contract.results import place
from gradconform.reports import kinks
from gradconform.reports.compare import state
from gradconform.reports.details import asset, record_html
from gradconform.reports.frames import ABSENT, Matrix, matrix
from gradconform.reports.green import verdict
from gradconform.reports.merge import differing_versions
from gradconform.reports.outcomes import LOOKS
from gradconform.reports.output import Kind
from gradconform.reports.run import Record, Run, count_outcomes
from gradconform.reports.text import one_line, printable
from gradconform.reports.unchecked import left_out, omissions

KIND = Kind("an HTML report", r"(?s)\A\s*<!DOCTYPE html>.*<title>gradconform: ")
WHY_LENGTH = 200  # characters under a case's name; the open result has the whole reason
# They are joined into one script, and each uses only those before it.
SCRIPTS = ("elements.js", "data.js", "address.js", "view.js", "controls.js", "table.js", "detail.js", "page.js")


def render(runs: Sequence[Run]) -> str:
    """The text of the file."""
    import jinja2

    table = matrix(runs)
    details = [record_html(record, run.name * (len(runs) > 1)) for run in runs for record in run.records]
    script = "\n".join(['"use strict";', *map(asset, SCRIPTS)])
    templates = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: one_line(value) if type(value) is str else value,
    )
    return templates.from_string(asset("page.html")).render(
        runs=runs,
        verdict=verdict(runs),
        looks=LOOKS,
        counts=count_outcomes(table.records),
        kinds=sorted({record.kind for record in table.records} - {""}),
        omissions=omissions(table.records),
        kinks=kinks,
        disagreements=[(run, one) for run in runs for one in kinks.disagreements(run.records)],
        versions=differing_versions(runs),
        data=_data(runs, table),
        # Users' text in these is escaped already. Only our own end tags could close the element that holds them.
        details=json.dumps(details).replace("</", "<\\/"),
        styles=asset("result.css") + asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _data(runs: Sequence[Run], table: Matrix) -> dict[str, object]:
    """What the script needs to draw and filter the table. Every backend has a place for every run."""
    backends = dict.fromkeys(backend for backend, _ in table.columns)
    rows, differing = [], set[int]()
    for case, positions in table.rows:
        placed = dict(zip(table.columns, positions, strict=True))
        cells = [[placed.get((backend, run), ABSENT) for run in range(len(runs))] for backend in backends]
        rows.append({"name": one_line(case), "cells": cells})
        differing.update(at for cell in cells if _runs_differ(cell, table.records) for at in cell)
    return {
        "looks": {outcome: asdict(look) for outcome, look in LOOKS.items()},
        "backends": list(map(one_line, backends)),
        "runs": [{"name": one_line(run.name), "mark": _mark(position)} for position, run in enumerate(runs)],
        "rows": rows,
        "results": [
            {"outcome": one.outcome, "kind": one.kind, "differs": at in differing, "why": _why(one), "text": _text(one)}
            for at, one in enumerate(table.records)
        ],
    }


def _runs_differ(cell: list[int], records: list[Record]) -> bool:
    """A run that has no result differs from one that has."""
    return len({None if at == ABSENT else (records[at].outcome, state(records[at])) for at in cell}) > 1


def _mark(position: int) -> str:
    """What stands for a run where its name does not fit."""
    return ascii_uppercase[position] if position < len(ascii_uppercase) else str(position + 1)


def _why(record: Record) -> str:
    """What tells a user's own result from the many like it: the line at fault, or the first sentence of its reason."""
    result = record.result
    if result.role != "user":
        return ""
    text = (result.findings[0].location or "") if result.findings else result.reason
    return one_line(
        textwrap.shorten(text.partition("\n")[0].partition(". ")[0].removesuffix("."), WHY_LENGTH, placeholder=" …")
    )


def _text(record: Record) -> str:
    """The text in which the search box looks. The script adds the case, the backend, the run and the outcome."""
    result = record.result
    parts: list[str | None] = [record.path, record.test, result.reason, result.traceback, *record.remarks]
    parts += [*result.notes, *left_out(result), *result.resolution, *result.errors, *result.at_kinks]
    for finding in result.findings:
        parts += [finding.kind, place(finding), finding.message, finding.location, finding.code, finding.operation]
    return printable("\n".join(dict.fromkeys(filter(None, parts))))
