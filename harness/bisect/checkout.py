"""Making one checked-out commit importable."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path, PurePosixPath

from gradconform.bisect.dating import install_as_of
from gradconform.bisect.environment import Environment
from gradconform.bisect.process import run
from gradconform.bisect.sources import read_toml, uv_sources
from gradconform.bisect.verdict import BuildFailed, Untestable
from gradconform.core.contract.errors import UsageError

# The usual commands, `pip install` and `python setup.py`, need these, and a bare environment has neither.
BUILD_TOOLS = ("pip", "setuptools")


@dataclass(frozen=True)
class Checkout:
    """A project's folder in a throwaway clone."""

    folder: Path
    modules: set[str]  # the top-level names that it provides, or should
    date: datetime

    def install(self, environment: Environment, others: Sequence[str], build: str | None) -> datetime | None:
        """Install the project, or use it where it lies if it has a build command or no packaging."""
        packaging = self._packaging()
        environment.unsourced.extend(uv_sources(self.folder / "pyproject.toml"))
        if packaging and build is None:
            return install_as_of(environment, [str(self.folder), *others], self.date)
        try:
            declared = [f"--requirements={packaging}"] if packaging else []
            as_of = install_as_of(environment, [*declared, *others], self.date)
        except Untestable:
            if not packaging:
                raise
            as_of = install_as_of(environment, others, self.date)  # its metadata may need the build to have run
        environment.uninstall(self.modules)  # a copy from the index would be found before the clone
        if build is not None:
            self._build(environment, build)
        environment.expose("checkout", [self.folder / "src", self.folder])
        environment.reserved.extend(self.modules)
        return as_of

    def _packaging(self) -> Path | None:
        """The file that makes the folder installable. A pyproject.toml may hold only tools' settings."""
        pyproject, setup = self.folder / "pyproject.toml", self.folder / "setup.py"
        try:
            tables = read_toml(pyproject)
        except UsageError as error:
            raise Untestable(str(error)) from error
        if "project" in tables or "build-system" in tables:
            return pyproject
        return setup if setup.exists() else None

    def _build(self, environment: Environment, command: str) -> None:
        for tool in BUILD_TOOLS:
            environment.install(tool)  # an index that lacks it matters only if the command needs it
        done = run(command, environment.activated, cwd=self.folder)
        if done.code:
            raise BuildFailed(f"the build command exits with {done.code}\n{done.tail}")


def module_names(files: Iterable[str]) -> set[str]:
    """The top-level modules and packages among a project's files, at its root or under src."""
    names = set()
    for path in map(PurePosixPath, files):
        parts = path.parts[1:] if path.parts[:1] == ("src",) else path.parts
        if parts[1:] == ("__init__.py",) or (len(parts) == 1 and path.suffix == ".py"):
            names.add(parts[0].removesuffix(".py"))
    return names
