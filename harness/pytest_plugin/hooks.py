"""The plugin's hooks. The rest of it is imported only when a case is met or an option is given."""

import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Any

import pytest

from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import UsageError
from gradconform.reports import annotations
from gradconform.run.declared.finding import Declared, declared_in
from gradconform.run.declared.marks import unwrap_marks
from gradconform.run.declared.recording import recording
from gradconform.run.raised import result_behind

if TYPE_CHECKING:
    from gradconform.pytest_plugin.context import Context
    from gradconform.pytest_plugin.record import Recorder
    from gradconform.pytest_plugin.upgrade import Upgrade

RECORDER: "pytest.StashKey[Recorder]" = pytest.StashKey()
CONTEXT = pytest.StashKey["Context"]()
UPGRADE = pytest.StashKey["Upgrade"]()
DECLARED = pytest.StashKey[dict[tuple[str, ...], list[Declared]]]()  # by each start of their paths


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the options, which mirror those of `gradconform run`."""
    option = parser.getgroup("gradconform").addoption
    option("--gradconform-backend", action="append", metavar="NAME", help="run cases on this backend. Can be repeated.")
    option(
        "--gradconform-suite", action="append", metavar="NAME", help="collect this built-in suite too. Can be repeated."
    )
    option("--gradconform-seed", type=int, metavar="N", help="seed every random choice with N (default: 0)")
    option(
        "--gradconform-examples",
        type=int,
        metavar="N",
        help="also try N other inputs and N call sequences for every case",
    )
    option("--gradconform-expect", metavar="FILE", help="accept the known failures that this TOML file lists")
    option(
        "--gradconform-strict",
        action="store_true",
        default=None,
        help="fail an inconclusive case instead of skipping it",
    )
    option("--gradconform-json", metavar="FILE", help="save the results for `gradconform report` to read")
    option(
        "--gradconform-upgrade",
        action="store_true",
        help="let gradconform decide whether the tests' gradcheck and check_grads calls pass",
    )
    option(
        "--gradconform-upgrade-report-only",
        action="store_true",
        help="report gradconform's verdict on those calls, but let the original checkers decide",
    )
    option(
        "--gradconform-sweep",
        action="append",
        metavar="PACKAGE",
        help="record the tests' calls to this package, and then check its functions' derivatives. Can be repeated.",
    )
    option("--gradconform-jobs", type=int, metavar="N", help="check a sweep in N processes (default: one per core)")
    option(
        "--gradconform-timeout", type=float, metavar="SECONDS", help="the time for one input of a sweep (default: 60)"
    )
    option(
        "--gradconform-reproducers",
        metavar="DIR",
        help="write a script for each failure of a sweep here (default: gradconform-reproducers)",
    )
    option(
        "--gradconform-update-expect",
        action="store_true",
        help="bring the file of known failures into line with a sweep",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Replace the frameworks' checkers before any conftest.py can import them, or fail and leave a green run file."""
    options = early_config.known_args_namespace
    if getattr(options, "gradconform_json", None) and not os.environ.get("PYTEST_XDIST_WORKER"):
        from gradconform.pytest_plugin.destination import destination
        from gradconform.reports.journal import mark_as_running

        with _as_pytests_error():
            mark_as_running(destination(options))
    if _upgrades(options):
        _upgrade(early_config, options)


def pytest_configure(config: pytest.Config) -> None:
    """Register the marker."""
    config.addinivalue_line("markers", "gradconform: a gradient case on one backend")


def pytest_sessionstart(session: pytest.Session) -> None:
    """Refuse a wrong option before any test runs."""
    config = session.config
    options = (value for name, value in vars(config.option).items() if name.startswith("gradconform_"))
    if any(value is not None and value is not False for value in options):
        _context(config)
    if _upgrades(config.option):
        _watch_checkers(config)
    if config.option.gradconform_sweep:
        from gradconform.pytest_plugin import sweep

        with _as_pytests_error():
            sweep.start(config, _context(config), config.stash.get(RECORDER, None))


@pytest.hookimpl(wrapper=True)
def pytest_collection() -> Generator[None, Any, Any]:
    """Note the cases that the test files declare."""
    with recording():
        return (yield)


@pytest.hookimpl(specname="pytest_pycollect_makeitem", tryfirst=True)
def pytest_keep_case_from_others(obj: Any) -> list[pytest.Item] | None:
    """Given a case whose name starts with `test`, pytest would warn that it is not a function."""
    return [] if issubclass(type(unwrap_marks(obj)[0]), Case) else None


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem(
    collector: pytest.Module | pytest.Class, name: str, obj: Any
) -> Generator[None, Any, Any]:
    """Collect the cases that a name holds, unless they are in a class that pytest will look into."""
    made = yield
    module = collector.getparent(pytest.Module)
    if module is None or _is_test_class(made) or "gradconform_stand_in" in _attributes(obj):
        return made
    if DECLARED not in module.stash:
        module.stash[DECLARED] = {}
        for one in declared_in(vars(module.obj)):
            for length in range(1, len(one.classes) + 2):
                module.stash[DECLARED].setdefault(one.path[:length], []).append(one)
    path = (*(node.name for node in collector.listchain() if isinstance(node, pytest.Class)), name)
    if not (held := module.stash[DECLARED].get(path)):
        return made
    from gradconform.pytest_plugin.functions import collect

    items = [item for one in held for item in collect(collector, one, _context(collector.config))]
    return [*(made if isinstance(made, list | tuple) else [made] if made else []), *items]


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> Generator[None, Any, Any]:
    """Add the built-in suites that were asked for, before -k and -m choose among the tests."""
    for suite in dict.fromkeys(session.config.getoption("gradconform_suite") or ()):
        from gradconform.pytest_plugin.suites import SuiteCollector

        context = _context(session.config)
        items.extend(session.genitems(SuiteCollector.from_parent(session, name=suite, nodeid=suite, context=context)))
    return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    """In GitHub Actions, put annotations on the report of a failed case or `assert_gradients`, for xdist to carry."""
    report = yield
    if report.failed and call.excinfo and annotations.are_wanted():
        result = result_behind(call.excinfo.value)
        if result is not None:
            report.gradconform_annotations = annotations.annotations([(result, os.fspath(item.path))])
    return report


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """Print those annotations."""
    reports = [report for key in ("failed", "error") for report in terminalreporter.stats.get(key, ())]
    commands = [command for report in reports for command in getattr(report, "gradconform_annotations", ())]
    for command in list(dict.fromkeys(commands))[: annotations.MOST]:
        terminalreporter.write_line(command)


def _upgrades(options: Any) -> bool:
    return any(getattr(options, name, False) for name in ("gradconform_upgrade", "gradconform_upgrade_report_only"))


def _upgrade(config: pytest.Config, options: Any) -> "Upgrade":
    if UPGRADE not in config.stash:
        from gradconform.compat.decision import watchers
        from gradconform.compat.patching import replace_checkers
        from gradconform.pytest_plugin.upgrade import Upgrade

        config.stash[UPGRADE] = upgrade = Upgrade(options)
        config.add_cleanup(replace_checkers())
        watchers.append(upgrade)
        config.add_cleanup(partial(watchers.remove, upgrade))
    return config.stash[UPGRADE]


def _watch_checkers(config: pytest.Config) -> None:
    from gradconform.pytest_plugin.upgrade import Summary

    upgrade = _upgrade(config, config.option)  # It is new if a conftest.py has loaded this plugin.
    upgrade.start(_context(config))
    config.pluginmanager.register(upgrade)
    if RECORDER in config.stash:
        config.pluginmanager.register(Summary(config.stash[RECORDER].keep))


def _is_test_class(made: Any) -> bool:
    """Whether pytest will offer this collector's attributes to the plugins. It does not for unittest's classes."""
    if type(made) is not pytest.Class:
        return False
    cls = made.obj
    return getattr(cls, "__test__", True) and cls.__init__ is object.__init__ and cls.__new__ is object.__new__


def _attributes(obj: Any) -> dict[str, Any]:
    return vars(obj) if type(obj) is FunctionType else {}


def _context(config: pytest.Config) -> "Context":
    if CONTEXT not in config.stash:
        from gradconform.pytest_plugin import record
        from gradconform.pytest_plugin.context import Context

        with _as_pytests_error():
            config.stash[CONTEXT] = context = Context(config)
            if not hasattr(config, "workerinput"):  # under xdist, only the controller writes
                config.stash[RECORDER] = record.Recorder(config, context)
                config.pluginmanager.register(config.stash[RECORDER])
        config.pluginmanager.register(context)
    return config.stash[CONTEXT]


@contextmanager
def _as_pytests_error() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise pytest.UsageError(f"gradconform: {error}") from error
