"""Throwaway virtual environments, made and filled by uv."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from threading import Thread
from typing import Any

import tomlkit
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from gradconform.bisect.process import Finished, child_environment, run
from gradconform.bisect.sources import Sources
from gradconform.bisect.workspace import remove, size_of
from gradconform.core.contract.errors import UsageError

OLDEST_PYTHON = (3, 10)  # that gradconform runs on
SPARE_DOWNLOAD_BYTES = 2 * 1024**3  # kept beyond what the latest environment uses: about four releases of jax

INSTALLS = re.compile(r"^ \+ ([\w.-]+)==", re.MULTILINE)  # in what uv prints
WORD = re.compile(r"(?<![\w.`-])[\w-]+(?:\.[\w-]+)*")

DESCRIBE_PYTHON = """
import json, platform, sys, sysconfig
site = sysconfig.get_path("purelib")
print(json.dumps({"version": sys.version_info[:3], "build": [sys.version, platform.platform()], "site": site}))
"""


class Uv:
    """uv, with the user's sources and a download cache that belongs to this search."""

    def __init__(self, scratch: Path, sources: Sources, python: str | None) -> None:
        self.sources = sources
        self._downloads = scratch / "downloads"
        self._deleting: Thread | None = None
        self._trial = scratch / "trial"
        self._python = python or sys.executable
        self.variables = child_environment(**sources.uv_variables, UV_CACHE_DIR=str(self._downloads))
        self.variables.pop("UV_EXCLUDE_NEWER", None)
        self.python_version: tuple[int, ...] = ()
        self.python_build: list[str] = []
        self._site = Path()
        self._inspect_python()

    def __call__(self, *arguments: str | Path) -> Finished:
        """Run uv in the user's folder, where it finds their settings and their relative paths."""
        return run([find_uv_bin(), "--color=never", "--no-progress", *arguments], self.variables)

    @contextmanager
    def environment(self) -> Iterator["Environment"]:
        """An empty environment. Only one exists at a time."""
        try:
            self._create()
            yield Environment(self, self._trial, self._site)
        finally:
            in_use = size_of(self._trial)
            remove(self._trial)
            if size_of(self._downloads) - in_use > SPARE_DOWNLOAD_BYTES:
                self._drop_downloads()

    def close(self) -> None:
        """Wait until the downloads that were dropped are deleted."""
        if self._deleting:
            self._deleting.join()

    def _drop_downloads(self) -> None:
        """Delete them while the next version is tested, since tens of thousands of files can take a minute."""
        self.close()
        dropped = self._downloads.rename(tempfile.mkdtemp(dir=self._downloads.parent) + "/dropped")
        self._deleting = Thread(target=remove, args=(dropped.parent,))
        self._deleting.start()

    def _create(self) -> None:
        done = self("venv", "--quiet", "--no-project", "--python", self._python, self._trial / "venv")
        if done.code:
            raise UsageError(f"no environment can be made with the Python {self._python}:\n{done.tail}")

    def _inspect_python(self) -> None:
        with self.environment() as environment:
            done = run([environment.python, "-I", "-c", DESCRIBE_PYTHON], self.variables)
        if done.code:
            raise UsageError(f"the Python {self._python} does not run:\n{done.tail}")
        facts: dict[str, Any] = json.loads(done.output.splitlines()[-1])
        self.python_version, self.python_build, self._site = (
            tuple(facts["version"]),
            facts["build"],
            Path(facts["site"]),
        )
        if self.python_version < OLDEST_PYTHON:
            needed, found = (".".join(map(str, version)) for version in (OLDEST_PYTHON, self.python_version))
            raise UsageError(f"gradconform needs Python {needed} or later, but --python gives {found}")


@dataclass(frozen=True)
class Environment:
    """A virtual environment, in a folder that has room for whatever else belongs to one trial."""

    uv: Uv
    folder: Path
    site: Path
    reserved: list[str] = field(default_factory=list)  # modules that must come from here, or not at all
    unsourced: list[str] = field(default_factory=list)  # packages for which a checkout names sources of its own

    @property
    def python(self) -> Path:
        """The interpreter."""
        return self.folder / "venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

    @property
    def activated(self) -> dict[str, str]:
        """Variables under which `python`, `pip` and `uv pip` all mean this environment, and never the user's."""
        search_path = [str(self.python.parent), os.environ.get("PATH", os.defpath), os.path.dirname(find_uv_bin())]
        return self.uv.variables | {
            "PATH": os.pathsep.join(search_path),
            "VIRTUAL_ENV": str(self.folder / "venv"),
            "PIP_PYTHON": str(self.python),
            "UV_PYTHON": str(self.python),
        }

    def install(self, *arguments: str) -> Finished:
        """Run `uv pip install`."""
        no_index = [] if self.uv.sources.indexes else ["--no-index"]
        command = ("pip", "install", "--python", str(self.python), *no_index, *arguments)
        if pinned := self.uv.sources.pinned:
            trial = self.uv(*command, "--no-sources", *["--dry-run"] * ("--dry-run" not in arguments))
            needed = (WORD if trial.code else INSTALLS).findall(trial.output)  # a failure names what it could not find
            if pins := {name: pinned[name] for name in pinned.keys() & map(canonicalize_name, needed)}:
                others = [f"--no-sources-package={name}" for name in self.unsourced if name not in pins]
                return self.uv(*command, f"--requirements={self._project_with(pins)}", *others)
        return self.uv(*command, "--no-sources")

    def _project_with(self, pins: Mapping[str, str]) -> Path:
        """A project that needs these packages from these indexes. uv has no option that ties the two together."""
        names = {url: f"pinned-{number}" for number, url in enumerate(dict.fromkeys(pins.values()))}
        settings = {
            "sources": {package: {"index": names[url]} for package, url in pins.items()},
            "index": [{"name": name, "url": url, "explicit": True} for url, name in names.items()],
        }
        project = {"name": "gradconform-pins", "version": "0", "dependencies": list(pins)}
        path = self.folder / "pins" / "pyproject.toml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(tomlkit.dumps({"project": project, "tool": {"uv": settings | {"workspace": {}}}}), "utf-8")
        return path

    def uninstall(self, packages: Iterable[str]) -> None:
        """Remove those of the packages that are installed, and leave their dependencies."""
        if present := self.packages().keys() & map(canonicalize_name, packages):
            self.uv("pip", "uninstall", "--python", self.python, *present)

    def expose(self, name: str, folders: Iterable[Path]) -> None:
        """Put folders on the import path, after the installed packages."""
        # As code, since a plain line of a .pth file is read in the locale's encoding.
        line = f"import sys; sys.path.extend({[str(folder) for folder in folders]!a})\n"
        (self.site / f"_{name}.pth").write_text(line, encoding="ascii")

    def packages(self) -> dict[str, str]:
        """The releases that came from an index, by package."""
        found = (metadata.PathDistribution(path) for path in self.site.glob("*.dist-info"))
        return {canonicalize_name(d.name): d.version for d in found if d.read_text("direct_url.json") is None}
