"""The counts on the page of wrong derivatives come from its rows."""

import math
from collections import Counter
from pathlib import Path

import pytest
import wrong_derivatives as script
from front_doors import command, run_of, save

PAGE = Path(__file__).parents[1] / "docs" / "wrong-derivatives.md"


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


def test_a_new_release_replaces_only_its_framework_and_the_counts_follow():
    def section(*kinds):
        return script.section("", Counter(), [script.Row(kind, ("a|b",) * 7) for kind in kinds])

    page = script.updated("Prose.\n", {"a 1": section(script.VALUE), "b 1": section(script.FORWARD, script.FORM)})
    page = script.updated(page, {"a 2": section(script.REVERSE, script.SECOND, "Documented behaviour")})
    assert page.startswith("Prose.\n")
    for line in (
        "| Kind | a 2 | b 1 | Total |",
        "| **All finite wrong derivatives** | **2** | **1** | **3** |",
        "| **All faults** | **2** | **2** | **4** |",
        "| Documented behaviour (not counted) | 1 | 0 | 1 |",
    ):
        assert line in page


def test_the_page_s_counts_agree_with_its_rows():
    page = PAGE.read_text("utf-8")
    assert script.updated(page, {}) == page


def test_a_real_failure_becomes_a_row(tmp_path, capfd):
    run, page = tmp_path / "run.json", tmp_path / "page.md"
    command(capfd, "run", "--suite=ops", "-k", "ops/sinc/zero", "--backend=autograd", "--jobs=1", "--json", run)
    script.main([str(run), str(page)])
    assert "| `sinc` | `zero`" in page.read_text("utf-8").partition(f"### {script.NONFINITE}")[2]


def test_a_run_that_is_still_going_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="did not finish"):
        script.main([str(save(tmp_path / "run.json", run_of(running=True))), str(tmp_path / "page.md")])
