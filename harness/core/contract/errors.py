"""The exceptions that gradconform raises on purpose, and a one-line summary of any exception."""

SUMMARY_LENGTH = 300  # characters: three terminal lines; the whole text stays in the traceback


class UsageError(ValueError):
    """The request itself is wrong. The message names the cause, and the command line exits 2."""


class DeviceLost(UsageError):
    """A kernel has failed in a way that leaves its device unusable until the process ends."""


class Refusal(Exception):
    """A check cannot go on, through no fault of gradconform's. Only these are ever turned into a verdict."""


class Unsupported(Refusal):
    """A backend has recognised something that it cannot do. The message says what."""


class Random(Refusal):
    """The same call gives another result each time, so no comparison of two calls means anything."""


class OutOfBudget(BaseException):
    """The next call would exceed `budget=`. It is no Exception, so that nothing takes it for the function's own."""


class SubjectRaised(Refusal):
    """The user's code or the framework raised `error`."""

    def __init__(self, error: Exception) -> None:
        super().__init__(summarise(error))
        self.error = error


def summarise(error: BaseException) -> str:
    """The exception's type and the first line of its text. A refusal's text needs no type."""
    lines = str(error).strip().splitlines()
    if isinstance(error, SubjectRaised):
        return lines[0]
    text = lines[0][:SUMMARY_LENGTH] if lines else ""
    if isinstance(error, Refusal):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
