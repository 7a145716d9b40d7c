"""`gradconform bisect`: the release or commit at which a case's diagnosis changes."""

import argparse
import importlib.util
import json
import os
import shlex
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gradconform.bisect.question import Question
from gradconform.cli.options import add_steps_option, number
from gradconform.core.contract.errors import UsageError
from gradconform.planning.selection import select
from gradconform.reports.output import Kind, Output
from gradconform.reports.text import printable
from gradconform.run.registry import backend_target
from gradconform.watching.script import Script
from gradconform.watching.watched import DEFAULT_STEPS, WATCHED_BACKEND

if TYPE_CHECKING:
    from gradconform.bisect.bisection import Answer

# The `bisect` extra. These are imported only once the command runs, so that the other commands work without them.
EXTRA = ("filelock", "platformdirs", "unearth", "uv")
DEFAULT_TIMEOUT = 600.0  # seconds for one probe, which imports a framework that has no bytecode yet
SCHEMA = 1
KIND = Kind("a bisection file", rf'\A\s*{{\s*"schema": {SCHEMA},\s*"backend":[^\n]*\s*"seed"')


def add_parser(subparsers: Any) -> None:
    """Add the command."""
    parser = subparsers.add_parser(
        "bisect",
        help="find the release or commit at which a case, a pytest test or a training script changes",
        description="Find the release or commit at which a case or a pytest test broke, or was fixed. "
        "Each version is tested in a temporary environment.",
        epilog="example: gradconform bisect case.py --backend jax --package jax --old 0.4.18 --new 0.10.2",
    )
    add = parser.add_argument
    add(
        "path",
        metavar="PATH",
        help="a file or folder of cases, a built-in case or suite, a pytest test as FILE::TEST, or a script",
    )
    add("-k", dest="expression", metavar="EXPR", help="choose the case to follow, if PATH has several")
    add("--backend", metavar="NAME", help="run the case on this backend. A pytest test needs none.")
    add("--upgrade", action="store_true", help="run the pytest test with --gradconform-upgrade")
    add("--watch", action="store_true", help="run PATH as a training script, as `gradconform watch` does")
    add_steps_option(parser)
    add("--script-args", type=shlex.split, default=[], metavar="TEXT", help='its arguments, as --script-args="--lr 1"')
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("--package", metavar="NAME", help="search this package's releases")
    subject.add_argument("--repo", type=Path, metavar="DIR", help="search this git repository's commits")
    add("--old", metavar="A", help="the earlier release or commit")
    add("--new", metavar="B", help="the later release or commit")
    add("--good", metavar="A", help="a version that works. Use --good and --bad instead of --old and --new.")
    add("--bad", metavar="B", help="a version that fails. It may be earlier than the good one.")
    add(
        "--with",
        dest="requirements",
        action="append",
        default=[],
        metavar="REQUIREMENT",
        help="also install this package in each environment. Can be repeated.",
    )
    add(
        "--build",
        metavar="COMMAND",
        help="with --repo, run this shell command in each checkout instead of installing it",
    )
    add(
        "--python",
        metavar="VERSION",
        help="test with this Python, given as a version or a path (default: the current one)",
    )
    add("--seed", type=number("seed"), default=0, metavar="N", help="seed every random choice with N (default: 0)")
    add(
        "--timeout",
        type=number("timeout"),
        default=DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help=f"skip a version whose check takes longer than this (default: {DEFAULT_TIMEOUT:g})",
    )
    add("--cache-dir", type=Path, metavar="DIR", help="keep results and environments here (default: your cache folder)")
    add("--fresh", action="store_true", help="ignore cached results, and test every version again")
    add("--json", type=Path, metavar="FILE", help="save the answer, and the result for each version tested")
    parser.set_defaults(handler=handle)


def handle(args: argparse.Namespace) -> int:
    """Search, print the answer and save it."""
    _validate(args)
    from gradconform.bisect.summary import as_json, describe

    try:
        with _termination_as_interrupt():
            answer = _search(args)
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again, and the search resumes.", file=sys.stderr)
        raise
    output = Output(args.json, KIND) if args.json else None
    print("\n" + printable(describe(answer)), file=sys.stderr if output and output.descriptor else sys.stdout)
    if output:
        subject = {"package": answer.history.name} if args.repo is None else {"repo": str(args.repo)}
        data = {"schema": SCHEMA, "backend": args.backend, "seed": args.seed, **subject, **as_json(answer)}
        output.write(json.dumps(data, indent=2) + "\n")
    return 0


def _search(args: argparse.Namespace) -> "Answer":
    import platformdirs

    from gradconform.bisect.bisection import Bisection
    from gradconform.bisect.commits import Commits
    from gradconform.bisect.environment import Uv
    from gradconform.bisect.lab import Lab, Setup
    from gradconform.bisect.progress import TerminalProgress
    from gradconform.bisect.releases import Releases
    from gradconform.bisect.sources import configured_sources
    from gradconform.bisect.workspace import scratch_folder

    cache = (args.cache_dir or platformdirs.user_cache_path("gradconform") / "bisect").absolute()
    setup = Setup(
        question=_question(args),
        requirements=tuple(args.requirements),
        timeout=args.timeout,
        cache=cache,
        fresh=args.fresh,
    )
    sources, ends = configured_sources(), _ends(args)
    history = Releases(args.package, ends, sources) if args.repo is None else Commits(args.repo, ends, args.build)
    with scratch_folder(cache) as scratch, closing(Uv(scratch, sources, args.python)) as uv:
        lab = Lab(setup, history, uv, scratch)
        return Bisection(history, lab, TerminalProgress(history)).run()


def _question(args: argparse.Namespace) -> Question:
    backend = args.backend or WATCHED_BACKEND * args.watch
    return Question(
        path=args.path,
        expression=args.expression,
        backend=backend,
        backend_target=backend_target(backend) if backend else "",
        seed=args.seed,
        upgrade=args.upgrade,
        steps=tuple(args.steps) if args.watch else (),
        arguments=tuple(args.script_args),
    )


def _validate(args: argparse.Namespace) -> None:
    """Refuse all that can be refused before anything is downloaded."""
    if missing := [name for name in EXTRA if importlib.util.find_spec(name) is None]:
        raise UsageError(f"bisect needs packages that are not installed: pip install {' '.join(missing)}")
    _ends(args)
    question = _question(args)
    if args.watch:
        Script(args.path).require()
        if question.backend != WATCHED_BACKEND or args.expression:
            raise UsageError(f"--watch runs a {WATCHED_BACKEND} script, so it takes no -k and no other --backend")
    elif args.script_args or args.steps is not DEFAULT_STEPS:
        raise UsageError("--steps and --script-args work only with --watch")
    elif question.node:
        if not os.path.isfile(question.file) or question.node == "::":
            raise UsageError(f"{args.path} is not FILE::TEST, with a file that exists and the name of a test in it")
    else:
        select([], args.expression)
        if not (os.path.exists(args.path) or question.is_builtin):
            raise UsageError(f"{args.path} is not a file, a folder or the id of a built-in case")
        if not args.backend:
            raise UsageError(
                "a case needs --backend NAME; for a pytest test, give FILE::TEST, and for a training script --watch"
            )
    if args.build is not None and args.repo is None:
        raise UsageError("--build works only with --repo, since releases are installed from the package index")
    if args.upgrade and not question.node:
        raise UsageError("--upgrade works only with a pytest test, given as FILE::TEST")
    if args.json:
        Output(args.json, KIND).check()


def _ends(args: argparse.Namespace) -> tuple[str, str]:
    """The two ends. The history puts them in order."""
    pairs = [pair for pair in ((args.old, args.new), (args.good, args.bad)) if pair != (None, None)]
    if len(pairs) != 1 or None in pairs[0]:
        raise UsageError("give the two ends either as --old and --new, or as --good and --bad")
    return pairs[0]


@contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """Let a cancelled CI job clean up as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
