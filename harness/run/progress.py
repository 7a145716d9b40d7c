"""One line that shows how far a slow check has got."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 3.0  # A check that ends sooner shows nothing unless it is asked to.
REFRESH_SECONDS = 0.2


def is_interactive() -> bool:
    """Whether someone is watching, in a terminal or a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def progress_line(budget: int | None, delay: float) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each count of calls. The line is wiped at the end."""
    start, due, width = time.monotonic(), delay, 0

    def show(count: int) -> None:
        nonlocal due, width
        if (seconds := time.monotonic() - start) >= due:
            text = f"gradconform: call {count:,}{f' of at most {budget:,}' if budget else ''}, {seconds:,.0f} s"
            due, width = seconds + REFRESH_SECONDS, len(text)
            print(f"\r{text}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if width:
            print(f"\r{' ' * width}\r", end="", file=sys.stderr, flush=True)
