"""Importing the cases of one file or one built-in suite. Needs only NumPy and the standard library."""

import hashlib
import importlib
import importlib.util
import inspect
import os
import pkgutil
import sys
import traceback
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import SkipTest

from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import UsageError, summarise
from gradconform.run.declared.builders import runnable
from gradconform.run.declared.finding import SUITES_PACKAGE, declared_in
from gradconform.run.declared.marks import is_from_pytest
from gradconform.run.declared.recording import recording

_import_roots: set[Path] = set()  # the folders that loading has put on sys.path


class SkipsItself(UsageError):
    """A file asks not to be run here, as with `pytest.importorskip`."""


def suite_names() -> list[str]:
    """The names of the built-in suites."""
    package = importlib.import_module(SUITES_PACKAGE)
    return sorted(module.name for module in pkgutil.iter_modules(package.__path__) if module.ispkg)


def suite_module(name: str) -> ModuleType:
    """The package of a built-in suite."""
    if name not in suite_names():
        raise UsageError(f"unknown suite {name!r}; the suites are {', '.join(suite_names())}")
    try:
        return importlib.import_module(f"{SUITES_PACKAGE}.{name}")
    except ImportError as error:
        raise UsageError(f"suite {name!r} cannot be imported: {summarise(error)}") from error


def load_suite(name: str) -> list[Case]:
    """The cases of a built-in suite."""
    try:
        return list(suite_module(name).cases())
    except ImportError as error:
        raise UsageError(f"suite {name!r} cannot be loaded: {summarise(error)}") from error


def load_file(path: Path) -> list[Case]:
    """Import one file, once, and return its cases. Raises SkipsItself, or another UsageError, if it cannot."""
    try:
        with recording():
            module = _import_file(path.resolve())
        return cases_in(vars(module))
    except BaseException as error:
        if is_skip(error):
            raise SkipsItself(f"{path} skips itself when imported: {error}") from error
        if isinstance(error, KeyboardInterrupt):
            raise
        advice = ": save it as UTF-8" if "null bytes" in str(error) else ""
        raise UsageError(f"{path} cannot be imported: {summarise(error)}{advice}{_line_of(error, path)}") from error


def cases_in(namespace: Mapping[str, Any]) -> list[Case]:
    """The cases of a module, each under an id of its own."""
    return list(runnable(declared_in(namespace), namespace))


def loaded_namespaces() -> list[dict[str, Any]]:
    """The names of every imported module. A module that is loaded lazily is not woken."""
    modules = [module for module in list(sys.modules.values()) if issubclass(type(module), ModuleType)]
    return [object.__getattribute__(module, "__dict__") for module in modules]


def is_skip(error: BaseException) -> bool:
    """Whether this comes from `pytest.skip`, `pytest.importorskip` or unittest's equivalent."""
    return isinstance(error, SkipTest) or is_from_pytest(error, "skip", "Exception")


def _import_file(file: Path) -> ModuleType:
    """Import under the name that its neighbours would use, so that they share one copy, unless that name is taken."""
    root, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
    while (root / "__init__.py").exists() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    _put_first_on_path(root)
    if parts and all(part.isidentifier() for part in parts) and file.suffix == ".py" and _resolves_in(parts[0], root):
        return importlib.import_module(".".join(parts))
    name = f"_gradconform_{hashlib.sha256(os.fsencode(file)).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_loader(name, loader := SourceFileLoader(name, str(file)))
        assert spec is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _resolves_in(name: str, root: Path) -> bool:
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # imported already, and without a spec, as __main__ may be
        return False
    return spec is not None and spec.origin is not None and _root_of(name, Path(spec.origin)) == root


def _root_of(name: str, file: Path) -> Path | None:
    """The sys.path entry through which a module of this name comes from this file."""
    depth = name.count(".") + (file.stem == "__init__")
    return file.parents[depth] if depth < len(file.parents) else None


def _put_first_on_path(root: Path) -> None:
    """Let a file import its neighbours, and not another folder's modules of the same names."""
    if other_roots := _import_roots - {root}:
        own = {entry.stem for entry in root.iterdir() if entry.suffix == ".py" or (entry / "__init__.py").exists()}
        for name in [name for name in sys.modules if name.partition(".")[0] in own]:
            file = inspect.getattr_static(sys.modules[name], "__file__", None)
            if file and _root_of(name, Path(file)) in other_roots:
                del sys.modules[name]
    _import_roots.add(root)
    sys.path[:] = [str(root), *(entry for entry in sys.path if entry != str(root))]
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    importlib.invalidate_caches()


def _line_of(error: BaseException, path: Path) -> str:
    """The last line of the user's file that the error came through."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) == path.resolve()]
    return f"\n  {path}:{frames[-1].lineno}   {frames[-1].line}" if frames else ""
