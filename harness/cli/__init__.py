"""The command line. Each command is a module whose `add_parser` sets a `handler(args) -> int`."""

import argparse
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import metadata

from gradconform.cli import exit_codes
from gradconform.core.errors import UsageError
from gradconform.profiles import PROFILES
from gradconform.reports.text import printable

COMMANDS = ("listing", "run", "report", "diff", "bisect")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a terminal that is not UTF-8 must not cost the report
    args = _parse(sys.argv[1:] if argv is None else argv)
    try:
        return args.handler(args)
    except UsageError as error:
        print(f"gradconform: {printable(str(error).rstrip())}", file=sys.stderr)
        return exit_codes.UNTESTABLE if getattr(args, "git_bisect", False) else exit_codes.USAGE
    except KeyboardInterrupt:
        return exit_codes.after_signal(signal.SIGINT)
    except BrokenPipeError:  # as in `gradconform list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return exit_codes.BROKEN_PIPE


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    try:
        return _parser().parse_args(argv)
    except SystemExit as stop:
        if stop.code and any(word.startswith("--g") and "--git".startswith(word[:5]) for word in argv):
            raise SystemExit(exit_codes.ABORT) from None  # for --git-bisect, however it is abbreviated or misspelt
        raise


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gradconform",
        description=f"Check whether gradients are right. The built-in frameworks are {', '.join(PROFILES)}.",
        epilog="A case is a check that you declare in a Python file with @gradconform.case(). "
        "Run `gradconform COMMAND --help` for the options of a command.",
    )
    parser.add_argument("--version", action="version", version=f"gradconform {metadata.version('gradconform')}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        # Imported here, since every spawned worker imports this module again and needs none of them.
        importlib.import_module(f"{__name__}.{name}").add_parser(subparsers)
    return parser
