"""What only an accelerator or another system shows, by emulation."""

import ntpath
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from front_doors import command, saved, write_cases
from torch.utils._python_dispatch import TorchDispatchMode

from gradconform import check
from gradconform.reports import shell


def test_an_emulated_accelerator():
    arguments = ["-q", "-p", "no:cacheprovider", Path(__file__).with_name("on_emulated_device.py")]
    done = subprocess.run([sys.executable, "-m", "pytest", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_tests_of_an_operators_domain_last_only_as_long_as_the_check():
    class Seen(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is torch.ops.aten.binary_cross_entropy.default:
                largest.append(float(args[0].max()))
            return func(*args, **(kwargs or {}))

    def loss(p):
        return torch.nn.functional.binary_cross_entropy(p, torch.full_like(p, 0.3))

    largest, p = [], torch.linspace(0.9, 0.999, 64)
    with Seen():
        assert check(loss, p, checks=["history"])
        assert max(largest) <= 1
        with pytest.raises(RuntimeError, match="between 0 and 1"):
            loss(p + 1)
    assert max(largest) > 1


def test_a_worker_whose_device_is_lost_is_replaced(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    extra = """
        from gradconform.core.contract.errors import DeviceLost
        LOST = []

        def use(x, loses=False):
            LOST.extend([1] * loses)
            if LOST:
                raise DeviceLost("a kernel failed on the device")
            return x
    """
    write_cases("model.py", extra, a="use(x, loses=True)", b="use(x)")
    assert command(capfd, "run", "model.py", "--jobs", 1, "--json", "run.json").code == 1
    assert [(one["status"], one["note"]) for one in saved().values()] == [("error", ""), ("pass", "")]


def test_a_case_may_print_although_the_streams_could_write_only_to_a_console(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import io, sys\n"
        "class Console(io.TextIOBase):\n"
        "    def write(self, text): raise OSError('the handle is not a console')\n"
        "if '--multiprocessing-fork' in sys.orig_argv: sys.stdout = sys.stderr = Console()"
    )
    arguments = [sys.executable, "-m", "gradconform", "run", write_cases(tmp_path / "m.py", a="print('é') or x")]
    done = subprocess.run(arguments, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_path_on_another_drive_stays_absolute(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "path", ntpath)
        paths = [shell.relative(path, r"C:\work") for path in (r"D:\lib\model.py", r"C:\work\a\model.py")]
    assert paths == [r"D:\lib\model.py", r"a\model.py"]


def test_a_command_is_quoted_for_the_systems_own_shell(monkeypatch):
    words = ["run", r"checks\model.py", "a b"]
    assert shell.command(words) == r"run 'checks\model.py' 'a b'"
    monkeypatch.setattr(sys, "platform", "win32")
    assert shell.command(words) == r'run checks\model.py "a b"'


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_no_cuda_kernel_asserts():
    p, table = torch.linspace(0.001, 0.999, 64, device="cuda"), torch.arange(1.0, 5.0, device="cuda")
    assert check(lambda p: torch.nn.functional.binary_cross_entropy(p, torch.full_like(p, 0.3)), p)
    assert check(lambda x: table[x.long()] * x, torch.linspace(3.9, 3.99, 16, device="cuda"))
    torch.cuda.synchronize()
