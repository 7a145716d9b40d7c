"""`gradconform watch`, and the bisection of a watched script."""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import asdict

import psutil
import pytest

from gradconform.bisect.question import Question
from gradconform.cli import main

SCRIPT = """\ufeff\
import os, sys, threading
assert "torch" not in sys.modules and __name__ == "__main__" and sys.modules[__name__].__dict__ is globals()
import torch
import beside

print("arguments", sys.argv, "input", sys.stdin.read(), flush=True)
os.makedirs("elsewhere", exist_ok=True)
os.chdir("elsewhere")
model = torch.nn.Linear(3, 1)
optimiser = torch.optim.SGD(model.parameters(), 0.1)
batches = iter(torch.utils.data.DataLoader(torch.randn(12, 3), 4, num_workers="workers" in sys.argv))
if "workers" in sys.argv:
    print("worker", batches._workers[0].pid, flush=True)
    threading.Thread(target=threading.Event().wait).start()
for step, batch in enumerate(batches):
    if "stale" not in sys.argv:
        optimiser.zero_grad()
    model(batch[:, :2] if step and "raises" in sys.argv else batch).square().mean().backward()
    optimiser.step()
print("finished")
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "train.py").write_text(SCRIPT, "utf-8", newline="\r\n")
    (tmp_path / "code" / "beside.py").touch()
    monkeypatch.chdir(tmp_path)
    return tmp_path


def watch(words, cwd="."):
    command = [sys.executable, "-m", "gradconform", "watch", *shlex.split(words)]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")}
    return subprocess.run(command, input="typed", cwd=cwd, env=environment, capture_output=True, text=True, timeout=120)


def results(folder):
    return {one["case"]: one for one in json.loads((folder / "run.json").read_text("utf-8"))["results"]}


def test_a_script_keeps_its_surroundings_and_is_ended_with_its_workers(folder):
    done = watch("--json run.json --html run.html code/train.py workers --json --hub_token hf_abc")
    assert done.returncode == 0, done.stderr
    assert "['code/train.py', 'workers', '--json', '--hub_token', 'hf_abc'] input typed" in done.stdout
    assert "finished" not in done.stdout
    assert not psutil.pid_exists(int(done.stdout.split("worker ")[1].split()[0]))
    assert [one["status"] for one in results(folder).values()] == ["pass", "pass"]
    assert "order of the layers" in (folder / "run.html").read_text("utf-8")
    assert not any("hf_abc" in (folder / name).read_text("utf-8") for name in ("run.json", "run.html"))


def test_a_fault_fails_the_run_until_it_is_expected_and_can_be_bisected(folder, capsys):
    done = watch("--json run.json --keep-going code/train.py stale")
    assert (done.returncode, "finished" in done.stdout) == (1, True)
    failure = results(folder)["watch/step-2"]
    assert (failure["findings"][0]["kind"], failure["findings"][0]["location"]) == ("cache-leak", "train.py:18")
    assert failure["replay"] == "gradconform watch --steps 2 code/train.py stale"

    older = json.loads((folder / "run.json").read_text("utf-8"))
    older["results"][1] |= {"status": "pass", "findings": [], "outcome": "pass", "unexpected": False}
    (folder / "older.json").write_text(json.dumps(older))
    assert main(["diff", "older.json", "run.json"]) == 1
    assert "gradconform bisect code/train.py --watch --steps 2 --script-args=stale" in capsys.readouterr().out

    assert watch("--expect known.toml --update-expect --steps 2 -m train stale", cwd="code").returncode == 0
    assert "cache-leak" in (folder / "code" / "known.toml").read_text("utf-8")


def test_a_script_that_raises_shows_its_own_traceback(folder):
    done = watch("--json run.json code/train.py raises")
    assert done.returncode == 1
    assert 'train.py", line 18, in <module>' in done.stderr
    assert "gradconform" not in "".join(line for line in done.stderr.splitlines() if "site-packages" not in line)
    assert done.stderr.rstrip().splitlines()[-1].startswith("RuntimeError: mat1 and mat2 shapes")
    assert [one["status"] for one in results(folder).values()] == ["pass", "error"]


def test_a_script_that_ends_before_a_named_step_is_not_green(folder):
    done = watch("--json run.json --steps 3,4 code/train.py")
    assert done.returncode == 1
    assert "Training ended after step 3, so step 4 was not checked." in done.stdout
    assert main(["report", "run.json"]) == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("code/beside.py", "no optimiser step was seen"),
        ("", "name the script"),
        ("train.py", "train.py is not a file"),
        ("-m no.such", "no module no.such"),
        ("--steps 0 code/train.py", "numbers from 1 up"),
        ("--json code/train.py code/train.py", "one of the inputs"),
    ],
)
def test_wrong_usage_names_its_cause(folder, words, cause):
    done = watch(words)
    assert done.returncode == 2
    assert cause in done.stderr


def test_a_bisections_probe_gives_the_first_failing_step(folder):
    fields = {"expression": None, "backend": "torch", "backend_target": "", "seed": 0}
    question = Question(path="code/train.py", steps=(1, 2), arguments=("stale",), **fields)
    request = {"question": asdict(question), "scratch": str(folder / "scratch"), "reserved": []}
    (folder / "request.json").write_text(json.dumps(request))
    command = [sys.executable, "-I", "-m", "gradconform.bisect.probe", folder / "request.json", folder / "reply.json"]
    subprocess.run(command, stdin=subprocess.DEVNULL, check=True)
    reply = json.loads((folder / "reply.json").read_text())
    assert (reply["verdict"]["status"], reply["verdict"]["kinds"]) == ("fail", ["cache-leak"])
    assert str(folder / "code" / "train.py") in reply["inputs"]


@pytest.mark.parametrize("words", ["--watch --backend jax", "--backend torch --steps 3"])
def test_bisect_refuses_options_that_do_not_fit_a_script(folder, words, capsys):
    assert main(["bisect", "code/train.py", "--package", "torch", "--old", "1", "--new", "2", *words.split()]) == 2
    assert "--watch" in capsys.readouterr().err
