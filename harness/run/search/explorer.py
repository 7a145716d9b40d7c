"""Hypothesis as a search engine: seeded, silent, on a budget, and leaving no trace."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from random import Random
from typing import Any, Generic, NamedTuple, TypeVar
from unittest import mock

import hypothesis
from hypothesis import control, reporting, statistics
from hypothesis.errors import NoSuchExample, Unsatisfiable
from hypothesis.internal.conjecture.providers import HypothesisProvider
from hypothesis.strategies import SearchStrategy

from gradconform.core.contract.errors import UsageError, summarise
from gradconform.core.contract.results import Finding

T = TypeVar("T")

DRAWS_PER_EXAMPLE = 20  # a domain that holds less than one draw in this many needs a strategy


@dataclass(frozen=True)
class Outcome:
    """What came of one example. With no field set, it is confirmed."""

    finding: Finding | None = None
    doubt: str = ""  # why it was not decided
    outside: bool = False  # it is no example at all, and another is drawn in its place


@dataclass
class Exploration(Generic[T]):
    """The tally of a search, and its simplest failure."""

    wanted: int
    confirmed: int = 0
    doubts: Counter[str] = field(default_factory=Counter)
    refusals: Counter[str] = field(default_factory=Counter)  # why draws were outside
    failure: tuple[T, Finding] | None = None


class Budget(NamedTuple):
    """Counts and not times, so that a result replays."""

    examples: int
    shrinks: int  # candidates judged while shrinking


class _Stop(BaseException):
    """Not an Exception, which Hypothesis would take for a failure to shrink."""


def explore(
    strategy: SearchStrategy[T], judge: Callable[[T], Outcome], key: Callable[[T], Any], budget: Budget, seed: int
) -> Exploration[T]:
    """Judge different examples, and shrink the first that fails to a simpler one with the same kind of fault.

    Examples with the same `key` are judged once, so a function with a memory cannot look flaky to Hypothesis.
    """
    tally: Exploration[T] = Exploration(budget.examples)
    outcomes: dict[Any, Outcome] = {}
    most_draws = DRAWS_PER_EXAMPLE * budget.examples
    draws, shrinks = iter(range(most_draws)), iter(range(budget.shrinks))

    def fails(example: T) -> bool:
        name = key(example)
        is_new = name not in outcomes
        if tally.failure is None:
            _spend(draws)
        elif is_new:
            _spend(shrinks)
        if is_new:
            outcomes[name] = _guarded(judge, example)
        outcome = outcomes[name]
        if outcome.finding and (tally.failure is None or outcome.finding.kind == tally.failure[1].kind):
            tally.failure = example, outcome.finding
            return True
        if is_new and tally.failure is None:
            _count(tally, outcome)
        return False

    try:
        with _isolated(), suppress(NoSuchExample, Unsatisfiable):
            hypothesis.find(strategy, fails, settings=_settings(most_draws), random=Random(seed))
    except _Stop as stop:
        if stop.__cause__:
            raise stop.__cause__ from None
    except Exception as error:  # Ours come out as _Stop, so this is the strategy's.
        raise UsageError(f"the strategy raised {summarise(error)}") from error
    return tally


def _spend(budget: Iterator[int]) -> None:
    if next(budget, None) is None:
        raise _Stop


def _guarded(judge: Callable[[T], Outcome], example: T) -> Outcome:
    try:
        return judge(example)
    except Exception as error:
        raise _Stop from error


def _count(tally: Exploration[Any], outcome: Outcome) -> None:
    if outcome.doubt:
        (tally.refusals if outcome.outside else tally.doubts)[outcome.doubt] += 1
    else:
        tally.confirmed += 1
    if tally.confirmed + tally.doubts.total() == tally.wanted:
        raise _Stop


def _settings(draws: int) -> hypothesis.settings:
    """Everything that matters is spelt out, since the rest comes from the user's profile."""
    return hypothesis.settings(
        max_examples=draws,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        database=None,
        deadline=None,
        derandomize=False,
        print_blob=False,
        verbosity=hypothesis.Verbosity.quiet,
        backend="hypothesis",
    )


def _no_constant(*_: Any, **__: Any) -> None:
    return None


@contextmanager
def _isolated() -> Iterator[None]:
    """Hides the search from a Hypothesis test that is running, and from Hypothesis's pytest plugin.

    Hypothesis also mixes in constants from the source of whichever modules are loaded, and caches them in a folder.
    No setting turns that off, and with it the same seed would give other examples in another process.
    """
    with (
        control._current_build_context.with_value(None),
        statistics.collector.with_value(None),
        reporting.with_reporter(lambda _: None),
        mock.patch.object(HypothesisProvider, "_maybe_draw_constant", _no_constant, create=True),
    ):
        yield
