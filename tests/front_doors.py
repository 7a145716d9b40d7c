"""Shared by the tests of the command line and the reports: case files, commands and made-up runs."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from gradconform import Finding, Result
from gradconform.cli import main
from gradconform.reports import runfile
from gradconform.reports.run import Environment, Record, Run

FIXTURES = Path(__file__).parent / "fixtures"
PRELUDE = """\
import ctypes, os, pathlib, signal, subprocess, sys, time
import numpy as np
from autograd.tracer import getval
import gradconform

X = (np.array([0.3, 1.1]),)
HERE = pathlib.Path(__file__).parent
"""
BODIES = {
    "good": "xp.sin(x)",
    "zeroed": "xp.sin(getval(x))",
    "wrong": "x * getval(x)",
    "kink": "xp.abs(x - 0.3)",
    "raises": "1 / 0",
}
PYTEST_ENVIRONMENT = {
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "COLUMNS": "200",
    "GITHUB_ACTIONS": "",
    "PYTEST_XDIST_WORKER": "",
}
HOSTILE = '=cmd|"<script>window.hacked=1</script><!-- \x1b[31m [bold]x[/] ``` ]]> \x00\ud800\n# &amp;'


def write_cases(path, extra="", **cases):
    """A file with one autograd case for each keyword, whose value is an expression in x or a key of BODIES."""
    blocks = [
        f"@gradconform.case(backends='autograd')\ndef {name}(xp):\n    return (lambda x: {BODIES.get(body, body)}), X\n"
        for name, body in cases.items()
    ]
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([PRELUDE, textwrap.dedent(extra), *blocks]))
    return path


@dataclass
class Finished:
    code: int
    out: str
    err: str


def command(capfd, *arguments):
    """Run gradconform in this process. Its workers are real ones."""
    try:
        code = main([str(argument) for argument in arguments])
    except SystemExit as stop:
        code = stop.code
    return Finished(code, *capfd.readouterr())


def run_pytest(*arguments, folder=None, before=(), **variables):
    plugins = [*before, "-p", "gradconform.pytest_plugin", "-p", "no:cacheprovider"]
    return subprocess.run(
        [sys.executable, "-m", "pytest", *plugins, *arguments],
        cwd=folder,
        env=os.environ | PYTEST_ENVIRONMENT | variables,
        capture_output=True,
        text=True,
    )


def saved(path="run.json"):
    """The results in a run file, by the last part of their case id."""
    return {result["case"].rpartition("/")[2]: result for result in json.loads(Path(path).read_text())["results"]}


def result(case="model/f", diagnosis="pass", backend="torch", **fields):
    """A result with this status, or with a finding of this kind."""
    fields = {"version": "torch 2.13.0", **fields}
    if diagnosis in ("pass", "inconclusive", "unsupported", "error"):
        return Result(case=case, backend=backend, status=diagnosis, **fields)
    finding = Finding(
        kind=diagnosis,
        message="The slopes differ.",
        argument="x",
        index=(1,),
        observed=-0.5,
        expected=1.25,
        bound=1e-10,
        curve=((1e-6, 1.75), (1e-4, 1.75), (1e-2, 1.76)),
        location="model.py:41",
        code="y = float(x)",
    )
    return Result(case=case, backend=backend, status="fail", findings=(finding,), **fields)


def hostile_result():
    """A failure with awkward text in every place that a user's text can reach."""
    finding = Finding(
        kind="wrong-gradient",
        observed=1.0,
        evidence={HOSTILE: 2.0},
        **dict.fromkeys(["message", "argument", "location", "code", "operation", "advice"], HOSTILE),
    )
    texts = dict.fromkeys(["case", "backend", "version", "reason", "traceback", "replay"], HOSTILE)
    return Result(status="fail", findings=(finding,), source="javascript:window.hacked=1", **texts)


def run_of(*results, packages=None, commit="", **fields):
    environment = Environment(python="3.11.7", packages=packages or {"torch": "2.13.0"}, commit=commit)
    records = tuple(one if isinstance(one, Record) else Record.of(one) for one in results)
    return Run(environment=environment, records=records, **fields)


def save(path, run):
    Path(path).write_text(runfile.render(run))
    return path


def run(capfd, *arguments):
    return command(capfd, "run", *arguments, "--jobs", 1, "--json", "run.json")
