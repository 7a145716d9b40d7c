"""The run file, merging, `diff`, and the text formats."""

import csv
import io
import json
import math
import shlex
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from front_doors import FIXTURES, HOSTILE, command, hostile_result, result, run_of, save
from markdown_it import MarkdownIt

from gradconform import Finding, UsageError
from gradconform.reports import junit, markdown, runfile, spreadsheet, terminal
from gradconform.reports.compare import bisect_commands, compare
from gradconform.reports.details import result_html
from gradconform.reports.frames import dataframe, matrix
from gradconform.reports.merge import merge
from gradconform.reports.outcomes import LOOKS
from gradconform.reports.run import Record
from gradconform.reports.runfile import read_run
from gradconform.reports.text import one_line

FORMAT_1 = FIXTURES / "run-format-1.json"

pytestmark = pytest.mark.usefixtures("_in_empty_folder")


def with_finding(**fields):
    return replace(result(diagnosis="wrong-gradient"), findings=(Finding(kind="wrong-gradient", message="", **fields),))


def test_format_1_is_still_read():
    run = read_run(FORMAT_1)
    assert {record.outcome for record in run.records} == set(LOOKS)
    assert run.records[0].result.findings[0].index == (1,)
    assert run.environment.packages["torch"] == "2.13.0"


def test_round_trip_through_strict_json():
    odd = with_finding(observed=math.nan, expected=np.float32("inf"), evidence={"a": -math.inf}, index=(np.int64(2),))
    run = run_of(hostile_result(), result(diagnosis="cache-leak"), odd, shards=((1, 2),), name="run")
    json.loads(runfile.render(run), parse_constant=pytest.fail)
    back = read_run(save("run.json", run))
    assert replace(back, records=back.records[:2]) == replace(run, records=run.records[:2])
    finding = back.records[2].result.findings[0]
    assert math.isnan(finding.observed)
    assert (finding.expected, finding.evidence, finding.index) == (math.inf, {"a": -math.inf}, (2,))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_least_that_the_format_promises_is_enough(capfd, encoding):
    least = {"case": "a/b", "backend": "jax", "status": "fail", "findings": [{"kind": "cache-leak", "later": 1}]}
    Path("run.json").write_text(json.dumps({"schema": 1, "environment": {}, "results": [least]}), encoding=encoding)
    report = command(capfd, "report", "run.json", "--html", "a", "--csv", "b", "--markdown", "c", "--junit", "d")
    assert (report.code, report.err) == (1, "")
    assert "cache-leak" in report.out


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: "", "line 1, column 1"),
        (lambda text: "[1, 2]", "not a gradconform run file"),
        (lambda text: '{"name": "a package"}', "not a gradconform run file"),
        (lambda text: '{"schema": 1, "last_old": "1.0"}', "results: expected a list"),
        (lambda text: "[" * 100_000, "not a gradconform run file"),
        (lambda text: text.replace('"schema": 1', '"schema": 2'), "use a newer one"),
        (lambda text: text.replace('"status": "fail"', '"status": "bad"'), "results[0].status: expected one of"),
        (lambda text: text.replace("-0.5", '"half"'), "results[0].findings[0].observed: expected a number"),
        (lambda text: text.replace('"backend"', '"b"'), 'results[0]: "backend" is missing'),
        (lambda text: text.replace('"2.13.0"', "2"), "environment.packages.torch: expected a string"),
    ],
)
def test_bad_run_file(capfd, damage, message):
    Path("bad.json").write_text(damage(FORMAT_1.read_text()))
    for arguments in (["report", "bad.json"], ["diff", FORMAT_1, "bad.json"]):
        refused = command(capfd, *arguments)
        assert refused.code == 2
        assert refused.err.startswith("gradconform: bad.json")
        assert message in refused.err


def test_oversized_run_file_is_refused_unread():
    with open("huge.json", "wb") as file:
        file.truncate(runfile.MAX_BYTES + 1)
    with pytest.raises(UsageError, match="size limit of 256 MiB"):
        read_run("huge.json")


def test_parts_are_merged_and_versions_kept_apart(capfd):
    first, second = run_of(result("m/a"), name="run"), run_of(result("m/b"), packages={"jax": "1"}, name="run")
    newer = run_of(result("m/a", "wrong-gradient"), packages={"torch": "2.14.0"}, name="run")
    runs = merge([first, newer, second, first])
    assert [(run.name, len(run.records)) for run in runs] == [("run #1", 2), ("run #2", 1)]
    table = matrix(runs)
    assert (table.columns, table.rows) == ([("torch", 0), ("torch", 1)], [("m/a", [0, 2]), ("m/b", [1, -1])])
    assert "| torch | 2.13.0 | 2.14.0 |" in markdown.render(runs)
    refused = command(capfd, "report", save("a.json", first), save("b.json", newer), "--json", "c.json")
    assert refused.code == 2
    assert "differ in their torch" in refused.err


def test_contradicting_results_are_never_merged_away():
    assert len(merge([run_of(result()), run_of(result(diagnosis="error"))])) == 2


def test_a_run_that_checked_nothing_exits_2(capfd):
    assert command(capfd, "report", save("a.json", run_of(result(diagnosis="unsupported")))).code == 2
    empty = command(capfd, "report", save("b.json", run_of()), "--html", "h", "--csv", "c", "--markdown", "m")
    assert (empty.code, empty.err) == (2, "")


@pytest.mark.parametrize(
    ("old", "new", "fields", "section"),
    [
        ("pass", "wrong-gradient", {}, "regressions"),
        ("pass", "error", {}, "regressions"),
        ("inconclusive", "stale-value", {}, "regressions"),
        ("wrong-second-order", "wrong-gradient", {}, "regressions"),
        ("wrong-gradient", "wrong-second-order", {}, "others"),
        ("wrong-gradient", "pass", {}, "fixes"),
        ("wrong-gradient", "inconclusive", {}, "others"),
        ("pass", "unsupported", {}, "regressions"),
        ("pass", "inconclusive", {}, "regressions"),
        ("unsupported", "inconclusive", {}, "others"),
        ("unsupported", "pass", {}, "others"),
        ("cache-leak", "pass", {"role": "reproduction", "must_find": "cache-leak"}, "regressions"),
        ("pass", "cache-leak", {"role": "reproduction", "must_find": "cache-leak"}, "fixes"),
    ],
)
def test_changes_are_sorted(old, new, fields, section):
    comparison = compare(run_of(result("m/f", old, **fields)), run_of(result("m/f", new, **fields)))
    assert [name for name in ("regressions", "fixes", "others") if getattr(comparison, name)] == [section]


@pytest.mark.parametrize(
    ("changes", "search"),
    [
        ({"packages": {"torch": "2.14.0+cpu", "numpy": "2"}}, "--package torch --old 2.13.0 --new 2.14.0"),
        ({"packages": {"torch": "2.13.0", "numpy": "2"}}, "--package numpy --old 1 --new 2"),
        ({}, "--repo DIR --old OLD_COMMIT --new NEW_COMMIT"),
        ({"commit": "bbb"}, "--repo . --old aaa --new bbb"),
    ],
)
def test_diff_prints_the_bisect_command(capfd, changes, search):
    old = {"packages": {"torch": "2.13.0", "numpy": "1"}, "commit": "aaa"}
    save("old.json", run_of(result("my model/f"), **old))
    save("new.json", run_of(replace(Record.of(result("my model/f", "error")), path="my model.py"), **old | changes))
    diff = command(capfd, "diff", "old.json", "new.json")
    assert diff.code == 1
    printed = next(line for line in diff.out.splitlines() if "gradconform bisect" in line)
    assert shlex.split(printed)[2:] == ["my model.py", "-k", "my model/f", "--backend", "torch", *search.split()]
    assert command(capfd, "diff", "new.json", "old.json").code == 0


def test_packages_that_the_cases_import_are_suspected_first():
    names = ("aiohttp", "attrs", "jax", "numpy", "torchdiffeq")
    old = run_of(result(), packages=dict.fromkeys(names, "1"))
    new = run_of(result(diagnosis="error"), packages=dict.fromkeys(names, "2"))
    comparison = compare(old, replace(new, environment=replace(new.environment, imported=("jax", "torchdiffeq"))))
    commands = bisect_commands(comparison.regressions[0], comparison)
    assert [line.split()[-5] for line in commands] == ["torchdiffeq", "numpy", "aiohttp"]


def test_diff_needs_something_in_common(capfd):
    assert command(capfd, "diff", FORMAT_1, FORMAT_1).code == 0
    assert command(capfd, "diff", FORMAT_1, save("other.json", run_of(result("no/such")))).code == 2


def test_outcomes_differ_without_colour():
    assert len({look.symbol for look in LOOKS.values()}) == len({look.label for look in LOOKS.values()}) == len(LOOKS)


def test_junit_counts_only_the_unexpected_as_failures():
    root = ElementTree.fromstring(junit.render([read_run(FORMAT_1)]))
    assert [root.find("testsuite").get(name) for name in ("tests", "failures", "errors", "skipped")] == [
        "10",
        "4",
        "1",
        "3",
    ]
    assert "no bug in the framework" in root.find(".//system-out").text


def test_junit_has_only_what_the_schema_of_jenkins_allows():
    allowed = {  # by element, its attributes and its children in junit-10.xsd
        "testsuites": ({"name", "time", "tests", "failures", "errors"}, {"testsuite"}),
        "testsuite": (
            {"name", "time", "tests", "failures", "errors", "skipped"},
            {"properties", "testcase", "system-err"},
        ),
        "testcase": ({"name", "classname", "time"}, {"skipped", "error", "failure", "system-out"}),
    }
    runs = [read_run(FORMAT_1), run_of(result(resolution={"x": 1e-6}), unfinished=1)]
    root = ElementTree.fromstring(junit.render(runs))
    for tag, (attributes, children) in allowed.items():
        assert {name for element in root.iter(tag) for name in element.attrib} == attributes
        assert {child.tag for element in root.iter(tag) for child in element} == children


def test_users_text_stays_text_in_junit():
    test = ElementTree.fromstring(junit.render([run_of(hostile_result())]).encode()).find(".//testcase")
    assert test.get("name").startswith(one_line(HOSTILE))
    assert [child.tag for child in test.iter()] == ["testcase", "failure"]


def test_users_text_stays_text_in_markdown():
    run = run_of(hostile_result(), result("a/![x](http://b) *c* _d_ `e` | f"), warnings=(HOSTILE,))
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown.render([run]))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "strong_open", "strong_close"}
    assert {one_line(HOSTILE), "a/![x](http://b) *c* _d_ `e` | f"} <= {child.content for child in inline}
    assert [token.type for token in tokens if token.type in ("fence", "html_block")] == ["fence"]


def test_users_text_stays_text_in_csv_and_numbers_stay_numbers():
    text = spreadsheet.render([run_of(hostile_result(), with_finding(observed=-1.5, expected=math.nan))])
    hostile, numeric = csv.DictReader(io.StringIO(text))
    assert hostile["case"].startswith("'=cmd")
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in hostile.values())
    assert (numeric["observed"], numeric["expected"], numeric["bound"]) == ("-1.5", "NaN", "")


def test_users_text_stays_text_in_a_terminal(capfd):
    save("old.json", run_of(replace(hostile_result(), status="pass", findings=())))
    save("new.json", run_of(hostile_result(), packages={"torch": HOSTILE}, warnings=(HOSTILE,)))
    for arguments in (["report", "new.json"], ["diff", "old.json", "new.json"]):
        out = command(capfd, *arguments).out
        assert "\\x1b[31m [bold]x[/]" in out
        assert "\x1b" not in out


def test_a_large_run_stays_short_and_shows_its_failures(capfd):
    passes = [result(f"ops/op{number // 10}/v{number}") for number in range(5000)]
    run = run_of(*passes, result("ops/op499/bad", "wrong-gradient", role="conformance"))
    terminal.show_run(terminal.make_console(), run)
    for text, most_lines in ((capfd.readouterr().out, 40), (markdown.render([run]), 250)):
        assert "ops/op499/bad" in text
        assert len(text.splitlines()) < most_lines


def test_markdown_fits_a_job_summary_whatever_the_text():
    run = run_of(*(result(f"{'<' * 5000}{n}", "error", f"b{n % 30}", reason="é" * 50_000) for n in range(300)))
    assert len(markdown.render([run]).encode()) < 2**20


def test_dataframe():
    frame = dataframe(FORMAT_1)
    assert frame["unexpected"].sum() == 5
    assert frame.set_index("outcome").loc["fail", "observed"] == -0.5
    assert frame["observed"].dtype == float


@pytest.mark.parametrize(
    ("fields", "shape"),
    [
        ({"observed": 0.0, "bound": 1e-9, "curve": ((1e-3, 1.0), (1e-2, 1.0), (1.0, math.nan))}, "polyline"),
        ({"observed": math.nan, "expected": -2.0, "curve": ((1e-3, math.inf),)}, "rect"),
    ],
)
def test_notebook_view_draws_what_numbers_there_are(fields, shape):
    drawn = ElementTree.fromstring(result_html(with_finding(**fields))).find(f".//svg/{shape}")
    assert "nan" not in str(drawn.attrib)


def test_bars_of_no_length_are_not_drawn():
    assert "<svg" not in result_html(with_finding(observed=math.nan, expected=0.0))


def test_users_text_stays_text_in_a_notebook():
    root = ElementTree.fromstring(result_html(hostile_result()))
    assert not {"script", "a"} & {element.tag for element in root.iter()}


def test_an_error_map_is_drawn_where_the_error_is():
    def drawn(error_map):
        root = ElementTree.fromstring(result_html(with_finding(shape=(4, 2), error_map=error_map)))
        return ElementTree.tostring(root.find(".//figure/svg"))

    quiet, loud = (1.0, 2.0), (200.0, 200.0)
    assert drawn((quiet,) * 4) == drawn(((0.0, 0.0),) * 4)
    assert len({drawn(rows) for rows in [(quiet,) * 4, (quiet,) * 3 + (loud,), (loud,) + (quiet,) * 3]}) == 3
