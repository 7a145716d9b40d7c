"""`pytest --gradconform-sweep` on the small libraries in `fixtures/sweep/`, whose tests take no gradients."""

import math
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from gradconform.reports.green import Standing, standing
from gradconform.reports.runfile import read_run

LIBRARIES = Path(__file__).parent / "fixtures" / "sweep"
TORCH_FAULTS = {
    "shapes.faulty.cube/recorded": "wrong-gradient",
    "shapes.faulty.volume_and_more/recorded": "wrong-gradient",
    "shapes.faulty.late_option/recorded": "wrong-gradient",
    "shapes.faulty.Scaled.scale/recorded": "wrong-gradient",
    "shapes.faulty.applies/recorded": "wrong-gradient",
    "shapes.faulty.dropped/recorded": "wrong-gradient",
    "shapes.faulty.conjugates/recorded": "zeroed-gradient",
    "shapes.faulty.overflows_in_float32/recorded": "nonfinite-gradient",
    "shapes.faulty.overwrites/recorded": "error",
    "shapes.faulty.only_when_called/called": "nonfinite-gradient",
    "shapes.faulty.sine/recorded": "wrong-second-order",
    "shapes.faulty.reverse/recorded": "wrong-second-order",
    "shapes.faulty.rotate/zero-vector": "nonfinite-gradient",
    "shapes.faulty.squared_distance/equal-a-b": "nonfinite-gradient",
    "shapes.faulty.root/identity-matrix": "nonfinite-gradient",
}
SOUND = """
    softened focal by_largest spectrum on_sphere length masked angle_between doubled_in_place pooled Powers.forward
    Slope.at Centred.forward
"""
# Runs each script as its reader would, where importing gradconform raises and the working folder is not searched.
RUN_SCRIPTS = """
import runpy, sys
sys.modules["gradconform"] = None
for script in sys.argv[1:]:
    try:
        runpy.run_path(script)
    except RuntimeError:
        print("observed: raised", "right: raised", sep="\\n")
"""
TROUBLE = """
import os, time

def fine(x):
    return x.sin()

def crashes(x):
    return os.abort() if x.requires_grad else x.sin()

def hangs_at_zero(x):
    while not x.any():
        time.sleep(1)
    return x.sin()

def exits(x):
    if not x.any():
        raise SystemExit(3)
    return x.sin()

def wrong(x):
    return x * x.detach()
"""
CALLS_ALL = """
import torch, trouble

def test_all():
    for name in {}:
        getattr(trouble, name)(torch.tensor([0.3, 0.8]))
"""


class Sweep(NamedTuple):
    folder: Path
    code: int
    text: str

    @property
    def records(self):
        return {one.result.case.removeprefix("sweep/"): one for one in read_run(self.folder / "run.json").records}

    @property
    def failures(self):
        return {
            name: one.kind or "error" for name, one in self.records.items() if one.result.status in ("fail", "error")
        }

    def section(self, title):
        lines = self.text.partition(f"\n{title}:\n")[2].splitlines()
        return " ".join(lines[: next(i for i, line in enumerate(lines) if not line.startswith(" "))])


def sweep(folder, package, *options):
    command = [sys.executable, "-m", "pytest", "-q", f"--gradconform-sweep={package}", "--gradconform-json=run.json"]
    done = subprocess.run([*command, "--gradconform-jobs=1", *options], cwd=folder, capture_output=True, text=True)
    return Sweep(folder, done.returncode, done.stdout + done.stderr)


def assert_scripts_show_the_failures(done):
    results = [done.records[name].result for name in done.failures]
    scripts = [result.replay.removeprefix("python ") for result in results]
    lines = subprocess.check_output([sys.executable, "-I", "-c", RUN_SCRIPTS, *scripts], cwd=done.folder, text=True)
    printed = [line.split()[-1] for line in lines.splitlines()]
    assert len(printed) == 2 * len(results)
    for result, observed, right in zip(results, printed[::2], printed[1::2], strict=True):
        if result.status == "error":
            assert observed == "raised"
            continue
        numbers = result.findings[0].observed, result.findings[0].expected
        assert (float(observed), float(right)) == pytest.approx(numbers, nan_ok=True), result.case
        assert math.isfinite(float(right))
        assert float(observed) != pytest.approx(float(right), rel=0.01)


def with_trouble(folder, *names):
    (folder / "trouble.py").write_text(TROUBLE)
    (folder / "test_trouble.py").write_text(CALLS_ALL.format(names))
    return folder


def test_a_torch_library(tmp_path):
    done = sweep(shutil.copytree(LIBRARIES / "torch_library", tmp_path / "library"), "shapes")
    records = done.records
    assert done.code == 1, done.text
    assert "17 passed" in done.text
    assert done.failures == TORCH_FAULTS
    assert_scripts_show_the_failures(done)
    cube = records["shapes.faulty.cube/recorded"].result.findings[0]
    assert cube.observed / cube.expected == pytest.approx(2 / 3)

    # A fault is reported once, with its callers.
    assert "Inherited by shapes.faulty.volume, shapes.faulty.volume_and_more." in done.text
    assert all(name in done.section("Inherit a fault") for name in ("volume", "shifted", "Scaled.forward"))
    assert records["shapes.faulty.volume/recorded"].result.status == "inconclusive"

    ranked = ["faulty.cube/", "faulty.overflows_in_float32/", "faulty.rotate/", "faulty.sine/", "faulty.late_option/"]
    assert sorted(ranked, key=done.text.index) == ranked

    assert all(records[f"shapes.sound.{name}/recorded"].result for name in SOUND.split())
    assert all(name in done.section("Checked, and no fault found") for name in SOUND.split())
    assert "temperature, and no gradient reaches it" in records["shapes.sound.softened/recorded"].result.notes[0]
    assert "labels, and it lies on the edge" in records["shapes.sound.focal/recorded"].result.notes[0]
    assert "symmetric changes only" in records["shapes.sound.spectrum/recorded"].result.notes[0]
    for kink in ("length/zero-x", "by_largest/zero-matrix"):
        assert records[f"shapes.sound.{kink}"].result.status == "inconclusive"
    assert "shapes.sound.on_sphere/zero-x" not in records
    assert "through_numpy: x cannot be differentiated" in done.section("Undecided")
    assert "tangent space of its own" in done.section("Undecided")
    assert "Gamma" in records["shapes.sound.gamma_sample/recorded"].result.reason
    assert "takes an attribute for a setting" in records["shapes.sound.Slope.plus_scale/recorded"].result.reason
    assert "is_flat" in done.section("Took or returned no floating arrays")
    assert "unused" in done.section("Never called")
    totals, *lists = read_run(done.folder / "run.json").warnings
    assert totals in done.text
    assert any(line.startswith("Never called: ") and "unused" in line for line in lists)
    assert (done.folder / "gradconform-reproducers" / ".gitignore").read_text() == "*\n"


def test_a_jax_library_that_is_tested_only_under_transforms(tmp_path):
    done = sweep(shutil.copytree(LIBRARIES / "jax_library", tmp_path / "library"), "losses")
    assert done.failures == {
        "losses.leaky/recorded": "wrong-gradient",
        "losses.norm_squared/zero-x": "nonfinite-gradient",
    }
    assert done.section("Inherit a fault").split() == ["losses.total"]
    assert done.section("Checked, and no fault found").split() == ["losses.Line.at", "losses.huber"]
    assert_scripts_show_the_failures(done)


def test_a_crash_and_a_hang_lose_no_other_result_under_xdist(tmp_path):
    (tmp_path / "not_on_the_path").mkdir()
    with_trouble(tmp_path / "not_on_the_path", "crashes", "exits", "fine", "hangs_at_zero")
    done = sweep(tmp_path, "trouble", "-n1", "--gradconform-timeout=5")
    records = done.records
    assert (done.code, done.failures) == (1, {"trouble.crashes/recorded": "error"}), done.text
    assert "SIGABRT" in records["trouble.crashes/recorded"].result.reason
    assert records["trouble.hangs_at_zero/zero-x"].result.reason.startswith("timed out after 5 s")
    assert "SystemExit: 3" in records["trouble.exits/zero-x"].result.reason
    assert all(records[f"trouble.{name}"].result for name in ("fine/recorded", "hangs_at_zero/tie-x"))
    assert "1 passed" in done.text


def test_a_library_adopts_its_known_failures(tmp_path):
    options = ("--gradconform-expect=known.toml", "--gradconform-update-expect", "--gradconform-strict")
    done = sweep(with_trouble(tmp_path, "fine", "wrong"), "trouble", *options)
    assert done.code == 0, done.text
    assert 'case = "sweep/trouble.wrong/*"' in (tmp_path / "known.toml").read_text()
    assert done.records["trouble.wrong/recorded"].outcome == "expected"


@pytest.mark.parametrize(
    ("package", "words"),
    [
        ("absent", "the package absent cannot be imported: ModuleNotFoundError"),
        ("my-package", "as in an import statement"),
        ("broken", "the package broken cannot be imported: SystemExit"),
        ("trouble", "no call of trouble was recorded"),
    ],
)
def test_a_sweep_of_nothing_is_an_error(tmp_path, package, words):
    (tmp_path / "broken.py").write_text("raise SystemExit")
    (tmp_path / "trouble.py").write_text(TROUBLE)
    (tmp_path / "test_other.py").write_text("def test_other(): assert 1 + 1 == 2")
    done = sweep(tmp_path, package)
    assert done.code == pytest.ExitCode.USAGE_ERROR
    assert words in done.text
    assert not (tmp_path / "run.json").exists() or standing([read_run(tmp_path / "run.json")]) is not Standing.GREEN


def test_xdists_workers_report_a_package_that_cannot_be_imported(tmp_path):
    (tmp_path / "test_other.py").write_text("def test_other(): assert 1 + 1 == 2")
    done = sweep(tmp_path, "absent", "-n1")
    assert done.code == pytest.ExitCode.USAGE_ERROR
    assert "the package absent cannot be imported" in done.text


def test_an_option_of_the_sweep_is_refused_without_one(tmp_path):
    command = [sys.executable, "-m", "pytest", "--gradconform-jobs=2"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "--gradconform-jobs applies only to --gradconform-sweep" in done.stderr
