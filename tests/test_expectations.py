from pathlib import Path

import pytest
from front_doors import FIXTURES, command, result, saved, write_cases

from gradconform import UsageError
from gradconform.planning import toml_files
from gradconform.planning.expectations import judge as judging
from gradconform.planning.expectations.entries import parse_entries, read_entries
from gradconform.planning.expectations.judge import Judge
from gradconform.planning.expectations.update import Update
from gradconform.planning.plan import Origin
from gradconform.reports.run import Record

FILE = Origin(path="model.py")
FORMAT_1 = FIXTURES / "expected-format-1.toml"
KNOWN = Path("known.toml")

pytestmark = pytest.mark.usefixtures("_in_empty_folder")


def entry(case="model/f", kind="wrong-gradient", more=""):
    return f'[[expect]]\ncase = {case!r}\nkind = {kind!r}\nreason = "Known."\n{more}\n'


def judge_of(text):
    return Judge(parse_entries(text, KNOWN), {})


def update(text, *results):
    KNOWN.write_bytes(text.encode())
    Update(KNOWN, {}, [Record.of(one) for one in results], {one.case: FILE for one in results}, []).write()
    judge = Judge(read_entries(KNOWN), {})
    assert not any(judge.record(one, FILE).unexpected for one in results)
    return KNOWN.read_bytes().decode()


@pytest.mark.parametrize(
    ("given", "outcome"),
    [
        (result("model/decay", "zeroed-gradient"), "expected"),
        (result("model/decay", "wrong-gradient"), "fail"),
        (result("model/decay", "error"), "error"),
        (result("model/decay", "pass"), "unexpected-pass"),
        (result("model/decay", "inconclusive"), "inconclusive"),
        (result("model/decay_2", "zeroed-gradient"), "fail"),
        (result("ops/linalg.det/singular-3x3", "wrong-second-order", "torch-func"), "expected"),
        (result("ops/linalg.det/singular-1x1", "pass"), "pass"),
        (result("ops/linalg.det/singular-1x1", "wrong-gradient"), "fail"),
        (result("ops/prod/zero", "wrong-gradient", version="torch 2.13.0+cpu"), "expected"),
        (result("ops/prod/zero", "wrong-gradient", version="torch 2.9.0a0+git1"), "expected"),
        (result("ops/prod/zero", "wrong-gradient", version="torch 2.14.0"), "fail"),
        (result("ops/prod/zero", "wrong-gradient", "jax"), "fail"),
        (result("model/solve", "error", "jax"), "expected"),
        (result("model/solve", "pass", "jax"), "pass"),
    ],
)
def test_format_1_decides_outcomes_and_never_statuses(given, outcome):
    record = Judge(read_entries(FORMAT_1), {"diffrax": "0.7.2"}).record(given, FILE)
    assert (record.outcome, record.result) == (outcome, given)
    assert record.unexpected == (outcome in ("fail", "error", "unexpected-pass"))


@pytest.mark.parametrize(
    ("diagnosis", "outcome"),
    [
        ("stale-value", "reproduced"),
        ("cache-leak", "missed"),
        ("pass", "missed"),
        ("inconclusive", "missed"),
        ("error", "error"),
        ("unsupported", "unsupported"),
    ],
)
def test_must_find(diagnosis, outcome):
    record = Judge([], {}).record(result("r/x", diagnosis, role="reproduction", must_find="stale-value"), FILE)
    assert (record.outcome, record.unexpected) == (outcome, outcome in ("missed", "error"))


def test_only_the_star_is_special_in_a_pattern():
    patterns = parse_entries(entry("ops/take[0]?/*"), KNOWN)[0].cases
    assert patterns.match("ops/take[0]?/a/b")
    assert not patterns.match("ops/take0x/a")


def test_a_suites_entries_lie_beneath_the_users_and_stay_quiet(monkeypatch):
    shipped = parse_entries(entry("ops/a") + entry("ops/gone") + entry("ops/old", more='versions = "<1"'), KNOWN)
    monkeypatch.setattr(judging, "shipped_entries", lambda suite: shipped)
    suite, failing = Origin(suite="ops"), result("ops/a", "wrong-gradient", role="conformance")
    assert judge_of("").record(failing, suite).outcome == "expected"
    assert judge_of(entry("ops/*", "pass")).record(failing, suite).outcome == "framework-fault"
    assert judge_of("").unmatched({"ops/a": suite}, [failing], whole=False) == []
    [line] = judge_of("").unmatched({"ops/a": suite}, [failing], whole=True)
    assert "ops/gone" in line


def test_entries_that_match_nothing_are_reported():
    judge = judge_of(entry() + entry("model/gone") + entry(more='backend = "jax"'))
    lines = judge.unmatched({"model/f": FILE}, [result()], whole=True)
    assert [line.split(": ")[0] for line in lines] == ["known.toml:6", "known.toml:11"]
    assert len(judge.unmatched({"model/f": FILE}, [], whole=False)) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[expect]]\ncase = \n", "line 2"),
        ('[[expect]]\ncase = "cut', "line 2"),
        ("schema = 2", "reads only schema = 1"),
        ("[expect]\ncase = 'a'", "double brackets"),
        ("[project]\nname = 'a'", "unknown key 'project'"),
        (entry() + "[[expect]]\ncase = 'a'\nkind = 'error'", "known.toml:6: the entry has no reason"),
        (entry(kind="wrong"), "known.toml:1: unknown kind 'wrong'"),
        (entry(case=[]), "case must be a string or a list"),
        (entry(more="version = '1'"), "unknown key 'version'"),
        (entry(more="versions = '2.4'"), "not a range"),
        (entry(more="versions = 2.4"), "must be a string"),
        ("a = " + "[" * 100_000, "not valid TOML"),
        ("#" * (toml_files.MAX_BYTES + 1), "size limit of 4 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_malformed_file(text, message):
    KNOWN.write_text(text)
    with pytest.raises(UsageError, match=r"known\.toml") as error:
        read_entries(KNOWN)
    assert message in str(error.value)


def test_file_as_windows_saves_it():
    KNOWN.write_bytes(FORMAT_1.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert [one.place for one in read_entries(KNOWN)] == [f"known.toml:{line}" for line in (4, 9, 16, 21)]


def test_update_keeps_every_comment_and_untested_entry():
    text = (
        "# top\n\n# about f\n[[expect]]  # header\ncase = 'model/f'  # beside\nkind = 'error'\nreason = 'a # b'\n\n"
        "# about the list\n[[expect]]\ncase = [\n  'model/g',  # fixed\n  'model/h',  # still\n]\n"
        "kind = 'error'\nreason = 'Mine.'\n\n" + entry("other/untested") + "# end\n"
    )
    results = [result("model/f"), result("model/g"), result("model/h", "error"), result("model/new", "cache-leak")]
    updated = update(text, *results)
    for comment in ("top", "about f", "header", "beside", "about the list", "fixed", "still", "end"):
        assert updated.count(f"# {comment}\n") == 1
    assert "# b'" not in updated
    assert [one.cases.texts for one in read_entries(KNOWN)] == [("model/h",), ("other/untested",), ("model/new",)]
    assert update(updated, *results) == updated


@pytest.mark.parametrize("more", ['versions = ">=2"', 'backend = ["torch", "jax"]'])
def test_update_does_not_forget_what_the_run_could_not_disprove(more):
    assert update(entry(more=more), result()).startswith(entry(more=more).rstrip())
    other = result(diagnosis="wrong-gradient", backend="jax", version="jax 2.0")
    assert Judge(read_entries(KNOWN), {}).record(other, FILE).outcome == "expected"


def test_update_makes_an_exception_to_a_pattern_and_keeps_line_ends():
    updated = update(entry("model/*").replace("\n", "\r\n"), result("model/f", "wrong-gradient"), result("model/g"))
    assert [one.kinds for one in read_entries(KNOWN)] == [("wrong-gradient",), ("pass",)]
    assert updated.count("\n") == updated.count("\r\n")


def test_update_writes_awkward_text_as_text():
    update("", result('model/"a"\\b', "error", reason='"""\x1b[0m\n[[expect]]'))
    assert len(read_entries(KNOWN)) == 1


def test_life_of_a_known_failure(capfd):
    arguments = ("run", "model.py", "--expect", KNOWN, "--json", "run.json")
    write_cases("model.py", f="zeroed", g="raises")
    assert command(capfd, *arguments, "--update-expect").code == 0
    assert command(capfd, *arguments).code == 0
    assert [(one["status"], one["outcome"]) for one in saved().values()] == [
        ("fail", "expected"),
        ("error", "expected"),
    ]

    write_cases("model.py", f="good")
    fixed = command(capfd, *arguments)
    assert fixed.code == 1
    assert "unexpected pass: model/f" in fixed.out
    assert "'model/g' matches nothing" in fixed.out
    assert command(capfd, *arguments, "--update-expect").code == 0
    assert "model/f" not in KNOWN.read_text()


def test_an_entry_for_every_variant_lists_each_kind_and_leaves_an_error_its_own():
    results = [result("sweep/f/zero-x", "wrong-gradient"), result("sweep/f/tie-x", "wrong-second-order")]
    results.append(result("sweep/f/recorded", "error"))
    KNOWN.write_text(entry("sweep/f/*") + entry("sweep/f/recorded", "error"))
    records, origins = [Record.of(one) for one in results], {one.case: FILE for one in results}
    Update(KNOWN, {}, records, origins, [], covers_variants=True).write()
    judge = Judge(read_entries(KNOWN), {})
    moved = [result("sweep/f/nearby", kind) for kind in ("wrong-gradient", "wrong-second-order")]
    assert not any(judge.record(one, FILE).unexpected for one in [*results, *moved])
    assert judge.record(result("sweep/f/nearby", "error"), FILE).unexpected
