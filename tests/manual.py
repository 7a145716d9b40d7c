"""Runs the examples of a page of the manual, in the working folder. CONTRIBUTING.md says how they are written."""

import contextlib
import io
import linecache
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from gradconform.core.contract.case import Case
from gradconform.core.contract.results import KINDS, STATUSES
from gradconform.run.registry import load_backend
from gradconform.run.runner import run_case

SCRIPT = "example.py"
NOT_RUN = "gradconform bisect"  # It installs releases, so `tox -e releases` repeats it.
VERDICT = re.compile(rf"^(?:{'|'.join([*STATUSES, *KINDS])})\b(?!-)", re.MULTILINE)


def examples(page):
    """For each example, what the page shows and what the example prints."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```$", Path(page).read_text("utf-8"), re.DOTALL | re.MULTILINE)
    script, names, unused_files = Path(SCRIPT), {"__name__": "example"}, set()
    script.write_text("")
    for (language, code), (next_language, next_text) in zip(blocks, [*blocks[1:], ("", "")], strict=True):
        if language == "python" and (file := re.match(r"# (\w+\.py)\n", code)):
            Path(file[1]).write_text(code, "utf-8")
            unused_files.add(file[1])
        elif language == "python":
            yield next_text if next_language == "text" else "", _execute(code, script, names)
        elif language == "console" and NOT_RUN not in code:
            command, shown = code.removeprefix("$ ").split("\n", 1)
            unused_files.clear()
            yield shown, _output_of(command)
    assert not unused_files, f"no command runs {unused_files}"


def assert_shows(shown, printed):
    """The verdicts and the lines agree, apart from their numbers. A line of `...` stands for any lines."""
    context = f"The page shows:\n{shown}\nThe example prints:\n{printed}"
    assert VERDICT.findall(shown) == VERDICT.findall(printed), context
    pattern = "".join(r"(?:.*\n)*" if line == "..." else re.escape(line) + r"\n" for line in _lines(shown))
    assert re.fullmatch(pattern, "".join(f"{line}\n" for line in _lines(printed))), context


def _lines(text):
    text = re.sub(r"\+cpu|\+cu\d+| ± \S+", "", text)
    text = re.sub(r"-?\d+([.,]\d+)*(e[-+]?\d+)?", "N", text)
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def _execute(code, script, names):
    """Run the code as the next part of one script, and then the tests and cases that it declares, which must pass."""
    earlier, before = script.read_text("utf-8"), dict(names)
    script.write_text(earlier + code, "utf-8")
    linecache.clearcache()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile("\n" * earlier.count("\n") + code, str(script.absolute()), "exec"), names)
    for name, value in list(names.items()):
        if value is before.get(name):
            continue
        if isinstance(value, Case):
            result = run_case(value, load_backend("torch"), 0)
            assert result, str(result)
        elif name.startswith("test_"):
            value()
    return printed.getvalue()


def _output_of(command):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("GITHUB_", "PYTEST_"))}
    environment |= {"COLUMNS": "120", "NO_COLOR": "1", "PYTHONUTF8": "1"}
    program, *words = shlex.split(command)
    arguments = [sys.executable, *(() if program == "python" else ("-m", program)), *words]
    return subprocess.run(arguments, env=environment, capture_output=True, encoding="utf-8", check=False).stdout
