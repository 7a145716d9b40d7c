"""The history of a package, as its releases on the index."""

import re
from collections.abc import Sequence
from datetime import datetime

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gradconform.bisect.dating import install_as_of
from gradconform.bisect.environment import Environment
from gradconform.bisect.history import History
from gradconform.bisect.index import Release, list_releases
from gradconform.bisect.process import redact
from gradconform.bisect.search import Boundary, Judge, find_boundary
from gradconform.bisect.sources import Sources
from gradconform.bisect.verdict import Untestable
from gradconform.core.contract.errors import UsageError


class Releases(History):
    """Releases in order of version. Yanked ones and pre-releases count only as ends, since installers pass them by."""

    unit = "release"

    def __init__(self, package: str, ends: tuple[str, str], sources: Sources) -> None:
        self._requirement = _parse_package(package)
        self.name = canonicalize_name(self._requirement.name)
        self.own_packages = (self.name,)
        listed = list_releases(self.name, sources)
        if not listed:
            raise UsageError(redact(f"{self.name} has no releases in {', '.join(sources.every_url)}"))
        first, last = sorted(listed.index(self._find(end, listed)) for end in ends)
        if first == last:
            raise UsageError(f"both ends are {self.name} {listed[first].version}, so there is nothing to search")
        self._releases = {str(release.version): release for release in listed[first : last + 1]}
        self.old, *inner, self.new = self._releases
        self._line = [self.old, *(version for version in inner if not self._why_left_out(version)), self.new]
        self.between = len(self._line) - 2

    def identity(self, version: str) -> object:
        return [str(self._requirement), self._releases[version].files]

    def install(self, version: str, environment: Environment, others: Sequence[str]) -> datetime | None:
        # Left without a version, jax[cpu] would have uv try every release of jax before it gave up on this one.
        pinned = [f"{text}=={version}" if self._is_own(text) else text for text in (str(self._requirement), *others)]
        as_of = install_as_of(environment, pinned, self._releases[version].uploaded)
        installed = environment.packages().get(self.name)
        if installed is None or Version(Version(installed).public) != Version(version):
            raise Untestable(f"an override in uv's settings installed {installed or 'another copy'} in its place")
        return as_of

    def search(self, judge: Judge) -> Boundary:
        return find_boundary(self._line, judge)

    def label(self, version: str) -> str:
        return f"{self.name} {version}"

    def notes(self, boundary: Boundary) -> list[str]:
        versions = list(self._releases)
        inside = versions[versions.index(boundary.last_old) + 1 : versions.index(boundary.first_new)]
        notes = [
            f"{v} lies between them, but is {why} and was left out." for v in inside if (why := self._why_left_out(v))
        ]
        if self._releases[boundary.first_new].uploaded is None:
            notes.append("The index gives no upload dates, so each release ran with the newest dependencies it allows.")
        return notes

    def _is_own(self, requirement: str) -> bool:
        """Whether the text is just this package's name, with or without extras."""
        bare = re.fullmatch(r"([\w.-]+)(\[.*\])?", requirement)
        return bare is not None and canonicalize_name(bare[1]) == self.name

    def _why_left_out(self, version: str) -> str | None:
        release = self._releases[version]
        return "yanked" if release.yanked else "a pre-release" if release.version.is_prerelease else None

    def _find(self, end: str, listed: list[Release]) -> Release:
        try:
            wanted = Version(Version(end).public)
        except InvalidVersion:
            raise UsageError(f"{end!r} is not a version number; to search commits, pass --repo") from None
        for release in listed:
            if release.version == wanted:
                return release
        earlier = [release.version for release in listed if release.version < wanted][-1:]
        later = [release.version for release in listed if release.version > wanted][:1]
        raise UsageError(f"{self.name} has no release {end}; nearest: {' and '.join(map(str, earlier + later))}")


def _parse_package(text: str) -> Requirement:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        requirement = None
    if requirement is None or requirement.specifier or requirement.url or requirement.marker:
        raise UsageError(redact(f"--package takes a name, with extras if need be, such as jax[cpu], not {text!r}"))
    return requirement
