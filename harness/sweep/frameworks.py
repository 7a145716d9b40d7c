"""The frameworks whose calls can be swept. None is imported for the sake of that."""

import pkgutil
import sys
from functools import cache

from gradconform.backends.calls import Calls
from gradconform.profiles import PROFILES

NAMES = tuple(name for name, profile in PROFILES.items() if profile.calls)


@cache
def framework(name: str) -> Calls:
    return pkgutil.resolve_name(PROFILES[name].calls)()


def imported() -> list[Calls]:
    """Those that this process has imported."""
    return [framework(name) for name in NAMES if name in sys.modules]
