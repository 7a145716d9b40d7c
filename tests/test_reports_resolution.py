"""Every report carries the resolution, and none takes a changed one for a changed result."""

import csv
import io
import json
import math
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from front_doors import FIXTURES, HOSTILE, command, result, run_of, save
from markdown_it import MarkdownIt

from gradconform import dataframe
from gradconform.reports import junit, markdown, spreadsheet, webpage
from gradconform.reports.details import result_html
from gradconform.reports.merge import merge
from gradconform.reports.runfile import read_run
from gradconform.reports.text import one_line

MEASURED = replace(result("m/a"), resolution={"x": 2e-9, "model.bias": np.float64(0.03), "model.gain": 1e-4}, calls=41)
UNMEASURED = result("m/b")
RUN = run_of(MEASURED, UNMEASURED)

pytestmark = pytest.mark.usefixtures("_in_empty_folder")


def test_run_file_keeps_it_in_format_1():
    with open(save("run.json", RUN), encoding="utf-8") as file:
        assert json.load(file)["schema"] == 1
    back = read_run("run.json").records[0].result
    assert (back.resolution, back.calls) == (MEASURED.resolution, 41)


def test_released_run_file_has_none():
    released = FIXTURES / "run-format-1.json"
    assert {(len(record.result.resolution), record.result.calls) for record in read_run(released).records} == {(0, 0)}
    assert dataframe(released)["resolution"].isna().all()


def test_tables_have_the_worst_and_its_array():
    rows = [row[-4:-1] for row in csv.reader(io.StringIO(spreadsheet.render([RUN])))]
    assert rows == [["note", "resolution", "resolution_array"], ["", "0.03", "model.bias"], ["", "", ""]]
    measured, unmeasured = dataframe(save("run.json", RUN))["resolution"]
    assert (measured, math.isnan(unmeasured)) == (0.03, True)


def test_junit_has_them_as_a_test_s_output():
    tests = ElementTree.fromstring(junit.render([RUN])).iter("testcase")
    assert [test.findtext("system-out") for test in tests] == ["Resolution: 0.03 for model.bias", None]


def test_markdown_lists_only_the_coarsest_passes():
    passes = [replace(result(f"m/p{i}"), resolution={"x": 10.0**-i, "y": 1e-12}) for i in range(8, 0, -1)]
    failure = replace(result("m/f", "wrong-gradient"), resolution={"x": 0.5})
    section = markdown.render([run_of(*passes, failure)]).partition("### Coarsest passes")[2].partition("###")[0]
    assert section.strip().splitlines()[4:] == [f"| 1.0e-0{i} | x | m/p{i} on torch |" for i in range(1, 6)]
    assert "Coarsest" not in markdown.render([run_of(UNMEASURED)])


def test_html_lists_every_array_from_the_coarsest():
    for html in (result_html(MEASURED), webpage.render([RUN]).partition('id="details"')[2]):
        places = [html.index(text) for text in ("3.0e-02", "model.bias", "1.0e-04", "model.gain", "2.0e-09")]
        assert places == sorted(places)
    assert "Resolution" not in result_html(UNMEASURED)


def test_the_path_of_an_array_stays_text():
    hostile = replace(result(), resolution={HOSTILE: 0.1})
    runs = [run_of(hostile)]
    assert "<script>" not in result_html(hostile)
    assert "<script>" not in MarkdownIt().enable("table").render(markdown.render(runs))
    assert next(csv.DictReader(io.StringIO(spreadsheet.render(runs))))["resolution_array"].startswith("'=cmd")
    assert ElementTree.fromstring(junit.render(runs)).findtext(".//system-out").endswith(one_line(HOSTILE))


def test_a_changed_resolution_is_no_change(capfd):
    coarser = run_of(replace(MEASURED, resolution={"x": 0.5}, calls=7), UNMEASURED)
    old, new = save("old.json", RUN), save("new.json", coarser)
    changed, same = command(capfd, "diff", old, new), command(capfd, "diff", old, old)
    assert (changed.code, changed.out) == (0, same.out)
    assert len(merge([RUN, coarser])) == 1
