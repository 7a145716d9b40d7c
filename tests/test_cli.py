"""`list` and `run`, as a user meets them."""

import json
import os
import shlex
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from front_doors import command, saved, write_cases

from gradconform.reports import frames

pytestmark = pytest.mark.usefixtures("_in_empty_folder")


def test_run_reports_every_status_and_writes_every_format(capfd):
    write_cases("model.py", fine="good", lost="zeroed", corner="kink", broken="raises")
    files = {"json": "run.json", "html": "r.html", "junit": "r.xml", "markdown": "r.md", "csv": "r.csv"}
    run = command(capfd, "run", "model.py", *(f"--{name}={path}" for name, path in files.items()))
    assert run.code == 1
    statuses = {name: result["status"] for name, result in saved().items()}
    assert statuses == {"fine": "pass", "lost": "fail", "corner": "inconclusive", "broken": "error"}
    assert "model.py" in saved()["broken"]["traceback"]
    assert "autograd" in json.loads(Path("run.json").read_text())["environment"]["imported"]
    assert "✗ zeroed-gradient" in run.out
    assert "2 of 4 results not as expected" in run.out
    assert all("model/lost" in Path(path).read_text() for path in files.values())


def test_replay_command_gives_that_result_alone(capfd):
    write_cases("my cases/a model.py", lost="zeroed", lost_too="zeroed")
    command(capfd, "run", "my cases", "--seed", 7, "--json", "run.json")
    first = saved()["lost"]
    assert command(capfd, *shlex.split(first["replay"])[1:], "--json", "run.json").code == 1
    assert list(saved()) == ["lost"]
    assert (saved()["lost"]["findings"], saved()["lost"]["seed"]) == (first["findings"], 7)


def test_settings_reach_the_checks_the_replay_command_and_the_run_file(capfd):
    write_cases("model.py", fine="good")
    options = ["--seed", "2", "--examples", "3", "--check", "host-read"]
    assert command(capfd, "run", "model.py", *options, "--json", "run.json").code == 0
    assert saved()["fine"]["replay"].split()[-len(options) :] == options
    assert "host-read" in {*saved()["fine"]["checked"], *saved()["fine"]["not_checked"]}
    assert json.loads(Path("run.json").read_text())["settings"] == {"seed": 2, "examples": 3, "check": ["host-read"]}


def test_reproducers_are_written_after_the_run(capfd):
    run = command(capfd, "run", "--suite", "wild", "-k", "wild/autograd-sum-where", "--reproducers", "new/scripts")
    assert "Wrote 1 reproducer to new/scripts" in run.out
    assert len(list(Path("new/scripts").glob("*.py"))) == 1


def test_inconclusive_fails_only_when_strict(capfd):
    write_cases("model.py", corner="kink")
    assert command(capfd, "run", "model.py").code == 0
    assert command(capfd, "run", "model.py", "--strict").code == 1


def test_planted_fault_must_be_found(capfd):
    planted = """
        @gradconform.case(backends="autograd", must_find="zeroed-gradient")
        def found(xp):
            return (lambda x: xp.sin(getval(x))), X
        @gradconform.case(backends="autograd", must_find="zeroed-gradient")
        def unflagged(xp):
            return xp.sin, X
    """
    write_cases("model.py", planted)
    found = command(capfd, "run", "model.py", "-k", "found")
    assert found.code == 0
    assert "no bug in the framework" in found.out
    missed = command(capfd, "run", "model.py", "-k", "unflagged")
    assert missed.code == 1
    assert "must find zeroed-gradient first, but gave pass" in missed.out


def test_a_case_for_a_mode_runs_on_it_by_default(capfd):
    modes = """
        @gradconform.case(backends="autograd-tape")
        def taped(xp):
            return xp.sin, X
    """
    command(capfd, "run", write_cases("model.py", modes), "--json", "run.json")
    assert [(name, result["backend"]) for name, result in saved().items()] == [("taped", "autograd-tape")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.py --backend nope", "unknown backend 'nope'"),
        ("--suite nope", "unknown suite 'nope'"),
        ("absent.py", "absent.py: no such file"),
        ("notes.txt", "notes.txt is not a Python file"),
        ("empty.py", "empty.py has no cases"),
        ("raises.py", "raises.py cannot be imported: ModuleNotFoundError"),
        ("exits.py", "exits.py cannot be imported: SystemExit"),
        ("crashes.py", "crashes.py cannot be imported: the process was killed by SIGKILL"),
        ("model.py -k absent", "-k 'absent' matches none"),
        ("model.py --shard 3/3", "shard 3/3 is empty"),
        ("model.py --shard 0/3", "must be I/N"),
        ("model.py --jobs 0", "from 1 up"),
        ("model.py --timeout nan", "number of seconds"),
        ("model.py --seed -1", "from 0 to"),
        ("model.py --expect absent.toml", "absent.toml: no such file"),
        ("model.py --update-expect", "add --expect FILE"),
        ("model.py --json absent/run.json", "there is no folder absent"),
        ("model.py --html .", "it is a folder"),
        ("model.py --json out --csv out", "would overwrite the file for --json"),
        ("model.py --reproducers notes.txt", "notes.txt cannot be used as a folder"),
        ("model.py --check nope", "invalid choice"),
        ("model.py --after-import nope.rules", "there is no module named 'nope'"),
        ("--json model.py", "names a Python file"),
    ],
)
def test_bad_input_is_refused_before_any_case_runs(capfd, arguments, message):
    write_cases("model.py", fine="(HERE / 'ran').touch() or x")
    write_cases("empty.py")
    write_cases("raises.py", "import no_such_module")
    write_cases("exits.py", "sys.exit(0)")
    write_cases("crashes.py", "os.kill(os.getpid(), signal.SIGKILL)")
    Path("notes.txt").touch()
    run = command(capfd, "run", *arguments.split())
    assert run.code == 2
    assert message in run.err
    assert "Traceback" not in run.err
    assert not Path("ran").exists()


def test_nothing_to_differentiate_exits_2_and_loses_nothing(capfd):
    write_cases("model.py", "@gradconform.case(backends='autograd')\ndef words(): return len, ('a',)", fine="good")
    run = command(capfd, "run", "model.py", "--json", "run.json")
    assert run.code == 2
    assert "model/words" in run.err
    assert "differentiate" in run.err
    assert saved()["fine"]["status"] == "pass"


def test_missing_report_library_is_named_before_the_run(capfd, monkeypatch):
    monkeypatch.setattr(frames, "find_spec", lambda name: None)
    write_cases("model.py", fine="good")
    refused = command(capfd, "run", "model.py", "--html", "r.html")
    assert (refused.code, refused.out) == (2, "")
    assert "pip install pandas jinja2" in refused.err
    assert command(capfd, "run", "model.py", "--json", "run.json", "--junit", "r.xml").code == 0


def test_output_keeps_links_and_permissions(capfd):
    Path("real.json").touch(mode=0o640)
    os.symlink("real.json", "run.json")
    command(capfd, "run", write_cases("model.py", fine="good"), "--json", "run.json")
    assert Path("run.json").is_symlink()
    assert stat.S_IMODE(os.stat("real.json").st_mode) == 0o640
    assert list(saved("real.json")) == ["fine"]


def test_shards_cover_the_run_once_and_merge(capfd):
    write_cases("model.py", a="good", b="zeroed", c="good")
    codes = [command(capfd, "run", "model.py", "--shard", f"{i}/2", "--json", f"{i}.json").code for i in (1, 2)]
    assert codes == [0, 1]
    assert sorted([*saved("1.json"), *saved("2.json")]) == ["a", "b", "c"]
    assert "of its 2 shards, only 1" in command(capfd, "report", "1.json").out
    merged = command(capfd, "report", "1.json", "2.json", "--json", "run.json")
    assert (merged.code, list(saved())) == (1, ["a", "b", "c"])
    assert "shards" not in merged.out


def test_project_settings_apply_from_a_subfolder_and_yield_to_options(capfd, monkeypatch):
    write_cases("checks/model.py", corner="kink")
    Path("pyproject.toml").write_text('[tool.gradconform]\npaths = ["checks"]\nseed = 5\nstrict = true\n')
    monkeypatch.chdir("checks")
    assert command(capfd, "run", "--json", "run.json").code == 1
    assert saved()["corner"]["seed"] == 5
    assert command(capfd, "run", "--no-strict", "--seed", 0, "--json", "run.json").code == 0
    assert json.loads(Path("run.json").read_text())["settings"] == {"seed": 0}


@pytest.mark.parametrize("line", ["sede = 1", "seed = true", "jobs = 0", "paths = 3", "strict = 'yes'", "seed ="])
def test_wrong_project_setting(capfd, line):
    Path("pyproject.toml").write_text(f"[tool.gradconform]\n{line}\n")
    run = command(capfd, "run")
    assert run.code == 2
    assert "pyproject.toml" in run.err


@pytest.mark.parametrize(
    ("extra", "cases", "code"),
    [
        ("", {"a": "good"}, 0),
        ("", {"a": "zeroed", "b": "raises"}, 1),
        ("", {"a": "good", "b": "raises"}, 125),
        ("", {"a": "kink"}, 125),
        ("import broken_at_this_commit", {"a": "good"}, 125),
    ],
)
def test_git_bisect_exit_codes(capfd, extra, cases, code):
    assert command(capfd, "run", write_cases("model.py", extra, **cases), "--git-bisect").code == code


def test_git_bisect_skips_a_framework_that_does_not_import(capfd):
    Path("autograd.py").write_text("raise RuntimeError('half built')")
    Path("model.py").write_text("import gradconform\n@gradconform.case\ndef f(xp): return xp.sin, (0.5,)")
    run = command(capfd, "run", "model.py", "--backend", "autograd", "--git-bisect")
    assert run.code == 125
    assert "half built" in run.err


def test_list(capfd):
    listed = command(capfd, "list", write_cases("model.py", fine="good", other="good"), "-k", "fine")
    assert listed.code == 0
    assert listed.out.splitlines()[0].split() == ["model/fine", "autograd"]
    assert "model/other" not in listed.out
    assert "Suites: " in listed.out


def test_module_runs_beside_a_users_own_cases_and_backends_without_utf8():
    write_cases("cases.py", fine="good")
    write_cases("backends/__init__.py")
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    run = subprocess.run([sys.executable, "-m", "gradconform", "run", "cases.py"], env=environment, capture_output=True)
    assert (run.returncode, run.stderr) == (0, b"")
    assert b"cases/fine" in run.stdout
