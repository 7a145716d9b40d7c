"""Installing requirements with the dependencies that were current on a given date."""

import bisect
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gradconform.bisect.environment import Environment
from gradconform.bisect.index import list_releases
from gradconform.bisect.process import TAIL_LINES, Finished
from gradconform.bisect.verdict import Untestable
from gradconform.core.contract.errors import SUMMARY_LENGTH, UsageError
from gradconform.profiles import PROFILES

MARGIN = timedelta(days=1)  # companions such as jaxlib are uploaded minutes or hours after the release itself
STEP = timedelta(weeks=1)  # how finely a date is moved when nothing installs on it

# Compiling any of these takes from minutes to hours, so only their wheels are used.
NEVER_BUILT = frozenset({"numpy", "pandas", "scipy"}).union(*(profile.wheels_only for profile in PROFILES.values()))

# What uv says when an install fails. If its wording changes, the version is skipped instead of tried again.
UNRESOLVED = "No solution found"
FOR_A_BUILD = "build-system.requires"
FILTERED = re.compile(r"`([\w.-]+)` was filtered by `exclude-newer`")
UNBUILT = re.compile(r"Failed to (?:download and )?build `([\w.-]+)==")


@dataclass(frozen=True)
class _Terms:
    """The restrictions on one attempt."""

    cutoff: datetime | None
    timeless: frozenset[str]  # packages that the cut-off does not apply to
    wheels_only: frozenset[str] = NEVER_BUILT
    postponed: bool = False

    def flags(self) -> list[str]:
        flags = [f"--only-binary={name}" for name in sorted(self.wheels_only)]
        if self.cutoff:
            flags.append(f"--exclude-newer={self.cutoff.isoformat()}")
            flags += [f"--exclude-newer-package={name}=false" for name in sorted(self.timeless)]
        return flags


def install_as_of(environment: Environment, requirements: Sequence[str], date: datetime | None) -> datetime | None:
    """Install, and return the cut-off that was used: the earliest one from `date` on that works, or None for today."""
    cutoff = date and max(date + MARGIN, _first_wheels(environment.uv.python_version))
    pinned = frozenset(name for name in map(_pinned_name, requirements) if name)
    terms = _Terms(cutoff, timeless=pinned)
    while (done := environment.install(*terms.flags(), *requirements)).code:
        relaxed = _relax(terms, done, environment, requirements)
        if relaxed == terms:
            raise install_failure(done)
        terms = relaxed
    return terms.cutoff


def install_failure(done: Finished) -> Untestable:
    """uv's complaint, with its first cause on the first line."""
    lines = [line.strip() for line in done.output.splitlines() if not line.startswith(("warning:", "Using Python"))]
    causes = [line for line in lines if line.startswith(("error:", "cause:"))] or ["uv failed"]
    cause = next((line for line in causes if UNRESOLVED not in line), causes[0]).split(": ", 1)[-1]
    return Untestable("\n".join([f"does not install: {cause[:SUMMARY_LENGTH]}", *filter(None, lines[-TAIL_LINES:])]))


def _relax(terms: _Terms, failure: Finished, environment: Environment, requirements: Sequence[str]) -> _Terms:
    """Terms that avoid the failure, or the same terms if none can."""
    filtered = set(FILTERED.findall(failure.output)) - terms.timeless
    if FOR_A_BUILD not in failure.output:  # a build tool leaves nothing in the environment, so its date is free
        filtered = {name for name in filtered if _is_undated(name, environment)}
    if filtered:
        return replace(terms, timeless=terms.timeless | filtered)
    if unbuilt := set(UNBUILT.findall(failure.output)) - terms.wheels_only - terms.timeless:
        return replace(terms, wheels_only=terms.wheels_only | unbuilt)
    if UNRESOLVED in failure.output and not terms.postponed:
        return _postpone(terms, environment, requirements)
    return terms


def _postpone(terms: _Terms, environment: Environment, requirements: Sequence[str]) -> _Terms:
    """The terms with the earliest later cut-off at which the requirements can be met, if there is one."""

    def resolves(cutoff: datetime | None) -> bool:
        return environment.install("--dry-run", *replace(terms, cutoff=cutoff).flags(), *requirements).code == 0

    if terms.cutoff is None or not resolves(None):
        return terms
    steps = (datetime.now(timezone.utc) - terms.cutoff) // STEP
    later = [*(terms.cutoff + step * STEP for step in range(1, steps + 1)), None]
    return replace(
        terms, cutoff=later[bisect.bisect_left(later, True, hi=len(later) - 1, key=resolves)], postponed=True
    )


def _is_undated(package: str, environment: Environment) -> bool:
    """Whether the package is on an index that gives no dates, so that any cut-off hides all of it."""
    try:
        return not any(release.uploaded for release in list_releases(package, environment.uv.sources))
    except UsageError:
        return False


def _first_wheels(python: tuple[int, ...]) -> datetime:
    """When NumPy had wheels for a Python: 3.N comes out in October of the year 2011 + N."""
    return datetime(2011 + python[1], 11, 1, tzinfo=timezone.utc)


def _pinned_name(text: str) -> str | None:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        return None
    exact = any(clause.operator in ("==", "===") and "*" not in clause.version for clause in requirement.specifier)
    return canonicalize_name(requirement.name) if exact else None
