"""Listing the cases of a run. A file that cannot be loaded costs only its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gradconform.core.contract.errors import UsageError
from gradconform.planning.case_files import case_files
from gradconform.planning.discovery import no_cases
from gradconform.planning.plan import Listing
from gradconform.planning.settings import Settings
from gradconform.run.loading import SkipsItself
from gradconform.workers import inside
from gradconform.workers.process import Died, Worker


@dataclass
class Survey:
    """The cases that were found, and all that stood in the way of others."""

    cases: list[Listing] = field(default_factory=list)
    broken: dict[Path, str] = field(default_factory=dict)  # by file, why it cannot be loaded
    warnings: list[str] = field(default_factory=list)
    imported: set[str] = field(default_factory=set)  # the top-level modules that loading brought in
    sources: Mapping[str, str] = field(default_factory=dict)  # a digest of each of the user's files that it read
    skipped: list[str] = field(default_factory=list)  # a line on each file that skips itself

    @property
    def left_out(self) -> list[str]:
        """A line on each file whose cases are unknown."""
        return [*self.broken.values(), *self.skipped]


def survey(worker: Worker, seconds: float, paths: Sequence[str], suites: Sequence[str], settings: Settings) -> Survey:
    """Import everything in the worker, since an import can crash or hang too. Each may take this many seconds."""
    searches = {path: case_files(path) for path in map(Path, paths)}
    files = list(dict.fromkeys(file for search in searches.values() for file in search.files))
    broken = {path: why for search in searches.values() for path, why in search.unreadable.items()}
    while (
        loaded := _load(worker, seconds, suites, [file for file in files if file not in broken], settings, broken)
    ) is None:
        pass  # the process died, and with it what the earlier files had declared
    found, declaring = loaded
    for path, search in searches.items():
        if not (search.unreadable or any(file in declaring or file in broken for file in search.files)):
            raise UsageError("\n".join([str(no_cases(path)), *search.warnings]))
    found.warnings = [line for search in searches.values() for line in search.warnings]
    found.warnings += [f"Skipped: {line}" for line in found.skipped]
    if found.left_out:
        worker.end()  # it holds whatever those files did before they stopped, and no other worker will
    return found


def _load(
    worker: Worker,
    seconds: float,
    suites: Sequence[str],
    files: Sequence[Path],
    settings: Settings,
    broken: dict[Path, str],
) -> tuple[Survey, set[Path]] | None:
    """What one process finds and the files that have or may have cases, or None if a file ends that process."""
    found, declaring = Survey(broken=broken), set()
    try:
        found.cases += worker.call(seconds, inside.list_suites, suites, settings.seed)
        for file in files:
            try:
                cases, has_cases = worker.call(seconds, inside.list_file, file, settings.seed)
            except SkipsItself as skip:
                cases, has_cases = [], True
                found.skipped.append(str(skip))
            except UsageError as error:
                broken[file] = str(error)
                continue
            except Died as death:
                broken[file] = f"{file} cannot be imported: {death}\n{death.stack or worker.printed()}".rstrip()
                return None
            found.cases += cases
            declaring |= {file} if has_cases else set()
        worker.call(seconds, inside.require_modules, settings.after_import)
        found.imported = worker.call(seconds, inside.imported_modules)
        found.sources = worker.call(seconds, inside.new_sources)
    except Died as death:
        what = ", ".join([*map(str, files), *suites])
        raise UsageError(f"{what} cannot be imported: {death}\n{death.stack or worker.printed()}") from death
    return found, declaring
