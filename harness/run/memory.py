"""How much memory this process may still take."""

import re
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

PROC, CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
# A control group's limit, its usage, and the part of that which is a cache of files, in versions 2 and 1.
CGROUP_FILES = (
    ("", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def free_bytes() -> Iterator[int]:
    """What is left under each limit that this system has."""
    if find_spec("psutil"):  # The environments of a bisection lack it.
        import psutil

        yield psutil.virtual_memory().available
        process = psutil.Process()
        if hasattr(psutil, "RLIMIT_AS") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            yield limit - process.memory_info().vms
    # psutil knows nothing of control groups, which is how a container's memory is limited.
    for controller, most, usage, cache in CGROUP_FILES:
        for group in _control_groups(controller):
            with suppress(OSError, ValueError):
                yield _number(group / most) - _number(group / usage) + _number(group / "memory.stat", cache)


def _control_groups(controller: str) -> list[Path]:
    """The folders of this process's group and of those above it. In a container, only the topmost may exist."""
    with suppress(OSError):
        if own := re.search(rf"^\d+:{controller}:/(.*)", (PROC / "self/cgroup").read_text(), re.MULTILINE):
            return [CGROUPS / controller / part for part in (Path(own[1]), *Path(own[1]).parents)]
    return []


def _number(file: Path, label: str = "") -> int:
    """The number after the label that starts a line. Raises ValueError if there is none, as for "unlimited"."""
    found = re.search(rf"^{label}\s*(\d+)", file.read_text(), re.MULTILINE)
    return int(found[1] if found else "")
