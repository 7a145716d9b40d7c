"""Adapters for AD frameworks. Each is loaded by import string, so nothing here imports a framework early."""

import importlib
import pkgutil

from gradconform.core.binding.frames import MACHINERY
from gradconform.profiles import PROFILES


def register_profiles() -> None:
    """Hand the profile in each folder here to the layers that cannot import it."""
    folders = [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]
    found = [importlib.import_module(f"{__name__}.{folder}.profile").PROFILE for folder in folders]
    for profile in sorted(found, key=lambda profile: profile.rank):
        PROFILES[profile.name] = profile
        MACHINERY.update(profile.packages)


ACCELERATOR_BLOCK = 2**22  # numbers computed with at a time: enough to hide the start of a kernel, and 32 MB in float64
