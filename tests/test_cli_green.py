"""The ways in which a job could end green by accident."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from front_doors import command, result, run, run_of, save, saved, write_cases

from gradconform.planning.expectations.entries import read_entries
from gradconform.reports.run import unloaded

OUTPUTS = ("--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def outcomes():
    return {name: one["outcome"] for name, one in saved().items()}


@pytest.mark.parametrize("gap", [{"unfinished": 3}, {"running": True}, {"shards": ((1, 2),)}, {}], ids=str)
@pytest.mark.parametrize("partial", [False, True])
def test_part_of_a_run_is_not_green_in_any_format_unless_accepted(capfd, gap, partial):
    report = command(capfd, "report", save("run.json", run_of(result(), **gap)), *OUTPUTS, *["--partial"] * partial)
    red = bool(gap) and not partial
    assert (report.code, int(ElementTree.parse("r.xml").getroot().get("errors"))) == (red, red)
    for text in (report.out, Path("r.md").read_text(), Path("r.html").read_text()):
        assert ("Incomplete run" in text, "1 result, as expected" in text) == (red, not red)


def test_shards_of_two_different_runs_do_not_make_a_whole(capfd):
    save("1.json", run_of(result("m/a"), shards=((1, 2),), plan="one"))
    for plan, code in (("one", 0), ("another", 1)):
        save("2.json", run_of(result("m/b"), shards=((2, 2),), plan=plan))
        assert command(capfd, "report", "1.json", "2.json").code == code


def test_diff_fails_on_a_new_run_that_is_cut_short(capfd):
    save("old.json", run_of(result("m/a"), result("m/b")))
    save("new.json", run_of(result("m/a"), unfinished=1))
    assert [command(capfd, "diff", "old.json", "new.json", *more).code for more in ([], ["--partial"])] == [1, 0]


def saved_runs(old, new):
    """Two run files, each with one of these results beside a pass."""
    return save("old.json", run_of(old, result("m/same"))), save("new.json", run_of(new, result("m/same")))


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        (result(), result(diagnosis="unsupported"), 1),
        (result(), result(diagnosis="inconclusive"), 1),
        (result(diagnosis="unsupported"), result(diagnosis="inconclusive"), 0),
        (result(diagnosis="error", reason="ValueError: 1"), result(diagnosis="error", reason="ValueError: 2"), 0),
        (result(diagnosis="error", reason="ValueError: 1"), result(diagnosis="error", reason="the process died"), 1),
    ],
)
def test_a_lost_verdict_or_another_error_is_a_regression(capfd, old, new, code):
    assert command(capfd, "diff", *saved_runs(old, new)).code == code
    assert command(capfd, "diff", "old.json", "new.json", "--faults-only").code == 0


def test_faults_only_still_fails_on_a_new_fault(capfd):
    old, new = save("old.json", run_of(result())), save("new.json", run_of(result(diagnosis="wrong-gradient")))
    assert command(capfd, "diff", old, new, "--faults-only").code == 1


def test_broken_files_fail_the_run_and_cost_only_their_own_cases(capfd):
    write_cases("checks/a.py", fine="good")
    write_cases("checks/b_raises.py", "import no_such_module")
    write_cases("checks/c_crashes.py", "os._exit(0)")
    write_cases("checks/d_skips.py", "import unittest; raise unittest.SkipTest('no GPU')")
    write_cases("checks/e.py", last="good")
    finished = run(capfd, "checks")
    assert finished.code == 1
    assert outcomes() == {"b_raises.py": "error", "c_crashes.py": "error", "fine": "pass", "last": "pass"}
    assert "d_skips.py skips itself when imported: no GPU" in finished.out


def test_a_run_that_loads_nothing_leaves_no_green_file_in_place(capfd):
    save("run.json", run_of(result()))
    assert run(capfd, write_cases("model.py", "import no_such_module")).code == 2
    assert outcomes() == {"model.py": "error"}


@pytest.mark.parametrize(("option", "statuses"), [("--strict", ["fail", "error"]), ("--no-strict", ["pass", "error"])])
def test_a_fault_that_was_seen_once_counts_unless_another_case_causes_it(capfd, option, statuses):
    once = "def crash_once(): (HERE / 'seen').exists() or (HERE / 'seen').touch() or os._exit(3)\nSPOILT = []"
    cases = {"culprit": "SPOILT.append(1) or x", "victim": "getval(x) if SPOILT else x", "flaky": "crash_once() or x"}
    assert run(capfd, write_cases("model.py", once, **cases), option).code == 1
    assert [saved()[name]["status"] for name in ("victim", "flaky")] == statuses


def test_a_recorded_error_excuses_only_that_error(capfd):
    write_cases("model.py", same="int('a 1')", other="int('a 1')", crash="int('a 1')")
    assert run(capfd, "model.py", "--expect", "known.toml", "--update-expect").code == 0
    write_cases("model.py", "# edited", same="int('a 2')", other="raises", crash="os._exit(3)")
    assert run(capfd, "model.py", "--expect", "known.toml").code == 1
    assert outcomes() == {"same": "expected", "other": "error", "crash": "error"}


@pytest.mark.parametrize(
    ("error", "excused"),
    [("ValueError", True), ("ValueError:\xa0bad  shape *", True), ("ValueError: bad", False), ("KeyError", False)],
)
def test_an_error_is_named_by_its_type_or_its_first_line(error, excused):
    Path("known.toml").write_text(f"[[expect]]\ncase = '*'\nkind = 'error'\nerror = '{error}'\nreason = 'r'", "utf-8")
    (entry,) = read_entries(Path("known.toml"))
    assert entry.allows(result(diagnosis="error", reason="ValueError: bad shape (3,)\nSee above.")) == excused


def test_an_entry_that_names_no_error_excuses_any_as_it_always_did(capfd):
    Path("known.toml").write_text("[[expect]]\ncase = '*'\nkind = 'error'\nreason = 'Known.'")
    assert run(capfd, write_cases("model.py", a="raises", b="os._exit(3)"), "--expect", "known.toml").code == 0


def test_xfail_excuses_what_it_would_under_pytest(capfd):
    marks = {
        "known": ("", "wrong"),
        "fixed": ("", "good"),
        "strict": ("strict=True", "good"),
        "listed": ("raises=ArithmeticError", "raises"),
        "unlisted": ("raises=KeyError", "raises"),
        "elsewhere": ("False, reason='no'", "wrong"),
        "crash": ("", "os._exit(3)"),
    }
    path = write_cases("model.py", "import pytest", **{name: body for name, (_, body) in marks.items()})
    text = path.read_text()
    for name, (arguments, _) in marks.items():
        text = text.replace(f"def {name}(", f"@pytest.mark.xfail({arguments})\ndef {name}(")
    path.write_text(text)
    assert run(capfd, path).code == 1
    wanted = ["expected", "pass", "unexpected-pass", "expected", "error", "fail", "error"]
    assert outcomes() == dict(zip(marks, wanted, strict=True))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_crash_beside_a_forked_child_is_not_called_a_time_out(capfd):
    write_cases("model.py", forks="ctypes.string_at(0) if os.fork() else time.sleep(600)")
    run(capfd, "model.py", "--timeout", 60)
    assert "SIGSEGV" in saved()["forks"]["reason"]


def test_a_mistyped_option_stops_git_bisect_and_blames_no_commit():
    def git(*arguments):
        identity = ["-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
        return subprocess.run(["git", *identity, *arguments], capture_output=True, text=True)

    git("init")
    for number in range(4):
        git("commit", "--allow-empty", "-m", str(number))
    assert git("bisect", "start", "HEAD", "HEAD~3").returncode == 0
    search = git("bisect", "run", sys.executable, "-m", "gradconform", "run", "--git-bisect", "--sede", "1")
    assert search.returncode != 0
    assert "--sede" in search.stderr
    assert "first bad commit" not in search.stdout


@pytest.mark.parametrize("before", [{}, {"earlier": "good"}], ids=["alone", "after another"])
def test_a_fault_that_comes_in_some_processes_is_not_blamed_on_another_case(capfd, before):
    """Of the processes that run it, the first and third fail, so replaying the earlier case seems to bring it back."""
    numbered = """
        def is_bad():
            (HERE / f"{os.getpid()}.pid").exists() or (HERE / f"{os.getpid()}.pid").write_text(str(len(pids())))
            return (HERE / f"{os.getpid()}.pid").read_text() in ("0", "2")
        def pids(): return list(HERE.glob("*.pid"))
    """
    assert run(capfd, write_cases("model.py", numbered, **before, flaky="getval(x) if is_bad() else x")).code == 1
    assert "The first result counts" in saved()["flaky"]["note"]


@pytest.mark.parametrize(
    ("added", "code"),
    [
        (result("m/new", "wrong-gradient"), 1),
        (unloaded("new.py", "new.py cannot be imported"), 1),
        (result("m/new"), 0),
        (result("m/new", "stale-value", role="reproduction", must_find="stale-value"), 0),
    ],
)
def test_a_new_case_that_fails_is_a_regression(capfd, added, code):
    old, new = save("old.json", run_of(result())), save("new.json", run_of(result(), added))
    assert command(capfd, "diff", old, new).code == code


@pytest.mark.parametrize(("gap", "code"), [({"running": True}, 1), ({"unfinished": 1}, 1), ({}, 0)], ids=str)
def test_diff_holds_the_new_run_to_the_same_rule_even_if_it_has_every_old_result(capfd, gap, code):
    part = {"shards": ((1, 2),)}
    old, new = save("old.json", run_of(result(), **part)), save("new.json", run_of(result(), **part, **gap))
    assert command(capfd, "diff", old, new).code == code
    empty = save("empty.json", run_of(result(diagnosis="unsupported")))
    assert command(capfd, "diff", empty, empty).code == 2


@pytest.mark.parametrize(("edit", "code"), [("good", 0), ("wrong", 1)])
def test_shards_of_different_code_do_not_make_a_whole(capfd, edit, code):
    command(capfd, "run", write_cases("model.py", a="good", b="good"), "--shard=1/2", "--json=1.json")
    command(capfd, "run", write_cases("model.py", a=edit, b="good"), "--shard=2/2", "--json=2.json")
    report = command(capfd, "report", "1.json", "2.json")
    assert (report.code, "model.py differs" in report.out) == (code, bool(code))


@pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_run_that_is_ended_during_its_imports_leaves_nothing_green_and_loses_nothing(capfd, name):
    run(capfd, write_cases("model.py", a="good"), *OUTPUTS)
    write_cases("model.py", f"os.kill(os.getppid(), signal.{name}); time.sleep(60)", a="wrong")
    subprocess.run([sys.executable, "-m", "gradconform", "run", "model.py", "--json=run.json", *OUTPUTS])
    assert (command(capfd, "report", "run.json").code, list(saved())) == (1, ["a"])
    assert all("did not finish" in Path(report).read_text() for report in OUTPUTS[1::2])


@pytest.mark.parametrize("backends", ["autogard", ["autograd", "pytorch"]], ids=str)
def test_a_misspelt_backend_is_refused(capfd, backends):
    misspelt = f"@gradconform.case(backends={backends!r})\ndef misspelt(xp): return xp.sin, X"
    finished = run(capfd, write_cases("model.py", misspelt, fine="good"), "--backend", "autograd")
    assert (finished.code, "model/misspelt: unknown backend" in finished.err) == (2, True)
    assert (outcomes()["fine"], command(capfd, "report", "run.json").code) == ("pass", 1)


def test_cases_in_a_skipped_folder_are_named(capfd):
    for path in ("checks/a.py", "checks/build/b.py", "checks/build/c.py", "checks/.old/d.py", "checks/env/e.py"):
        write_cases(path, a="good")
    Path("checks/env/pyvenv.cfg").touch()
    named = [line.split()[5] for line in run(capfd, "checks").out.splitlines() if line.startswith("Not run")]
    assert named == [f"{Path('checks/.old/d.py')},", f"{Path('checks/build/b.py')},"]
    assert run(capfd, "checks/build").code == 0


def test_a_star_in_an_id_excuses_only_that_case(capfd):
    def declare(wrong):
        cases = "held = {name: gradconform.case(backends='autograd')(partial_of(name)) for name in ('*', '+', 'x ')}"
        maker = f"def partial_of(name): return lambda xp: (lambda x: x * (getval(x) if name in {wrong} else x), X)"
        return write_cases("model.py", f"{maker}\n{cases}")

    known = ("--expect", "known.toml")
    assert run(capfd, declare(["*", "x "]), *known, "--update-expect").code == 0
    assert run(capfd, declare(["*", "x ", "+"]), *known).code == 1
    assert run(capfd, declare(["x "]), *known, "--update-expect").code == 0
    assert [entry.cases.texts for entry in read_entries(Path("known.toml"))] == [("model/held/x ",)]


@pytest.mark.parametrize(("setting", "code"), [("xfail_strict = true", 1), ("addopts = --no-such-option", 0)])
def test_xfail_is_as_strict_as_pytests_settings_say(capfd, setting, code):
    Path("pytest.ini").write_text(f"[pytest]\n{setting}")
    assert run(capfd, write_cases("model.py", "import pytest\npytestmark = pytest.mark.xfail", a="good")).code == code
