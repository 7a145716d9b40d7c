"""A check that would not fit in memory says so first."""

from types import SimpleNamespace

import psutil
import pytest
import torch

import gradconform
from gradconform.core.binding import footprint
from gradconform.run import memory


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Writes files of a made-up /proc and /sys/fs/cgroup."""
    monkeypatch.setattr(memory, "PROC", tmp_path / "proc")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path / "cgroup")

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


@pytest.fixture
def available(monkeypatch):
    return lambda size: monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=size))


def test_a_huge_input_is_refused_before_any_call():
    calls = []
    with pytest.raises(gradconform.UsageError, match=r"needs about 52,000\.0 GB of memory, .* wrt="):
        gradconform.check(calls.append, torch.zeros(1).expand(10**12))
    assert not calls


def test_a_huge_output_is_refused_before_it_is_copied():
    with pytest.raises(gradconform.UsageError, match="GB of memory"):
        gradconform.check(lambda x: x.expand(10**12), torch.ones(1))


def test_wrt_makes_a_check_fit(available):
    available(60_000 * 1024)
    large, small = torch.ones(2_000_000), torch.ones(2)
    with pytest.raises(gradconform.UsageError, match="wrt="):
        gradconform.check(lambda a, b: a.mean() * b, large, small)
    assert gradconform.check(lambda a, b: a.mean() * b, large, small, wrt=1, checks=[])


def test_an_optional_check_that_would_not_fit_is_listed(available, monkeypatch):
    monkeypatch.setattr(footprint, "NEGLIGIBLE_BYTES", 0)
    available(117 * 1024)
    result = gradconform.check(torch.tanh, torch.linspace(-1, 1, 1000))
    assert result.status == "pass"
    assert list(result.not_checked) == ["second-order"]
    assert "wrt=" in result.not_checked["second-order"]


LIMITS = {
    "a parent control group": {
        "proc/self/cgroup": "0::/jobs/7\n",
        "cgroup/jobs/7/memory.max": "max\n",
        "cgroup/jobs/memory.max": "900000000\n",
        "cgroup/jobs/memory.current": "700000000\n",
        "cgroup/jobs/memory.stat": "anon 5\ninactive_file 300000000\n",
    },
    "a container under version 1": {
        "proc/self/cgroup": "5:cpu:/a\n4:memory:/docker/abc\n",
        "cgroup/memory/memory.limit_in_bytes": "900000000\n",
        "cgroup/memory/memory.usage_in_bytes": "400000000\n",
        "cgroup/memory/memory.stat": "total_inactive_file 0\n",
    },
}


@pytest.mark.parametrize("name", LIMITS)
def test_each_limit_counts(system, name):
    system(LIMITS[name])
    assert "only 0.5 GB is free" in footprint.shortage(6e8)
    assert not footprint.shortage(4e8)


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="needs a limit on the address space")
def test_the_address_space_counts(monkeypatch):
    monkeypatch.setattr(psutil.Process, "rlimit", lambda process, _: (process.memory_info().vms + 5 * 10**8,) * 2)
    assert "only 0.5 GB is free" in footprint.shortage(6e8)
    assert not footprint.shortage(4e8)
