"""Shared by the tests of the HTML report: the browser, and what a reader sees on the page."""

import shutil

import pytest
from front_doors import FIXTURES, result, run_of

from gradconform.reports import webpage
from gradconform.reports.runfile import read_run

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)

SAMPLE = read_run(FIXTURES / "run-format-1.json")
LONG = run_of(*(result(f"m/case{number}") for number in range(450)))
LAPTOP, PHONE, HEIGHT = 1280, 360, 700


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("needs Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, and fails the test on any script error or any request but that for the page itself."""
    page, paths, requests, errors = browser.new_page(), [], [], []
    page.on("request", lambda request: requests.append(request.url.partition("#")[0]))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))

    def open_report(*runs, html="", address="", width=LAPTOP):
        paths.append(tmp_path / f"report-{len(paths)}.html")
        paths[-1].write_text(html or webpage.render(runs), encoding="utf-8")
        page.set_viewport_size({"width": width, "height": HEIGHT})
        page.goto(paths[-1].as_uri() + address)
        return page

    yield open_report
    page.close()
    assert (set(requests), errors) == ({path.as_uri() for path in paths}, [])


def cases(page):
    return page.locator("#matrix .name").all_inner_texts()


def cell(page, case):
    """The buttons of a case's results."""
    positions = [at for at, name in enumerate(cases(page)) if name == case]
    return page.locator(
        ", ".join(f"#matrix > tbody > :nth-child({at + 1} of :not(.opened)) button" for at in positions)
    )


def opened(page):
    """The case and the backend of the open result."""
    if not page.locator("#detail").count():
        return None
    return page.inner_text("#detail h3").split()[-1], page.inner_text("#detail h3 + p b")


def opened_run(page):
    return page.inner_text("#detail h3 + p").partition(" in the run ")[2]


def counts(page):
    shown = "buttons => buttons.map(button => [button.value, Number(button.querySelector('b').innerText)])"
    return {outcome: count for outcome, count in page.locator("#outcomes button").evaluate_all(shown) if count}


def fits_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def has_focus(locator):
    return locator.evaluate("element => element === document.activeElement")


def axis(figure, name):
    """The labels of the ticks of the "x" or the "y" axis, and then its name."""
    return figure.locator(f".{name}-axis text").all_text_contents()


def is_legible(figure):
    """Whether every text of a picture is inside it, clear of the others, and at least 10 pixels tall."""
    return figure.evaluate(
        """figure => {
            const frame = figure.querySelector("svg").getBoundingClientRect();
            const boxes = [...figure.querySelectorAll("text:not(:empty)")].map(text => text.getBoundingClientRect());
            const overlap = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
                && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2;
            return boxes.every((box, at) => box.height >= 10 && !boxes.slice(0, at).some(other => overlap(box, other))
                && box.left >= frame.left - 1 && box.right <= frame.right + 1
                && box.top >= frame.top - 1 && box.bottom <= frame.bottom + 1);
        }"""
    )
