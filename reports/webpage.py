"""Runs as one self-contained HTML page. Its script draws a page of rows at a time, so a large run stays quick."""

import base64
import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict

from gradconform.reports import kinks
from gradconform.reports.details import asset, record_html
from gradconform.reports.frames import Matrix, matrix
from gradconform.reports.green import verdict
from gradconform.reports.merge import differing_versions
from gradconform.reports.outcomes import LOOKS
from gradconform.reports.output import Kind
from gradconform.reports.run import Record, Run, count_outcomes
from gradconform.reports.text import one_line, printable
from gradconform.reports.unchecked import MOST_SHOWN, left_out, omissions

KIND = Kind("an HTML report", r"(?s)\A\s*<!DOCTYPE html>.*<title>gradconform: ")
# They are joined into one script, and each uses only those before it.
SCRIPTS = ("data.js", "address.js", "view.js", "controls.js", "table.js", "detail.js", "page.js")


def render(runs: Sequence[Run]) -> str:
    """The text of the file."""
    import jinja2

    table = matrix(runs)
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
        most_omissions=MOST_SHOWN,
        kinks=kinks,
        disagreements=[(run, one) for run in runs for one in kinks.disagreements(run.records)],
        versions=differing_versions(runs),
        backends=dict.fromkeys(backend for backend, _ in table.columns),
        data=_data(runs, table),
        # Users' text in these is escaped already. Only our own end tags could close the element that holds them.
        details=json.dumps([record_html(record) for record in table.records]).replace("</", "<\\/"),
        styles=asset("result.css") + asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _data(runs: Sequence[Run], table: Matrix) -> dict[str, object]:
    """What the script needs to draw and filter the table. A run is named only where there are several."""
    names = [one_line(run.name) if len(runs) > 1 else "" for run in runs]
    return {
        "looks": {outcome: asdict(look) for outcome, look in LOOKS.items()},
        "columns": [{"backend": one_line(backend), "run": names[run]} for backend, run in table.columns],
        "rows": [{"name": one_line(case), "cells": cells} for case, cells in table.rows],
        "results": [{"outcome": one.outcome, "kind": one.kind, "text": _searched(one)} for one in table.records],
    }


def _searched(record: Record) -> str:
    """The text in which the search box looks, besides the name of the case."""
    result = record.result
    parts: list[str | None] = [record.path, result.reason, result.traceback, *record.remarks, *result.notes]
    parts += left_out(result)
    for finding in result.findings:
        parts += [finding.kind, finding.message, finding.argument, finding.location, finding.code, finding.operation]
    return printable(" ".join(dict.fromkeys(filter(None, parts))))
