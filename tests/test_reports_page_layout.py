"""The HTML report in headless Chromium: how its tables and pictures lie in a laptop's window and a phone's."""

from dataclasses import replace

import pytest
import report_page
from front_doors import result, run_of
from report_page import HEIGHT, LAPTOP, LONG, PHONE, axis, cell, fits_window, is_legible, opened, opened_run, playwright

from gradconform import Finding

browser, show = report_page.browser, report_page.show

BACKENDS = ("autograd", "autograd-tape", "jax", "jax-jit", "torch", "torch-compile", "torch-func", "torch-trace")
NAME = "model/" + "long_name_" * 8
COUNT_LINES = """cells => cells.map(cell => {
    const text = document.createRange();
    text.selectNodeContents(cell);
    return new Set([...text.getClientRects()].map(line => line.top)).size;
})"""


def run_on(backends, **fields):
    """The case with the long name fails on the last backend."""
    passes = [result(case, backend=backend) for case in (NAME, "m/other") for backend in backends[:-1]]
    return run_of(*passes, result(NAME, "wrong-second-order", backends[-1]), **fields)


def with_map(shape):
    finding = Finding(kind="wrong-gradient", message="Some rows differ.", shape=shape, error_map=((0, 0), (50, 200)))
    return replace(result("m/twin", "wrong-gradient"), findings=(finding,))


@pytest.mark.parametrize("backends", [BACKENDS[:1], BACKENDS])
def test_on_a_laptop_runs_stand_side_by_side_and_a_result_names_its_own(show, backends):
    page = show(run_on(backends, name="torch-2.12"), run_on(backends, name="torch-2.13"))
    boxes = [button.bounding_box() for button in cell(page, NAME).all()]
    headings = [heading.bounding_box() for heading in page.locator("#matrix thead small").all()]
    assert len({round(box["y"] + box["height"] / 2) for box in boxes}) == 1
    assert [box["x"] for box in boxes] == pytest.approx([heading["x"] for heading in headings], abs=1)
    assert boxes[-1]["x"] + boxes[-1]["width"] <= page.locator("#detail").bounding_box()["x"]
    assert all(text in page.inner_text("#matrix").partition("On ")[0] for text in ("torch-2.13", "wrong-second-order"))
    for position, name in ((-1, "torch-2.13"), (-2, "torch-2.12")):
        cell(page, NAME).nth(position).click()
        assert (opened(page), opened_run(page)) == ((NAME, backends[-1]), name)


@pytest.mark.parametrize("width", [320, 390])
def test_each_name_stays_with_its_results_where_the_columns_do_not_fit(show, width):
    page = show(run_on(BACKENDS), width=width)
    assert fits_window(page)
    heading = page.get_by_role("rowheader", name=NAME).bounding_box()
    for backend, button in zip(BACKENDS, cell(page, NAME).all(), strict=True):
        box = button.bounding_box()
        assert button.locator("xpath=ancestor::td").inner_text().split()[0] == backend
        assert box["x"] + box["width"] <= heading["x"] + heading["width"]
        assert 0 < box["y"] - heading["y"] < 300
    page.set_viewport_size({"width": 2200, "height": HEIGHT})
    playwright.expect(page.get_by_role("columnheader")).to_have_text(["Case", *BACKENDS])


def test_on_a_phone_tables_keep_their_numbers_whole_and_their_runs_together(show):
    ties = [result("m/tie", "inconclusive", name, at_kinks={"x[0]": at / 7}) for at, name in enumerate(BACKENDS)]
    runs = [run_of(*ties, name=f"nightly-{n}", packages={"torch": f"2.14.0.dev2026010{n}+cu128"}) for n in range(3)]
    page = show(*runs, width=PHONE)
    for part in ("#versions", "#kinks"):
        page.click(f"{part} summary")
        table = page.locator(f"{part} table").first
        assert set(table.locator("tr > :not(:first-child)").evaluate_all(COUNT_LINES)) == {1}
        assert table.evaluate("table => (table.scrollLeft = 1e4, table.scrollLeft)") > 0
    assert fits_window(page)
    tops = [button.bounding_box()["y"] for button in cell(page, "m/tie").all()]
    assert tops[0::3] == tops[1::3] == tops[2::3]


@pytest.mark.parametrize("width", [320, 390])
def test_on_a_phone_the_open_result_has_the_screen(show, width):
    resolution = {f"{'encoder.layers.' * 4}{n}.weight": 1e-5 for n in range(9)}
    twin = replace(with_map((4, 2)), replay="gradconform run " + "x" * 90, resolution=resolution)
    page = show(run_of(twin, *LONG.records), width=width)
    assert opened(page) is None
    cell(page, "m/twin").click()
    header, detail = (page.locator(part).bounding_box() for part in ("header", "#detail"))
    assert header["y"] < -200
    assert (detail["width"], detail["y"] < 130, detail["height"] > HEIGHT) == (width, True, True)
    assert page.locator("#detail svg").bounding_box()["width"] > 0.9 * width
    assert page.evaluate("['scrollWidth', 'scrollHeight'].map(size => detail[size])") == pytest.approx(
        [width, detail["height"]], abs=2
    )
    assert fits_window(page)
    page.click("#close")
    assert opened(page) is None


def test_the_open_result_stays_in_sight_when_a_phone_or_a_tablet_is_turned(show):
    page = show(run_of(*(result(f"{NAME}{number}", "wrong-gradient") for number in range(150))), width=PHONE)
    cell(page, f"{NAME}100").click()
    for width, height in ((HEIGHT, PHONE), (PHONE, HEIGHT), (1180, 820), (820, 1180)):
        page.set_viewport_size({"width": width, "height": height})
        page.evaluate("new Promise(drawn => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
        playwright.expect(page.locator("#detail h3")).to_be_in_viewport()
    assert opened(page) == (f"{NAME}100", "torch")


@pytest.mark.parametrize(
    ("shape", "across", "down"),
    [
        ((70, 48), "0 10 20 30 40 column (axis 1)", "0 10 20 30 40 50 60 row (axis 0)"),
        ((2, 35, 3), "0 1 2 column (axis 2)", "0,0 0,10 0,20 1,0 1,10 1,20 index on axes 0 to 1"),
        ((1, 1_400_000), "0 500000 1000000 column (axis 1)", "0 row (axis 0)"),
        ((5,), "0 1 2 3 4 entry", ""),
    ],
)
def test_an_error_map_has_ticks_named_axes_and_a_unit(show, shape, across, down):
    page = show(run_of(with_map(shape)), address="#case=m/twin&on=torch", width=PHONE)
    figure = page.locator("#detail figure")
    assert [" ".join(axis(figure, name)) for name in "xy"] == [across, down]
    assert "multiples of the expected rounding" in figure.locator(".key").text_content()
    assert is_legible(figure)


def test_a_block_of_an_error_map_starts_at_the_tick_of_its_first_row(show):
    page = show(run_of(with_map((81, 2))), width=LAPTOP)
    block, tick = (
        page.locator(f"#detail {part}").first.bounding_box() for part in (".shade", ".y-axis :text-is('40')")
    )
    assert block["y"] == pytest.approx(tick["y"] + tick["height"] / 2, abs=3)
