"""Whatever a file declares is found: in loops, containers and classes, and with pytest's marks."""

import codecs
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from front_doors import write_cases

from gradconform import UsageError
from gradconform.planning.case_files import case_files
from gradconform.planning.discovery import load_paths
from gradconform.planning.plan import Listing, Origin, mark_warnings
from gradconform.run.loading import suite_names

pytestmark = pytest.mark.usefixtures("_own_imports")

FACTORY = """
import pytest

def scale(factor):
    return gradconform.case(lambda xp: (lambda x: factor * x, X))
"""


def load(source):
    return load_paths([write_cases("m.py", FACTORY + source)])


def factors(source):
    """By id, the factor by which each case multiplies its argument."""
    return {case.id.removeprefix("m/"): case(np)[0](1) for case in load(source)}


LOOP = """
for factor in (3, 2):
    @gradconform.case()
    def looped(xp, factor=factor):
        return (lambda x: factor * x), X
"""
CLASSES = """
class TestBase:
    FACTOR = 2
    @gradconform.case()
    def method(self, xp):
        return (lambda x: self.FACTOR * x), X

class TestDerived(TestBase):
    FACTOR = 3

class Holder:
    static = staticmethod(scale(4))
"""
PARAMETRIZED = """
@pytest.mark.parametrize("a", [1, pytest.param(2, id="two")])
@gradconform.case()
@pytest.mark.parametrize("b", [3, 5])
def both(xp, a, b):
    return (lambda x: a * b * x), X
"""


@pytest.mark.parametrize(
    ("source", "found"),
    [
        (LOOP, {"looped/0": 3, "looped": 2}),
        ("held = {'one': scale(3), 'two': [scale(4)]}", {"held/one": 3, "held/two/0": 4}),
        ("held = [[scale(3)], (scale(4),)]; held.append(held)", {"held/0/0": 3, "held/1/0": 4}),
        (CLASSES, {"TestBase/method": 2, "TestDerived/method": 3, "Holder/static": 4}),
        (PARAMETRIZED, {"both/3-1": 3, "both/3-two": 6, "both/5-1": 5, "both/5-two": 10}),
    ],
    ids=["loop", "dict", "nested", "classes", "parametrized"],
)
def test_each_case_is_found_once_under_an_id_of_its_own(source, found):
    assert factors(source) == found


@pytest.mark.parametrize("source", ["scale(2), scale(3)", "held = {scale(2), scale(3)}", "f = scale(2)\nf = scale(3)"])
def test_a_case_that_no_name_leads_to_is_found(source):
    assert sorted(factors(source).values()) == [2, 3]


@pytest.mark.parametrize("suite", suite_names())
def test_a_table_of_built_in_cases_declares_none(suite):
    table = f"from gradconform.run.loading import load_suite\nTABLE = {{c.id: c for c in load_suite({suite!r})}}"
    assert [case.id for case in load(f"{table}\nown = {{'one': scale(2)}}")] == ["m/own/one"]


def test_a_loop_that_would_check_its_last_case_twice_is_refused():
    first, last = load(LOOP.replace(", factor=factor", ""))
    with pytest.raises(UsageError, match=r"reads `factor`, which its loop has changed.*factor=factor"):
        first(np)
    assert last(np)[0](1) == 2


def test_a_case_that_takes_a_fixture_is_sent_to_pytest():
    (case,) = load("@gradconform.case()\ndef needy(xp, tmp_path): ...")
    with pytest.raises(UsageError, match="fixture `tmp_path`, which only pytest can supply"):
        case(np)


@pytest.mark.parametrize(
    ("mark", "warning", "runs"),
    [
        ("skip(reason='slow')", "Skipped: m/f: slow", False),
        ("skipif(True, reason='old')", "Skipped: m/f: old", False),
        ("xfail(run=False, reason='crashes')", "Skipped: m/f: crashes", False),
        ("skipif(False, reason='old')", "", True),
        ("gradconform", "", True),
        ("usefixtures('x64')", "Ignored on m/f, since it works only under pytest: the mark usefixtures", True),
    ],
)
@pytest.mark.parametrize("place", ["@{}\n@gradconform.case()", "pytestmark = {}\n@gradconform.case()"])
def test_a_mark_is_honoured_or_named(place, mark, warning, runs):
    (case,) = load(place.format(f"pytest.mark.{mark}") + "\ndef f(xp): ...")
    listing = Listing.of(case, Origin(path="m.py"))
    assert ("".join(mark_warnings([listing])), bool(listing.tasks())) == (warning, runs)


def test_a_linked_folder_is_followed_once():
    write_cases("checks/own.py", a="good")
    write_cases("common/borrowed.py", b="good")
    os.symlink("../common", "checks/linked")
    os.symlink("..", "checks/up")
    assert [case.id for case in load_paths(["checks"])] == ["own/a", "borrowed/b"]


def test_what_a_folder_does_not_run_is_named():
    write_cases("checks/own.py", FACTORY, a="good")
    write_cases("checks/conftest.py", b="good")
    Path("checks/indirect.py").write_text("from own import scale\nf = scale(2)")
    os.symlink("gone.py", "checks/dangling.py")
    found = case_files(Path("checks"))
    assert (found.files, list(found.unreadable)) == ([Path("checks/own.py")], [Path("checks/dangling.py")])
    assert [("conftest.py" in line, "indirect.py" in line) for line in found.warnings] == [(True, False), (False, True)]


def test_a_file_in_utf16_is_refused_and_one_from_notepad_is_read():
    path = write_cases("checks/m.py", a="good")
    text = path.read_text()
    path.write_text(text, encoding="utf-16")
    with pytest.raises(UsageError, match=r"m\.py cannot be imported.*UTF-8"):
        load_paths(["checks"])
    assert "m" not in sys.modules
    path.write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    assert [case.id for case in load_paths(["checks"])] == ["m/a"]
