"""The HTML report, in headless Chromium."""

import shutil
from dataclasses import replace
from urllib.parse import urlencode

import pytest
from front_doors import FIXTURES, HOSTILE, hostile_result, result, run_of

from gradconform import Finding
from gradconform.reports import webpage
from gradconform.reports.runfile import read_run
from gradconform.reports.text import one_line

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on PATH")


SAMPLE = read_run(FIXTURES / "run-format-1.json")
LONG = run_of(*(result(f"m/case{number}") for number in range(450)))
BACKENDS = ("autograd", "autograd-tape", "jax", "jax-jit", "torch", "torch-compile", "torch-func", "torch-trace")


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, and fails the test on any script error or any request but that for the page itself."""
    page, path, requests, errors = browser.new_page(), tmp_path / "report.html", [], []
    page.on("request", lambda request: requests.append(request.url.partition("#")[0]))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))

    def open_report(*runs, address="", width=1280):
        path.write_text(webpage.render(runs), encoding="utf-8")
        page.set_viewport_size({"width": width, "height": 700})
        page.goto(path.as_uri() + address)
        return page

    yield open_report
    page.close()
    assert (set(requests), errors) == ({path.as_uri()}, [])


def cases(page):
    return page.locator("#matrix th[scope=row]").all_inner_texts()


def cell(page, case):
    """The buttons of a case's results."""
    return page.locator("#matrix > tbody > tr", has=page.get_by_role("rowheader", name=case, exact=True)).locator(
        "button"
    )


def opened(page):
    """The case and the backend of the open result."""
    if not page.locator("#detail").count():
        return None
    return page.inner_text("#detail h3").split()[-1], page.inner_text("#detail dd").split()[0]


def counts(page):
    buttons = page.locator("#outcomes button").all()
    return {button.get_attribute("value"): n for button in buttons if (n := int(button.locator("b").inner_text()))}


def state(page):
    """Everything that the address must bring back."""
    boxes = [page.input_value(box) for box in ("#search", "#backend", "#kind")]
    pressed = page.locator("#outcomes [aria-pressed=true]").all_inner_texts()
    return boxes, pressed, counts(page), cases(page), opened(page)


def fits_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def has_focus(locator):
    return locator.evaluate("element => element === document.activeElement")


def test_filters(show):
    page = show(SAMPLE)
    everything = cases(page)
    assert (everything[0], everything[-1]) == ("ops/prod/zero", "model/pendulum")
    page.click("#outcomes [value=reproduced]")
    assert cases(page) == ["reference/tape/replayed"]
    page.click("#outcomes [value=reproduced]")
    page.fill("#search", "MODEL.py power")
    assert cases(page) == ["model/power"]
    page.fill("#search", "")
    page.select_option("#kind", "zeroed-gradient")
    assert cases(page) == ["model/growth", "model/decay"]
    page.select_option("#backend", "jax")
    assert page.inner_text("#shown") == "No case matches"
    assert page.locator("#matrix thead th:visible").all_inner_texts() == ["Case", "jax"]


def test_details(show):
    page = show(SAMPLE)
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
    assert (cases(page), counts(page)) == (["m/changed"], {"error": 1, "pass": 1})
    cell(page, "m/changed").first.click()
    page.reload()
    assert (page.is_checked("#differing"), page.inner_text("#detail .gc-badge")) == (True, "✓ pass")


def test_a_long_table_is_paged(show):
    page = show(LONG)
    page.click("header .pager :text('Next')")
    page.click("main .pager :text('Next')")
    assert page.locator("#shown").bounding_box()["y"] >= 0
    page.reload()
    assert (page.inner_text("#shown"), cases(page)[-1]) == ("Cases 401 to 450 of 450", "m/case449")
    assert page.is_disabled("header .pager :text('Next')")


def test_users_text_stays_text(show):
    run = run_of(hostile_result(), packages={HOSTILE: HOSTILE}, warnings=(HOSTILE,), name=HOSTILE)
    page = show(run, replace(run_of(result()), name="other"))
    assert cases(page)[0] == one_line(HOSTILE)
    assert "<script>window.hacked=1</script>" in page.inner_text("#detail")
    assert page.evaluate("[window.hacked, document.scripts.length, document.links.length]") == [None, 3, 0]
    before = state(page)
    page.reload()
    assert state(page) == before


def test_text_from_the_address_stays_text(show):
    markup = "<img src=x onerror=window.hacked=1>"
    names = ("case", "on", "run", "nth", "page", "outcome", "backend", "kind")
    page = show(SAMPLE, address="#" + urlencode(dict.fromkeys(names, markup)))
    assert markup in page.inner_text("#missing")
    assert (len(cases(page)), opened(page)) == (9, None)
    show(SAMPLE, address="#" + urlencode({"search": markup}))
    assert (page.input_value("#search"), page.is_hidden("#missing")) == (markup, True)
    assert page.evaluate("[window.hacked, document.images.length]") == [None, 0]


@pytest.mark.parametrize(
    ("address", "shown"),
    [("#page=99", "401 to 450"), ("#page=-1", "1 to 200"), ("#%E0%&outcome=constructor&differing=1", "1 to 200")],
)
def test_a_damaged_address_still_shows_the_table(show, address, shown):
    assert show(LONG, address=address).inner_text("#shown") == f"Cases {shown} of 450"


def test_the_address_holds_the_result_and_the_filters(show):
    page = show(SAMPLE)
    page.fill("#search", "model d")
    page.select_option("#backend", "torch")
    page.select_option("#kind", "zeroed-gradient")
    page.click("#outcomes [value=fail]")
    page.click("#outcomes [value=expected]")
    cell(page, "model/decay").click()
    before = state(page)
    assert before[-2:] == (["model/growth", "model/decay"], ("model/decay", "torch"))
    page.reload()
    assert state(page) == before


def test_an_address_finds_its_result_on_any_page_of_a_later_report(show):
    page = show(run_of(result("m/case0"), result("m/case333")))
    cell(page, "m/case333").click()
    address = "#" + page.url.partition("#")[2]
    page.goto("about:blank")
    show(LONG, address=address)
    assert opened(page) == ("m/case333", "torch")
    assert 0 <= cell(page, "m/case333").bounding_box()["y"] < 700


def test_the_address_tells_cases_of_one_name_apart(show):
    page = show(run_of(result("m/f", "error", reason="first file"), result("m/f", "error", reason="second file")))
    cell(page, "m/f").last.click()
    page.reload()
    assert "second file" in page.inner_text("#detail")


def test_back_and_forward_retrace_each_step(show):
    page = show(SAMPLE)
    states = [state(page)]
    for step in (
        lambda: page.locator("#search").press_sequentially("model"),
        lambda: page.select_option("#backend", "torch"),
        lambda: cell(page, "model/kink").click(),
        lambda: page.click("#outcomes [value=fail]"),
    ):
        step()
        assert state(page) != states[-1]
        states.append(state(page))
    page.goto("about:blank")
    for earlier in reversed(states):
        page.go_back()
        assert state(page) == earlier
    page.go_forward()
    assert state(page) == states[1]


def test_counts_and_the_open_result_follow_the_filters(show):
    page = show(SAMPLE)
    cell(page, "model/growth").click()
    page.select_option("#backend", "torch")
    assert (counts(page)["fail"], opened(page)) == (1, ("model/growth", "torch"))
    page.select_option("#backend", "jax")
    assert (counts(page), opened(page)) == ({"framework-fault": 1, "unexpected-pass": 1}, None)
    cell(page, "model/decay").click()
    page.click("#outcomes [value=framework-fault]")
    assert (counts(page), opened(page)) == ({"framework-fault": 1, "unexpected-pass": 1}, None)


def test_one_control_clears_the_filters(show):
    page = show(SAMPLE, address="#")
    unfiltered = state(page)
    assert page.is_disabled("#clear")
    show(SAMPLE, address="#search=nothing&backend=jax&kind=stale-value&outcome=pass")
    assert (cases(page), counts(page)) == ([], {})
    page.click("#clear")
    assert state(page) == unfiltered


@pytest.mark.parametrize(
    ("text", "found"),
    [("zeroed", "m/a"), ("slopes differ", "m/a"), ("model.py:41", "m/a"), ("valueerror", "m/b"), ("layers.py", "m/c")],
)
def test_search_matches_kinds_messages_and_files(show, text, found):
    in_file = replace(run_of(result("m/c")).records[0], path="checks/layers.py")
    page = show(run_of(result("m/a", "zeroed-gradient"), result("m/b", "error", reason="ValueError: no"), in_file))
    page.fill("#search", text)
    assert cases(page) == [found]


@pytest.mark.parametrize("width", [320, 390, 1024])
def test_each_name_stays_with_its_results_where_the_columns_do_not_fit(show, width):
    name = "model/" + "long_name_" * 8
    passes = [result(case, backend=backend) for case in (name, "m/other") for backend in BACKENDS[:-1]]
    page = show(run_of(*passes, result(name, "wrong-second-order", BACKENDS[-1])), width=width)
    assert fits_window(page)
    heading = page.get_by_role("rowheader", name=name).bounding_box()
    for backend, button in zip(BACKENDS, cell(page, name).all(), strict=True):
        box = button.bounding_box()
        assert button.inner_text().split()[0] == backend
        assert box["x"] + box["width"] <= heading["x"] + heading["width"]
        assert 0 < box["y"] - heading["y"] < 250
    page.set_viewport_size({"width": 2200, "height": 700})
    playwright.expect(page.get_by_role("columnheader")).to_have_text(["Case", *BACKENDS])


@pytest.mark.parametrize("width", [320, 390])
def test_on_a_phone_the_open_result_has_the_screen(show, width):
    finding = Finding(kind="wrong-gradient", message="Rows 2 to 3 differ.", shape=(4, 2), error_map=((0, 0), (50, 200)))
    twin = replace(result("m/twin", "wrong-gradient"), findings=(finding,), replay="gradconform run " + "x" * 90)
    twin = replace(twin, resolution={f"{'encoder.layers.' * 4}{n}.weight": 1e-5 for n in range(9)})
    page = show(run_of(twin, *LONG.records), width=width)
    assert opened(page) is None
    cell(page, "m/twin").click()
    header, detail = (page.locator(part).bounding_box() for part in ("header", "#detail"))
    assert header["y"] < -200
    assert (detail["width"], detail["y"] < 120, detail["height"] > 700) == (width, True, True)
    assert page.locator("#detail svg").bounding_box()["width"] > 0.9 * width
    assert page.evaluate("['scrollWidth', 'scrollHeight'].map(size => detail[size])") == pytest.approx(
        [width, detail["height"]], abs=2
    )
    assert fits_window(page)
    page.click("#close")
    assert opened(page) is None


def test_the_keyboard_goes_straight_to_an_opened_result_and_back(show):
    page = show(SAMPLE)
    cell(page, "model/growth").press("Enter")
    assert has_focus(page.locator("#detail"))
    for control in ("#close", "#copy"):
        page.keyboard.press("Tab")
        assert has_focus(page.locator(control))
    page.keyboard.press("Escape")
    assert (opened(page), has_focus(cell(page, "model/growth"))) == (None, True)


def test_focus_does_not_look_like_selection(show):
    page = show(run_of(*(result(f"m/{name}") for name in "abc")))
    cell(page, "m/a").press("Tab")
    cell(page, "m/b").focus()
    look = "button => ['outlineStyle', 'backgroundColor'].map(name => getComputedStyle(button)[name])"
    selected, focused, plain = (cell(page, f"m/{name}").evaluate(look) for name in "abc")
    assert (selected[0], focused[0], plain[0]) == ("none", "solid", "none")
    assert selected[1] != focused[1] == plain[1]


@pytest.mark.parametrize("has_clipboard_api", [True, False])
def test_the_replay_command_can_be_copied(show, has_clipboard_api):
    command = f"gradconform run 'a <b>.py' -k m/f --backend torch --seed {int(has_clipboard_api)}"
    page = show(run_of(result("m/f", "error", replay=command)))
    if not has_clipboard_api:
        page.evaluate("delete Navigator.prototype.clipboard")
    page.click("#copy")
    playwright.expect(page.locator("#detail [role=status]")).to_have_text("Copied.")
    page.press("#search", "ControlOrMeta+v")
    assert page.input_value("#search") == command


def test_a_cell_without_a_result_says_so(show):
    page = show(SAMPLE)
    assert page.locator("#matrix tr:has-text('model/growth') td").first.inner_text() == "not run"
    page.click("#legend summary")
    assert "not run The case does not apply" in page.inner_text("#legend")


def test_a_user_s_inconclusive_case_comes_before_known_and_planted_failures(show):
    order = cases(show(run_of(*SAMPLE.records, result("ops/tie", "inconclusive", role="conformance"))))
    assert order[4:8] == ["model/decay", "model/kink", "reference/tape/replayed", "ops/tie"]


def test_checks_of_one_group_are_named_together(show):
    page = show(run_of(result(checked=("value", "history: tiny move", "reverse", "history: nearby input"))))
    assert "value, history (tiny move, nearby input), reverse" in page.inner_text("#detail")


def test_an_empty_run_has_a_page(show):
    assert show(run_of()).inner_text("#shown") == "No case matches"
