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


@dataclass(frozen=True)
class Work:
    """How the tasks of a run are divided. Those in neither part are left for later."""

    tasks: list[Task]  # to be run now
    kept: list[Record] = field(default_factory=list)  # finished before, and still true
    sources: Mapping[str, str] = field(default_factory=dict)  # the files that those rest on
    message: str = ""


def digests(paths: Iterable[str]) -> dict[str, str]:
    """A digest of each file's contents, which is empty if it cannot be read."""
    found = {}
    for path in sorted(paths):
        try:
            found[path] = hashlib.sha256(Path(path).read_bytes()).hexdigest()[:DIGEST_LENGTH]
        except OSError:
            found[path] = ""
    return found


def divide(tasks: Sequence[Task], earlier: Run, now: Run, judge: Judge, *, resume: bool, last_failed: bool) -> Work:
    """The tasks to run. No result is kept once anything that it rests on has changed."""
    before = {record.key: record for record in earlier.records}
    judged = {task.key: judge.again(before[task.key], task.case) for task in tasks if task.key in before}
    failed = {key for key, record in judged.items() if record.unexpected} if last_failed else set()
    change = _change(earlier, now)
    # A pass that followed a fault runs again, in case this run is strict and that one was not.
    kept = {
        key: one for key, one in judged.items() if not (change or key in failed or (one.note and not one.unexpected))
    }
    if failed and not resume:
        chosen = [task for task in tasks if task.key in failed]
        message = f"Running the {plural(len(chosen), 'result')} that failed last time."
    elif resume:
        chosen = [task for task in tasks if task.key not in kept]
        message = f"Keeping {plural(len(kept), 'result')}, and running {len(chosen):,}."
    else:
        return Work(list(tasks), message="Nothing failed last time, so everything is run.")
    why = f" No earlier result is kept, since {change}." if change else ""
    return Work(chosen, list(kept.values()), earlier.environment.sources if kept else {}, message + why)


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
