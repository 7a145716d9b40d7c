import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDERS = {"harness": "gradconform", **{name: f"gradconform/{name}" for name in ("cases", "backends", "reports")}}


def test_the_wheel_holds_every_source_file_and_nothing_else(tmp_path):
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    expected = {
        f"{package}/{path.relative_to(tmp_path / folder).as_posix()}"
        for folder, package in FOLDERS.items()
        for path in (tmp_path / folder).rglob("*")
        if path.is_file()
    }
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next((tmp_path / "dist").glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
