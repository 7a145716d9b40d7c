"""Keeping the values that pytest shows out of run files, which get uploaded. They may include the whole environment."""

import re
import traceback
from dataclasses import replace
from pathlib import Path

from gradconform.core.contract.results import Result

# pytest puts the operands of a failed `assert` in the error's message, after any message of the user's.
OPERANDS = re.compile(r"((?<=AssertionError): |\n)assert .*", re.DOTALL)


def without_operands(result: Result) -> Result:
    """The result with each failed assertion as plain Python reports it."""
    return replace(
        result,
        reason=OPERANDS.sub("", result.reason),
        traceback=OPERANDS.sub("", result.traceback),
        not_checked={name: OPERANDS.sub("", why) for name, why in result.not_checked.items()},
    )


def type_and_place(error: BaseException, file: Path) -> str:
    """For the error of a test file, which may have nothing to do with gradients."""
    if isinstance(error.__cause__, ImportError | SyntaxError):  # pytest wraps these two
        error = error.__cause__
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) == file]
    line = next(reversed(lines), error.lineno if isinstance(error, SyntaxError) else None)
    module = f" for {error.name}" if isinstance(error, ImportError) and error.name else ""
    return f"{type(error).__name__}{module}" + f", at line {line}" * bool(line)
