"""The signals that end a run in good order."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def calling_on_signal(stop: Callable[[], None]) -> Iterator[list[int]]:
    """Turn Ctrl-C, a cancelled job and a closed terminal into a call of `stop`, so that no clean-up is cut short."""
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        received.append(number)
        stop()

    wanted = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        wanted.append(signal.SIGHUP)
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handle) for number in wanted if is_main}
    try:
        yield received
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)
