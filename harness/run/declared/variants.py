"""Asking pytest itself what `parametrize` marks come to, so that a case has the same ids with and without it."""

import inspect
import os
from collections.abc import Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any
from unittest import mock

import pytest

from gradconform.core.contract.errors import UsageError, summarise
from gradconform.run.declared.marks import Mark, Variant, indirect_names, marks_in, parametrized_names

# pytest reads the project's settings, but loads none of its code, runs nothing and leaves the process alone.
UNUSED_PLUGINS = (
    *("cacheprovider", "capture", "faulthandler", "logging", "subtests", "terminal", "threadexception"),
    *("unraisableexception", "warnings"),
)
SETTINGS = ("addopts=", "minversion=", "required_plugins=", "strict_config=false")
ARGUMENTS = (
    *("--collect-only", "--noconftest", "--assert=plain"),
    *(f"-pno:{name}" for name in UNUSED_PLUGINS),
    *(f"--override-ini={setting}" for setting in SETTINGS),
)
ENVIRONMENT = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": ""}


def ask_pytest(file: str, cases: Sequence[Sequence[Mark]]) -> tuple[list[list[Variant]], bool]:
    """The variants of each case, given its marks, and whether the file's project makes `xfail` strict."""
    asker = _Asker(cases)
    with mock.patch.dict(os.environ, ENVIRONMENT):
        code = pytest.main([*ARGUMENTS, os.path.dirname(os.path.abspath(file))], plugins=[asker])
    if asker.problem or len(asker.variants) < len(cases):
        raise UsageError(asker.problem or f"pytest cannot read its marks, and ends with exit code {int(code)}")
    return asker.variants, asker.is_strict


class _Asker:
    """A plugin that collects one made-up test for each case, in place of any file."""

    def __init__(self, cases: Sequence[Sequence[Mark]]) -> None:
        self._cases = cases
        self.variants: list[list[Variant]] = []
        self.is_strict, self.problem = False, ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        self.is_strict = _is_xfail_strict(session.config)
        module = pytest.Module.from_parent(session, path=session.config.rootpath / "test_cases.py")
        module.obj = ModuleType("test_cases")
        try:
            self.variants = [_variants(module, marks) for marks in self._cases]
        except (Exception, pytest.fail.Exception) as error:  # noqa: BLE001  # pytest's word on the user's marks
            self.problem = f"parametrize: {' '.join(str(error).split()) or summarise(error)}"
        return True


def _variants(module: pytest.Module, marks: Sequence[Mark]) -> list[Variant]:
    if not (names := parametrized_names(marks)):
        return [Variant()]

    def test(**values: Any) -> None:
        """Never called."""

    vars(test).update(
        __signature__=inspect.Signature([inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]),
        __test__=True,
        pytestmark=[pytest.mark.parametrize(*one.args, **one.kwargs) for one in marks if one.name == "parametrize"],
    )
    module.obj.case = test
    direct = names - indirect_names(marks)
    return [
        Variant(
            item.callspec.id,
            {name: value for name, value in item.callspec.params.items() if name in direct},
            tuple(marks_in(item.callspec.marks)),
        )
        for item in module.ihook.pytest_pycollect_makeitem(collector=module, name="case", obj=test)
    ]


def _is_xfail_strict(config: pytest.Config) -> bool:
    """Since pytest 9, the setting defaults to the general `strict`."""
    is_strict = config.getini("xfail_strict")
    with suppress(ValueError):
        is_strict = config.getini("strict") if is_strict is None else is_strict
    return bool(is_strict)
