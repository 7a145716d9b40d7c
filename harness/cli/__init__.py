"""The command line. Each command is a module whose `add_parser` sets a `handler(args) -> int`."""

import argparse
import sys
from collections.abc import Sequence

from gradconform.core.errors import UsageError


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    parser = argparse.ArgumentParser(prog="gradconform")
    parser.add_subparsers(required=True)
    args = parser.parse_args(argv)
    try:
        return args.handler(args)
    except UsageError as error:
        print(f"gradconform: {error}", file=sys.stderr)
        return 2
