"""What a sweep costs: the time that recording adds to a suite, and the time that checking takes for each function.

    python benchmarks/sweeping.py [PACKAGE PYTEST_ARGUMENT ...]

The default is entmax and its own tests. All times are processor times on one core. Exits 1 if a target is missed.
pytest runs in an empty folder, away from this project's settings, so name the tests with --pyargs or by absolute paths.
"""

import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil
import pytest
from targets import Row, report, use_one_core

from gradconform.pytest_plugin.sweep import DEFAULT_TIMEOUT
from gradconform.pytest_plugin.sweep_recording import Recording
from gradconform.sweep.archive import Archive
from gradconform.sweep.checking.inside import Job
from gradconform.sweep.running import check_all

REPEATS = 2


def run_tests(package: str, arguments: Sequence[str], archive: Archive | None) -> float:
    """The time of a whole process, with its imports."""

    class Starter:
        def pytest_sessionstart(self, session: pytest.Session) -> None:
            if archive:
                session.config.pluginmanager.register(Recording([package], archive))

    code = pytest.main(["-qq", "--no-summary", "-p", "no:cacheprovider", *arguments], [Starter()])
    assert code in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED), code
    return time.process_time()


def in_new_process(*arguments: object) -> float:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(run_tests, arguments)


def check_times(package: str, archive: Archive) -> Iterator[float]:
    jobs, before = [Job((package,), archive.census().import_path, archive, name, 0) for name in archive.names()], 0.0
    for _ in check_all(jobs, 1, DEFAULT_TIMEOUT):
        everyone = [psutil.Process(), *psutil.Process().children()]
        total = sum(sum(process.cpu_times()[:4]) for process in everyone)
        yield from [total - before] * bool(before)  # The first has paid for the imports.
        before = total


def rows(package: str, arguments: Sequence[str]) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        archives = [Archive(Path(tempfile.mkdtemp(dir=folder))) for _ in range(REPEATS)]
        times = [[in_new_process(package, arguments, one) for one in (None, archive)] for archive in archives]
        plain, recorded = map(min, zip(*times, strict=True))
        yield Row(f"the tests with recording, over their {plain:.1f} s without", recorded / plain, 1.2)
        seconds = list(check_times(package, archives[0]))
        is_torch = all(archives[0].calls(name)[0].backend == "torch" for name in archives[0].names())
        yield Row(
            f"seconds for the median of {len(seconds)} functions", statistics.median(seconds), 5 if is_torch else None
        )
        yield Row("seconds for the slowest", max(seconds))


if __name__ == "__main__":
    use_one_core()
    package, *arguments = sys.argv[1:] or ["entmax", "--pyargs", "entmax"]
    sys.exit(report("sweep", rows(package, arguments)))
