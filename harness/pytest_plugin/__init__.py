"""The pytest plugin's hooks. Every pytest run loads this, so the rest is imported only when a case is met."""

from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from gradconform.core.errors import UsageError
from gradconform.planning.discovery import cases_in

if TYPE_CHECKING:
    from gradconform.pytest_plugin.items import Context

CONTEXT = pytest.StashKey["Context"]()
DECLARED = pytest.StashKey[dict[str, Any]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the options, which mirror those of `gradconform run`."""
    option = parser.getgroup("gradconform").addoption
    option("--gradconform-backend", action="append", metavar="NAME", help="run cases on this backend; repeatable")
    option("--gradconform-suite", action="append", metavar="NAME", help="collect this built-in suite too; repeatable")
    option("--gradconform-seed", type=int, metavar="N", help="the seed of every case")
    option("--gradconform-examples", type=int, metavar="N", help="also search N other inputs of every case")
    option("--gradconform-expect", metavar="FILE", help="a TOML file of known failures")
    option("--gradconform-strict", action="store_true", default=None, help="fail an inconclusive case")
    option("--gradconform-json", metavar="FILE", help="write the run file that `gradconform report` reads")


def pytest_configure(config: pytest.Config) -> None:
    """Register the marker."""
    config.addinivalue_line("markers", "gradconform: a gradient case on one backend")


def pytest_sessionstart(session: pytest.Session) -> None:
    """Refuse a wrong option before any test runs."""
    if any(value for name, value in vars(session.config.option).items() if name.startswith("gradconform_")):
        _context(session.config)


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, name: str) -> list[pytest.Item] | None:
    """Collect each case at the top level of a test file, under any name, as one test for each backend."""
    if not isinstance(collector, pytest.Module):
        return None
    if DECLARED not in collector.stash:
        collector.stash[DECLARED] = cases_in(vars(collector.obj))
    cases = collector.stash[DECLARED].get(name)
    return _context(collector.config).items_in_module(collector, name, cases) if cases else None


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> Generator[None, Any, Any]:
    """Add the built-in suites that were asked for, before -k and -m choose among the tests."""
    for suite in dict.fromkeys(session.config.getoption("gradconform_suite") or ()):
        items.extend(session.genitems(_context(session.config).suite_collector(session, suite)))
    return (yield)


def _context(config: pytest.Config) -> "Context":
    if CONTEXT not in config.stash:
        from gradconform.pytest_plugin.items import Context
        from gradconform.pytest_plugin.record import Recorder

        try:
            config.stash[CONTEXT] = context = Context(config)
            if not hasattr(config, "workerinput"):  # under xdist, only the controller writes
                path = config.getoption("gradconform_json")
                config.pluginmanager.register(Recorder(context, Path(path).absolute() if path else None))
        except UsageError as error:
            raise pytest.UsageError(f"gradconform: {error}") from error
        config.pluginmanager.register(context)
    return config.stash[CONTEXT]
