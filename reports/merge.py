"""Joining the parts of one run, and naming the runs that must stay apart."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from gradconform.reports.run import Record, Run


def merge(runs: Iterable[Run]) -> list[Run]:
    """The runs, with those joined that share their versions, code and settings and do not contradict one another."""
    merged = _joined(_joined(runs))  # runs that were split in different ways meet only once each is whole
    names = [run.name for run in merged]
    if len(set(names)) < len(names):
        return [replace(run, name=f"{run.name} #{number}") for number, run in enumerate(merged, 1)]
    return merged


def differing_versions(runs: Iterable[Run]) -> dict[str, list[str]]:
    """Each run's version of everything that is not the same in them all, with "" where a run lacks it."""
    versions = [run.environment.versions for run in runs]
    table = {name: [own.get(name, "") for own in versions] for name in sorted(set().union(*versions))}
    return {name: row for name, row in table.items() if len(set(row)) > 1}


def differing_code(runs: Iterable[Run]) -> list[str]:
    """The user's Python files that several of the runs used, and that were not the same for them all."""
    pairs = {pair for run in runs for pair in run.environment.sources.items() if pair[0].lower().endswith(".py")}
    return sorted(path for path, count in Counter(path for path, _ in pairs).items() if count > 1)


def _joined(runs: Iterable[Run]) -> list[Run]:
    merged: list[Run] = []
    for run in runs:
        position = next((at for at, other in enumerate(merged) if _belong_together(other, run)), None)
        if position is None:
            merged.append(run)
        else:
            merged[position] = _join(merged[position], run)
    return merged


def _belong_together(first: Run, second: Run) -> bool:
    if first.settings != second.settings or first.environment.commit != second.environment.commit:
        return False
    if any(all(row) for row in differing_versions([first, second]).values()) or differing_code([first, second]):
        return False
    if len({count for _, count in first.shards + second.shards}) > 1:
        return False
    if first.plan and second.plan and first.plan != second.plan and (first.lacks_shards or second.lacks_shards):
        return False
    known = {record.key: record for record in first.records}
    return all(_verdict(known.get(record.key, record)) == _verdict(record) for record in second.records)


def _verdict(record: Record) -> Record:
    """The record without its resolution, which differs from one processor to the next and contradicts nothing."""
    return replace(record, result=replace(record.result, resolution={}))


def _join(first: Run, second: Run) -> Run:
    known = {record.key for record in first.records}
    added = [record for record in second.records if record.key not in known]
    packages = {**first.environment.packages, **second.environment.packages}
    sources = {**first.environment.sources, **second.environment.sources}
    joined = replace(
        first,
        environment=replace(first.environment, packages=dict(sorted(packages.items())), sources=sources),
        shards=tuple(sorted({*first.shards, *second.shards})),
        plan=first.plan or second.plan,
        running=first.running or second.running,
        unfinished=first.unfinished + second.unfinished,
        warnings=tuple(dict.fromkeys(first.warnings + second.warnings)),
        records=tuple(sorted([*first.records, *added], key=lambda record: record.result.case)),
    )
    return joined.replacing(Run(records=first.earlier + second.earlier))
