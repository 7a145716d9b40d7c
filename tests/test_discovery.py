import sys
from types import SimpleNamespace

import pytest
from front_doors import write_cases

from gradconform import UsageError
from gradconform.planning.discovery import load_paths
from gradconform.planning.selection import select
from gradconform.run.loading import load_suite

IDS = ["ops/sin", "ops/sin/zero", "ops/sinh/zero", "ops/sum/axis=(0, 1)", "model/Decay"]

pytestmark = pytest.mark.usefixtures("_own_imports")


def ids(*paths):
    return [case.id for case in load_paths(paths)]


@pytest.mark.parametrize(
    ("expression", "chosen"),
    [
        ("", IDS),
        ("sin", IDS[:3]),
        ("decay", ["model/Decay"]),
        ("ops/sin", ["ops/sin"]),
        ("sin and not (sinh or ops/sin)", ["ops/sin/zero"]),
        ("decay or sin and zero", ["ops/sin/zero", "ops/sinh/zero", "model/Decay"]),
        ("ops/sum/axis=(0, 1) or ops/sin", ["ops/sin", "ops/sum/axis=(0, 1)"]),
        ("absent", []),
    ],
)
def test_select(expression, chosen):
    assert [case.id for case in select([SimpleNamespace(id=name) for name in IDS], expression)] == chosen


@pytest.mark.parametrize("expression", ["sin and", "(sin", "sin cos", "or", "(" * 5000])
def test_malformed_expression(expression):
    with pytest.raises(UsageError, match="-k"):
        select([], expression)


def test_folder_skips_scripts_and_environments(tmp_path):
    write_cases("project/a.py", one="good")
    write_cases("project/deep/b.py", two="good")
    write_cases("project/env/c.py", three="good")
    (tmp_path / "project/env/pyvenv.cfg").touch()
    (tmp_path / "project/train.py").write_text("raise SystemExit('a script was run')")
    assert ids("project", "project/a.py") == ["a/one", "b/two"]


@pytest.mark.parametrize(
    "mention",
    [
        "import gradconform\nwith gradconform.watch(): pass",
        "# gradconform watch train.py",
        "from string import ascii_lowercase",
    ],
)
def test_folder_skips_a_script_that_only_seems_to_have_cases(tmp_path, mention):
    write_cases("project/a.py", "check = gradconform.check", one="good")
    (tmp_path / "project/train.py").write_text(f"{mention}\nraise SystemExit('a script was run')")
    assert ids("project") == ["a/one"]


@pytest.mark.parametrize("name", ["cases.py", "json.py", "my model.v2.py", "UPPER.PY"])
def test_any_file_name(name):
    assert ids(write_cases(name, one="good")) == [f"{name[:-3]}/one"]
    assert hasattr(sys.modules["json"], "loads")


def test_relative_imports_and_shared_cases():
    write_cases("pack/first.py", one="good")
    write_cases("pack/second.py", "from .first import one", two="good")
    write_cases("pack/__init__.py")
    assert ids("pack") == ["first/one", "second/two"]


def test_each_folder_gets_its_own_neighbours(tmp_path):
    for folder, factor in (("a", 2), ("b", 3)):
        write_cases(f"{folder}/{folder}_cases.py", "from neighbour import FACTOR", scaled="FACTOR * x")
        (tmp_path / folder / "neighbour.py").write_text(f"FACTOR = {factor}")
    assert [case(None)[0](1) for case in load_paths(["a", "b"])] == [2, 3]


def test_cases_from_a_factory_get_distinct_ids():
    factory = """
        def power(n):
            return gradconform.case(lambda xp: (lambda x: x**n, X))
        square = alias = power(2)
        others = [power(3), power(4)]
    """
    assert ids(write_cases("made.py", factory)) == ["made/square", "made/others/0", "made/others/1"]


def test_one_id_in_two_files_is_refused():
    with pytest.raises(UsageError, match="both have a case with the id same/one"):
        load_paths([write_cases("a/same.py", one="good"), write_cases("b/same.py", one="wrong")])


def test_unknown_suite():
    with pytest.raises(UsageError, match=r"unknown suite 'nope'.*reference"):
        load_suite("nope")
