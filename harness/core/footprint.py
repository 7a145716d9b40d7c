"""How much memory a check needs for its copies of the arrays, and how much the machine has free."""

import gc
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from gradconform.core.errors import UsageError
from gradconform.core.lazy import MOST_CACHED
from gradconform.core.space import Slot

# The copies of an array that are alive at once. In its own type: the given input, a nearby one and a gradient at each,
# and then the input, the gradient and our copy of that in a call. In float64, those last three for a narrower array.
OWN_COPIES, FLOAT64_COPIES = 7, 3
HELD_COPIES = 4  # of an array that is not differentiated: ours, a call's, and one in float64 that counts twice
NEGLIGIBLE_BYTES = 2**26  # Less than importing a framework takes, so it is not worth asking the system.
ADVICE = "Check fewer arrays at a time with wrt=, or use a smaller model or batch."

PROC, CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
# A control group's limit, its usage, and the part of that which is a cache of files, in versions 2 and 1.
CGROUP_FILES = (
    ("", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def bytes_needed(differentiated: Sequence[Slot], held: Iterable[Slot] = ()) -> int:
    """For the checks that a pass needs. What the function keeps for its own backward pass comes on top."""
    wide = sum(8 * slot.size for slot in differentiated if slot.storage is not np.float64)
    return OWN_COPIES * bytes_of(differentiated) + FLOAT64_COPIES * wide + HELD_COPIES * bytes_of(held)


def bytes_of(slots: Iterable[Slot]) -> int:
    return sum(slot.size * np.dtype(slot.storage).itemsize for slot in slots)


def shortage(needed: float) -> str:
    """Words that say that so many bytes are not free, or an empty string."""
    if needed < NEGLIGIBLE_BYTES or needed <= (free := min(_limits(), default=np.inf)):
        return ""
    return f"needs about {needed / 1e9:,.1f} GB of memory, but only {max(free, 0) / 1e9:,.1f} GB is free. {ADVICE}"


def require(needed: float) -> None:
    if words := shortage(needed):
        raise UsageError(f"this check {words}")


def reclaim(entries: int) -> None:
    """Free what only reference cycles keep, if it may be large. Python's collector counts objects, and not bytes."""
    if entries > MOST_CACHED:
        gc.collect()


def _limits() -> Iterator[int]:
    """What is left under each limit that this system shows. Windows shows none."""
    with suppress(AttributeError, ValueError):
        yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        yield 1024 * _number(PROC / "meminfo", "MemAvailable:")
    with suppress(OSError, ValueError):
        yield _number(PROC / "self/limits", "Max address space") - 1024 * _number(PROC / "self/status", "VmSize:")
    for controller, limit, usage, cache in CGROUP_FILES:
        for group in _control_groups(controller):
            with suppress(OSError, ValueError):
                yield _number(group / limit) - _number(group / usage) + _number(group / "memory.stat", cache)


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
