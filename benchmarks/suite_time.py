"""The processor time of `gradconform run` on torch, jax and autograd, over that of an earlier commit.

    python benchmarks/suite_time.py [COMMIT]

Run it in a clone. Both are installed beside the same frameworks, and run in one process each. Exits 1 if the target is
missed.
"""

import argparse
import os
import resource
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from targets import Row, report, use_one_core

CHECKOUT = Path(__file__).parent.parent
FIRST_RELEASE = "bad97df"


def seconds_of_run(source: str) -> float:
    """Of the version that pip installs from `source`, with the processes that it starts."""
    with TemporaryDirectory() as folder:
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder, source]
        subprocess.run(install, check=True)
        start = _seconds_of_children()
        run = [sys.executable, "-m", "gradconform", "run", "--jobs", "1"]
        subprocess.run(run, check=True, cwd=folder, env={**os.environ, "PYTHONPATH": folder}, stdout=subprocess.DEVNULL)
        return _seconds_of_children() - start


def _seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default=FIRST_RELEASE)
    commit = parser.parse_args().commit
    use_one_core()
    earlier, current = seconds_of_run(f"git+{CHECKOUT.resolve().as_uri()}@{commit}"), seconds_of_run(str(CHECKOUT))
    rows = [Row(f"{commit}: seconds", earlier), Row(f"this checkout / {commit}", current / earlier, 0.5)]
    return report("run", rows)


if __name__ == "__main__":
    sys.exit(main())
