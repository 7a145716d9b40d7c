"""The HTML report in headless Chromium, for each kind of run: cases, a watched script and a sweep."""

import math
import os
import subprocess
import sysconfig
from pathlib import Path

import pytest
import report_page
from front_doors import command, result, run_of, write_cases
from report_page import LAPTOP, PHONE, axis, cases, cell, counts, fits_window, is_legible, playwright

import gradconform
from gradconform.core.contract.results import describe_finding
from gradconform.reports import webpage
from gradconform.reports.runfile import read_run

browser, show = report_page.browser, report_page.show

FUNCTIONS = [f"metric_learning.losses.large_margin_softmax.LargeMarginLoss{n}.cosine_of_targets" for n in range(400)]
FAULTY, CALLER = FUNCTIONS[390], FUNCTIONS[300]


@pytest.mark.usefixtures("_in_empty_folder")
def test_the_copied_replay_command_gives_the_same_finding(show, capfd):
    file = write_cases("Ann's $own cases/model.py", good="good", wrong="wrong")
    assert command(capfd, "run", file, "--seed", 7, "--jobs", 1, "--json", "run.json", "--html", "run.html").code == 1
    page = show(html=Path("run.html").read_text(encoding="utf-8"))
    page.click("#copy")
    playwright.expect(page.locator("#detail [role=status]")).to_have_text("Copied.")
    page.press("#search", "ControlOrMeta+v")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    again = subprocess.run(
        page.input_value("#search"), shell=True, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    [failure] = (record.result for record in read_run("run.json").records if record.unexpected)
    assert (again.returncode, "1 of 1 result not as expected" in again.stdout) == (1, True)
    assert "\n".join(describe_finding(failure.findings[0], failure.version)) in again.stdout


@pytest.fixture(scope="module")
def watched():
    """The page of two steps of a model with 60 arrays. In the second, the gradient is wrong from its middle down."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layers = torch.nn.ModuleList(torch.nn.Linear(2, 2) for _ in range(30))
    optimiser = torch.optim.SGD(layers.parameters(), lr=1e-3)
    with gradconform.watch() as steps:
        for factor in (1.0, 1.5):
            x = torch.randn(4, 2)
            for depth, layer in enumerate(layers):
                x = x + 0.1 * layer(x).tanh()
                if depth == 9:
                    x.register_hook(lambda gradient, factor=factor: factor * gradient)
            x.square().mean().backward()
            torch.nn.utils.clip_grad_norm_(layers.parameters(), 1e-2)
            optimiser.step()
            optimiser.zero_grad()
    return webpage.render([run_of(*steps.results)])


@pytest.mark.parametrize("width", [LAPTOP, PHONE])
def test_a_watched_step_shows_every_parameter_and_its_notes(show, watched, width):
    page = show(html=watched, width=width)
    assert (cases(page), counts(page)) == (["watch/step-2", "watch/step-1"], {"fail": 1, "pass": 1})
    cell(page, "watch/step-2").click()
    plot = page.locator("#detail figure:has(circle)")
    assert axis(plot, "x") == [*map(str, range(0, 60, 10)), "parameter, in the order of the layers"]
    assert is_legible(plot)
    text = page.inner_text("#detail")
    for fact in ("1 named in a finding: 9.", "19 wrong or undecided", "40 confirmed", "clipped by norm"):
        assert fact in text
    assert (text.index("clipped by norm") < text.index("Resolution"), text.count(".weight") < 12) == (True, True)
    page.click("#detail summary:text('60 parameters')")
    assert page.locator("#detail details[open] tr:visible").count() == 60
    assert fits_window(page)


def test_an_error_of_zero_is_not_drawn_beside_a_fault(show):
    errors = {f"layers.{n}.weight": 0.0 for n in range(400)} | {"wrong": 0.5, "nan": math.nan}
    plot = show(run_of(result("watch/step-1", "inconclusive", errors=errors))).locator("#detail figure")
    *zeros, wrong, nan = plot.locator("circle").evaluate_all("dots => dots.map(dot => dot.cy.baseVal.value)")
    assert nan < wrong < min(zeros) - 100
    assert is_legible(plot)


@pytest.fixture(scope="module")
def swept():
    """The page of a sweep, in which each of 15 passes left out a check for its own reason."""
    results = {name: result(f"sweep/{name}/recorded") for name in FUNCTIONS}
    for number, name in enumerate(FUNCTIONS[:15]):
        results[name] = result(f"sweep/{name}/recorded", not_checked={"second-order": f"operator{number} has no rule"})
    results[FAULTY] = result(
        f"sweep/{FAULTY}/recorded", "wrong-gradient", notes=("At zero.", f"Inherited by {CALLER}.")
    )
    results[CALLER] = result(f"sweep/{CALLER}/recorded", "inconclusive", reason=f"It inherits a fault of {FAULTY}.")
    return webpage.render([run_of(*results.values(), warnings=(f"Never called: {FUNCTIONS[0]}_unused",))])


@pytest.mark.parametrize("width", [LAPTOP, PHONE])
def test_a_sweep_leads_with_its_faults_and_hides_no_warning(show, swept, width):
    page = show(html=swept, width=width)
    assert [heading.split("\n") for heading in page.locator("#matrix th[scope=row]").all_inner_texts()[:2]] == [
        [f"sweep/{FAULTY}/recorded", "model.py:41"],
        [f"sweep/{CALLER}/recorded", f"It inherits a fault of {FAULTY}"],
    ]
    page.click("#unchecked summary")
    header = page.inner_text("header")
    assert (f"Never called: {FUNCTIONS[0]}_unused" in header, header.count("has no rule")) == (True, 15)
    page.fill("#search", "LargeMarginLoss390")
    assert counts(page) == {"fail": 1, "inconclusive": 1}
    cell(page, f"sweep/{FAULTY}/recorded").click()
    assert page.locator("#detail li").all_inner_texts() == ["At zero.", f"Inherited by {CALLER}."]
    assert fits_window(page)


def test_a_long_warning_is_folded_and_second_order_faults_come_last(show):
    never = f"Never called: {', '.join(FUNCTIONS)}"
    faults = result("sweep/a", "wrong-second-order"), result("sweep/b", "nonfinite-gradient")
    page = show(run_of(*faults, warnings=(never,)), width=PHONE)
    assert page.locator("#matrix .name").all_inner_texts() == ["sweep/b", "sweep/a"]
    assert FUNCTIONS[-1] not in page.inner_text("header")
    page.click("header .notice summary")
    assert (never in page.inner_text("header"), fits_window(page)) == (True, True)


def test_a_warning_names_its_run(show):
    page = show(run_of(result(), name="old"), run_of(result(), name="new", warnings=("Never called: f",)))
    assert page.inner_text("header .notice") == "new: Never called: f"
