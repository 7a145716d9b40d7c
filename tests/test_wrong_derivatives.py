"""The counts on the page of wrong derivatives come from the catalogue, and its rows from real runs."""

import math
import shutil
from pathlib import Path

import catalogue
import pytest
import wrong_derivatives as script
from front_doors import command, run_of, save

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize(
    ("reason", "quantity", "observed", "kind"),
    [
        ("The slope is 0.", "reverse", 0.0, script.REVERSE),
        ("The tangent is 0.", "forward", 0.0, script.FORWARD),
        ("The curvature is 0.", "reverse-over-forward", 0.0, script.SECOND),
        ("The curvature is NaN.", "reverse-over-reverse", math.nan, script.NONFINITE),
        ("The slope is infinite.", "reverse", -math.inf, script.NONFINITE),
        ("The gradient is not summed.", "reverse", "float64 (4,)", script.FORM),
        ("The value is NaN.", "value", math.nan, script.VALUE),
        ("Documented: the slope is 0.", "reverse", 0.0, "Documented behaviour"),
    ],
)
def test_a_cause_has_one_kind(reason, quantity, observed, kind):
    assert script.kind_of(reason, quantity, observed) == kind


def rows(framework, *kinds):
    return [catalogue.Row(framework, kind, *["a|b"] * 8) for kind in kinds]


def test_a_new_release_replaces_only_its_framework_and_the_counts_follow():
    old = [*rows("a 1", script.VALUE), *rows("b 1", script.FORWARD, script.FORM)]
    merged = catalogue.merged(old, rows("a 2", "Documented behaviour", script.REVERSE, script.SECOND), ["a 2"])
    for line in (
        "| Kind | a 2 | b 1 | Total |",
        "| **All faults** | **2** | **2** | **4** |",
        "behaviour | 1 | 0 | 1 |",
    ):
        assert line in catalogue.counts(merged)


def test_the_pages_agree_with_the_catalogue():
    saved = catalogue.read(DOCS)
    assert catalogue.counts(saved) in (DOCS / catalogue.PAGE).read_text("utf-8")
    assert catalogue.markdown(saved).count("Failing cases") == len(saved)


def test_a_real_failure_becomes_a_row(tmp_path, capfd):
    for name in (catalogue.FILE, catalogue.PAGE):
        shutil.copy(DOCS / name, tmp_path)
    run = tmp_path / "run.json"
    command(capfd, "run", "--suite=ops", "-k", "ops/sinc/zero", "--backend=autograd", "--jobs=1", "--json", run)
    script.main([str(run), str(tmp_path)])
    saved = catalogue.read(tmp_path)
    assert [(row.case, row.kind) for row in saved if "autograd" in row.framework] == [
        ("ops/sinc/zero", script.NONFINITE)
    ]
    page = (tmp_path / catalogue.PAGE).read_text("utf-8")
    assert page == (DOCS / catalogue.PAGE).read_text("utf-8").replace(
        *map(catalogue.counts, (catalogue.read(DOCS), saved))
    )


def test_a_run_that_is_still_going_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="did not finish"):
        script.main([str(save(tmp_path / "run.json", run_of(running=True))), str(tmp_path)])
