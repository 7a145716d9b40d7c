"""The examples of the manual print what it shows, and it leaves out no option and no reason for `inconclusive`."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest
from manual import assert_shows, examples

import gradconform
import gradconform.compat
import gradconform.kit
from gradconform.cli import main
from gradconform.core.contract.options import CHECK_NAMES, Options
from gradconform.core.contract.results import KINDS
from gradconform.core.numerics.second_look import Reason

ROOT = Path(__file__).parents[1]
OPTIONS = [field.name for field in dataclasses.fields(Options) if not field.metadata]
# The examples of these pages need other packages. tests/frameworks/ and tests/test_kit.py run them.
RUN_ELSEWHERE = ("backends.md", "writing-a-backend.md")
PAGES = [path for path in sorted(ROOT.glob("docs/*.md")) if path.name not in RUN_ELSEWHERE]
NOT_FOR_THE_README = ["autograd", "diffrax", "equinox", "jax", "pandas", "scipy", "torchdiffeq", "torchsde"]


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def missing(names, text, form="`{}"):
    assert names
    return [name for name in names if not re.search(re.escape(form.format(name)) + r"(?![\w-])", text)]


@pytest.mark.usefixtures("_own_imports")
@pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad")
@pytest.mark.parametrize(
    "path", [one for one in PAGES if "```python" in one.read_text("utf-8")], ids=lambda one: one.name
)
def test_a_pages_examples_print_what_it_shows(path):
    ran = list(examples(path))
    assert len(ran) >= max(1, len(re.findall(r"```python\n(?!# \w+\.py)", path.read_text("utf-8"))))
    for shown, printed in ran:
        assert_shows(shown, printed)


@pytest.mark.usefixtures("_own_imports")
def test_the_readmes_examples_need_only_torch_and_pytest(monkeypatch):
    for name in NOT_FOR_THE_README:
        Path(f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    ran = list(examples(ROOT / "README.md"))
    assert len(ran) == 3
    for shown, printed in ran:
        assert_shows(shown, printed)


@pytest.mark.usefixtures("_own_imports")
def test_the_example_of_xp_passes():
    Path("xp.md").write_text(page("backends.md").partition("## The array namespace")[2], "utf-8")
    assert list(examples("xp.md")) == [("", "")]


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


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"])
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
    assert missing(gradconform.kit.__all__, page("writing-a-backend.md")) == []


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


def test_every_field_of_a_result_is_in_the_reference():
    fields = [
        field.name for record in (gradconform.Result, gradconform.Finding) for field in dataclasses.fields(record)
    ]
    assert missing(fields, page("formats.md")) == []
