"""A small world to bisect offline: a library called toy, an index on this machine, and git repositories."""

import base64
import importlib.util
import json
import os
import subprocess
import threading
import zipfile
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from gradconform.cli import main

CASE = """
import numpy as np
import gradconform
import toy

@gradconform.case()
def cube(xp):
    return toy.cube, (np.array([0.5, 2.0]),)
"""

PYTEST_NEEDS = ["_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments", "exceptiongroup", "tomli"]
LINKED = {"numpy": ["numpy"], "autograd": ["autograd"], "pytest": ["pytest", *PYTEST_NEEDS, "typing_extensions"]}

LIBRARY = """
from autograd.extend import defvjp, primitive
{on_import}

@primitive
def square(x):
    return x * x

@primitive
def cube(x):
    {on_call}
    return x * x * x

defvjp(square, lambda ans, x: lambda g: g * x * {square_slope})
defvjp(cube, lambda ans, x: lambda g: g * square(x) * {slope})
"""


def library(slope=3, square_slope=2, on_import="", on_call=""):
    return LIBRARY.format(slope=slope, square_slope=square_slope, on_import=on_import, on_call=on_call)


RIGHT = library()
WRONG = library(slope=4)
WRONG_SECOND_ORDER = library(square_slope=5)
RAISES = library(on_call="raise TypeError('not yet')")
UNIMPORTABLE = library(on_import="raise RuntimeError('broken release')")


def write_wheel(folder, name, version, files, requires=()):
    info = f"{name}-{version}.dist-info"
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = {
        **files,
        f"{info}/METADATA": "\n".join([*headers, *(f"Requires-Dist: {r}" for r in requires)]) + "\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    wheel = Path(folder, f"{name}-{version}-py3-none-any.whl")
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return wheel.name


class Index(ThreadingHTTPServer):
    """A simple index, and the folder of wheels behind it. Its NumPy, autograd and pytest link to those here."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), IndexHandler)
        self.folder, self.entries = folder / "wheels", {}
        self.login, self.dated = None, True
        self.url = f"http://127.0.0.1:{self.server_port}/simple"
        self.folder.mkdir()
        self.absent, self.outages = 404, 0
        for name, modules in LINKED.items():
            (links := folder / f"linked-{name}").mkdir()
            for origin in (Path(spec.origin) for spec in map(importlib.util.find_spec, modules) if spec):
                target = origin.parent if origin.stem == "__init__" else origin
                (links / target.name).symlink_to(target)
            version, date = ("8.0", "2025-06-01") if name == "pytest" else ("2.0", "2020-01-01")
            self.publish(name, version, {f"{name}.pth": f"{links}\n"}, date=date)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, name, version, files, *, date="2024-01-01", requires=(), yanked=False):
        filename = write_wheel(self.folder, name, version, files, requires)
        entry = {"filename": filename, "url": f"/files/{filename}", "hashes": {}, "yanked": yanked}
        self.entries.setdefault(name, []).append({**entry, "upload-time": f"{date}T00:00:00Z"})

    def publish_toy(self, *sources):
        """Releases 1.0, 1.1 and so on. None makes one whose dependency does not exist."""
        for minor, source in enumerate(sources):
            self.publish("toy", f"1.{minor}", {"toy.py": source or RIGHT}, requires=[] if source else ["missing"])

    def page(self, name):
        if self.dated:
            page = {"meta": {"api-version": "1.1"}, "name": name, "files": self.entries[name]}
            return json.dumps(page), "application/vnd.pypi.simple.v1+json"
        return "".join(f'<a href="{e["url"]}">{e["filename"]}</a>' for e in self.entries[name]), "text/html"


class IndexHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        index, (kind, _, name) = self.server, self.path.strip("/").partition("/")
        if index.login and self.headers["Authorization"] != f"Basic {base64.b64encode(index.login.encode()).decode()}":
            self.answer(401, b"")
        elif index.outages:
            index.outages -= 1
            self.answer(503, b"")
        elif kind == "files" and (index.folder / name).is_file():
            self.answer(200, (index.folder / name).read_bytes())
        elif kind == "simple" and name in index.entries:
            text, content_type = index.page(name)
            self.answer(200, text.encode(), content_type)
        else:
            self.answer(index.absent, b"")

    do_HEAD = do_GET

    def answer(self, status, body, content_type="application/octet-stream"):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def forget_configured_sources(monkeypatch, folder):
    """Hide this machine's uv and pip settings, and work in the folder."""
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.chdir(folder)


@dataclass
class Outcome:
    code: int
    out: str
    err: str
    saved: dict | None

    @property
    def boundary(self):
        assert self.code == 0, self.err
        return self.saved["last_old"], self.saved["first_new"]

    @property
    def newly_tested(self):
        return [probe["version"] for probe in self.saved["probes"] if not probe["cached"]]


class World:
    """A user's folder with a case in it, and uv pointed at an index of its own."""

    def __init__(self, folder, monkeypatch, capsys):
        self.folder, self.cache, self.capsys = folder / "work", folder / "cache", capsys
        self.folder.mkdir()
        (self.folder / "case.py").write_text(CASE)
        self.index = Index(folder)
        forget_configured_sources(monkeypatch, self.folder)
        monkeypatch.setenv("UV_DEFAULT_INDEX", self.index.url)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.index.shutdown()
        self.index.server_close()

    def bisect(self, *arguments, path="case.py", backend="autograd"):
        saved = self.cache.with_name("answer.json")
        saved.unlink(missing_ok=True)
        common = [*(["--backend", backend] if backend else []), "--cache-dir", str(self.cache), "--json", str(saved)]
        code = main(["bisect", path, *common, *map(str, arguments)])
        return Outcome(code, *self.capsys.readouterr(), json.loads(saved.read_text()) if saved.exists() else None)


class Repo:
    """A git repository under construction."""

    def __init__(self, folder):
        self.folder, self.count = folder, 0
        folder.mkdir(exist_ok=True)
        self.git("init", "--initial-branch=main")

    def git(self, *arguments):
        settings = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        done = subprocess.run(["git", *settings, *arguments], cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, files=(), subject=None):
        """Write the files, deleting those given as None."""
        for name, text in dict(files).items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(text)
        self.count += 1
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", subject or f"Change {self.count}")
        return self.git("rev-parse", "HEAD")

    def merge(self, branch, *options):
        self.git("merge", "--no-ff", "--no-edit", *options, branch)
        return self.git("rev-parse", "HEAD")
