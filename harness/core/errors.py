"""The two exceptions that gradconform raises on purpose, and a one-line summary of any other."""

SUMMARY_LENGTH = 300  # three terminal lines; the whole text stays in the traceback


class UsageError(ValueError):
    """The request itself is wrong. The message names the cause, and the command line exits 2."""


class Unsupported(Exception):
    """A backend has recognised something that it cannot do. The message says what."""


def summarise(error: BaseException) -> str:
    """The exception's type and the first line of its text."""
    lines = str(error).strip().splitlines()
    text = lines[0][:SUMMARY_LENGTH] if lines else ""
    if isinstance(error, Unsupported):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
