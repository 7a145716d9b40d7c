"""The limits on one search. Past any of them there is no location."""

import time

from gradconform.core.protocols.arrays import Array, Arrays, Flat

SECONDS = 25.0  # for all the findings of a result; leaves a large model's check well under a minute
MOST_OPERATIONS = 50_000  # in one run; a dozen runs of more would not fit in that time
MOST_ENTRIES = 2**25  # copied in one run: 256 MiB of float64


class Exhausted(BaseException):
    """Not an Exception, since it must pass through the user's handlers and ours."""


class Budget:
    def __init__(self) -> None:
        self._deadline = time.monotonic() + SECONDS

    def guarding(self, fn: Flat) -> Flat:
        """The function, refusing to start once the time is up."""

        def guarded(*arrays: Array) -> Arrays:
            self.check()
            return fn(*arrays)

        return guarded

    def check(self, operations: int = 0, entries: int = 0) -> None:
        if operations > MOST_OPERATIONS or entries > MOST_ENTRIES or time.monotonic() > self._deadline:
            raise Exhausted
