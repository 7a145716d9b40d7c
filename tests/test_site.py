"""The site's search finds flags and functions as people type them. `tox -e docs` runs this."""

import functools
import re
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from report_page import browser, playwright  # noqa: F401 (a fixture)

import gradconform

build = pytest.importorskip("mkdocs.commands.build").build
load_config = pytest.importorskip("mkdocs.config").load_config

ROOT = Path(__file__).parents[1]
FLAGS = sorted(set(re.findall(r"--[a-z][\w-]+", (ROOT / "docs" / "command-line.md").read_text("utf-8"))))
QUERIES = {
    **dict.fromkeys(FLAGS, "command-line"),
    **dict.fromkeys((f"{name}()" for name in gradconform.__all__), "api"),
    "gradconform.check_step": "training-steps",
    "allow_detach=True": "custom-rule",
    "gradconform run --update-exp": "ci",
    "-x": "command-line",
    "cache-leak": "checking",
    "step size": "method",
    "ldexp": "catalogue",
}


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("site")
    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(folder)))
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        yield page
        server.shutdown()


def search(page, query):
    """The links of the results."""
    box, links = page.get_by_role("textbox", name="Search"), page.locator(".md-search-result__link")
    box.clear()
    box.press("End")
    playwright.expect(links).to_have_count(0)
    page.keyboard.insert_text(query)
    box.press("End")
    return links


@pytest.mark.parametrize(("query", "name"), QUERIES.items())
def test_a_search_finds_the_page(site, query, name):
    playwright.expect(search(site, query).and_(site.locator(f"[href*='{name}.html']"))).not_to_have_count(0)


def test_an_unknown_flag_finds_nothing(site):
    search(site, "--gradconform-nonsense")
    playwright.expect(site.locator(".md-search-result__meta")).to_have_text("No matching documents")
