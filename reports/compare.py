"""What changed between two runs, and the commands that find out why."""

import shlex
from dataclasses import dataclass, replace

from gradconform.core.results import KINDS
from gradconform.profiles import PROFILES
from gradconform.reports.merge import differing_versions
from gradconform.reports.outcomes import RANK, diagnosis, error_pattern
from gradconform.reports.run import NO_BACKEND, Record, Run

# From worst to best. A more basic kind is worse, since it hides the later ones.
SEVERITY = {name: len(KINDS) + 1 - rank for rank, name in enumerate(("error", *KINDS))}
NOT_PACKAGES = ("python", "platform", "gradconform")  # `bisect` cannot search over these
NUMERIC_BASE = ("numpy", "scipy")  # the likeliest causes after the framework and what the cases import
MAX_SUSPECTS = 3
UNDECIDED = ("inconclusive", "unsupported")


@dataclass(frozen=True)
class Change:
    """One case on one backend, whose diagnosis is not the same in both runs."""

    old: Record
    new: Record


@dataclass(frozen=True)
class Comparison:
    """Every difference between two runs."""

    regressions: list[Change]
    fixes: list[Change]
    others: list[Change]  # a verdict was gained, or a fault gave way to a milder one or to no verdict
    added: list[Record]
    removed: list[Record]
    shared: int  # how many results both runs have
    versions: dict[str, list[str]]  # old and new, of what changed
    imported: tuple[str, ...]  # the packages that the new run's cases import
    commits: tuple[str, str]


def compare(old: Run, new: Run, *, faults_only: bool = False) -> Comparison:
    """Compare diagnoses. Expectation files play no part, so listing a failure as known does not hide its arrival.

    With `faults_only`, neither a lost verdict nor one error in place of another is a regression.
    """
    is_regression = _is_worse if faults_only else _is_regression
    before, after = _by_key(old), _by_key(new)
    pairs = [Change(before[key], record) for key, record in after.items() if key in before]
    broken = {record.path: record for record in new.records if record.result.backend == NO_BACKEND}
    gone = [record for key, record in before.items() if key not in after]
    changes = [pair for pair in pairs if state(pair.old) != state(pair.new)]
    unloadable = [Change(record, _as_unloaded(record, broken[record.path])) for record in gone if record.path in broken]
    unloadable = [change for change in unloadable if change.old.result.status != "error"]
    return Comparison(
        regressions=[change for change in changes if is_regression(change)] + unloadable,
        fixes=[change for change in changes if _is_fix(change)],
        others=[change for change in changes if not is_regression(change) and not _is_fix(change)],
        added=[record for key, record in after.items() if key not in before],
        removed=[record for record in gone if record.path not in broken],
        shared=len(pairs) + len(unloadable),
        versions=differing_versions([old, new]),
        imported=new.environment.imported,
        commits=(old.environment.commit, new.environment.commit),
    )


def state(record: Record) -> str:
    """The diagnosis, and for an error which one it is."""
    pattern = error_pattern(record.result) if record.result.status == "error" else ""
    return f"error ({pattern})" if pattern else diagnosis(record.result)


def bisect_commands(change: Change, comparison: Comparison) -> list[str]:
    """Commands that search for the cause of a change, the likeliest first."""
    result = change.new.result
    if "inconclusive" in (result.status, change.old.result.status) or result.backend == NO_BACKEND:
        return []  # a search needs a diagnosis at both ends
    target = [change.new.path, "-k", result.case] if change.new.path else [result.case]
    start = ["gradconform", "bisect", *target, "--backend", result.backend]
    searches = [("--package", name, old, new) for name, (old, new) in _suspects(change, comparison).items()]
    if all(comparison.commits) and len(set(comparison.commits)) > 1:
        searches.append(("--repo", ".", *comparison.commits))
    if not searches:  # then the code changed, and only its owner knows between which commits
        searches.append(("--repo", "DIR", "OLD_COMMIT", "NEW_COMMIT"))
    seed = ["--seed", str(result.seed)] if result.seed else []
    return [shlex.join([*start, flag, name, "--old", old, "--new", new, *seed]) for flag, name, old, new in searches]


def _suspects(change: Change, comparison: Comparison) -> dict[str, list[str]]:
    """The two releases of the framework if it changed, and otherwise of other packages that did."""
    framework = change.new.result.backend.partition("-")[0]
    own = [record.result.version.partition(" ")[2] for record in (change.old, change.new)]
    versions = ({framework: own} if all(own) else {}) | comparison.versions
    releases = {name: [version.partition("+")[0] for version in pair] for name, pair in versions.items()}
    changed = {name: pair for name, pair in releases.items() if all(pair) and pair[0] != pair[1]}
    if framework in changed:
        return {framework: changed[framework]}
    owners = {package: name for name, profile in PROFILES.items() for package in profile.packages}
    names = [name for name in changed if name not in NOT_PACKAGES and owners.get(name, framework) == framework]
    names.sort(key=lambda name: (name not in (*comparison.imported, *owners), name not in NUMERIC_BASE, name))
    return {name: changed[name] for name in names[:MAX_SUSPECTS]}


def _by_key(run: Run) -> dict[tuple[str, str], Record]:
    """The records by case and backend. Of two with the same key, the more urgent stays."""
    records: dict[tuple[str, str], Record] = {}
    for record in run.records:
        records[record.key] = min(records.get(record.key, record), record, key=lambda one: RANK[one.outcome])
    return records


def _as_unloaded(old: Record, file: Record) -> Record:
    """What became of a result whose file no longer loads."""
    return replace(file, result=replace(file.result, case=old.result.case, backend=old.result.backend))


def _severity(record: Record) -> int:
    """How bad a result is, with 0 for no fault. For a planted fault, what is bad is not to find it."""
    result = record.result
    if result.role == "reproduction" and result.must_find:
        return 0 if diagnosis(result) in (result.must_find, "unsupported") else 1
    return SEVERITY.get(diagnosis(result), int(result.status == "fail"))


def _is_worse(change: Change) -> bool:
    return _severity(change.new) > _severity(change.old)


def _is_regression(change: Change) -> bool:
    old, new = change.old.result, change.new.result
    if old.status == new.status == "error":
        return error_pattern(old).partition(":")[0] != error_pattern(new).partition(":")[0]
    had_verdict = _severity(change.old) == 0 and old.status in ("pass", "fail")
    return _is_worse(change) or (had_verdict and new.status in UNDECIDED)


def _is_fix(change: Change) -> bool:
    return _severity(change.old) > _severity(change.new) == 0 and change.new.result.status in ("pass", "fail")
