"""The reference suite: five threads about failures in Julia's AD packages, ported to Python."""

import importlib
import pkgutil

from gradconform.core.contract.case import Case
from gradconform.profiles import PROFILES

# Run beside the default backends, because thread B is about replaying a recording.
MODES = tuple(mode for profile in PROFILES.values() for mode in profile.recording_modes)


def cases() -> list[Case]:
    """The `CASES` of every module here, conformance cases first. Listing them imports no framework."""
    modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    found = [case for module in modules for case in getattr(module, "CASES", ())]
    return sorted(found, key=lambda case: case.role != "conformance")
