"""No output replaces an input, a file of another kind, or results that were not run again."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from front_doors import FIXTURES, command, result, run, run_of, run_pytest, save, saved, write_cases

from gradconform import UsageError
from gradconform.cli import bisect
from gradconform.cli.outputs import FORMATS
from gradconform.reports import runfile
from gradconform.reports.output import Output
from gradconform.reports.runfile import read_run

OTHERS = {
    "package.json": '{"name": "site", "schema": 1}',
    "index.html": "<!DOCTYPE html><title>Home</title>",
    "junit.xml": '<?xml version="1.0"?><testsuites name="pytest tests"/>',
    "README.md": "# Mine\n## gradconform: notes",
    "data.csv": "run,loss\n1,0.3",
    "weights.pt": "PK\x03\x04\x00",
}
PROGRAM = [sys.executable, "-m", "gradconform"]

pytestmark = pytest.mark.usefixtures("_in_empty_folder")


def earlier():
    return {record.result.case: record.result.status for record in read_run("run.json").earlier}


@pytest.mark.parametrize("option", FORMATS)
def test_a_report_replaces_only_its_own_kind(capfd, option):
    save("in.json", run_of(result()))
    for name, text in OTHERS.items():
        Path(name).write_text(text)
    assert command(capfd, "report", "in.json", *(f"--{name}=own.{name}" for name in FORMATS)).code == 0
    Path("empty").touch()
    for path in Path().iterdir():
        before, is_allowed = path.read_bytes(), path.name in ("empty", f"own.{option}")
        finished = command(capfd, "report", "in.json", f"--{option}", path)
        assert finished.code == (0 if is_allowed else 2), path
        assert is_allowed or (path.read_bytes() == before and f"{path} cannot be written" in finished.err)


def test_files_of_earlier_releases_and_reformatted_ones_are_recognised():
    Path("sorted.json").write_text(json.dumps({"results": [], "schema": 1}), "utf-16")
    for path in (Path("sorted.json"), *FIXTURES.glob("run-*.json")):
        assert (runfile.KIND.describes(path), bisect.KIND.describes(path)) == (True, False)
    bisection = FIXTURES / "bisection-format-1.json"
    assert (runfile.KIND.describes(bisection), bisect.KIND.describes(bisection)) == (False, True)


def test_a_file_that_appears_during_the_run_is_not_replaced(capfd):
    write_cases("model.py", a="(HERE / 'r.md').write_text('Mine.') and x")
    assert command(capfd, "run", "model.py", "--markdown", "r.md").code == 2
    assert Path("r.md").read_text() == "Mine."


def test_bisect_and_update_expect_spare_other_files(capfd):
    save("run.json", run_of(result()))
    ends = ("--backend", "autograd", "--package", "autograd", "--old", "1", "--new", "2")
    refused = command(capfd, "bisect", write_cases("model.py", a="wrong"), *ends, "--json", "run.json")
    assert (refused.code, "not a bisection file" in refused.err) == (2, True)
    Path("__init__.py").touch()
    assert command(capfd, "run", "model.py", "--expect", "__init__.py", "--update-expect").code == 2
    assert not Path("__init__.py").read_text()
    Path("known.toml").write_text("[[expect]]\ncase = 'model/a'")
    refused = command(capfd, "run", "model.py", "--expect", "known.toml", "--update-expect")
    assert refused.err == "gradconform: known.toml:1: the entry has no kind\n"


@pytest.mark.parametrize("victim", ["test_m.py", "test_m.py::a", "known.toml", "empty.toml"])
def test_pytest_spares_its_inputs(victim):
    write_cases("test_m.py", a="good")
    Path("known.toml").write_text("# Notes.")
    Path("empty.toml").touch()
    Path("pyproject.toml").write_text("[tool.gradconform]\nexpect = 'empty.toml'")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    assert run_pytest("--gradconform-json", victim).returncode == pytest.ExitCode.USAGE_ERROR
    assert {path: path.read_bytes() for path in Path().glob("*.*") if path.is_file()} == before


def test_a_merge_does_not_replace_a_run_that_was_meant_as_an_input(capfd):
    for part in (1, 2, 3):
        save(f"{part}.json", run_of(result(f"m/{part}"), shards=((part, 3),)))
    save("newer.json", run_of(result("m/1", "wrong-gradient")))
    before = Path("1.json").read_text()
    for inputs in (["2.json", "3.json"], ["newer.json"]):
        assert command(capfd, "report", "--json", "1.json", *inputs).code == 2
        assert Path("1.json").read_text() == before
    assert command(capfd, "report", "1.json", "2.json", "3.json", "--json", "run.json").code == 0
    assert command(capfd, "report", "1.json", "2.json", "--json", "run.json").code == 1
    assert earlier() == {"m/3": "pass"}


@pytest.mark.parametrize("option", ["--resume", "--last-failed"])
def test_taking_up_some_cases_keeps_the_results_of_the_others(capfd, option):
    write_cases("model.py", a="good", b="wrong")
    write_cases("other.py", c="good")
    run(capfd, "model.py", "other.py")
    assert run(capfd, "model.py", option, "-k", "model/a").code == 1
    assert {name: one["status"] for name, one in saved().items()} == {"a": "pass", "b": "fail", "c": "pass"}
    write_cases("model.py", "# edited", a="good", b="wrong")
    assert run(capfd, "model.py", option, "-k", "model/a").code == 0
    assert (list(saved()), earlier()) == (["a"], {"model/b": "fail", "other/c": "pass"})
    assert command(capfd, "report", "run.json").code == 1


def test_a_narrower_run_keeps_the_other_results_aside_and_a_red_file_does_not_turn_green(capfd):
    write_cases("model.py", a="good", b="wrong", c="good")
    run(capfd, "model.py")
    for _ in range(2):
        assert run(capfd, "model.py", "-k", "model/a").code == 0
        assert (list(saved()), earlier()) == (["a"], {"model/b": "fail", "model/c": "pass"})
        report = command(capfd, "report", "run.json")
        assert (report.code, "such as model/b on autograd" in report.out) == (1, True)
    run(capfd, write_cases("other.py", d="good"))
    assert (command(capfd, "report", "run.json").code, len(earlier())) == (0, 3)
    run(capfd, write_cases("model.py", a="good"), "other.py")
    assert (command(capfd, "report", "run.json").code, earlier()) == (0, {})


def test_so_does_a_narrower_pytest_session(capfd):
    write_cases("test_m.py", fine="good", broken="wrong")
    run_pytest("--gradconform-json=run.json")
    assert run_pytest("--gradconform-json=run.json", "-k", "fine").returncode == 0
    assert (earlier(), command(capfd, "report", "run.json").code) == ({"test_m/broken": "fail"}, 1)


def test_a_refused_run_leaves_the_files_as_they_were(capfd):
    run(capfd, write_cases("model.py", a="good"), "--junit", "r.xml")
    before = Path("run.json").read_text(), Path("r.xml").read_text()
    assert run(capfd, "model.py", "--junit", "r.xml", "-k", "nothing").code == 2
    assert (Path("run.json").read_text(), Path("r.xml").read_text()) == before


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's devices")
class TestStandardOutput:
    @pytest.mark.parametrize("name", ["/dev/stdout", "out.xml"])
    def test_a_report_has_it_to_itself(self, name):
        with open("out.xml", "w") as out:
            arguments = [*PROGRAM, "report", save("run.json", run_of(result())), "--junit", name]
            done = subprocess.run(arguments, stdout=out, stderr=subprocess.PIPE, text=True)
        assert (ElementTree.parse("out.xml").getroot().get("tests"), "as expected" in done.stderr) == ("1", True)

    @pytest.mark.parametrize(("options", "code"), [([], 2), (["--git-bisect"], 128)])
    def test_a_full_disk_blames_no_gradient(self, options, code):
        with open("/dev/full", "w") as full:
            arguments = [*PROGRAM, "run", write_cases("model.py", a="good"), *options, "--json=run.json"]
            done = subprocess.run(arguments, stdout=full, stderr=subprocess.PIPE, text=True)
        assert (done.returncode, done.stderr.strip().count("\n"), list(saved())) == (code, 0, ["a"])
        assert "No space left" in done.stderr

    def test_nor_does_a_closed_pipe(self):
        reader, writer = os.pipe()
        os.close(reader)
        done = subprocess.run([*PROGRAM, "report", save("run.json", run_of(result()))], stdout=writer)
        os.close(writer)
        assert done.returncode == 141


def test_a_failed_write_leaves_the_old_file(monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    before = Path(save("run.json", run_of())).read_text()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(UsageError, match="No space left"):
        Output(Path("run.json"), runfile.KIND).write("new")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("run.json", before)]


def test_running_out_of_memory_or_stack_is_a_message(capfd, monkeypatch):
    Path("deep.json").write_text(f'{{"schema": 1, "settings": {{"a": {"[" * 900}{"]" * 900}}}, "results": []}}')
    finished = command(capfd, "report", "deep.json", "--json", "out.json")
    assert (finished.code, finished.err.count("\n")) == (2, 1)
    monkeypatch.setattr(json, "loads", lambda _: bytearray(2**62))
    finished = command(capfd, "report", "deep.json")
    assert (finished.code, "not enough memory" in finished.err) == (2, True)
