"""Helpers for the tests of each framework that has an environment of its own."""

import inspect
import re
from pathlib import Path


def marked(fn):
    """The number of the function's line that ends in `# here`."""
    lines, first = inspect.getsourcelines(fn)
    return next(first + i for i, line in enumerate(lines) if line.rstrip().endswith("# here"))


def run_example(heading):
    """The result of the last line of the example under this heading of the manual."""
    page = (Path(__file__).parents[2] / "docs" / "backends.md").read_text("utf-8")
    *setup, last = re.search(f"## {heading}\n\n```python\n(.*?)```", page, re.DOTALL)[1].splitlines()
    exec("\n".join(setup), names := {})
    return eval(last.replace("assert_gradients", "check"), names)


def line_of(result):
    assert result.findings, str(result)
    assert result.findings[0].location, str(result)
    return int(result.findings[0].location.rpartition(":")[2])
