"""The one fault that tells the two ends apart, and which end any other version resembles in that respect."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass

from gradconform.bisect.search import Side
from gradconform.bisect.verdict import UNDECIDED, Verdict
from gradconform.core.contract.results import KINDS, Kind

# Three ways for the first reverse derivative to be wrong. An entry shows only one of them at a time.
REVERSE_KINDS = frozenset({"zeroed-gradient", "nonfinite-gradient", "wrong-gradient"})

# Faults that a version can pass over unseen, because the probes that show them are optional. By the probes' names.
OPTIONAL_PROBES = {"wrong-tangent": r"^forward(?!.over)", "wrong-second-order": r"\bover\b"}


@dataclass(frozen=True)
class Fault(ABC):
    """Something that one end has and the other lacks."""

    faulty: Verdict
    clean: Verdict
    faulty_side: Side

    @property
    @abstractmethod
    def name(self) -> str:
        """What the fault is called in the answer."""

    @abstractmethod
    def shows_in(self, verdict: Verdict) -> bool | None:
        """Whether a version with a diagnosis has the fault, or None if its diagnosis cannot tell."""

    @abstractmethod
    def is_lookalike(self, verdict: Verdict) -> bool:
        """Whether the version has a side, but might owe it to a breakage of its own."""

    def side(self, verdict: Verdict) -> Side | None:
        """The end that the version resembles, or None if it must be skipped."""
        shows = self.shows_in(verdict) if verdict.decided else None
        if shows is None or (not shows and self._missed_a_test(verdict)):
            return None
        return self.faulty_side if shows else self.faulty_side.opposite

    def _missed_a_test(self, verdict: Verdict) -> bool:
        """Whether the version has no verdict for one of the tests that tell the ends apart."""
        telling = [name for name, own in self.faulty.tests.items() if own != self.clean.tests.get(name, own)]
        decided = [name for name in telling if not {self.faulty.tests[name], self.clean.tests[name]} & UNDECIDED]
        return any(verdict.tests.get(name, "untestable") in UNDECIDED for name in decided)


@dataclass(frozen=True)
class Raising(Fault):
    """An exception, which is more basic than any finding."""

    @property
    def name(self) -> str:
        return "the exception" if self.faulty.status == "error" else "the missing derivative"

    def shows_in(self, verdict: Verdict) -> bool:
        return verdict.status == self.faulty.status if self.clean.raises else verdict.raises

    def is_lookalike(self, verdict: Verdict) -> bool:
        return self.shows_in(verdict) and verdict.exception != self.faulty.exception


@dataclass(frozen=True)
class Found(Fault):
    """A finding of one kind."""

    kind: Kind

    @property
    def name(self) -> str:
        return self.kind

    def shows_in(self, verdict: Verdict) -> bool | None:
        if self.kind in verdict.kinds:
            return True
        stops_early = verdict.raises or verdict.asserts > self.clean.asserts
        return None if stops_early or self._is_hidden(verdict) or self._was_not_probed(verdict) else False

    def is_lookalike(self, verdict: Verdict) -> bool:
        others = REVERSE_KINDS.intersection(verdict.kinds).difference(self.clean.kinds)
        return self.kind in REVERSE_KINDS and self.shows_in(verdict) is False and bool(others)

    def _is_hidden(self, verdict: Verdict) -> bool:
        """A result holds root causes only, so a more basic fault, which neither end has, may cover this one."""
        more_basic = KINDS[: KINDS.index(self.kind)]
        return any(kind in more_basic and kind not in self.clean.kinds for kind in verdict.kinds)

    def _was_not_probed(self, verdict: Verdict) -> bool:
        if self.kind not in OPTIONAL_PROBES:
            return False
        missed = set(self.clean.checked).intersection(self.faulty.checked).difference(verdict.checked)
        return any(re.search(OPTIONAL_PROBES[self.kind], probe) for probe in missed)


@dataclass(frozen=True)
class Asserting(Fault):
    """A test's own assertion, which has no kind."""

    @property
    def name(self) -> str:
        return "the failed assertion"

    def shows_in(self, verdict: Verdict) -> bool | None:
        return verdict.asserts if verdict.asserts or verdict.status == "pass" else None

    def is_lookalike(self, verdict: Verdict) -> bool:
        return verdict.asserts and verdict.reason.partition(": ")[0] != self.faulty.reason.partition(": ")[0]


def telling_fault(old: Verdict, new: Verdict) -> Fault | None:
    """The most basic fault that only one of two diagnoses has, or None if they agree."""
    if old.diagnosis == new.diagnosis:
        return None
    orders = [(old, new, Side.OLD), (new, old, Side.NEW)]
    for status in ("error", "unsupported"):
        for faulty, clean, side in orders:
            if faulty.status == status:
                return Raising(faulty, clean, side)
    for kind in KINDS:
        for faulty, clean, side in orders:
            if kind in faulty.kinds and kind not in clean.kinds:
                return Found(faulty, clean, side, kind)
    return next((Asserting(faulty, clean, side) for faulty, clean, side in orders if faulty.asserts), None)
