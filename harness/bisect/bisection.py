"""One search from start to finish: the ends, the boundary, and its cause."""

import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from gradconform.bisect.cause import Cause, Packages, find_cause
from gradconform.bisect.fault import Fault, telling_fault
from gradconform.bisect.history import History
from gradconform.bisect.lab import Lab
from gradconform.bisect.search import Boundary, Side
from gradconform.bisect.verdict import Verdict
from gradconform.core.contract.errors import UsageError


@dataclass(frozen=True)
class Probe:
    """One test of one version."""

    version: str
    held: Mapping[str, str]  # dependencies that were set to other releases than the version's own
    verdict: Verdict
    seconds: float | None  # None if it came from the cache


@dataclass(frozen=True)
class Answer:
    """What a search found, and all that it tried."""

    history: History
    fault: Fault
    boundary: Boundary
    cause: Cause
    probes: tuple[Probe, ...]

    def verdict(self, version: str) -> Verdict:
        """The verdict on a version that was tested, with its own dependencies."""
        return next(probe.verdict for probe in self.probes if probe.version == version and not probe.held)

    @property
    def skipped(self) -> list[str]:
        """The versions that were tested and could not be judged."""
        return [probe.version for probe in self.probes if not probe.held and self.fault.side(probe.verdict) is None]


class Progress(Protocol):
    """Tells the user how the search is going."""

    def stage(self, text: str) -> None:
        """A new part of the search begins."""

    def testing(self, version: str, held: Mapping[str, str]) -> AbstractContextManager[object]:
        """A context in which a version is installed and run."""

    def tested(self, probe: Probe, role: str) -> None:
        """A verdict is in, and counts as old, new or skip."""


class Bisection:
    """Judges versions for a history's search, testing each at most once."""

    def __init__(self, history: History, lab: Lab, progress: Progress) -> None:
        self._history, self._lab, self._progress = history, lab, progress
        self._probes: dict[tuple[str, tuple[tuple[str, str], ...]], Probe] = {}
        self._fault: Fault

    def run(self) -> Answer:
        """Search. Raises UsageError unless the ends have different diagnoses."""
        history = self._history
        self._progress.stage(f"Testing both ends ({history.unit}s between them: {history.between})")
        self._fault = self._compare_ends()
        self._progress.stage(f"Following {self._fault.name}")
        boundary = history.search(self)
        cause = self._find_cause(boundary)
        return Answer(history, self._fault, boundary, cause, tuple(self._probes.values()))

    def side(self, version: str) -> Side | None:
        """The end that the version resembles, or None to skip it."""
        return self._fault.side(self._verdict(version, {}))

    def is_lookalike(self, version: str) -> bool:
        """Whether the version might owe its side to a breakage of its own."""
        return self._fault.is_lookalike(self._verdict(version, {}))

    def _compare_ends(self) -> Fault:
        history = self._history
        old, new = self._test_end(history.old, Side.OLD), self._test_end(history.new, Side.NEW)
        if fault := telling_fault(old, new):
            return fault
        reasons = "".join(f"\n  {reason}" for reason in dict.fromkeys((old.reason, new.reason)) if reason)
        raise UsageError(
            f"both ends, {history.label(history.old)} and {history.label(history.new)}, have the same diagnosis, "
            f"{old.diagnosis}, so there is no change to search for{reasons}"
        )

    def _test_end(self, version: str, side: Side) -> Verdict:
        cached = self._lab.recall(version, {})  # an end that failed is tried again, since the user may have mended it
        probe = self._obtain(version, {}, cached if cached and cached.decided else None)
        verdict = probe.verdict
        self._progress.tested(probe, side.value)
        if verdict.decided:
            return verdict
        lines = [f"the {side.value} end, {self._history.label(version)}, cannot be judged: {verdict.reason}"]
        if verdict.status == "untestable":
            lines += [f"  {line}" for line in verdict.detail.splitlines()]
        if any(word in verdict.reason for word in ("install", "import", "loaded")):
            lines.append("Choose another end, add what is missing with --with, or try another --python.")
        raise UsageError("\n".join(lines))

    def _find_cause(self, boundary: Boundary) -> Cause:
        versions = {Side.OLD: boundary.last_old, Side.NEW: boundary.first_new}
        own = {side: self._verdict(version, {}).packages for side, version in versions.items()}

        def retest(side: Side, packages: Packages) -> Side | None:
            held = {name: release for name, release in packages.items() if own[side].get(name) != release}
            verdict = self._verdict(versions[side], held)
            return None if self._fault.is_lookalike(verdict) else self._fault.side(verdict)

        if own[Side.OLD] != own[Side.NEW]:
            self._progress.stage("Holding the other packages fixed")
        return find_cause(own[Side.OLD], own[Side.NEW], retest)

    def _verdict(self, version: str, held: Mapping[str, str]) -> Verdict:
        probe = self._probes.get((version, tuple(sorted(held.items()))))
        if probe is None:
            probe = self._obtain(version, held, self._lab.recall(version, held))
            side = self._fault.side(probe.verdict)
            self._progress.tested(probe, side.value if side else "skip")
        return probe.verdict

    def _obtain(self, version: str, held: Mapping[str, str], cached: Verdict | None) -> Probe:
        if cached:
            probe = Probe(version, held, cached, None)
        else:
            start = time.monotonic()
            with self._progress.testing(version, held):
                verdict = self._lab.test(version, held)
            probe = Probe(version, held, verdict, time.monotonic() - start)
        self._probes[version, tuple(sorted(held.items()))] = probe
        return probe
