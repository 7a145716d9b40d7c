"""The HTML report, in headless Chromium."""

import shutil
from dataclasses import replace

import pytest
from front_doors import FIXTURES, HOSTILE, hostile_result, result, run_of

from gradconform.reports import webpage
from gradconform.reports.runfile import read_run
from gradconform.reports.text import one_line

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, and fails the test on any script error or any request but that for the page itself."""
    page, path, requests, errors = browser.new_page(), tmp_path / "report.html", [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))

    def open_report(*runs):
        path.write_text(webpage.render(runs), encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield open_report
    page.close()
    assert (requests, errors) == ([path.as_uri()], [])


def cases(page):
    return page.locator("#matrix tbody th").all_inner_texts()


def test_filters(show):
    page = show(read_run(FIXTURES / "run-format-1.json"))
    everything = cases(page)
    assert (everything[0], everything[-1]) == ("ops/prod/zero", "model/pendulum")
    page.click("#outcomes [value=reproduced]")
    assert cases(page) == ["reference/tape/replayed"]
    page.click("#outcomes [value=reproduced]")
    page.fill("#search", "MODEL ow")
    assert cases(page) == ["model/growth", "model/power"]
    page.select_option("#kind", "zeroed-gradient")
    assert cases(page) == ["model/growth"]
    page.select_option("#backend", "jax")
    assert page.inner_text("#shown") == "No case matches"
    assert page.locator("#matrix thead th:visible").all_inner_texts() == ["Case", "jax"]


def test_details(show):
    page = show(read_run(FIXTURES / "run-format-1.json"))
    assert "the backend's fault" in page.inner_text("#detail")
    page.click("#matrix tr:has-text('model/growth') button")
    detail = page.inner_text("#detail")
    for fact in ("-0.5", "1.25 ± 1e-10", "model.py:41", "y = float(x)", "torch 2.13.0", "gradconform run model.py"):
        assert fact in detail
    assert page.locator("#detail svg polyline").count() == 1
    page.click("#matrix tr:has-text('tape/replayed') button")
    assert "no bug in the framework" in page.inner_text("#detail")


def test_runs_side_by_side(show):
    old = run_of(result("m/same"), result("m/changed"), name="old")
    new = run_of(result("m/same"), result("m/changed", "error"), packages={"torch": "2.14.0"}, name="new")
    page = show(old, new)
    assert page.locator("#matrix thead small").all_inner_texts() == ["old", "new"]
    page.check("#differing")
    assert cases(page) == ["m/changed"]


def test_a_long_table_is_paged(show):
    page = show(run_of(*(result(f"m/case{number}") for number in range(450))))
    page.click("#next")
    page.click("#next")
    assert (page.inner_text("#shown"), cases(page)[-1]) == ("Cases 401 to 450 of 450", "m/case449")
    assert page.is_disabled("#next")


def test_users_text_stays_text(show):
    run = run_of(hostile_result(), packages={HOSTILE: HOSTILE}, warnings=(HOSTILE,), name=HOSTILE)
    page = show(run, replace(run_of(result()), name="other"))
    assert cases(page)[0] == one_line(HOSTILE)
    assert "<script>window.hacked=1</script>" in page.inner_text("#detail")
    assert page.evaluate("[window.hacked, document.scripts.length, document.links.length]") == [None, 3, 0]
