"""How far a run has come."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from gradconform.reports.terminal import make_console

PROGRESS_LINES = 10  # in a log, where there can be no bar
MIN_TASKS_FOR_LINES = 50

T = TypeVar("T")


def with_progress(items: Iterator[T], total: int, is_unexpected: Callable[[T], bool]) -> Iterator[T]:
    """The items, counted on standard error: as a bar in a terminal, and as a few lines in a log."""
    console = make_console(stderr=True)
    columns = (TextColumn("Checking"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    surprises = TextColumn("{task.description}", style="red")
    with Progress(*columns, surprises, console=console, transient=True, disable=not console.is_terminal) as progress:
        bar, unexpected = progress.add_task("", total=total), 0
        for done, item in enumerate(items, 1):
            unexpected += is_unexpected(item)
            progress.update(bar, advance=1, description=f"{unexpected:,} unexpected" if unexpected else "")
            if (
                not console.is_terminal
                and total >= MIN_TASKS_FOR_LINES
                and done * PROGRESS_LINES % total < PROGRESS_LINES
            ):
                console.print(f"Checked {done:,} of {total:,}, with {unexpected:,} unexpected")
            yield item
