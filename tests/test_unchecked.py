"""What a pass left unchecked shows in every format."""

from pathlib import Path

import pytest
from front_doors import command, result, run_of, run_pytest, save, write_cases

from gradconform.cli.outputs import FORMATS

RULES = """
    from autograd.extend import defjvp, defvjp, primitive
    square = primitive(lambda x: x * x)
    defvjp(square, lambda ans, x: lambda g: 2 * x * g)
    defjvp(square, lambda g, ans, x: 2 * {} * g)
"""

pytestmark = pytest.mark.usefixtures("_in_empty_folder")


@pytest.mark.parametrize("name", ["misspelt", "x"])
def test_a_forward_rule_that_raises(capfd, name):
    write_cases("test_m.py", RULES.format(name), a="square(x)")
    run = command(capfd, "run", "test_m.py", *(f"--{option}=r.{option}" for option in FORMATS))
    texts = [run.out, run_pytest().stdout, *(Path(f"r.{option}").read_text() for option in FORMATS)]
    texts[3] = texts[3].partition("<main>")[0]  # It must show without opening the result.
    assert (run.code, ["NameError" in text for text in texts]) == (0, [name == "misspelt"] * len(texts))


def test_an_exception_is_not_crowded_out_by_the_usual_gaps(capfd):
    usual = [result(f"m/{i}", not_checked={"forward": f"rule {i} has no forward mode"}) for i in range(30)]
    built_in = result("ops/sin", role="conformance", not_checked={"batched": "KeyError: 'axis'"})
    save("run.json", run_of(*usual, built_in, result("m/z", not_checked={"forward": "NameError: g"})))
    lines = command(capfd, "report", "run.json").out.partition("32 passes left some checks out:\n")[2].splitlines()
    assert (lines[0], lines[10]) == ("  forward, in m/z on torch: NameError: g", "  And 22 more; -v lists them.")
    assert "KeyError" in command(capfd, "report", "run.json", "-v").out


def test_diff_lists_a_pass_that_has_lost_a_check(capfd):
    save("old.json", run_of(result(checked=("forward",))))
    save("new.json", run_of(result(not_checked={"forward": "NameError: g"})))
    assert "pass -> pass, without forward (NameError: g)" in command(capfd, "diff", "old.json", "new.json").out
    assert "Other changes" not in command(capfd, "diff", "new.json", "new.json").out
