"""A check that would not fit in memory says so first."""

import pytest
import torch

import gradconform
from gradconform.core import footprint


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Writes files of a made-up /proc and /sys/fs/cgroup."""
    monkeypatch.setattr(footprint, "PROC", tmp_path / "proc")
    monkeypatch.setattr(footprint, "CGROUPS", tmp_path / "cgroup")

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


def test_a_huge_input_is_refused_before_any_call():
    calls = []
    with pytest.raises(gradconform.UsageError, match=r"needs about 52,000\.0 GB of memory, .* wrt="):
        gradconform.check(calls.append, torch.zeros(1).expand(10**12))
    assert not calls


def test_a_huge_output_is_refused_before_it_is_copied():
    with pytest.raises(gradconform.UsageError, match="GB of memory"):
        gradconform.check(lambda x: x.expand(10**12), torch.ones(1))


def test_wrt_makes_a_check_fit(system):
    system({"proc/meminfo": "MemAvailable:  60000 kB\n"})
    large, small = torch.ones(2_000_000), torch.ones(2)
    with pytest.raises(gradconform.UsageError, match="wrt="):
        gradconform.check(lambda a, b: a.mean() * b, large, small)
    assert gradconform.check(lambda a, b: a.mean() * b, large, small, wrt=1, checks=[])


def test_an_optional_check_that_would_not_fit_is_listed(system, monkeypatch):
    monkeypatch.setattr(footprint, "NEGLIGIBLE_BYTES", 0)
    system({"proc/meminfo": "MemAvailable:  117 kB\n"})
    result = gradconform.check(torch.tanh, torch.linspace(-1, 1, 1000))
    assert result.status == "pass"
    assert list(result.not_checked) == ["second-order"]
    assert "wrt=" in result.not_checked["second-order"]


LIMITS = {
    "available memory": {"proc/meminfo": "MemFree: 1 kB\nMemAvailable:  488281 kB\n"},
    "address space": {
        "proc/self/limits": "Max address space         1524000000   unlimited   bytes\n",
        "proc/self/status": "VmPeak:\t9 kB\nVmSize:\t 1000000 kB\n",
    },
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
