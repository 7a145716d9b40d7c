"""The expectation file: its entries, and what each one matches. docs/formats.md describes it."""

import fnmatch
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.results import KINDS, Result
from gradconform.planning import toml_files
from gradconform.reports.outcomes import diagnosis
from gradconform.reports.output import Kind
from gradconform.reports.text import one_line
from gradconform.run.registry import framework_of

SCHEMA = 1
KEYS = ("case", "exact", "backend", "versions", "package", "kind", "error", "reason")
DIAGNOSES = (*KINDS, "error", "pass")
HEADER = re.compile(r"^[ \t]*\[\[[ \t]*expect[ \t]*\]\]", re.MULTILINE)


@dataclass(frozen=True)
class Patterns:
    """Names, in which `*` stands for any text. All else is literal, since ids hold brackets."""

    texts: tuple[str, ...]
    is_exact: bool = False  # if so, `*` is literal too

    def only(self, text: str) -> "Patterns":
        """One of them alone."""
        return Patterns((text,), self.is_exact)

    def match(self, name: str) -> bool:
        """Whether any of them matches the whole name."""
        return name in self._literals or any(glob.match(name) for glob in self._globs)

    @cached_property
    def _literals(self) -> frozenset[str]:
        return frozenset(self.texts)

    @cached_property
    def _globs(self) -> list[re.Pattern[str]]:
        starred = [text for text in self.texts if "*" in text and not self.is_exact]
        return [re.compile(fnmatch.translate(re.sub(r"[\[?]", r"[\g<0>]", text))) for text in starred]


@dataclass(frozen=True, kw_only=True, eq=False)
class Entry:
    """One `[[expect]]` table."""

    cases: Patterns
    backends: Patterns
    versions: SpecifierSet | None
    package: str  # whose version `versions` is about; empty for the backend's framework
    kinds: tuple[str, ...]
    errors: Patterns | None  # the errors that the kind `error` stands for, if not all
    reason: str
    place: str  # the file and line

    @property
    def expected(self) -> str:
        """The diagnoses that it allows, in words."""
        errors = f"error ({' or '.join(self.errors.texts)})" if self.errors else "error"
        return " or ".join(errors if kind == "error" else kind for kind in self.kinds)

    def allows(self, result: Result) -> bool:
        """Whether the result has one of those diagnoses. An error matches by its first line, or by its type alone."""
        if result.status != "error" or self.errors is None:
            return diagnosis(result) in self.kinds
        line = _evenly_spaced(result.reason.strip().partition("\n")[0])
        return self.errors.match(line) or self.errors.match(line.partition(":")[0])

    def covers(self, result: Result, packages: Mapping[str, str]) -> bool:
        """Whether the entry is for this result's backend and version, whatever its case."""
        if not self.backends.match(result.backend):
            return False
        if self.versions is None:
            return not self.package or self.package in packages
        version = version_of(result, packages, self.package)
        return version is not None and self.versions.contains(version, prereleases=True)


def version_of(result: Result, packages: Mapping[str, str], package: str = "") -> Version | None:
    """The installed version of a package, by default of the result's framework, if it is known."""
    reported = "" if package else result.version.partition(" ")[2]
    try:
        return Version(reported or packages.get(package or framework_of(result.backend), ""))
    except InvalidVersion:
        return None


def read_entries(path: Path, name: str = "") -> list[Entry]:
    """The entries of a file, which messages call by `name` if that is given."""
    return parse_entries(toml_files.read_text(path), Path(name) if name else path)


KIND = Kind("an expectation file", r"\A# Known failures, for `gradconform", read_entries)


def parse_entries(text: str, path: Path) -> list[Entry]:
    """The entries in the text of a file. Raises UsageError, naming the file and the place, for a malformed one."""
    document = toml_files.parse(text, path)
    schema = document.get("schema", SCHEMA)
    if type(schema) is not int or schema != SCHEMA:
        raise UsageError(f"{path}: schema is {schema!r}, and this gradconform reads only schema = {SCHEMA}")
    toml_files.refuse_unknown_keys(document, ("schema", "expect"), f"{path}: top level")
    tables = document.get("expect", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise UsageError(f"{path}: each entry must start with [[expect]], in double brackets")
    places = [f"{path}:{number}" for number, line in enumerate(text.split("\n"), 1) if HEADER.match(line)]
    if len(places) != len(tables):
        places = [f"{path}: entry {number}" for number in range(1, len(tables) + 1)]
    return [_entry(table, place) for table, place in zip(tables, places, strict=True)]


def _entry(table: dict[str, Any], place: str) -> Entry:
    toml_files.refuse_unknown_keys(table, KEYS, place)
    if missing := [key for key in ("case", "kind", "reason") if key not in table]:
        raise UsageError(f"{place}: the entry has no {missing[0]}")
    for key in ("versions", "package", "reason"):
        if key in table and not (isinstance(table[key], str) and table[key].strip()):
            raise UsageError(f"{place}: {key} must be a string, and not empty")
    kinds = tuple(kind.lower() for kind in toml_files.strings(table["kind"], "kind", place))
    if unknown := [kind for kind in kinds if kind not in DIAGNOSES]:
        raise UsageError(f"{place}: unknown kind {unknown[0]!r}; the kinds are {', '.join(DIAGNOSES)}")
    if "error" in table and "error" not in kinds:
        raise UsageError(f'{place}: the key error names the expected error, so the entry needs kind = "error"')
    errors = toml_files.strings(table["error"], "error", place) if "error" in table else ()
    if not isinstance(is_exact := table.get("exact", False), bool):
        raise UsageError(f"{place}: exact must be true or false")
    return Entry(
        cases=Patterns(toml_files.strings(table["case"], "case", place, trims=not is_exact), is_exact),
        backends=Patterns(tuple(map(str.lower, toml_files.strings(table.get("backend", "*"), "backend", place)))),
        versions=_versions(table["versions"], place) if "versions" in table else None,
        package=canonicalize_name(table.get("package", "").strip()),
        kinds=kinds,
        errors=Patterns(tuple(map(_evenly_spaced, errors))) if errors else None,
        reason=table["reason"].strip(),
        place=place,
    )


def _evenly_spaced(text: str) -> str:
    """A message that is pasted from a web page or a log may come with other spaces."""
    return one_line(" ".join(text.split()))


def _versions(text: str, place: str) -> SpecifierSet:
    try:
        return SpecifierSet(text)
    except InvalidSpecifier as error:
        raise UsageError(f'{place}: versions {text!r} is not a range such as ">=2.4,<2.6" or "==2.5.*"') from error
