"""The result behind a test's failure. Needs only NumPy and the standard library."""

import traceback

from gradconform.core.contract.results import Result


def result_behind(error: BaseException) -> Result | None:
    """The result other than a pass that was nearest to hand where the exception was raised.

    That covers `assert_gradients`, an assertion on a variable, and `assert check(...)`, whose value pytest keeps.
    """
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    values = (value for frame in reversed(frames) for value in reversed(list(frame.f_locals.values())))
    return next((value for value in values if issubclass(type(value), Result) and not value), None)
