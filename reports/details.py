"""One result as HTML, for the report page and for notebooks."""

import re
from collections.abc import Iterable, Sequence
from importlib import resources

from gradconform.core.contract.results import DIGITS, Finding, Result, place
from gradconform.reports.layers import errors_by_layer
from gradconform.reports.markup import Markup, tag
from gradconform.reports.outcomes import LOOKS, ROLES
from gradconform.reports.pictures import numbers, picture
from gradconform.reports.resolution import MEANING, coarsest_first, shown
from gradconform.reports.run import Record
from gradconform.reports.unchecked import left_out

UNFOLDED_ARRAYS = 5  # a model has hundreds, and the coarsest say the most


def result_html(result: Result) -> str:
    """A result as a fragment that brings its own styles."""
    return str(tag("div", tag("style", Markup(asset("result.css"))), record_html(Record.of(result))))


def asset(name: str) -> str:
    """The text of one of the page's files."""
    return (resources.files("gradconform.reports") / "page" / name).read_text(encoding="utf-8")


def record_html(record: Record, run_name: str = "") -> Markup:
    """Everything known about one result. Give its run's name where there are several runs."""
    result, look = record.result, LOOKS[record.outcome]
    role = ROLES[result.role] if result.findings else ""
    return tag(
        "div",
        tag("h3", tag("span", f"{look.symbol} {look.label}", class_=f"gc-badge gc-{look.colour}"), f" {result.case}"),
        result.backend and _origin(result, run_name),
        *(tag("p", text, class_="gc-remark") for text in (role, *record.remarks) if text),
        result.reason and tag("p", result.reason),
        *map(_finding, result.findings),
        errors_by_layer(result),
        result.traceback and tag("pre", result.traceback),
        _facts(record),
        class_="gc-result",
    )


def _origin(result: Result, run_name: str) -> Markup:
    version = f" ({result.version})" if result.version else ""
    run = [" in the run ", tag("b", run_name)] if run_name else []
    return tag("p", "On ", tag("b", result.backend), version, *run)


def _finding(finding: Finding) -> Markup:
    rows = []
    for source, value in numbers(finding).items():
        bound = f" ± {finding.bound:.0e}" if finding.bound and source == finding.expected_by else ""
        rows.append(tag("tr", tag("th", source), tag("td", f"{value:.{DIGITS}g}{bound}")))
    return tag(
        "section",
        tag("h4", f"{finding.kind} ", tag("code", place(finding))),
        tag("p", finding.message),
        tag("table", *rows) if rows else None,
        finding.location and tag("pre", f"{finding.location}   {finding.code or ''}"),
        finding.operation and tag("p", "Operation: ", tag("code", finding.operation)),
        picture(finding),
        finding.advice and tag("p", finding.advice),
    )


def _facts(record: Record) -> Markup:
    result = record.result
    facts = {
        "Notes": _items(result.notes),
        "Not checked": _items(left_out(result)),
        "Replay": result.replay and _command(result.replay),
        "Source": _link(result.source or ""),
        "At the kink": "\n".join(f"{entry}: {slope:.6g}" for entry, slope in result.at_kinks.items()),
        "Checked": _grouped(result.checked),
        "Resolution": _resolutions(result),
        "Printed": record.printed and tag("pre", record.printed),
    }
    return tag("dl", *(part for name, value in facts.items() if value for part in (tag("dt", name), tag("dd", value))))


def _items(texts: Sequence[str]) -> str:
    return tag("ul", *(tag("li", text) for text in texts)) if len(texts) > 1 else "".join(texts)


def _command(text: str) -> Markup:
    """Each option's name is an element, so that no line breaks at its hyphens."""
    parts = re.split(r"(?<= )(--?[a-z-]+)", text)
    return tag("code", *(tag("span", part) if at % 2 else part for at, part in enumerate(parts)), class_="gc-replay")


def _grouped(checks: Iterable[str]) -> str:
    """The checks in one line, with "history: a" and "history: b" joined as "history (a, b)"."""
    groups: dict[str, list[str]] = {}
    for group, _, variant in (check.partition(": ") for check in checks):
        groups.setdefault(group, []).extend(filter(None, [variant]))
    return ", ".join(f"{group} ({', '.join(variants)})" if variants else group for group, variants in groups.items())


def _resolutions(result: Result) -> Markup | None:
    rows = [
        tag("tr", tag("td", shown(share), class_="gc-number"), tag("td", array))
        for array, share in coarsest_first(result)
    ]
    first, rest = rows[:UNFOLDED_ARRAYS], rows[UNFOLDED_ARRAYS:]
    folded = tag("details", tag("summary", f"{len(rest):,} more"), tag("table", *rest)) if rest else None
    return tag("div", MEANING, tag("table", *first), folded) if rows else None


def _link(address: str) -> str:
    return tag("a", address, href=address, rel="noreferrer") if address.startswith(("https://", "http://")) else address
