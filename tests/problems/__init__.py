"""Model-labelled problems, each written once and run on every framework.

A problem is a function from a `Kit` to `(fn, args)`. Its label is the kind that must come first, or CLEAN (it must
pass), or UNDECIDABLE (it must be inconclusive), or INNOCENT (it must not fail), or NOT_PASS (it must not pass).
"""

from problems import clean, faulty, hidden, situations, undecidable  # noqa: F401
from problems.kit import CLEAN, INNOCENT, INSTALLED, PROBLEMS, UNDECIDABLE, Kit, is_right

__all__ = ["CLEAN", "INNOCENT", "INSTALLED", "PROBLEMS", "UNDECIDABLE", "Kit", "is_right"]
