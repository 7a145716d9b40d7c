"""What a sweep prints: its failures by rank, and what became of each public function."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from gradconform.core.contract.results import WIDTH
from gradconform.reports.run import Record, plural
from gradconform.reports.text import explain, inert, one_line
from gradconform.sweep.archive import Archive
from gradconform.sweep.cases import Swept
from gradconform.sweep.verdict import NEARBY, RECORDED

MOST_FAILURES, MOST_REASONS, MOST_NAMES = 20, 20, 150  # that are printed without -v
MORE = "  And {:,} more; -v lists them."
FAULTY, INHERITS, CHECKED, UNDECIDED = "with a fault", "with an inherited fault", "checked", "undecided"
NOT_NUMERIC, NEVER_CALLED = "without floating arrays", "never called"


class Summary:
    def __init__(self, cases: Sequence[tuple[Swept, Record]], archive: Archive, *, is_verbose: bool) -> None:
        census = archive.census()
        self._cases, self._census, self._is_verbose = cases, census, is_verbose
        self._reasons = {name: f"No call could be recorded: {why}" for name, why in census.refusals.items()}
        self._standings = dict.fromkeys(census.public, NEVER_CALLED) | dict.fromkeys(census.called, NOT_NUMERIC)
        self._reasons |= dict.fromkeys(archive.names(), "The run was cut short before its checks.")
        self._standings |= dict.fromkeys(self._reasons, UNDECIDED)
        functions: dict[str, list[Swept]] = defaultdict(list)
        for case, _ in cases:
            functions[case.function].append(case)
        for name, own in functions.items():
            self._standings[name], self._reasons[name] = _standing(own), own[0].result.reason

    @property
    def totals(self) -> str:
        kinds = (FAULTY, INHERITS, CHECKED, UNDECIDED, NOT_NUMERIC, NEVER_CALLED)
        counts = ", ".join(f"{len(self.functions(kind)):,} {kind}" for kind in kinds if self.functions(kind))
        return f"{plural(len(self._standings), 'public function')}: {counts}."

    @property
    def notices(self) -> list[str]:
        """What a saved run must add to its results, which are only about the functions that were checked."""
        lists = {
            "No call could be recorded": sorted(
                self._census.refusals.keys() - {case.function for case, _ in self._cases}
            ),
            "Never called": self.functions(NEVER_CALLED),
            "Modules that were never imported": sorted(self._census.never_imported),
        }
        return [self.totals, *(f"{title}: {', '.join(names)}" for title, names in lists.items() if names)]

    def functions(self, standing: str) -> list[str]:
        return sorted(name for name, own in self._standings.items() if own == standing)

    def lines(self) -> Iterator[tuple[str, Mapping[str, bool]]]:
        """Each with the markup that pytest's terminal takes."""
        yield from self._failures()
        known = [record for _, record in self._cases if record.outcome == "expected"]
        sections = {
            "Known failures": self._cut([f"  {one.result.case}: {one.kind or 'error'}" for one in known], MOST_REASONS),
            "Inherit a fault": self._names(self.functions(INHERITS)),
            "Checked, and no fault found": self._names(self.functions(CHECKED)),
            "Undecided": self._cut(
                [f"  {one}: {self._reasons[one]}" for one in self.functions(UNDECIDED)], MOST_REASONS
            ),
            "Took or returned no floating arrays": self._names(self.functions(NOT_NUMERIC)),
            "Never called": self._names(self.functions(NEVER_CALLED)),
            "Modules that were never imported": self._names(sorted(self._census.never_imported)),
        }
        for title, lines in ((title, lines) for title, lines in sections.items() if lines):
            yield f"{title}:", {"bold": True}
            yield from ((inert(one_line(line)), {}) for line in lines)

    def _failures(self) -> Iterator[tuple[str, Mapping[str, bool]]]:
        """Those that come from one line of source are explained once."""
        groups: dict[object, list[Record]] = defaultdict(list)
        for _, record in sorted((pair for pair in self._cases if pair[1].unexpected), key=lambda pair: pair[0].rank):
            finding = next(iter(record.result.findings), None)
            is_placed = finding and finding.location
            groups[(finding.kind, finding.location, finding.code) if finding and is_placed else record.key].append(
                record
            )
        for number, (first, *others) in enumerate(groups.values(), start=1):
            yield inert(one_line(f"{number}. {first.result.case}")), {"bold": True, "red": True}
            if number <= MOST_FAILURES or self._is_verbose:
                yield inert(explain(first)), {}
            yield from ((inert(one_line(f"  The same line fails {one.result.case}")), {}) for one in others)
            if number <= MOST_FAILURES or self._is_verbose or number == len(groups):
                yield "", {}

    def _cut(self, lines: list[str], most: int) -> list[str]:
        return lines if self._is_verbose or len(lines) <= most else [*lines[:most], MORE.format(len(lines) - most)]

    def _names(self, names: Sequence[str]) -> list[str]:
        """Under what they have in common."""
        shown = names if self._is_verbose else names[:MOST_NAMES]
        groups: dict[str, list[str]] = defaultdict(list)
        for start, _, last in (name.rpartition(".") for name in shown):
            groups[start].append(last)
        texts = (
            f"{start}: {', '.join(ends)}" if len(ends) > 1 else f"{start}.{ends[0]}" for start, ends in groups.items()
        )
        lines = [
            line for text in texts for line in textwrap.wrap(text, WIDTH, initial_indent="  ", subsequent_indent="    ")
        ]
        return lines + [MORE.format(len(names) - len(shown))] * (len(shown) < len(names))


def _standing(cases: Iterable[Swept]) -> str:
    """A pass at a special point alone says too little about a function."""
    cases = list(cases)
    if any(case.is_failure for case in cases):
        return FAULTY
    if any(case.verdict.origin for case in cases):
        return INHERITS
    return CHECKED if any(case.verdict.result and case.variant in (RECORDED, NEARBY) for case in cases) else UNDECIDED
