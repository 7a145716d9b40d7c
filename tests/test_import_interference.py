"""Running a case in fresh interpreters, with and without an import."""

import json
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import gradconform
from gradconform.run.loading import load_file
from gradconform.run.runner import run_case

CASE = """
    import numpy as np
    import gradconform
    {preamble}

    @gradconform.case()
    def product(xp):
        return lambda a, b: xp.sin(a) * b * {factor}, (np.array(2.0), np.array(3.0))
"""
HANGS = "import time\ntime.sleep(120)"
PREFIX = "import autograd.numpy as anp\nfrom autograd.extend import defvjp, defjvp\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(module, backend="autograd", preamble="", factor="1", **keywords):
        monkeypatch.setattr(sys, "path", list(sys.path))
        (tmp_path / "plugin.py").write_text(module)
        (file := tmp_path / f"{tmp_path.name}.py").write_text(
            textwrap.dedent(CASE).format(preamble=preamble, factor=factor)
        )
        return run_case(load_file(file)[0], backend, after_import=["plugin"], **keywords)

    yield run
    sys.modules.pop("plugin", None)


def test_only_the_derivative_that_changed_is_named_with_its_rule(run):
    [finding] = run(PREFIX + "defvjp(anp.sin, lambda ans, x: lambda g: g)").findings
    assert (finding.kind, finding.argument, finding.observed) == ("import-interference", "a", 3)
    assert finding.expected == pytest.approx(3 * np.cos(2))
    assert finding.operation.startswith("VJP of sin")
    assert finding.location == "plugin.py:3"
    assert "plugin" not in sys.modules


def test_a_derivative_that_begins_to_raise(run):
    [finding] = run(PREFIX + "defvjp(anp.multiply, lambda ans, x, y: lambda g: g * y)").findings
    assert "reverse mode raises NotImplementedError" in finding.message


def test_forward_mode_alone(run):
    [finding] = run(PREFIX + "defjvp(anp.sin, lambda g, ans, x: g)").findings
    assert "forward mode" in finding.message


def test_second_order_alone(run):
    module = PREFIX + "defvjp(anp.cos, lambda ans, x: lambda g: g)"
    assert "reverse-over-reverse" in run(module).findings[0].message


def test_a_function_that_is_replaced_outright(run):
    [finding] = run(PREFIX + "anp.sin = lambda x: x").findings
    assert "plain call" in finding.message
    assert finding.operation.startswith("autograd.numpy.sin")


def test_a_crash_is_a_finding(run):
    [finding] = run(PREFIX + "import os\ndefvjp(anp.sin, lambda *_: os._exit(7))").findings
    assert "exit code 7" in finding.message


def test_an_equivalent_rule_prints_and_random_draws_pass(run):
    module = PREFIX + "defvjp(anp.sin, lambda ans, x: lambda g: g * anp.cos(x))\nprint(anp.random.rand())"
    result = run(module, preamble="SCALE = np.random.rand()", factor="SCALE")
    assert result.status == "pass"
    assert "import-interference" in result.checked


def test_a_jax_cache_warmed_before_the_replacement_does_not_hide_it(run):
    module = """
import jax, jax.numpy as jnp
from jax.interpreters import ad
jax.config.update("jax_enable_x64", True)
jax.grad(lambda a, b: jnp.sin(a) * b * 1, (0, 1))(jnp.float64(2), jnp.float64(3))
ad.defjvp(jax.lax.mul_p, lambda g, *_, **__: g, lambda g, *_, **__: g)
"""
    finding = run(module, "jax").findings[0]
    assert (finding.argument, finding.observed) == ("a", pytest.approx(np.cos(2)))
    assert finding.operation.startswith("JVP of mul")


def test_unseeded_data_is_not_blamed_on_the_import(run):
    result = run("", preamble="SCALE = np.random.default_rng().random()", factor="SCALE")
    assert result.status == "inconclusive"
    assert "seed" in result.reason


def test_a_module_that_the_case_imports_itself_cannot_be_compared(run):
    result = run("", preamble="import plugin")
    assert result.status == "inconclusive"
    assert "imported by the case" in result.reason


def test_what_cannot_be_loaded_is_a_usage_error(run):
    with pytest.raises(gradconform.UsageError, match="'plugin' cannot be imported: ZeroDivisionError"):
        run("1 / 0")
    with pytest.raises(gradconform.UsageError, match="top level of a file"):
        gradconform.check(np.negative, np.ones(2), after_import="json")
    with pytest.raises(gradconform.UsageError, match="not a module name"):
        gradconform.case(after_import="rules/pack.py")


def test_an_import_that_hangs_is_an_error_at_the_time_limit(run):
    result = run(HANGS, timeout=1)
    assert (result.status, result.backend) == ("error", "autograd")
    assert result.reason == "timed out after 1 s, in the interpreter that imports plugin"
    assert result.seconds < 30


def test_pytest_takes_that_limit_from_the_project(tmp_path):
    (tmp_path / "plugin.py").write_text(HANGS)
    (tmp_path / "pyproject.toml").write_text('[tool.gradconform]\ntimeout = 1\nbackends = ["autograd"]\n')
    case = textwrap.dedent(CASE).format(preamble="", factor="1").replace("case()", 'case(after_import="plugin")')
    (tmp_path / "test_mine.py").write_text(case)
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True, timeout=90)
    assert (done.returncode, "timed out after 1 s" in done.stdout) == (1, True)


def test_from_the_command_line(tmp_path):
    (tmp_path / "plugin.py").write_text(PREFIX + "defvjp(anp.sin, lambda ans, x: lambda g: g)")
    (tmp_path / "mine.py").write_text(textwrap.dedent(CASE).format(preamble="", factor="1"))
    options = ["--backend", "autograd", "--after-import", "plugin", "--json", "run.json"]
    done = subprocess.run([sys.executable, "-m", "gradconform", "run", "mine.py", *options], cwd=tmp_path, check=False)
    [result] = json.loads((tmp_path / "run.json").read_text())["results"]
    assert (done.returncode, result["findings"][0]["kind"]) == (1, "import-interference")
    assert "--after-import plugin" in result["replay"]
