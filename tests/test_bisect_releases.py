"""`gradconform bisect --package`, on releases of a small library from an index that the test serves."""

import pytest
from bisect_world import CASE, RAISES, RIGHT, UNIMPORTABLE, WRONG, WRONG_SECOND_ORDER, World, library

from gradconform.bisect import environment, lab
from gradconform.cli import bisect as command

pytestmark = pytest.mark.slow

IMPORT_INSIDE = CASE.replace("import toy\n", "").replace("    return", "    import toy\n    return")
USES_HELPER = library(on_import="import helper", slope="helper.SLOPE")


@pytest.fixture
def world(tmp_path, monkeypatch, capsys):
    with World(tmp_path, monkeypatch, capsys) as world:
        yield world


def bisect(world, new, *options, **keywords):
    return world.bisect("--package", "toy", "--old", "1.0", "--new", new, *options, **keywords)


def test_a_regression_is_found_past_broken_releases(world):
    world.index.publish_toy(RIGHT, RIGHT, RIGHT, RIGHT, UNIMPORTABLE, RIGHT, None, RIGHT, WRONG)
    outcome = bisect(world, "1.8")
    assert outcome.boundary == ("1.7", "1.8")
    assert outcome.saved["exact"]
    assert "1.4" in outcome.saved["skipped"]
    assert (outcome.saved["change"], outcome.saved["cause"]["kind"]) == ("regression", "package")
    assert "case/cube: wrong-gradient appears at toy 1.8" in outcome.out
    assert "skip  toy 1.4: untestable" in outcome.err
    assert "broken release" in outcome.err
    assert not list((world.cache / "scratch").iterdir())
    assert [path.name for path in world.folder.iterdir()] == ["case.py"]


def test_broken_releases_at_the_boundary_give_a_range(world):
    world.index.publish_toy(RIGHT, None, UNIMPORTABLE, RAISES, WRONG)
    outcome = bisect(world, "1.4")
    assert outcome.boundary == ("1.0", "1.4")
    assert not outcome.saved["exact"]
    assert sorted(outcome.saved["skipped"]) == ["1.1", "1.2", "1.3"]
    assert "in the range after toy 1.0, up to toy 1.4" in outcome.out


def test_a_fix_is_found_though_a_wrong_second_order_remains(world):
    world.index.publish_toy(WRONG, WRONG_SECOND_ORDER, WRONG_SECOND_ORDER, WRONG_SECOND_ORDER, RIGHT)
    outcome = world.bisect("--package", "Toy", "--good", "v1.4", "--bad", "1")
    assert outcome.boundary == ("1.0", "1.1")
    assert outcome.saved["change"] == "fix"
    assert "from fail (wrong-second-order) to pass; find where with --old 1.1 --new 1.4" in outcome.out


def test_an_exception_at_one_end_is_a_diagnosis_but_a_failed_import_is_not(world):
    (world.folder / "case.py").write_text(IMPORT_INSIDE)
    world.index.publish_toy(RAISES, RAISES, library(on_import="raise TypeError('not yet')"), WRONG)
    outcome = bisect(world, "1.3")
    assert outcome.boundary == ("1.1", "1.3")
    assert outcome.saved["skipped"] == ["1.2"]
    assert outcome.saved["change"] == "other"
    assert "the exception is replaced by wrong-gradient" in outcome.out


def test_a_crash_is_a_diagnosis_unless_it_comes_on_import(world):
    crash = "import os; os._exit(3)"
    world.index.publish_toy(RIGHT, library(on_import=crash), library(on_call=crash))
    outcome = bisect(world, "1.2")
    assert outcome.saved["skipped"] == ["1.1"]
    assert "new   toy 1.2: error: the process crashed" in outcome.err


def test_a_release_that_hangs_has_no_diagnosis(world):
    world.index.publish_toy(library(on_import="import time; time.sleep(600)"), WRONG)
    outcome = bisect(world, "1.1", "--timeout", "0.5")
    assert outcome.code == 2
    assert "no verdict within 0.5 s" in outcome.err


def test_releases_go_by_version_and_leave_out_what_installers_do(world):
    world.index.publish("toy", "1.10", {"toy.py": WRONG}, date="2024-01-01")
    world.index.publish("toy", "1.0", {"toy.py": RIGHT}, date="2024-02-01")
    world.index.publish("toy", "1.9", {"toy.py": WRONG}, yanked="a mistake")
    world.index.publish("toy", "1.10rc1", {"toy.py": WRONG})
    outcome = bisect(world, "1.10")
    assert outcome.boundary == ("1.0", "1.10")
    assert "1.9 lies between them, but is yanked" in outcome.out
    assert "1.10rc1 lies between them, but is a pre-release" in outcome.out


def publish_with_helper(index, old_source, new_source, slopes):
    for number, (source, slope, date) in enumerate(
        zip((old_source, new_source), slopes, ("2024-01-01", "2024-06-01"), strict=True)
    ):
        index.publish("bystander", f"{number + 1}.0", {}, date=date)
        index.publish("helper", f"{number + 1}.0", {"helper.py": f"SLOPE = {slope}"}, date=date)
        index.publish("toy", f"1.{number}", {"toy.py": source}, date=date, requires=["helper", "bystander"])


def test_a_dependency_is_named_when_it_is_the_cause(world):
    publish_with_helper(world.index, USES_HELPER, USES_HELPER, slopes=(3, 4))
    outcome = bisect(world, "1.1")
    assert outcome.saved["cause"] == {
        "kind": "dependency",
        "dependencies": ["helper"],
        "changed": {"bystander": {"old": "1.0", "new": "2.0"}, "helper": {"old": "1.0", "new": "2.0"}},
    }
    assert "The cause is a dependency, helper, and not toy itself." in outcome.out


def test_a_dependency_that_merely_changed_is_cleared(world):
    publish_with_helper(world.index, USES_HELPER, WRONG, slopes=(3, 3))
    outcome = bisect(world, "1.1")
    assert outcome.saved["cause"]["kind"] == "package"
    assert "helper     1.0 -> 2.0" in outcome.out


def test_the_date_moves_only_as_far_as_a_late_dependency_needs(world):
    world.index.publish("helper", "1.0", {"helper.py": "SLOPE = 3"}, date="2024-03-01")
    world.index.publish("helper", "2.0", {"helper.py": "SLOPE = 4"}, date="2024-04-01")
    world.index.publish("toy", "1.0", {"toy.py": USES_HELPER}, requires=["helper"])
    world.index.publish("toy", "1.1", {"toy.py": WRONG})
    outcome = bisect(world, "1.1")
    assert outcome.boundary == ("1.0", "1.1")
    assert outcome.saved["probes"][0]["as_of"] == "2024-03-05"


def test_only_gradconform_comes_from_the_host_and_with_adds_the_rest(world, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", pytest.__path__[0] + "/..")
    (world.folder / "case.py").write_text("import pluggy\n" + CASE)
    world.index.publish_toy(RIGHT, WRONG)
    world.index.publish("pluggy", "9.0", {"pluggy.py": ""}, date="2025-01-01")
    refused = bisect(world, "1.1")
    assert refused.code == 2
    assert "No module named 'pluggy'" in refused.err
    assert "--with" in refused.err
    outcome = bisect(world, "1.1", "--with", "pluggy==9.0")
    assert outcome.saved["probes"][0]["packages"] == {"autograd": "2.0", "numpy": "2.0", "pluggy": "9.0"}
    assert outcome.saved["probes"][0]["as_of"] == "2024-01-02"


def test_a_copy_of_the_library_beside_the_case_is_not_what_gets_tested(world):
    (world.folder / "toy.py").write_text(RIGHT)
    world.index.publish_toy(RIGHT, WRONG)
    assert bisect(world, "1.1").boundary == ("1.0", "1.1")


def test_an_interrupted_search_resumes(world, monkeypatch):
    world.index.publish_toy(RIGHT, RIGHT, RIGHT, WRONG, WRONG)
    probe = lab.Lab._probe

    def interrupt_at_three(self, place):
        if place.packages()["toy"] == "1.3":
            raise KeyboardInterrupt
        return probe(self, place)

    with monkeypatch.context() as patch:
        patch.setattr(lab.Lab, "_probe", interrupt_at_three)
        assert bisect(world, "1.4").code == 130
    assert not list((world.cache / "scratch").iterdir())
    outcome = bisect(world, "1.4")
    assert outcome.boundary == ("1.2", "1.3")
    assert outcome.newly_tested == ["1.3"]


def test_a_verdict_is_kept_only_while_all_that_it_rests_on_stays(world):
    reads = "np.array([point.START, float(open('point.txt').read())])"
    (world.folder / "case.py").write_text("import point\n" + CASE.replace("np.array([0.5, 2.0])", reads))
    (world.folder / "point.py").write_text("START = 0.5")
    (world.folder / "point.txt").write_text("2.0")
    world.index.publish_toy(RIGHT, WRONG)
    both = ["1.0", "1.1"]
    assert bisect(world, "1.1").newly_tested == both
    assert bisect(world, "1.1").newly_tested == []
    for name in ("point.py", "point.txt"):
        with (world.folder / name).open("a") as file:
            file.write("1")
        assert bisect(world, "1.1").newly_tested == both
    assert bisect(world, "1.1", "--fresh").newly_tested == both
    for entry in (world.cache / "verdicts").iterdir():
        entry.write_text('{"verdict": ')
    assert bisect(world, "1.1").newly_tested == both


@pytest.mark.parametrize(("spare", "kept"), [(0, False), (10**9, True)])
def test_downloads_are_dropped_past_their_allowance(world, monkeypatch, spare, kept):
    monkeypatch.setattr(environment, "SPARE_DOWNLOAD_BYTES", spare)
    world.index.publish("toy", "1.0", {"toy.py": RIGHT, "ballast": "x" * 10**6})
    world.index.publish("toy", "1.1", {"toy.py": RIGHT})
    world.index.publish("toy", "1.2", {"toy.py": WRONG})
    test, ballast = lab.Lab.test, []

    def watch(*arguments):
        verdict = test(*arguments)
        ballast.append(any(world.cache.glob("scratch/*/downloads/**/ballast")))
        return verdict

    monkeypatch.setattr(lab.Lab, "test", watch)
    assert bisect(world, "1.2").boundary == ("1.1", "1.2")
    assert ballast[-1] == kept
    assert not list((world.cache / "scratch").iterdir())


def test_a_private_index_from_pip_s_settings_is_used_and_its_password_never_shown(world, monkeypatch):
    world.index.login, world.index.dated = "reader:s3cret", False
    world.index.publish_toy(RIGHT, None, WRONG)
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", world.index.url.replace("//", "//reader:s3cret@"))
    found = bisect(world, "1.2")
    assert found.boundary == ("1.0", "1.2")
    assert "no upload dates" in found.out
    unknown = world.bisect("--package", "nothing", "--old", "1", "--new", "2")
    assert "nothing has no releases in http://****@127.0.0.1" in unknown.err
    world.index.login = "reader:changed"
    refused = bisect(world, "1.2")
    assert "401" in refused.err
    cached = [path.read_text() for path in (world.cache / "verdicts").iterdir()]
    assert "s3cret" not in repr([found, unknown, refused, cached])


def test_a_folder_of_wheels_is_enough(world, monkeypatch):
    world.index.publish_toy(RIGHT, WRONG)
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", "../wheels")
    assert bisect(world, "1.1").boundary == ("1.0", "1.1")


def test_a_built_in_case_is_chosen_by_its_id(world):
    world.index.publish_toy(RIGHT, WRONG)
    assert "the same diagnosis, pass" in bisect(world, "1.1", path="reference/struct-product").err
    assert "no built-in case reference/nothing" in bisect(world, "1.1", path="reference/nothing").err


def test_one_case_of_several_must_be_chosen(world):
    (world.folder / "case.py").write_text(CASE + CASE.replace("def cube", "def cube_again"))
    world.index.publish_toy(RIGHT, WRONG)
    assert "choose with -k from case/cube, case/cube_again" in bisect(world, "1.1").err
    assert "-k 'sphere' matches no case" in bisect(world, "1.1", "-k", "sphere").err
    assert bisect(world, "1.1", "-k", "cube").saved["case"] == "case/cube"


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ((WRONG, WRONG), "have the same diagnosis, fail (wrong-gradient)"),
        ((RAISES, RAISES), "TypeError: not yet"),
        ((None, WRONG), "the old end, toy 1.0, cannot be judged: does not install"),
        ((RIGHT, UNIMPORTABLE), "the new end, toy 1.1, cannot be judged"),
    ],
    ids=["both wrong", "both raise", "no install", "no import"],
)
def test_ends_that_cannot_be_told_apart_are_refused(world, sources, message):
    world.index.publish_toy(*sources)
    outcome = bisect(world, "1.1")
    assert (outcome.code, outcome.saved) == (2, None)
    assert message in outcome.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--package toy --old 1.0", "either as --old and --new"),
        ("--package toy --old 1.0 --bad 1.1", "either as --old and --new"),
        ("--package toy --old 1.0 --new 1", "both ends are toy 1.0"),
        ("--package toy --old 1.0 --new 1.0.5", "no release 1.0.5; nearest: 1.0 and 1.1"),
        ("--package toy --old 1.0 --new main", "pass --repo"),
        ("--package toy==1 --old 1.0 --new 1.1", "--package takes a name"),
        ("--package toy --old 1.0 --new 1.1 --build make", "--build works only with --repo"),
        ("--package toy --old 1.0 --new 1.1 --backend abacus", "unknown backend"),
        ("--package toy --old 1.0 --new 1.1 --python ./no-python", "no environment can be made"),
        ("--package toy --old 1.0 --new 1.1 --json case.py", "names a Python file"),
        ("--package toy --old 1.0 --new 1.1 --cache-dir case.py", "cannot be used"),
        ("--package toy --old 1.0 --new 1.1 -k (", "-k '('"),
        ("--repo . --old 1.0 --new 1.1", "cannot be read as a git repository"),
        ("--repo nowhere --old 1.0 --new 1.1", "is not a folder"),
    ],
)
def test_bad_arguments_are_refused(world, arguments, message):
    world.index.publish_toy(RIGHT, WRONG)
    outcome = world.bisect(*arguments.split())
    assert outcome.code == 2
    assert message in outcome.err


def test_a_missing_path_is_refused(world):
    assert "nowhere.py is not a file" in bisect(world, "1.1", path="nowhere.py").err


def test_a_missing_dependency_comes_with_its_install_command(world, monkeypatch):
    monkeypatch.setattr(command, "EXTRA", (*command.EXTRA, "absent_tool"))
    assert "pip install absent_tool" in bisect(world, "1.1").err
