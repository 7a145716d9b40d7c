"""Workers are really crashed, hung, killed and interrupted here."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest
from front_doors import command, saved, write_cases

from gradconform.workers import pool

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")

PATIENCE = 60  # seconds, for what takes one on an idle machine
HANG_WITH_CHILD = """
    def hang(x):
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        (HERE / "draft").write_text(f"{os.getpid()} {child.pid}")
        (HERE / "draft").rename(HERE / "pids")
        time.sleep(600)
"""


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def hanging_run():
    """A run whose second case hangs, with the ids of its worker and of a process that the case started."""
    write_cases("model.py", HANG_WITH_CHILD, before="good", stuck="hang(x)", after="good")
    arguments = [sys.executable, "-m", "gradconform", "run", "model.py", "--jobs=1", "--json=run.json", "--junit=r.xml"]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    heed_hangup = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # even if the tests run under nohup
    with subprocess.Popen(arguments, **output, start_new_session=True, preexec_fn=heed_hangup) as run:
        try:
            eventually(Path("pids").exists)
            yield run, [int(pid) for pid in Path("pids").read_text().split()]
        finally:
            run.kill()


def test_each_disaster_costs_only_its_own_result(capfd):
    disasters = {
        "segfault": ("ctypes.string_at(0)", "SIGSEGV"),
        "abort": ("os.abort()", "SIGABRT"),
        "killed": ("os.kill(os.getpid(), signal.SIGKILL)", "SIGKILL"),
        "exits": ("sys.exit(0)", "sys.exit(0)"),
        "vanishes": ("os._exit(0)", "exited with code 0"),
        "interrupts": ("exec('raise KeyboardInterrupt')", "KeyboardInterrupt"),
        "asks": ("input()", "EOFError"),
        "hangs_in_c": ("ctypes.PyDLL(None).sleep(600)", "timed out after 3 s"),
        "floods": ("any(os.write(1, b'x' * 4096) < 0 for _ in iter(int, 1))", "timed out after 3 s"),
    }
    cases = {}
    for name, (body, _) in disasters.items():
        cases |= {name: body, f"after_{name}": "good"}
    write_cases("model.py", **cases, chatty="print('y' * 9999) or x", moves="os.chdir('/') or x")
    run = command(capfd, "run", "model.py", "--timeout", 3, "--jobs", 2, "--json", "run.json")
    results = saved()
    assert run.code == 1
    for name, (_, reason) in disasters.items():
        assert reason in results.pop(name)["reason"]
    assert [result["status"] for result in results.values()] == ["pass"] * (len(disasters) + 2)
    assert "model.py" in saved()["segfault"]["traceback"]
    assert "model.py" in saved()["hangs_in_c"]["traceback"]
    assert len(run.out + run.err) < 20_000
    assert multiprocessing.active_children() == []


def test_a_failure_that_needs_an_earlier_case_names_it(capfd):
    shared = "SPOILT = []"
    victim = "xp.sin(getval(x) if SPOILT else x)"
    write_cases("model.py", shared, a="good", culprit="SPOILT.append(1) or x", b="good", victim=victim, real="zeroed")
    run = command(capfd, "run", "model.py", "--jobs", 1, "--json", "run.json")
    results = saved()
    assert results["victim"]["status"] == "pass"
    assert "zeroed-gradient only after another case, model/culprit on autograd" in results["victim"]["note"]
    assert results["victim"]["note"] in run.out
    assert (results["real"]["status"], results["real"]["note"]) == ("fail", "")


def test_a_failure_that_needs_another_files_import_says_so(capfd):
    write_cases("a.py", "sys.spoilt = True", fine="good")
    write_cases("b.py", victim="xp.sin(getval(x) if hasattr(sys, 'spoilt') else x)")
    assert command(capfd, "run", "a.py", "b.py", "--jobs", 1, "--json", "run.json").code == 0
    assert "other files have been imported" in saved()["victim"]["note"]


def test_verdicts_do_not_depend_on_jobs_or_order(capfd):
    write_cases("a.py", "W = np.random.rand(2)", one="W * x * getval(x)", two="good")
    write_cases("b.py", "V = np.random.rand(2)", three="V * x * getval(x)", four="kink")
    runs = []
    for arguments in (["a.py", "b.py", "--jobs", 1], ["b.py", "a.py", "--jobs", 3]):
        command(capfd, "run", *arguments, "--seed", 3, "--json", "run.json")
        runs.append({name: result | {"seconds": 0} for name, result in saved().items()})
    assert runs[0] == runs[1]


def test_variants_of_a_case_share_a_worker(capfd):
    variants = """
        def variant(family):
            return gradconform.case(backends="autograd")(
                lambda xp: (lambda x: (HERE / f"{family}.{os.getpid()}").touch() or x, X)
            )
        first, second = ([variant(family) for _ in range(4)] for family in ("first", "second"))
    """
    assert command(capfd, "run", write_cases("model.py", variants), "--jobs", 2).code == 0
    assert [len(list(Path().glob(f"{family}.*"))) for family in ("first", "second")] == [1, 1]


def test_workers_are_reused(capfd):
    write_cases("model.py", "with (HERE / 'imports').open('a') as f: f.write('x')", **dict.fromkeys("abcdef", "good"))
    assert command(capfd, "run", "model.py", "--jobs", 2).code == 0
    assert Path("imports").read_text() == "xx"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_interruption_keeps_finished_results_and_leaves_no_process(hanging_run, number):
    run, pids = hanging_run
    os.killpg(run.pid, number)
    output = run.communicate(timeout=PATIENCE)[0].decode()
    assert run.returncode == 128 + number
    assert "Traceback" not in output
    assert "lacks 2 results" in output
    assert {name: result["status"] for name, result in saved().items()} == {"before": "pass"}
    assert json.loads(Path("run.json").read_text())["unfinished"] == 2
    eventually(lambda: all(map(is_gone, pids)))


def test_ctrl_c_while_a_worker_is_starting_is_quiet():
    Path("slow").mkdir()
    Path("slow/sitecustomize.py").write_text(
        "import pathlib, sys, time\n"
        "if '--multiprocessing-fork' in sys.orig_argv: pathlib.Path('starting').touch(), time.sleep(600)"
    )
    arguments = [sys.executable, "-m", "gradconform", "run", write_cases("model.py", fine="good")]
    environment = os.environ | {"PYTHONPATH": "slow"}
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, env=environment, start_new_session=True) as run:
        eventually(Path("starting").exists)
        os.killpg(run.pid, signal.SIGINT)
        assert (run.communicate(timeout=PATIENCE)[1], run.returncode) == (b"", 130)


def test_a_killed_run_keeps_its_finished_results_and_leaves_no_worker(hanging_run, capfd):
    run, pids = hanging_run
    eventually(lambda: "model/before" in Path("run.json").read_text())
    run.kill()
    eventually(lambda: all(map(is_gone, pids)))
    assert {name: result["status"] for name, result in saved().items()} == {"before": "pass"}
    report = command(capfd, "report", "run.json")
    assert (report.code, "lacks 2 results" in report.out) == (1, True)
    assert 'type="incomplete"' in Path("r.xml").read_text()


def test_a_worker_killed_from_outside_costs_one_result(hanging_run):
    run, (worker, child) = hanging_run
    Path("pids").unlink()
    os.kill(worker, signal.SIGKILL)
    eventually(Path("pids").exists)  # the fresh process that confirms it
    os.kill(int(Path("pids").read_text().split()[0]), signal.SIGKILL)
    run.communicate(timeout=PATIENCE)
    assert [result["status"] for result in saved().values()] == ["pass", "error", "pass"]
    eventually(lambda: is_gone(child))


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
@pytest.mark.parametrize(("megabytes", "processes"), [(0, 1), (400, 2)])
def test_worker_that_has_grown_is_replaced(capfd, monkeypatch, megabytes, processes):
    monkeypatch.setattr(pool, "MOST_GROWTH", 200 * 2**20)
    extra = """
        kept = {}

        def keep(x, megabytes):
            if megabytes not in kept:
                kept[megabytes] = np.ones(megabytes * 2**17)
            (HERE / f"{os.getpid()}.pid").touch()
            return x
    """
    write_cases("model.py", extra, a="keep(x, 0)", b=f"keep(x, {megabytes})", c="keep(x, 0)")
    assert command(capfd, "run", "model.py", "--jobs", 1).code == 0
    assert len(list(Path().glob("*.pid"))) == processes


def test_a_files_unseeded_torch_data_is_the_same_in_every_run(capfd):
    write_cases("drawn.py", "import torch\nopen('draws', 'a').write(f'{torch.rand(()).item()}\\n')", one="good")
    for seed in "001":
        assert command(capfd, "run", "drawn.py", "--jobs", "1", "--seed", seed).code == 0
    assert len(set(Path("draws").read_text().split())) == 2
