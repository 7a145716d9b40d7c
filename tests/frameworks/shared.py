"""Helpers for the tests of each framework that has an environment of its own."""

import inspect


def marked(fn):
    """The number of the function's line that ends in `# here`."""
    lines, first = inspect.getsourcelines(fn)
    return next(first + i for i, line in enumerate(lines) if line.rstrip().endswith("# here"))


def line_of(result):
    assert result.findings, str(result)
    assert result.findings[0].location, str(result)
    return int(result.findings[0].location.rpartition(":")[2])
