"""Finished results are kept whatever ends the run, and a later run can build on them."""

import json
import re
import tempfile
from pathlib import Path

import pytest
from front_doors import command, result, run_of, saved, write_cases

from gradconform import UsageError
from gradconform.reports import runfile
from gradconform.reports.journal import Journal
from gradconform.reports.output import Output
from gradconform.reports.run import Record

COUNTING = """
    def note(name):
        (HERE / f"{name}.ran").touch()

    def broken():
        return not (HERE / "mended").exists()
"""
CASES = {"a": "note('a') or x", "b": "note('b') or (getval(x) if broken() else x)", "c": "note('c') or x"}

pytestmark = pytest.mark.usefixtures("_in_empty_folder")


def run(capfd, *options):
    """The finished command, and the names of the cases that it ran."""
    finished = command(capfd, "run", "model.py", "--jobs", 1, "--json", "run.json", *options)
    notes = sorted(Path().glob("*.ran"))
    for note in notes:
        note.unlink()
    return finished, "".join(note.stem for note in notes)


def journal_of(count):
    start = run_of(unfinished=count)
    journal = Journal(Output(Path("run.json"), runfile.KIND), start)
    for number in range(count):
        journal.add(Record.of(result(f"m/{number}")), count - number - 1, start.environment)
    return journal


def test_the_file_is_strict_json_as_it_grows_and_each_result_is_written_once(monkeypatch):
    written, line = [], runfile.line
    monkeypatch.setattr(runfile, "line", lambda record: written.append(record) or line(record))
    journal_of(200)
    document = json.loads(Path("run.json").read_text())
    assert (len(document["results"]), document["running"], document["unfinished"]) == (200, True, 0)
    assert len(written) == 200


def test_a_file_that_is_removed_during_the_run_comes_back_whole():
    journal = journal_of(3)
    Path("run.json").unlink()
    journal.add(Record.of(result("m/3")), 0, run_of().environment)
    assert list(saved()) == ["0", "1", "2", "3"]


def test_a_write_that_is_cut_off_costs_only_its_own_result():
    journal_of(3)
    text = Path("run.json").read_text()
    Path("run.json").write_text(text[: text.index('"m/2"')])
    left = runfile.read_run("run.json")
    assert (len(left.records), left.falls_short) == (2, True)
    Path("run.json").write_text(text[: text.index('"m/2"')].replace('"running": true', '"running": false'))
    with pytest.raises(UsageError, match="truncated"):
        runfile.read_run("run.json")


def test_exitfirst_then_resume_then_last_failed(capfd):
    write_cases("model.py", COUNTING, **CASES)
    first, ran = run(capfd, "-x", "--resume")
    assert (first.code, ran, list(saved())) == (1, "ab", ["a", "b"])
    assert "There is no run.json yet" in first.err
    second, ran = run(capfd, "--resume")
    assert (second.code, ran, list(saved())) == (1, "c", ["a", "b", "c"])
    Path("mended").touch()
    third, ran = run(capfd, "--last-failed")
    assert (third.code, ran, list(saved())) == (0, "b", ["a", "b", "c"])
    assert command(capfd, "report", "run.json").code == 0
    assert run(capfd, "--last-failed")[1] == "abc"


def test_no_result_is_kept_once_the_code_or_the_settings_change(capfd):
    Path("layer.py").write_text("def f(x): return x")
    write_cases("model.py", COUNTING, a="note('a') or __import__('layer').f(x)")
    assert run(capfd)[0].code == 0
    reseeded, ran = run(capfd, "--resume", "--seed", 1)
    assert (ran, "the settings differ" in reseeded.err) == ("a", True)
    Path("layer.py").write_text("def f(x): return getattr(x, '_value', x)")
    edited, _ = run(capfd, "--resume", "--seed", 1)
    assert (edited.code, "layer.py has changed" in edited.err) == (1, True)


def test_last_failed_after_an_edit_leaves_a_file_that_is_not_whole(capfd):
    write_cases("model.py", COUNTING, **CASES)
    run(capfd)
    write_cases("model.py", COUNTING, **CASES | {"b": "note('b') or x"})
    finished, ran = run(capfd, "--last-failed")
    assert (finished.code, ran, "in part of a run" in finished.out) == (0, "b", True)
    assert command(capfd, "report", "run.json").code == 1


@pytest.mark.parametrize("option", ["--resume", "--last-failed"])
def test_taking_up_a_run_needs_its_file(capfd, option):
    refused = command(capfd, "run", write_cases("model.py", a="good"), option)
    assert (refused.code, "--json FILE" in refused.err) == (2, True)


def test_an_output_folder_that_goes_is_made_again(capfd):
    Path("out").mkdir()
    write_cases("model.py", "import shutil", a="shutil.rmtree('out', ignore_errors=True) or x")
    assert command(capfd, "run", "model.py", "--json", "out/run.json").code == 0
    assert list(saved("out/run.json")) == ["a"]


def test_a_run_that_cannot_be_saved_where_asked_is_saved_elsewhere(capfd, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    Path("out").mkdir()
    write_cases("model.py", "import shutil", a="shutil.rmtree('out', True) or (HERE / 'out').touch() or x")
    finished = command(capfd, "run", "model.py", "--json", "out/run.json")
    assert finished.code == 2
    assert list(saved(re.search("the run is saved as (.*)", finished.err)[1])) == ["a"]


@pytest.mark.parametrize("edited", ["checks/a/helpers.py", "checks/a/rule.txt", "my_rules.py", None])
def test_an_edit_to_anything_that_a_case_read_is_noticed(capfd, edited):
    imports = "import helpers\nRULE = (HERE / 'rule.txt').read_text()\n"
    for folder in "ab":
        write_cases(f"checks/{folder}/model_{folder}.py", imports, f="good")
        Path(f"checks/{folder}/helpers.py").touch()
        Path(f"checks/{folder}/rule.txt").touch()
    Path("my_rules.py").touch()
    options = ("run", "checks", "--after-import=my_rules", "--jobs=1", "--json=run.json", "-k", "model_a")
    assert command(capfd, *options).code == 0
    Path(edited or "unread.txt").write_text("# edited")
    message = command(capfd, *options, "--resume").err
    assert (f"{Path(edited)} has changed" if edited else "Keeping 1 result, and running 0") in message


def test_last_failed_also_runs_the_cases_of_a_file_that_did_not_import(capfd):
    write_cases("model.py", a="wrong")
    write_cases("other.py", "import no_such_module", b="wrong")
    options = ("run", "model.py", "other.py", "--json=run.json")
    command(capfd, *options)
    write_cases("model.py", a="good")
    write_cases("other.py", b="wrong")
    assert command(capfd, *options, "--last-failed").code == 1
    assert {name: one["status"] for name, one in saved().items()} == {"a": "pass", "b": "fail"}
    assert runfile.read_run("run.json").earlier == ()


def test_a_file_of_cases_that_is_deleted_is_not_owed(capfd):
    write_cases("checks/a.py", a="good")
    write_cases("checks/b.py", b="wrong")
    assert command(capfd, "run", "checks", "--json=run.json").code == 1
    Path("checks/b.py").unlink()
    assert command(capfd, "run", "checks", "--json=run.json", "--resume").code == 0
    assert (command(capfd, "report", "run.json").code, runfile.read_run("run.json").earlier) == (0, ())
