"""Runs as Markdown that fits a CI job summary."""

import re
from collections.abc import Iterable, Sequence

from gradconform.reports import kinks, resolution, unchecked
from gradconform.reports.frames import ABSENT, matrix
from gradconform.reports.green import verdict
from gradconform.reports.merge import differing_versions
from gradconform.reports.outcomes import LOOKS
from gradconform.reports.output import Kind
from gradconform.reports.run import Record, Run, count_outcomes, plural
from gradconform.reports.text import explain, one_line

KIND = Kind("a Markdown report", r"\A## gradconform: ")
# GitHub drops a job summary of more than 1 MiB, so the parts that grow with a run each get a share of that.
SECTION_BYTES = 300_000
MAX_ROWS = 200
MAX_DETAILS = 30
MAX_COARSEST = 5
MAX_NAME_LENGTH = 300
MAX_DETAIL_LENGTH = 4000
# An underscore inside a word is never emphasis. The lookarounds at the end keep an address from becoming a link.
MARKUP = re.compile(r"[\\`*\[\]|~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")
ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def render(runs: Sequence[Run]) -> str:
    """The text of the file."""
    blocks = [f"## gradconform: {verdict(runs)}"]
    for run in runs:
        name = f"**{_text(run.name)}**: " if len(runs) > 1 else ""
        blocks += [f"{name}Run with {_text(run.description)}."] if run.description else []
        blocks += [f"> {name}Note: {_text(notice)}" for notice in run.notices[:MAX_DETAILS]]
    blocks.append(_summary(runs))
    if versions := differing_versions(runs):
        rows = ([_text(name), *map(_text, row)] for name, row in versions.items())
        blocks.append(_table(["Version of", *(_text(run.name) for run in runs)], rows))
    return (
        "\n\n".join([*blocks, *_details(runs), *_kinks(runs), *_unchecked(runs), *_coarsest(runs), *_cases(runs)])
        + "\n"
    )


def _summary(runs: Sequence[Run]) -> str:
    counts = [count_outcomes(run.records) for run in runs]
    rows = (
        [f"{look.symbol} {look.label}", *(f"{own.get(outcome, 0):,}" for own in counts), look.meaning]
        for outcome, look in LOOKS.items()
        if any(outcome in own for own in counts)
    )
    return _table(["Outcome", *([_text(run.name) for run in runs] if len(runs) > 1 else ["Results"]), "Meaning"], rows)


def _details(runs: Sequence[Run]) -> list[str]:
    noted = [(run, record) for run in runs for record in run.records if record.unexpected or record.note]
    shown = _fitting(_detail(record, run.name if len(runs) > 1 else "") for run, record in noted[:MAX_DETAILS])
    more = [f"And {len(noted) - len(shown):,} more."] if len(shown) < len(noted) else []
    return ["### Needs attention", *shown, *more] if noted else []


def _detail(record: Record, run_name: str) -> str:
    text = explain(record)
    if len(text) > MAX_DETAIL_LENGTH:
        text = f"{text[: MAX_DETAIL_LENGTH // 2]}\n[...]\n{text[-MAX_DETAIL_LENGTH // 2 :]}"
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"**{_cell(record)}** {_where(record, run_name)}\n\n{fence}text\n{text}\n{fence}"


def _kinks(runs: Sequence[Run]) -> list[str]:
    found = [(run, one) for run in runs for one in kinks.disagreements(run.records)]
    tables = [
        _table(
            [_text(one.case + f" in {run.name}" * (len(runs) > 1)), *map(_text, one.backends)],
            (list(map(_text, row)) for row in one.rows),
        )
        for run, one in found[: kinks.MOST_SHOWN]
    ]
    more = [f"And {len(found) - len(tables):,} more."] if len(tables) < len(found) else []
    return [f"### {kinks.TITLE}", kinks.MEANING, *tables, *more] if found else []


def _unchecked(runs: Sequence[Run]) -> list[str]:
    found = unchecked.omissions(record for run in runs for record in run.records)
    rows = [list(map(_text, (one.check, one.where, one.reason))) for one in found[: unchecked.MOST_SHOWN]]
    more = [f"And {len(found) - len(rows):,} more."] if len(rows) < len(found) else []
    return ["### Not checked in a pass", _table(["Check", "Results", "Reason"], rows), *more] if rows else []


def _coarsest(runs: Sequence[Run]) -> list[str]:
    """The passes that prove the least."""
    passes = [
        (*worst, record, run.name if len(runs) > 1 else "")
        for run in runs
        for record in run.records
        if record.result.status == "pass" and (worst := resolution.worst(record.result))
    ]
    passes.sort(key=lambda one: -one[1])
    rows = [
        [resolution.shown(share), _text(array), _where(record, run_name)]
        for array, share, record, run_name in passes[:MAX_COARSEST]
    ]
    return ["### Coarsest passes", resolution.MEANING, _table(["Resolution", "Array", "Result"], rows)] if rows else []


def _where(record: Record, run_name: str) -> str:
    return _text(f"{record.result.case} on {record.result.backend}" + (f" in {run_name}" if run_name else ""))


def _cases(runs: Sequence[Run]) -> list[str]:
    table = matrix(runs)
    header = [_text(f"{backend} ({runs[run].name})" if len(runs) > 1 else backend) for backend, run in table.columns]
    lines = _fitting(
        _line([_text(case), *("" if at == ABSENT else _cell(table.records[at]) for at in cells)])
        for case, cells in table.rows[:MAX_ROWS]
    )
    blocks = ["### Cases", "\n".join([_table(["Case", *header], []), *lines])]
    if left_out := len(table.rows) - len(lines):
        blocks.append(f"Left out: {plural(left_out, 'case')}, none more urgent than those above.")
    return blocks


def _fitting(blocks: Iterable[str]) -> list[str]:
    kept, size = [], 0
    for block in blocks:
        size += len(block.encode())
        if size > SECTION_BYTES:
            break
        kept.append(block)
    return kept


def _cell(record: Record) -> str:
    return f"{LOOKS[record.outcome].symbol} {_text(record.label)}"


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(map(_line, [header, ["---"] * len(header), *rows]))


def _line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _text(text: str) -> str:
    """A user's text, which renders as itself."""
    return MARKUP.sub(r"\\\g<0>", one_line(text)[:MAX_NAME_LENGTH]).translate(ENTITIES)
