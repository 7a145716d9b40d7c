"""Makes `pytest` run the reference suite across the backends, beside the tests.

`--backend NAME` and `--suite NAME` are short for the plugin's options. Naming test files leaves the suite out.
"""

import pytest


def pytest_addoption(parser):
    option = parser.getgroup("gradconform").addoption
    option("--backend", dest="gradconform_backend", action="append", metavar="NAME", help="as --gradconform-backend")
    option("--suite", dest="gradconform_suite", action="append", metavar="NAME", help="as --gradconform-suite")


def pytest_configure(config):
    if not config.option.gradconform_suite and config.args_source != pytest.Config.ArgsSource.ARGS:
        config.option.gradconform_suite = ["reference"]
