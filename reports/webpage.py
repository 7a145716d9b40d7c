"""Runs as one self-contained HTML page. Its script draws a page of rows at a time, so a large run stays quick."""

import base64
import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict

from gradconform.reports.details import asset, record_html
from gradconform.reports.frames import matrix
from gradconform.reports.merge import differing_versions
from gradconform.reports.outcomes import LOOKS
from gradconform.reports.run import Run, count_outcomes, verdict
from gradconform.reports.text import one_line


def render(runs: Sequence[Run]) -> str:
    """The text of the file."""
    import jinja2

    table = matrix(runs)
    script = asset("page.js")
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
        versions=differing_versions(runs),
        columns=table.columns,
        data={
            "looks": {outcome: asdict(look) for outcome, look in LOOKS.items()},
            "backends": [one_line(backend) for backend, _ in table.columns],
            "rows": [(one_line(case), cells) for case, cells in table.rows],
            "results": [(record.outcome, record.kind) for record in table.records],
        },
        # Users' text in these is escaped already. Only our own end tags could close the element that holds them.
        details=json.dumps([record_html(record) for record in table.records]).replace("</", "<\\/"),
        styles=asset("result.css") + asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
