"""Printing measured figures beside their targets."""

import os
from collections.abc import Iterable
from typing import NamedTuple


class Row(NamedTuple):
    what: str
    figure: float
    most: float | None = None  # the target, if there is one


def use_one_core() -> None:
    """Call this before importing a framework, which counts the cores when it starts its threads."""
    os.environ["OMP_NUM_THREADS"] = "1"
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def report(title: str, rows: Iterable[Row]) -> int:
    """Print each row as it comes. Returns 1 if a target is missed, and otherwise 0."""
    is_missed = False
    for what, figure, most in rows:
        is_met = most is None or figure <= most
        is_missed |= not is_met
        verdict = "" if most is None else f"target {most:g}: {'met' if is_met else 'MISSED'}"
        print(f"{title:12}{what:68}{figure:9.4g}  {verdict}".rstrip(), flush=True)
    return int(is_missed)
