"""What changed between two runs, and the commands that find out why."""

import shlex
from dataclasses import dataclass, replace

from gradconform.core.contract.results import KINDS
from gradconform.profiles import PROFILES
from gradconform.reports.merge import differing_versions
from gradconform.reports.outcomes import RANK, diagnosis, error_pattern
from gradconform.reports.run import NO_BACKEND, Record, Run
from gradconform.reports.shell import command
from gradconform.reports.text import one_line

# From worst to best. A more basic kind is worse, since it hides the later ones.
SEVERITY = {name: len(KINDS) + 1 - rank for rank, name in enumerate(("error", *KINDS))}
NOT_PACKAGES = ("python", "platform", "gradconform")  # `bisect` cannot search over these
NUMERIC_BASE = ("numpy", "scipy")  # the likeliest causes after the framework and what the cases import
MAX_SUSPECTS = 3
UNDECIDED = ("inconclusive", "unsupported")


@dataclass(frozen=True)
class Change:
    """One case on one backend, whose result is not the same in both runs."""

    old: Record | None  # None if only the new run has it
    new: Record

    @property
    def lost_checks(self) -> list[str]:
        """Where both results are passes, each check that only the old one made, with the reason."""
        if self.old is None or not self.old.result.status == self.new.result.status == "pass":
            return []
        return [
            f"{name} ({why})" for name, why in self.new.result.not_checked.items() if name in self.old.result.checked
        ]


@dataclass(frozen=True)
class Comparison:
    """Every difference between two runs."""

    regressions: list[Change]
    fixes: list[Change]
    others: list[Change]  # a verdict was gained, a pass lost a check, or a fault gave way to a milder one
    added: list[Record]  # those that are no regression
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
    changes = [pair for pair in pairs if state(before[pair.new.key]) != state(pair.new) or pair.lost_checks]
    lost = [record for record in gone if record.path in broken and record.result.status != "error"]
    unloadable = [Change(record, _as_unloaded(record, broken[record.path])) for record in lost]
    explained = {broken[record.path].key for record in lost}
    added = [record for key, record in after.items() if key not in before and key not in explained]
    arrivals = [Change(None, record) for record in added if _is_new_fault(record)]
    return Comparison(
        regressions=[change for change in changes if is_regression(change)] + unloadable + arrivals,
        fixes=[change for change in changes if _is_fix(change)],
        others=[change for change in changes if not is_regression(change) and not _is_fix(change)],
        added=[record for record in added if not _is_new_fault(record)],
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
    if not change.old or "inconclusive" in (result.status, change.old.result.status) or result.backend == NO_BACKEND:
        return []  # a search needs a diagnosis at both ends
    if change.new.script.startswith("-m ") or (change.new.script and not result.replay.startswith("gradconform ")):
        return []  # it watches only a file, in one process
    start = ["gradconform", "bisect", *_target(change.new), "--backend", result.backend]
    suspects = _suspects(change.old, change.new, comparison)
    searches = [("--package", name, old, new) for name, (old, new) in suspects.items()]
    if all(comparison.commits) and len(set(comparison.commits)) > 1:
        searches.append(("--repo", ".", *comparison.commits))
    if not searches:  # then the code changed, and only its owner knows between which commits
        searches.append(("--repo", "DIR", "OLD_COMMIT", "NEW_COMMIT"))
    seed = ["--seed", str(result.seed)] if result.seed else []
    return [command([*start, flag, name, "--old", old, "--new", new, *seed]) for flag, name, old, new in searches]


def _target(record: Record) -> list[str]:
    """The arguments with which `bisect` runs a result in the way that it was first run."""
    case = record.result.case
    _, is_upgraded, test = case.partition("::")  # The checks of an upgraded test go by the test's own id.
    if is_upgraded and "--gradconform-upgrade" in record.result.replay:
        return [f"{record.path}::{test}", "--upgrade"]
    if record.script:
        step, arguments = case.rpartition("-")[2], shlex.join(shlex.split(record.script)[1:])
        return [
            record.path,
            "--watch",
            *["--steps", step] * step.isdigit(),
            *[f"--script-args={arguments}"] * bool(arguments),
        ]
    if record.test:
        return [f"{record.path}::{record.test}"]
    return [record.path, "-k", one_line(case)] if record.path else [case]


def _suspects(old: Record, new: Record, comparison: Comparison) -> dict[str, list[str]]:
    """The two releases of the framework if it changed, and otherwise of other packages that did."""
    framework = new.result.backend.partition("-")[0]
    own = [record.result.version.partition(" ")[2] for record in (old, new)]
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


def _severity(record: Record | None) -> int:
    """How bad a result is, with 0 for no fault. For a planted fault, what is bad is not to find it."""
    if record is None:
        return 0
    result = record.result
    if result.role == "reproduction" and result.must_find:
        return 0 if diagnosis(result) in (result.must_find, "unsupported") else 1
    return SEVERITY.get(diagnosis(result), int(result.status == "fail"))


def _is_new_fault(record: Record) -> bool:
    """For a result that the old run lacks. The failures that a built-in suite is known to have are no news."""
    return _severity(record) > 0 and (record.unexpected or record.result.role == "user")


def _is_worse(change: Change) -> bool:
    return _severity(change.new) > _severity(change.old)


def _is_regression(change: Change) -> bool:
    assert change.old is not None
    old, new = change.old.result, change.new.result
    if old.status == new.status == "error":
        return error_pattern(old).partition(":")[0] != error_pattern(new).partition(":")[0]
    had_verdict = _severity(change.old) == 0 and old.status in ("pass", "fail")
    return _is_worse(change) or (had_verdict and new.status in UNDECIDED)


def _is_fix(change: Change) -> bool:
    return _severity(change.old) > _severity(change.new) == 0 and change.new.result.status in ("pass", "fail")
