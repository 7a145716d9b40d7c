"""The HTML report in headless Chromium: its filters, its address and its keys."""

from dataclasses import replace
from urllib.parse import urlencode

import pytest
import report_page
from front_doors import HOSTILE, hostile_result, result, run_of
from report_page import LONG, SAMPLE, cases, cell, counts, has_focus, opened, opened_run, playwright

from gradconform.reports.text import one_line

browser, show = report_page.browser, report_page.show

OLD = run_of(result("m/a"), result("m/b"), name="old")
NEW = run_of(result("m/a"), result("m/b", "wrong-gradient"), result("m/a", backend="jax"), name="new")
NEXT = run_of(result("m/a"), result("m/b"), name="next #3")


def state(page):
    """Everything that the address must bring back."""
    boxes = [page.input_value(box) for box in ("#search", "#backend", "#kind")]
    pressed = page.locator("#outcomes [aria-pressed=true]").all_inner_texts()
    return boxes, pressed, counts(page), cases(page), opened(page)


def address_of(page):
    return "#" + page.url.partition("#")[2]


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


def test_only_where_runs_differ(show):
    errors = [result("m/other-error", "error", reason=reason) for reason in ("KeyError: x", "ValueError: x")]
    old = run_of(result("m/same"), result("m/changed"), errors[0], name="old")
    page = show(old, run_of(result("m/same"), result("m/changed", "error"), errors[1], name="new"))
    page.check("#differing")
    assert (cases(page), counts(page)) == (["m/changed", "m/other-error"], {"error": 3, "pass": 1})
    cell(page, "m/changed").first.click()
    page.reload()
    assert (page.is_checked("#differing"), page.inner_text("#detail .gc-badge")) == (True, "✓ pass")


@pytest.mark.parametrize("runs", [(OLD, NEW), (NEW, OLD, NEXT)])
def test_a_backend_that_only_one_run_has_is_a_difference(show, runs):
    page = show(*runs)
    page.check("#differing")
    page.select_option("#backend", "jax")
    assert (cases(page), counts(page)) == (["m/a"], {"pass": 1})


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
    show(LONG, address=address_of(page))
    assert opened(page) == ("m/case333", "torch")
    assert 0 <= cell(page, "m/case333").bounding_box()["y"] < 700


def test_a_link_opens_its_result_in_a_report_of_other_runs(show):
    page = show(OLD)
    cell(page, "m/b").click()
    from_one = address_of(page)
    show(NEW, OLD, address=from_one)
    assert (opened(page), opened_run(page), page.is_hidden("#missing")) == (("m/b", "torch"), "old", True)
    show(OLD, NEW, NEXT)
    cell(page, "m/b").last.click()
    from_three = address_of(page)
    show(NEXT, OLD, address=from_three)
    assert (opened(page), opened_run(page)) == (("m/b", "torch"), "next #3")
    show(OLD, address=from_three)
    assert (opened(page), "next #3" in page.inner_text("#missing")) == (("m/b", "torch"), True)


def test_a_link_without_a_run_opens_the_most_urgent_result(show):
    page = show(OLD, NEW, NEXT, address="#case=m/b&on=torch")
    assert (opened(page), opened_run(page), page.is_hidden("#missing")) == (("m/b", "torch"), "new", True)


def test_the_filters_of_a_link_do_not_hide_its_result(show):
    page = show(NEW, address="#case=m/a&on=torch&run=new&outcome=fail&differing=true")
    assert (opened(page), page.is_disabled("#clear")) == (("m/a", "torch"), True)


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


def test_clearing_a_report_without_results_does_no_harm(show):
    page = show(run_of())
    page.fill("#search", "torch")
    page.click("#clear")
    assert (page.input_value("#search"), page.inner_text("#shown")) == ("", "The report has no results")
    assert has_focus(page.locator("#shown"))


def test_search_matches_whatever_a_result_is_known_by(show):
    failure = result("m/a", "zeroed-gradient")
    failure = replace(failure, findings=(replace(failure.findings[0], argument='params["w"]', index=(3, 14)),))
    in_file = replace(run_of(result("m/c", resolution={"head.bias": 1e-6})).records[0], path="checks/layers.py")
    monday = run_of(failure, result("m/b", "error", "jax", reason="ValueError: no"), in_file, name="monday")
    page = show(monday, run_of(result("m/a", backend="jax"), name="tuesday"))
    failed = (["m/a"], {"fail": 1})
    expected = {
        "torch": (["m/a", "m/c"], {"fail": 1, "pass": 1}),
        "JAX pass": (["m/a"], {"pass": 1}),
        "Tuesday": (["m/a"], {"pass": 1}),
        "tuesday torch": ([], {}),
        "valueerror": (["m/b"], {"error": 1}),
        **dict.fromkeys(["layers.py", "head.bias"], (["m/c"], {"pass": 1})),
        **dict.fromkeys(["Fail", "zeroed", "slopes differ", "model.py:41"], failed),
        **dict.fromkeys(['params["w"][3, 14]', "params['w'][3,14]"], failed),
    }
    for text, found in expected.items():
        page.fill("#search", text)
        assert (cases(page), counts(page)) == found, text


def test_escape_closes_the_result_wherever_the_focus_is(show):
    page = show(SAMPLE, address="#search=model")
    for control in ("#search", "#backend", "#outcomes button", "#legend summary", "#copy", None):
        cell(page, "model/growth").click()
        if control:
            page.focus(control)
        else:
            page.evaluate("document.activeElement.blur()")
        page.keyboard.press("Escape")
        assert (opened(page), page.input_value("#search")) == (None, "model"), control
        assert has_focus(cell(page, "model/growth") if control in ("#copy", None) else page.locator(control).first)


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
