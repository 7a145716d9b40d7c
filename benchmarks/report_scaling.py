"""Shows that reports take time in proportion to a run's size, and that a page of 50,000 results stays quick.

Run as `python benchmarks/report_scaling.py`. The page is timed if Chromium is on PATH and playwright is installed.
Exits 1 if a format's cost per result grows with the run.
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from gradconform import Finding, Result
from gradconform.cli.outputs import FORMATS
from gradconform.reports.journal import Journal
from gradconform.reports.merge import merge
from gradconform.reports.output import Output
from gradconform.reports.run import Record, Run
from gradconform.reports.runfile import KIND, read_run

SMALL, LARGE = 5_000, 50_000
MAX_GROWTH = 2.0  # of the cost per result; linear is 1, and quadratic would be 10
BACKENDS = ("torch", "torch-func", "jax", "jax-jit", "autograd")
FAILING_EVERY = 11  # results; several times the rate of a real sweep
FINDING = Finding(
    kind="wrong-gradient",
    message="Reverse mode and finite differences disagree.",
    argument="x",
    index=(1,),
    observed=1.0,
    expected=2.0,
    bound=1e-10,
    curve=tuple((2.0**-power, 1 + 4.0**-power) for power in range(30)),
)


def made_up_run(size: int) -> Run:
    """A run in the shape of an operator sweep."""
    records = []
    for number in range(size):
        case, backend = f"ops/operator{number // 100}/variant{number // 5 % 20}", BACKENDS[number % 5]
        failing = number % FAILING_EVERY == 0
        result = Result(
            status="fail" if failing else "pass",
            findings=(FINDING,) * failing,
            checked=("value", "history", "reverse", "forward", "second-order"),
            case=case,
            backend=backend,
            role="conformance",
            replay=f"gradconform run --suite ops -k {case} --backend {backend} --seed 0",
        )
        records.append(Record.of(result))
    return Run(records=tuple(records))


def seconds(action: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    """How long one call takes."""
    start = clock()
    action()
    return clock() - start


def save_one_by_one(run: Run, path: Path) -> None:
    """Save the results as `gradconform run` does."""
    journal = Journal(Output(path, KIND), Run(unfinished=len(run.records)))
    for done, record in enumerate(run.records, 1):
        journal.add(record, len(run.records) - done, run.environment)


def time_formats(size: int, folder: Path) -> dict[str, float]:
    """The processor time of writing each format, of saving as a run goes, and of reading and merging the run file."""
    run = made_up_run(size)
    times = {
        name: seconds(lambda name=name, format=format: (folder / name).write_text(format.render([run]), "utf-8"))
        for name, format in FORMATS.items()
    }
    times["one by one"] = seconds(lambda: save_one_by_one(run, folder / "journal"))
    return times | {"read, merge": seconds(lambda: merge([read_run(folder / "json"), run]))}


def time_page(path: Path, chromium: str) -> dict[str, float]:
    """The wall time of what a reader does, each up to the point at which its effect is on the page."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        steps = {
            "load": (partial(page.goto, path.as_uri()), "#detail svg"),
            "next page": (partial(page.click, "header .pager :text('Next')"), "#shown:has-text('201 to 400')"),
            "filter by name": (partial(page.fill, "#search", "operator499/"), "#shown:has-text('of 20')"),
            "open a result": (partial(page.click, "#matrix button.gc-badge"), "#detail h3:has-text('operator499/')"),
        }
        return {
            name: seconds(action, time.perf_counter)
            + seconds(partial(page.wait_for_selector, effect), time.perf_counter)
            for name, (action, effect) in steps.items()
        }


def main() -> int:
    """Print the figures."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        time_formats(len(BACKENDS), folder)  # imports pandas and jinja2
        small, large = time_formats(SMALL, folder), time_formats(LARGE, folder)
        growth = {step: large[step] / small[step] * SMALL / LARGE for step in large}
        print(f"{'results':<14}{SMALL:>9,}{LARGE:>9,}  growth per result")
        for step in large:
            print(f"{step:<14}{small[step]:>7.2f} s{large[step]:>7.2f} s  {growth[step]:.2f}")
        page = (folder / "html").rename(folder / "report.html")
        print(f"\npage of {LARGE:,} results: {page.stat().st_size / 1e6:.0f} MB")
        if (chromium := shutil.which("chromium")) and find_spec("playwright"):
            for step, took in time_page(page, chromium).items():
                print(f"{step:<14}{took:>7.2f} s")
    return int(max(growth.values()) > MAX_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
