"""Runs as JUnit XML: a test suite for each run, and a test for each case on each backend."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from gradconform.reports.output import Kind
from gradconform.reports.resolution import worst
from gradconform.reports.run import Record, Run
from gradconform.reports.text import explain, one_line
from gradconform.reports.unchecked import left_out

KIND = Kind("a JUnit report", r'\A<\?xml[^>]*>\s*<testsuites name="gradconform"')
COUNTED_AS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render(runs: Sequence[Run]) -> str:
    """The text of the file."""
    root = Element("testsuites", name="gradconform")
    for run in runs:
        _add_suite(root, run, one_line(run.name) if len(runs) > 1 else "gradconform")
    _count(root)
    del root.attrib["skipped"]  # Jenkins' schema, junit-10.xsd, allows it only on a suite
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_suite(root: Element, run: Run, name: str) -> None:
    suite = SubElement(root, "testsuite", name=name)
    SubElement(SubElement(suite, "properties"), "property", name="environment", value=one_line(run.description))
    for record in run.records:
        _add_test(suite, record)
    if run.falls_short:
        test = SubElement(suite, "testcase", classname="gradconform", name="the whole run", time="0.000")
        SubElement(test, "error", type="incomplete", message=one_line(" ".join(run.gaps)))
    if run.notices:
        SubElement(suite, "system-err").text = "\n".join(map(one_line, run.notices))
    _count(suite)


def _add_test(suite: Element, record: Record) -> None:
    result = record.result
    test = SubElement(
        suite,
        "testcase",
        classname=one_line(result.case.partition("/")[0]),
        name=one_line(f"{result.case}[{result.backend}]"),
        time=f"{result.seconds:.3f}",
    )
    if record.unexpected or record.outcome in ("expected", "inconclusive", "unsupported"):
        tag = "error" if record.outcome == "error" else "failure" if record.unexpected else "skipped"
        message = one_line(f"{record.label}. {record.headline}".strip())
        SubElement(test, tag, type=record.outcome, message=message).text = explain(record)
    elif record.outcome == "reproduced" or record.note:
        SubElement(test, "system-out").text = explain(record)
    else:  # as text, since that schema gives a test no properties
        lines = [f"Resolution: {float(coarsest[1])!r} for {coarsest[0]}"] if (coarsest := worst(result)) else []
        if lines := lines + [f"Not checked: {line}" for line in left_out(result)]:
            SubElement(test, "system-out").text = "\n".join(map(one_line, lines))


def _count(element: Element) -> None:
    tests = list(element.iter("testcase"))
    element.set("tests", str(len(tests)))
    for attribute, tag in COUNTED_AS.items():
        element.set(attribute, str(sum(test.find(tag) is not None for test in tests)))
    element.set("time", f"{sum(float(test.attrib['time']) for test in tests):.3f}")
