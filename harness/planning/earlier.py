"""What `--resume` and `--last-failed` take from the run file that an earlier run left."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gradconform.planning.expectations.judge import Judge
from gradconform.planning.plan import Task
from gradconform.reports.codec import encode
from gradconform.reports.merge import differing_versions
from gradconform.reports.run import Record, Run, plural

DIGEST_LENGTH = 16  # hexadecimal digits: enough to notice an edit
MOST_READ = 2**26  # bytes; a larger file, such as a checkpoint, is known by its size and its time of change


@dataclass(frozen=True)
class Work:
    """How the tasks of a run are divided. Those in neither part are left for later."""

    tasks: list[Task]  # to be run now
    kept: list[Record] = field(default_factory=list)  # finished before, and still true
    others: list[Record] = field(default_factory=list)  # the same, but for no task of this run
    sources: Mapping[str, str] = field(default_factory=dict)  # the files that those rest on
    message: str = ""


def digests(paths: Iterable[str]) -> dict[str, str]:
    """A digest of each file, which is empty if it cannot be read."""
    found = {}
    for path in map(Path, sorted(paths)):
        try:
            status = path.stat()
            data = path.read_bytes() if status.st_size <= MOST_READ else b"%d %d" % (status.st_size, status.st_mtime_ns)
            found[str(path)] = hashlib.sha256(data).hexdigest()[:DIGEST_LENGTH]
        except OSError:
            found[str(path)] = ""
    return found


def divide(tasks: Sequence[Task], earlier: Run, now: Run, judge: Judge, *, resume: bool, last_failed: bool) -> Work:
    """The tasks to run. No result is kept once anything that it rests on has changed."""
    before = {record.key: record for record in (*earlier.earlier, *earlier.records)}
    judged = {task.key: judge.again(before[task.key], task.case) for task in tasks if task.key in before}
    failed = {key for key, record in judged.items() if record.unexpected} if last_failed else set()
    change, planned = _change(earlier, now), {task.key for task in tasks}
    current = {} if change else {record.key: record for record in earlier.records}
    # A pass that followed a fault runs again, in case this run is strict and that one was not.
    kept = {
        key: one
        for key, one in judged.items()
        if key in current and not (key in failed or (one.note and not one.unexpected))
    }
    if resume:
        chosen = [task for task in tasks if task.key not in kept]
        message = f"Keeping {plural(len(kept), 'result')}, and running {len(chosen):,}."
    elif chosen := [task for task in tasks if task.key in failed or task.key not in before]:
        message = f"Running the {plural(len(chosen), 'result')} that failed last time, or that the last run lacks."
    else:
        chosen, kept, message = list(tasks), {}, "Nothing failed last time, so everything is run."
    others = [record for key, record in current.items() if key not in planned]
    why = f" No earlier result is kept, since {change}." if change else ""
    return Work(chosen, list(kept.values()), others, {} if change else earlier.environment.sources, message + why)


def _change(earlier: Run, now: Run) -> str:
    """Why the earlier results may no longer hold, if there is a reason."""
    then = earlier.environment
    if encode(earlier.settings) != encode(now.settings):
        return "the settings differ"
    if versions := differing_versions([earlier, now]):
        return f"the version of {next(iter(versions))} differs"
    if then.commit != now.environment.commit:
        return "the commit differs"
    if not then.sources and any(record.path for record in earlier.records):
        return "the run file does not record which code was checked"
    return next((f"{path} has changed" for path, own in digests(then.sources).items() if own != then.sources[path]), "")
