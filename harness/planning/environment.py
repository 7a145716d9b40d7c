"""Recording where a run is made."""

import platform
import subprocess
from collections.abc import Iterable
from importlib import metadata

from packaging.utils import canonicalize_name

from gradconform.reports.run import Environment

GIT_SECONDS = 10


def current_environment(modules: Iterable[str] = ()) -> Environment:
    """This interpreter, its packages, those that are named as these modules are, and the working folder's commit."""
    packages = _packages()
    return Environment(
        python=platform.python_version(),
        platform=f"{platform.system()} {platform.machine()}",
        packages=packages,
        imported=tuple(sorted(packages.keys() & set(map(canonicalize_name, modules)))),
        commit=_commit(),
    )


def _packages() -> dict[str, str]:
    packages: dict[str, str] = {}
    for distribution in metadata.distributions():
        facts = distribution.metadata
        if facts and "Name" in facts and "Version" in facts:
            packages.setdefault(canonicalize_name(facts["Name"]), facts["Version"])  # the first on the path is used
    return dict(sorted(packages.items()))


def _commit() -> str:
    try:
        git = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True, timeout=GIT_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return git.stdout.strip() if git.returncode == 0 else ""
