"""Reports show the derivatives side by side where backends choose differently at a kink."""

from pathlib import Path

import numpy as np
import pytest
from front_doors import command, run_of, save

import gradconform
from gradconform.run.runner import run_case

FUNCTIONS = {"clip": lambda xp: lambda x: xp.clip(x, 0.0, 5.0), "max": lambda xp: xp.max}


def at_a_kink(name, *values):
    return gradconform.case(checks=[])(lambda xp: (FUNCTIONS[name](xp), (np.array(values),)))


def report(capfd, case):
    save("run.json", run_of(*(run_case(case, backend) for backend in ("torch", "jax"))))
    return command(capfd, "report", "run.json", "--markdown", "run.md", "--html", "run.html")


@pytest.mark.usefixtures("_in_empty_folder")
def test_every_report_shows_the_choices_side_by_side(capfd):
    lines = [line.split() for line in report(capfd, at_a_kink("clip", 1.0, 0.0)).out.splitlines()]
    assert ["x[1]", "->", "output[1]", "1", "0.5"] in lines
    assert "| 1 | 0.5 |" in Path("run.md").read_text(encoding="utf-8")
    assert "<td>1</td><td>0.5</td>" in Path("run.html").read_text(encoding="utf-8")


@pytest.mark.usefixtures("_in_empty_folder")
def test_backends_that_choose_alike_are_not_listed(capfd):
    assert run_case(at_a_kink("max", 1.0, 1.0), "torch").at_kinks == {"x[0]": 0.5, "x[1]": 0.5}
    assert "disagree" not in report(capfd, at_a_kink("max", 1.0, 1.0)).out
