"""The search, the choice of fault and the blame, on made-up verdicts."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradconform.bisect.cause import find_cause
from gradconform.bisect.fault import telling_fault
from gradconform.bisect.search import PATIENCE, Side, find_boundary
from gradconform.bisect.verdict import Verdict

FIRST_ORDER = ("reverse", "forward")
ALL_PROBES = (*FIRST_ORDER, "reverse-over-reverse", "forward-over-reverse")


def failing(*kinds):
    return Verdict(status="fail", kinds=kinds, checked=ALL_PROBES)


VERDICTS = {
    ".": Verdict(status="pass", checked=ALL_PROBES),
    "1": Verdict(status="pass", checked=FIRST_ORDER),
    "r": Verdict(status="pass", checked=("reverse", "reverse-over-reverse")),
    "w": failing("wrong-gradient"),
    "z": failing("zeroed-gradient"),
    "v": failing("wrong-value"),
    "t": failing("wrong-tangent"),
    "2": failing("wrong-second-order"),
    "W": failing("wrong-value", "wrong-gradient"),
    "E": Verdict(status="error", reason="TypeError: no such keyword"),
    "F": Verdict(status="error", reason="NameError: a typo"),
    "U": Verdict(status="unsupported", reason="no rule"),
    "?": Verdict(status="inconclusive", reason="too noisy"),
    "x": Verdict.untestable("does not install"),
}


class Story:
    """A judge of a history that is written as one letter for each version."""

    def __init__(self, letters):
        self.letters, self.asked = letters, set()
        self.fault = telling_fault(VERDICTS[letters[0]], VERDICTS[letters[-1]])

    def verdict(self, version):
        self.asked.add(version)
        return VERDICTS[self.letters[int(version)]]

    def side(self, version):
        return self.fault.side(self.verdict(version))

    def is_lookalike(self, version):
        return self.fault.is_lookalike(self.verdict(version))

    def search(self):
        boundary = find_boundary([str(n) for n in range(len(self.letters))], self)
        assert boundary.exact == (int(boundary.first_new) - int(boundary.last_old) == 1)
        return int(boundary.last_old), int(boundary.first_new)


@pytest.mark.parametrize(
    ("letters", "expected"),
    [
        pytest.param(".w", (0, 1), id="adjacent ends"),
        pytest.param("......www", (5, 6), id="regression"),
        pytest.param("ww.......", (1, 2), id="fix"),
        pytest.param("....x.www", (5, 6), id="broken in the middle"),
        pytest.param("...xx?www", (2, 6), id="broken at the boundary"),
        pytest.param(".xxxxxxxw", (0, 8), id="all broken"),
        pytest.param(".xxx.wxxw", (4, 5), id="boundary between two broken runs"),
        pytest.param("ww22222..", (1, 2), id="a wrong second order remains after the fix"),
        pytest.param("ww2222222", (1, 2), id="and is still there at the end"),
        pytest.param("..2222.ww", (6, 7), id="an unrelated lesser fault comes and goes"),
        pytest.param("wwwwvww..", (6, 7), id="a more basic fault hides it"),
        pytest.param("wwwwWww..", (6, 7), id="a more basic fault beside it"),
        pytest.param("zzzzwzz..", (6, 7), id="a lookalike before the fix"),
        pytest.param("zzwwwww..", (1, 2), id="a zero that turns into a wrong value"),
        pytest.param("..wwEwwww", (1, 2), id="an exception that neither end has"),
        pytest.param("....Ewwww", (3, 5), id="and one at the boundary"),
        pytest.param("EEEEEEEww", (6, 7), id="from an exception to a silent error"),
        pytest.param("EEwwFwwww", (1, 2), id="another exception after the boundary"),
        pytest.param("....F..EE", (6, 7), id="another exception before it"),
        pytest.param("EEFFFFFww", (6, 7), id="an exception that changes its type"),
        pytest.param("UUU......", (2, 3), id="a rule that is added"),
        pytest.param("EEUUUUUUU", (1, 2), id="an exception that becomes a known gap"),
        pytest.param("..2212222", (1, 2), id="second order not checked in the middle"),
        pytest.param("111111222", (5, 6), id="second order not checked at the clean end either"),
        pytest.param("..ttrtttt", (1, 2), id="forward mode not checked in the middle"),
    ],
)
def test_boundary(letters, expected):
    assert Story(letters).search() == expected


@pytest.mark.parametrize("ends", ["..", "ww", "EF", ".1", "vW"])
def test_equal_diagnoses_leave_nothing_to_follow(ends):
    assert telling_fault(*map(VERDICTS.get, ends)) is None


@pytest.mark.parametrize(
    ("ends", "name", "side"),
    [("w2", "wrong-gradient", Side.OLD), (".W", "wrong-value", Side.NEW), ("wE", "the exception", Side.NEW)],
)
def test_the_most_basic_fault_is_followed(ends, name, side):
    fault = telling_fault(*map(VERDICTS.get, ends))
    assert (fault.name, fault.faulty_side) == (name, side)


@pytest.mark.parametrize("old", [1, 2, 333, 512, 999])
def test_probes_are_logarithmic(old):
    story = Story("." * old + "w" * (1000 - old))
    assert story.search() == (old - 1, old)
    assert len(story.asked) <= math.ceil(math.log2(1000))


def test_a_long_broken_run_is_stepped_over():
    story = Story("." * 300 + "x" * 400 + "." * 200 + "w" * 100)
    assert story.search() == (899, 900)
    assert len(story.asked) <= 15


def test_a_long_broken_run_at_the_boundary_is_not_tried_in_full():
    story = Story("." * 300 + "x" * 400 + "w" * 300)
    assert story.search() == (299, 700)
    assert len(story.asked) <= 2 * 10 + PATIENCE


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(".wx", max_size=PATIENCE))
def test_any_history_gives_a_true_change_with_only_skips_inside(middle):
    letters = f".{middle}w"
    low, high = Story(letters).search()
    assert letters[low : high + 1] == "." + "x" * (high - low - 1) + "w"


BEFORE = {"attrs": "1", "numpy": "1", "scipy": "1"}
AFTER = {"attrs": "2", "numpy": "2", "scipy": "2"}


def blame(retest, before=BEFORE, after=AFTER):
    cause = find_cause(before, after, retest)
    return cause.kind, cause.dependencies


def follows(name):
    return lambda _, packages: Side.NEW if packages[name] == "2" else Side.OLD


def test_the_package_is_blamed_when_the_change_follows_it():
    assert blame(lambda own, _: own) == ("package", ())


@pytest.mark.parametrize("name", BEFORE)
def test_a_dependency_is_blamed_when_the_change_follows_it(name):
    assert blame(follows(name)) == ("dependency", (name,))


def test_nothing_is_tested_again_if_nothing_else_changed():
    assert blame(pytest.fail, after=BEFORE) == ("package", ())


def test_the_old_side_is_moved_when_the_new_one_needs_its_dependencies():
    def retest(own, packages):
        return None if own is Side.NEW and packages["numpy"] == "1" else follows("numpy")(own, packages)

    assert blame(retest) == ("dependency", ("numpy",))


def test_packages_that_do_not_run_apart_share_the_blame():
    def retest(own, packages):
        return own if packages["scipy"] == {Side.OLD: "1", Side.NEW: "2"}[own] else None

    assert blame(retest) == ("undetermined", ("scipy",))


def test_added_and_removed_packages_are_listed():
    cause = find_cause({"six": "1"}, {"attrs": "2"}, lambda own, _: own)
    assert cause.changed == {"attrs": (None, "2"), "six": ("1", None)}
