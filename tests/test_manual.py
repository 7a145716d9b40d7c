"""The examples of the manual print what it shows, and it leaves out no option and no reason for `inconclusive`."""

import dataclasses
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from manual import assert_shows, examples

import gradconform
import gradconform.compat
import gradconform.kit
from gradconform.cli import main
from gradconform.core.contract.options import CHECK_NAMES, Options
from gradconform.core.contract.results import KINDS
from gradconform.core.numerics.second_look import Reason

ROOT = Path(__file__).parents[1]
NAV = yaml.safe_load((ROOT / "mkdocs.yml").read_text("utf-8"))["nav"]
GUIDES = next(part["Guides"] for part in NAV if isinstance(part, dict) and "Guides" in part)
OPTIONS = [field.name for field in dataclasses.fields(Options) if not field.metadata]
# Each of these frameworks has an environment of its own, whose tests run its example.
OTHER_FRAMEWORKS = "frameworks.md"

README_WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["autograd", "diffrax", "equinox", "pandas", "pytest", "torchdiffeq", "torchsde"]))
sys.path.insert(0, sys.argv[1])
from manual import assert_shows, examples
for shown, printed in examples(sys.argv[2]):
    assert_shows(shown, printed)
    print("ran")
"""


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def missing(names, text, form="`{}"):
    assert names
    return [name for name in names if not re.search(re.escape(form.format(name)) + r"(?![\w-])", text)]


@pytest.mark.usefixtures("_own_imports")
@pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad")
@pytest.mark.parametrize(
    "name", [name for name in ("index.md", *GUIDES) if "```python" in page(name) and name != OTHER_FRAMEWORKS]
)
def test_a_guides_examples_print_what_it_shows(name):
    ran = list(examples(ROOT / "docs" / name))
    assert len(ran) >= max(1, len(re.findall(r"```python\n(?!# \w+\.py)", page(name))))
    for shown, printed in ran:
        assert_shows(shown, printed)


def test_the_readmes_examples_need_only_torch_jax_and_scipy(tmp_path):
    readme = ROOT / "README.md"
    command = [sys.executable, "-c", README_WITHOUT_EXTRAS, ROOT / "tests", readme]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.stdout.split() == ["ran"] * readme.read_text("utf-8").count("```python"), run.stderr


@pytest.mark.parametrize(
    ("shown", "printed"),
    [("pass", "fail"), ("...", "inconclusive"), ("", "a line"), ("pass\n  Checked: x", "pass\n  Checked: y")],
)
def test_an_example_that_prints_something_else_is_noticed(shown, printed):
    with pytest.raises(AssertionError, match="The page shows"):
        assert_shows(shown, printed)


def test_the_readmes_test_command_is_the_one_that_ci_runs():
    (command,) = [line for line in (ROOT / ".ci" / "run").read_text("utf-8").splitlines() if " -m venv " in line]
    assert f"```sh\n{command}\n```" in (ROOT / "README.md").read_text("utf-8")


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md"])
def test_links_from_outside_the_site_lead_somewhere(name):
    links = re.findall(r"\]\((?!https?:)([^#)]*)#?([^)]*)\)", (ROOT / name).read_text("utf-8"))
    assert links
    for file, anchor in links:
        target = ROOT / (file or name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_every_option_check_and_kind_is_in_the_reference():
    checks = [name for name in CHECK_NAMES if name not in ("reverse", "default")]
    assert missing([*OPTIONS, *checks, *KINDS], page("checking.md")) == []


def test_every_option_and_field_is_in_a_docstring():
    assert missing(OPTIONS, inspect.getdoc(gradconform.check) + inspect.getdoc(gradconform.case), "\n    {}") == []
    for record in (gradconform.Result, gradconform.Finding, gradconform.Reference):
        assert missing([field.name for field in dataclasses.fields(record)], inspect.getdoc(record), "\n    {}") == []


def test_every_public_name_is_in_the_reference():
    assert missing(gradconform.__all__, page("api.md"), "::: gradconform.{}") == []
    assert missing(gradconform.compat.__all__, page("api.md"), "::: gradconform.compat.{}") == []
    assert missing(gradconform.kit.__all__, page("backends.md")) == []


@pytest.mark.parametrize("command", ["list", "run", "watch", "report", "diff", "bisect"])
def test_every_flag_is_in_the_reference(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    flags = re.findall(r"^  (?:-\w, )?(--[\w-]+)", capsys.readouterr().out, re.MULTILINE)
    assert missing(flags, page("command-line.md"), "{}") == []


def test_every_pytest_option_is_in_the_reference(pytestconfig):
    flags = [f"--{name.replace('_', '-')}" for name in vars(pytestconfig.option) if name.startswith("gradconform_")]
    assert missing(flags, page("command-line.md")) == []


@pytest.mark.parametrize("reason", Reason)
def test_the_guide_quotes_every_reason_that_differences_give(reason):
    quotations = re.findall(r'^\| "([^"]+)"', page("inconclusive.md"), re.MULTILINE)
    assert any(words in reason.value[0] for words in quotations)
