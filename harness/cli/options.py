"""The options that choose cases, and the project's defaults for them."""

import argparse
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gradconform.core.contract.errors import UsageError
from gradconform.planning.expectations.entries import KIND, Entry, read_entries
from gradconform.planning.plan import DEFAULT_SUITE, Listing, matching
from gradconform.planning.project import RANGES, default_timeout, read_project
from gradconform.planning.selection import select
from gradconform.profiles import PROFILES
from gradconform.reports.output import Output
from gradconform.run.loading import suite_names
from gradconform.watching.script import Script
from gradconform.watching.watched import DEFAULT_STEPS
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


def add_expectation_options(group: Any, strict_help: str) -> None:
    option = group.add_argument
    option("--expect", type=Path, metavar="FILE", help="accept the known failures that this TOML file lists")
    option("--update-expect", action="store_true", help="record this run's failures in the --expect file")
    option("--strict", action=argparse.BooleanOptionalAction, help=strict_help)


def read_expectations(args: argparse.Namespace) -> list[Entry]:
    if args.expect is None:
        if args.update_expect:
            raise UsageError("--update-expect needs a file to write: add --expect FILE")
        return []
    if not (args.expect.exists() or args.update_expect):
        raise UsageError(f"{args.expect}: no such file; --update-expect writes it")
    entries = read_entries(args.expect) if args.expect.exists() else []  # first, so that a slip in it is named
    if args.update_expect:
        Output(args.expect, KIND).check()
    return entries


def add_steps_option(parser: argparse.ArgumentParser) -> None:
    def steps(text: str) -> list[int]:
        words = [word.strip() for word in text.split(",")]
        if not all(word.isdecimal() and int(word) > 0 for word in words):
            raise argparse.ArgumentTypeError(f"must be numbers from 1 up, such as 1,2,50, not {text!r}")
        return list(map(int, words))

    text = "check these optimiser steps, counted from 1 over all optimisers (default: 1,2)"
    parser.add_argument("--steps", type=steps, default=DEFAULT_STEPS, metavar="N,N", help=text)


def script_of(words: list[str], module: list[str] | None = None) -> Script:
    """From what follows the options, and what follows -m."""
    words = words[1:] if words[:1] == ["--"] else words
    if not (chosen := words if module is None else [*module, *words]):
        raise UsageError("name the script to watch, as in `gradconform watch train.py`")
    return Script(chosen[0], tuple(chosen[1:]), is_module=module is not None)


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
