"""What the passes of a run left unchecked, as the reports show it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from gradconform.core.contract.results import Result
from gradconform.reports.run import Record, plural

# The reason is an exception, and not the usual way of saying that a rule was never written.
RAISED = re.compile(r"\b(?!NotImplemented)\w+(Error|Exception)\b")
MOST_SHOWN = 10


class Omission(NamedTuple):
    """One check that some passes left out, all for the same reason."""

    check: str
    reason: str
    records: list[Record]

    @property
    def where(self) -> str:
        """The first of the passes, and how many more there are."""
        (case, backend), more = self.records[0].key, len(self.records) - 1
        return f"{case} on {backend}" + f" and {plural(more, 'other')}" * bool(more)

    @property
    def is_news(self) -> bool:
        """Whether it is in the user's own code, and not something that the backend never does for any function."""
        results = (record.result for record in self.records)
        return any(one.role == "user" and not self.reason.startswith(f"{one.backend} ") for one in results)

    def __str__(self) -> str:
        return f"{self.check}, in {self.where}: {self.reason}"


def left_out(result: Result) -> list[str]:
    """A line on each check that reached no verdict."""
    return [f"{check}: {reason}" for check, reason in result.not_checked.items()]


def omissions(records: Iterable[Record]) -> list[Omission]:
    """Those most likely to be mistakes come first: in the user's own cases, by an exception, and in few passes."""
    groups = defaultdict(list)
    for record in records:
        for check, reason in record.result.not_checked.items() if record.result.status == "pass" else ():
            groups[check, reason].append(record)
    return sorted(
        (Omission(check, reason, members) for (check, reason), members in groups.items()),
        key=lambda one: (
            not one.is_news,
            not RAISED.search(one.reason),
            len(one.records),
        ),
    )


def summary(records: Iterable[Record], *, verbose: bool = False) -> list[str]:
    """Lines for a terminal. Unless `verbose`, those that are no news are only counted."""
    found = omissions(records)
    own = [one for one in found if one.is_news]
    shown = found if verbose else own[:MOST_SHOWN]
    passes = len({id(record) for one in found for record in one.records})
    title = f"{passes:,} {'pass' if passes == 1 else 'passes'} left some checks out"
    if not shown:
        return [f"{title}; -v lists them."] if found else []
    more = [f"  And {len(found) - len(shown):,} more; -v lists them."] if len(shown) < len(found) else []
    return [f"{title}:", *(f"  {one}" for one in shown), *more]
