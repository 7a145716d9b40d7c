"""`gradconform watch`: check the optimiser steps of an unchanged training script."""

import argparse
import atexit
import os
import re
import shlex
import sys
import threading
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from gradconform.bisect.process import redact
from gradconform.cli import exit_codes
from gradconform.cli.options import add_expectation_options, add_steps_option, number, read_expectations, script_of
from gradconform.cli.outputs import FORMATS, Reports, add_output_options
from gradconform.core.contract.results import Result
from gradconform.planning.environment import current_environment
from gradconform.planning.expectations.entries import read_entries
from gradconform.planning.expectations.judge import Judge
from gradconform.planning.expectations.update import Update
from gradconform.planning.plan import Origin
from gradconform.reports.run import Run, plural
from gradconform.reports.shell import command
from gradconform.reports.terminal import make_console, show_run
from gradconform.watching.script import Script, run_watched
from gradconform.watching.watched import WATCHED_BACKEND, WATCHING, Watched

SECRET = re.compile(r"[-\w.]*(token|secret|password|passwd|credentials?|(api|access|wandb)[-_]?key)", re.IGNORECASE)


def add_parser(subparsers: Any) -> None:
    """Register the command."""
    parser = subparsers.add_parser(
        "watch",
        help=f"check the optimiser steps of an unchanged {WATCHED_BACKEND} script",
        usage="gradconform watch [OPTIONS] (SCRIPT | -m MODULE) [ARGS ...]",
        description=f"Run a {WATCHED_BACKEND} script, and check that each optimiser gets the gradient of its loss. "
        f"For several ranks, use: {WATCHING.launcher} --nproc-per-node N -m gradconform watch SCRIPT",
        epilog="The exit code is 0 if every step is as expected, 1 if one is not or was not reached, "
        "and 2 if the usage is wrong or nothing was checked.",
    )
    add = parser.add_argument
    add("script", nargs=argparse.REMAINDER, metavar="SCRIPT", help="the script, and then its own arguments")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module instead, as `python -m` does")
    add_steps_option(parser)
    add("--keep-going", action="store_true", help="let the script run to its end, and not stop after those steps")
    add("--seed", type=number("seed"), default=0, metavar="N", help="seed the check's own choices with N (default: 0)")
    add_expectation_options(parser.add_argument_group("exit code"), "also fail on an inconclusive result")
    add_output_options(parser)
    parser.set_defaults(handler=watch)


def watch(args: argparse.Namespace) -> int:
    """Run the command. Whatever can be refused is refused before the script starts."""
    script = script_of(args.script, args.module)
    script.require()
    for name in (name for name in (*FORMATS, "expect") if getattr(args, name)):
        setattr(args, name, getattr(args, name).absolute())  # The script may change the working folder.
    watching = _Watching(args, script)
    with watching.reports.superseded() if watching.is_first_rank else nullcontext() as earlier:
        error = watching.run(earlier)
    run = watching.publish(error)
    if not run.records or watching.watched.refusal:
        code = _complain(watching.watched.lack) if watching.is_first_rank else exit_codes.USAGE
    else:
        code = exit_codes.for_runs([run])
    # A launcher kills the other ranks as soon as one exits with a failure, so they must have finished too. But a rank
    # whose script has broken off must exit, since the others are waiting for it inside the script.
    watching.watched.wait_for_ranks(is_patient=bool(code) and error is None and not watching.watched.pending)
    return _leave(code) if not args.keep_going else code


class _Watching:
    def __init__(self, args: argparse.Namespace, script: Script) -> None:
        self.watched, self._args, self._script = Watched(args.steps, args.seed), args, script
        self.reports = Reports(args, [*[script.name] * (not script.is_module), *filter(None, [args.expect])])
        self._ranks = os.environ.get("WORLD_SIZE", "1")
        self.is_first_rank = self._ranks == "1" or os.environ.get("RANK", "0") == "0"
        self._origin, self._words = Origin(path="" if script.is_module else script.name), _without_secrets(script.words)
        self._earlier: Run | None = None
        name = args.json.stem if args.json else "run"
        self._start = Run(environment=current_environment(), settings={"seed": args.seed}, name=name)
        self._judge = Judge(read_expectations(args), self._start.environment.packages, strict=bool(args.strict))

    def run(self, earlier: Run | None) -> Result | None:
        self._earlier = earlier
        self.watched.on_result = lambda: self._save(replace(self._so_far(None), running=True))
        self.watched.on_result()
        return run_watched(self._script, self.watched, keeps_going=self._args.keep_going)

    def publish(self, error: Result | None) -> Run:
        """Write the files before printing, so that a closed pipe cannot cost them."""
        run = self._so_far(error)
        if self._args.update_expect and error is None and not self.watched.pending:
            run = self._with_updated_expectations(run)
        try:
            self._save(run, is_final=True)
        finally:
            if self.is_first_rank and run.records:
                show_run(self.reports.console(), run, verbose=self._args.verbose, shows_passes=True)
                self.reports.annotate([run])
        return run

    def _save(self, run: Run, *, is_final: bool = False) -> None:
        if self.is_first_rank:
            self.reports.write([run], has_streams=is_final)

    def _so_far(self, error: Result | None) -> Run:
        results = self.watched.results if error is None else [*self.watched.results, error]
        records = [self._judge.record(replace(one, replay=self._replay(one)), self._origin) for one in results]
        records = [replace(record, script=shlex.join(self._words)) for record in records]
        lack = self.watched.lack if self.watched.results and error is None else ""
        unfinished = max(len(self.watched.pending) - (error is not None), 0)
        warnings = (f"{lack[0].upper()}{lack[1:]}.",) if lack else ()
        run = replace(self._start, records=tuple(records), unfinished=unfinished, warnings=warnings)
        return run.replacing(self._earlier)

    def _with_updated_expectations(self, run: Run) -> Run:
        path, origins = self._args.expect, {record.result.case: self._origin for record in run.records}
        if self.is_first_rank:
            removed, added = Update(path, self._judge.packages, run.records, origins, ()).write()
            message = f"{path}: added {plural(added, 'result')}, removed {plural(removed, 'case name')}."
            make_console(stderr=True).print(message)
        self.watched.wait_for_ranks()
        self._judge = Judge(read_entries(path), self._judge.packages, strict=self._judge.strict)
        return self._so_far(None)

    def _replay(self, result: Result) -> str:
        launcher = [WATCHING.launcher, "--nproc-per-node", self._ranks, "-m"] * (self._ranks != "1")
        step, seed = result.case.rpartition("-")[2], ["--seed", str(result.seed)] * bool(result.seed)
        steps = ["--steps", step] if step.isdigit() else ["--keep-going"]
        return command([*launcher, "gradconform", "watch", *steps, *seed, *self._words])


def _without_secrets(words: list[str]) -> list[str]:
    """A report is shared more widely than a command line. Scripts take `--hub_token X`, or `hub.token=X`."""

    def shown(before: str, word: str) -> str:
        name, equals, _ = word.partition("=")
        if equals and SECRET.fullmatch(name):
            return f"{name}=****"
        return "****" if before.startswith("-") and SECRET.fullmatch(before) and word[:1] != "-" else redact(word)

    return list(map(shown, ["", *words], words))


def _complain(message: str) -> int:
    print(f"gradconform: {message}", file=sys.stderr)
    return exit_codes.USAGE


def _leave(code: int) -> int:
    """A script that was stopped may have left a thread waiting for it, which would keep Python from exiting."""
    if any(not thread.daemon for thread in threading.enumerate() if thread is not threading.main_thread()):
        atexit._run_exitfuncs()
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        os._exit(code)
    return code
