"""Whether a change belongs to the package under test, or to a dependency that moved along with it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from gradconform.bisect.search import Side
from gradconform.profiles import PROFILES

Packages = Mapping[str, str]

# Builds one side of the boundary with exactly these other packages, and says which end the outcome resembles.
Retest = Callable[[Side, Packages], Side | None]

# Packages that do arithmetic are the likeliest causes, so they are tried first.
USUAL_SUSPECTS = {"numpy", "scipy", *(package for profile in PROFILES.values() for package in profile.packages)}


@dataclass(frozen=True)
class Cause:
    """What the change at a boundary is put down to."""

    kind: Literal["package", "dependency", "undetermined"]
    changed: Mapping[str, tuple[str | None, str | None]]  # every other package that differs, with None for absent
    dependencies: tuple[str, ...] = ()  # those to blame, or those that could not be held fixed


def find_cause(before: Packages, after: Packages, retest: Retest) -> Cause:
    """The cause, given the other packages on each side of the boundary."""
    changed = {
        name: (before.get(name), after.get(name))
        for name in sorted({*before, *after})
        if before.get(name) != after.get(name)
    }
    holdable = sorted((name for name in changed if name in before), key=lambda name: name not in USUAL_SUSPECTS)
    blame = _blame_together(before, after, retest) if holdable else "package"
    if blame == "package":
        return Cause("package", changed)
    inseparable = []
    for name in holdable:
        side = retest(Side.NEW, {**after, name: before[name]})
        if side is Side.OLD:
            return Cause("dependency", changed, (name,))
        if side is None:
            inseparable.append(name)
    return Cause(blame, changed, tuple(inseparable or holdable))


def _blame_together(
    before: Packages, after: Packages, retest: Retest
) -> Literal["package", "dependency", "undetermined"]:
    """Hold all the other packages at their old releases or, if the new side cannot run on those, at their new ones."""
    for own, others in ((Side.NEW, {**after, **before}), (Side.OLD, {**before, **after})):
        if (side := retest(own, others)) is not None:
            return "package" if side is own else "dependency"
    return "undetermined"
