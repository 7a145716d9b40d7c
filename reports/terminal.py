"""Runs and comparisons in a terminal. Users' text goes through `printable` and is never read as rich's markup."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NoReturn

from rich.console import Console
from rich.text import Text

from gradconform.reports import kinks, unchecked
from gradconform.reports.compare import Change, Comparison, bisect_commands, state
from gradconform.reports.frames import backend_order
from gradconform.reports.green import verdict
from gradconform.reports.outcomes import LOOKS, RANK
from gradconform.reports.run import Record, Run, count_outcomes, plural
from gradconform.reports.text import explain, inert, one_line

MAX_ROWS = 120  # about two screens; a longer table is folded
MAX_DETAILS = 20
MAX_LISTED = 50
FEW_RESULTS = 3  # up to this many, as from a replay command, every result is explained
LOG_WIDTH = 120  # what a CI log shows without scrolling
GAP = "  "
STYLES = {outcome: "dim" if look.colour == "grey" else look.colour for outcome, look in LOOKS.items()}


class _Console(Console):
    def on_broken_pipe(self) -> NoReturn:
        """rich would exit with 1, which here means that a check failed."""
        raise BrokenPipeError


def make_console(*, stderr: bool = False) -> Console:
    """A console that prints text as it is given, and never breaks a command across lines."""
    return _Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def show_run(console: Console, run: Run, *, verbose: bool = False, shows_passes: bool = False) -> None:
    """The table, the results that need explaining, and the totals."""
    if run.records:
        _show_matrix(console, run.records, verbose)
    _show_details(console, run.records, verbose, shows_passes)
    console.print()
    _show_kinks(console, run.records, verbose)
    if lines := unchecked.summary(run.records, verbose=verbose):
        console.print(Text("".join(f"{inert(one_line(line))}\n" for line in lines), "dim"))
    for notice in run.notices:
        console.print(Text(inert(one_line(notice)), "yellow"))
    counts = count_outcomes(run.records)
    for outcome, count in counts.items():
        look = LOOKS[outcome]
        total = Text(f"{count:>{len(f'{len(run.records):,}')},} {look.symbol} {look.label:<16}", STYLES[outcome])
        console.print(Text.assemble(total, GAP, (look.meaning, "dim")))
    console.print(
        Text.assemble((verdict([run]), "bold red" if run.falls_short else "bold"), f" {one_line(run.description)}")
    )


def show_comparison(console: Console, comparison: Comparison) -> None:
    """What changed between two runs, and what to run next."""
    versions = comparison.versions.items()
    sections = {
        "Versions": [[name, f"{old or 'absent'} -> {new or 'absent'}"] for name, (old, new) in versions],
        "Regressions": list(map(_change_row, comparison.regressions)),
        "Fixes": list(map(_change_row, comparison.fixes)),
        "Other changes": list(map(_change_row, comparison.others)),
        "Only in the new run": _lone_rows(comparison.added),
        "Only in the old run": _lone_rows(comparison.removed),
    }
    for title, rows in sections.items():
        if rows:
            shown = rows[:MAX_LISTED] if title.startswith("Only") else rows
            console.print(Text(f"{title} ({len(rows):,})", "bold"))
            console.print(_aligned([[Text(), *(Text(inert(one_line(cell))) for cell in row)] for row in shown]))
            console.print(f"{GAP}and {len(rows) - len(shown):,} more\n" if len(shown) < len(rows) else "")
    _show_next_steps(console, comparison)
    regressions, fixes = plural(len(comparison.regressions), "regression"), len(comparison.fixes)
    console.print(Text(f"{regressions} and {fixes:,} fixed, in {plural(comparison.shared, 'shared result')}.", "bold"))


def _show_matrix(console: Console, records: Sequence[Record], verbose: bool) -> None:
    groups, caption = _fold(records, verbose)
    backends = list(backend_order(records))
    table = _matrix(groups, backends, narrow=False)
    if max(line.cell_len for line in table.split()) > (console.width if console.is_terminal else LOG_WIDTH):
        table = _matrix(groups, backends, narrow=True)
    console.print(table)
    if caption:
        console.print(Text(caption, "dim"))


def _matrix(groups: dict[str, list[Record]], backends: list[str], *, narrow: bool) -> Text:
    """The table. A narrow one has only symbols in its cells, and the kinds at the end of each row."""
    titles = [_short(name, backends) if narrow else name for name in backends]
    rows = [[Text(one_line(title), "bold") for title in ("case", *titles, "")]]
    for name, members in groups.items():
        cells = [_cell([one for one in members if one.result.backend == backend], narrow) for backend in backends]
        planted = "planted" * all(record.result.role == "reproduction" for record in members)
        kinds = ", ".join(sorted({record.kind for record in members} - {""})) if narrow and "*" not in name else ""
        rows.append([Text(inert(one_line(name))), *cells, Text(one_line(f"{planted} {kinds}".strip()), "dim")])
    return _aligned(rows)


def _short(backend: str, backends: list[str]) -> str:
    """A mode's name without its framework's, if the framework's own column comes just before."""
    framework, dash, mode = backend.partition("-")
    return dash + mode if mode and framework in backends else backend


def _fold(records: Sequence[Record], verbose: bool) -> tuple[dict[str, list[Record]], str]:
    """The table's rows: a case each if they fit, or else the variants of a case together, or else only the urgent."""
    cases = _group(records, parts=None)
    if verbose or len(cases) <= MAX_ROWS:
        return cases, ""
    families = _group(records, parts=2)
    caption = f"{len(cases):,} cases are folded into these rows; --verbose shows each."
    if len(families) <= MAX_ROWS:
        return families, caption
    urgent = [name for name, members in families.items() if any(record.unexpected for record in members)]
    shown = {name: families.pop(name) for name in urgent[:MAX_LISTED]}
    rest = _group((record for members in families.values() for record in members), parts=1)
    return shown | {f"{name} (the rest)" if shown else name: members for name, members in rest.items()}, caption


def _group(records: Iterable[Record], parts: int | None) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        pieces = record.result.case.split("/")
        groups["/".join(pieces[:parts]) + "/*" * (pieces[:parts] != pieces)].append(record)
    return groups


def _cell(records: list[Record], narrow: bool) -> Text:
    if len(records) == 1:
        record = records[0]
        look = LOOKS[record.outcome]
        word = record.kind if record.kind and record.outcome != "missed" else look.label
        return Text(look.symbol if narrow else f"{look.symbol} {one_line(word)}", STYLES[record.outcome])
    counts = count_outcomes(records)
    return Text(" ").join(Text(f"{LOOKS[outcome].symbol} {n}", STYLES[outcome]) for outcome, n in counts.items())


def _aligned(rows: list[list[Text]]) -> Text:
    """Rows in columns. A rich Table would cut case ids short to fit the terminal, and they are there to be copied."""
    widths = [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        line = Text(GAP).join(cell + " " * (width - cell.cell_len) for cell, width in zip(row, widths, strict=True))
        line.rstrip()
        lines.append(line)
    return Text("\n").join(lines)


def _show_details(console: Console, records: Sequence[Record], verbose: bool, shows_passes: bool) -> None:
    """Surprises in full, and the reason for each of the user's own results that has no verdict."""
    everything = verbose or len(records) <= FEW_RESULTS

    def in_full(record: Record) -> bool:
        return record.unexpected or bool(record.note) or shows_passes or (everything and record.outcome != "pass")

    def undecided(record: Record) -> bool:
        return record.outcome in ("inconclusive", "unsupported") and record.result.role == "user"

    chosen = [record for record in records if in_full(record) or undecided(record)]
    chosen.sort(key=lambda record: (not record.note, RANK[record.outcome]))
    shown = chosen if verbose else chosen[:MAX_DETAILS]
    for record in shown:
        look = LOOKS[record.outcome]
        title = inert(one_line(f"{look.symbol} {look.label}: {record.result.case} on {record.result.backend}"))
        text = explain(record) if in_full(record) else GAP + one_line(record.headline)
        console.print(Text.assemble("\n", (title, f"bold {STYLES[record.outcome]}"), "\n", inert(text)))
    if len(shown) < len(chosen):
        console.print(f"\nAnd {len(chosen) - len(shown):,} more: --verbose or --html shows them all.")


def _show_kinks(console: Console, records: Sequence[Record], verbose: bool) -> None:
    found = kinks.disagreements(records)
    shown = found if verbose else found[: kinks.MOST_SHOWN]
    if found:
        console.print(Text(f"{kinks.TITLE} ({len(found):,})", "bold"), Text(kinks.MEANING, "dim"), sep="\n")
    for one in shown:
        rows = [[one.case, *one.backends], *one.rows]
        console.print(_aligned([[Text(), *(Text(inert(one_line(cell))) for cell in row)] for row in rows]))
    if found:
        console.print(f"{GAP}And {len(found) - len(shown):,} more; -v lists them.\n" if len(shown) < len(found) else "")


def _change_row(change: Change) -> list[str]:
    planted = " (a planted fault)" if change.new.result.role == "reproduction" else ""
    lost = "".join(f", without {line}" for line in change.lost_checks)
    return [*change.new.key, f"{state(change.old) if change.old else 'absent'} -> {state(change.new)}{lost}{planted}"]


def _lone_rows(records: list[Record]) -> list[list[str]]:
    return [[*record.key, record.label] for record in sorted(records, key=lambda record: RANK[record.outcome])]


def _show_next_steps(console: Console, comparison: Comparison) -> None:
    changes = comparison.regressions or comparison.fixes
    commands = [command for change in changes[:MAX_DETAILS] for command in bisect_commands(change, comparison)]
    if commands:
        console.print(Text("To find the cause", "bold"))
        console.print("".join(f"{GAP}{one_line(command)}\n" for command in commands))
