"""The command line. Each command is a module whose `add_parser` sets a `handler(args) -> int`."""

import argparse
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from typing import TextIO

from gradconform.cli import exit_codes
from gradconform.core.contract.errors import UsageError
from gradconform.profiles import PROFILES
from gradconform.reports.text import inert, printable

COMMANDS = ("listing", "run", "watch", "report", "diff", "bisect")
EXHAUSTED = {MemoryError: "there is not enough memory", RecursionError: "an input is nested too deeply"}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a terminal that is not UTF-8 must not cost the report
    args = _parse(sys.argv[1:] if argv is None else argv)
    is_for_git = getattr(args, "git_bisect", False)
    try:
        code = args.handler(args)
        sys.stdout.flush()
    except UsageError as error:
        return _complain(str(error), exit_codes.UNTESTABLE if is_for_git else exit_codes.USAGE)
    except KeyboardInterrupt:
        return exit_codes.after_signal(signal.SIGINT)
    except BrokenPipeError:  # as in `gradconform list | head`
        _discard_if_stuck(sys.stdout)
        return exit_codes.BROKEN_PIPE
    except (OSError, MemoryError, RecursionError) as error:  # The machine is at fault, and no gradient.
        _discard_if_stuck(sys.stdout)
        cause = next((words for kind, words in EXHAUSTED.items() if isinstance(error, kind)), str(error))
        return _complain(f"cannot go on: {cause}", exit_codes.ABORT if is_for_git else exit_codes.USAGE)
    return code


def _complain(message: str, code: int) -> int:
    with suppress(OSError):
        print(f"gradconform: {inert(printable(message.rstrip()))}", file=sys.stderr)
    _discard_if_stuck(sys.stderr)
    return code


def _discard_if_stuck(stream: TextIO) -> None:
    """Python flushes the stream once more as it exits, and would change the exit code if that failed."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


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
