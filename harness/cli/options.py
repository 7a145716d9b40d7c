"""The options that choose cases, and the project's defaults for them."""

import argparse
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gradconform.core.contract.errors import UsageError
from gradconform.planning.plan import DEFAULT_SUITE, Listing, matching
from gradconform.planning.project import RANGES, default_timeout, read_project
from gradconform.planning.selection import select
from gradconform.profiles import PROFILES
from gradconform.run.loading import suite_names
from gradconform.workers.survey import Survey

DEFAULTS = [name for name, profile in PROFILES.items() if profile.is_default]


def add_case_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that say which cases, on which backends."""
    group = parser.add_argument_group("cases")
    group.add_argument("paths", nargs="*", metavar="PATH", help="a Python file of cases, or a folder of them")
    group.add_argument(
        "--suite",
        dest="suites",
        action="append",
        metavar="NAME",
        help=f"include a built-in suite: {', '.join(suite_names())}. Can be repeated. "
        f"(default: {DEFAULT_SUITE}, if there is no PATH)",
    )
    group.add_argument(
        "--backend",
        dest="backends",
        action="append",
        metavar="NAME",
        help="use this framework or mode, as named by `gradconform list`. Can be repeated. "
        f"(default: those of {', '.join(DEFAULTS)} that are installed, and any modes that the cases need)",
    )
    group.add_argument(
        "-k", dest="expression", metavar="EXPR", help='keep only the cases whose ids match, as in "tape and not stale"'
    )


def number(name: str) -> Callable[[str], Any]:
    """The argparse type of a numeric option."""
    allowed = RANGES[name]

    def convert(text: str) -> Any:
        try:
            if allowed.holds(value := allowed.kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"must be {allowed.description}, not {text!r}")

    return convert


def apply_defaults(args: argparse.Namespace) -> None:
    """Fill each option that was not given from `[tool.gradconform]`. Any PATH or --suite replaces both of its lists."""
    defaults = asdict(read_project(Path.cwd()))
    if args.paths or args.suites:
        defaults |= {"paths": (), "suites": ()}
    for name, value in defaults.items():
        if getattr(args, name, None) in (None, []):
            setattr(args, name, value)
    if args.timeout is None:
        args.timeout = default_timeout(getattr(args, "examples", 0) or 0)
    args.suites = list(dict.fromkeys(args.suites or ([] if args.paths else [DEFAULT_SUITE])))


def chosen_cases(found: Survey, expression: str | None) -> list[Listing]:
    """The cases that -k selects. If there are none, a file that was left out is the likeliest reason."""
    if found.left_out and not select(found.cases, expression):
        raise UsageError("\n".join(found.left_out))
    return matching(found.cases, expression)
