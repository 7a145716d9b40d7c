"""A status follows from evidence alone, and a bug in gradconform is raised and never becomes one."""

from dataclasses import replace

import autograd.numpy as anp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from problems.kit import Kit, normal

from gradconform import Finding, Reference, UsageError, check
from gradconform.core.checks import agreement, batched, forward, history, reference, reverse, second_order
from gradconform.core.contract.evidence import (
    FORWARD,
    REVERSE,
    Blocking,
    Claim,
    Confirmed,
    Lacking,
    Refuted,
    Unresolved,
    amended,
    attempt,
    verdict,
)
from gradconform.core.numerics import look
from gradconform.core.references import differences, float64
from gradconform.diagnose import location, words
from gradconform.run import runner

A, B = Claim(REVERSE, "a"), Claim(REVERSE, "b")
WRONG = Finding(kind="wrong-tangent", message="")
KIT = Kit("torch")


@pytest.mark.parametrize(
    ("evidence", "status"),
    [
        ([], "inconclusive"),
        ([Confirmed(A, 1e-6)], "inconclusive"),
        ([Confirmed(A, 1e-6), Unresolved(B, "Too faint.")], "inconclusive"),
        ([Confirmed(A, 1e-6), Unresolved(B, "Too faint."), Confirmed(B, 1e-4)], "pass"),
        ([Confirmed(A, 1e-6), Confirmed(B, 1e-6), Unresolved(Claim(FORWARD, "a"), "No rule.")], "pass"),
        ([Confirmed(A, 1e-6), Confirmed(B, 1e-6), Refuted(Claim(FORWARD, "a"), WRONG)], "fail"),
        ([Refuted(A, WRONG), Confirmed(A, 1e-6), Confirmed(B, 1e-6)], "fail"),
    ],
)
def test_only_confirming_every_required_claim_is_a_pass(evidence, status):
    result = verdict([A, B], evidence)
    assert result.status == status
    assert bool(result) is (status == "pass")


pieces = st.lists(
    st.sampled_from(
        [
            *(Confirmed(claim, 1e-6) for claim in (A, B, Claim("probe"))),
            *(kind(claim, "Too faint.") for kind in (Unresolved, Blocking, Lacking) for claim in (B, Claim("probe"))),
            *(Refuted(claim, WRONG) for claim in (A, Claim("probe"))),
        ]
    ),
    max_size=4,
)


@settings(derandomize=True, database=None)
@given(pieces, pieces)
def test_more_evidence_never_removes_a_failure_and_none_from_outside_gives_a_pass(first, more):
    before = verdict([A, B], first)
    after = amended(before, more)
    has_fault = any(isinstance(item, Refuted) for item in [*first, *more])
    assert (after.status == "fail") is (verdict([A, B], [*first, *more]).status == "fail") is has_fault
    assert (after.status == "pass") is (before.status == verdict([], more).status == "pass")


def test_a_diagnosis_changes_only_the_findings_words(monkeypatch):
    def run():
        return check(lambda x, y: (x * x.detach(), y.sin()), torch.ones(3), torch.ones(3))

    described = run()
    monkeypatch.setattr(runner, "diagnose_with_submodules", lambda trial, faults: [fault.finding for fault in faults])
    plain = run()
    assert [len(result.findings[0].index or ()) for result in (described, plain)] == [1, 0]
    assert replace(plain, findings=(), calls=0, seconds=0) == replace(described, findings=(), calls=0, seconds=0)
    assert [finding.argument for finding in plain.findings] == [finding.argument for finding in described.findings]


def test_work_that_a_check_drops_shows():
    result = verdict([A, B], attempt([A, B], lambda: [Confirmed(A, 1e-6)]))
    assert result.status == "inconclusive"
    assert "Not confirmed: b." in result.reason
    assert result.resolution == {"a": 1e-6}


def test_a_bare_assert_fails_on_a_wrong_gradient():
    assert check(anp.sin, normal(3))
    assert not check(lambda x: x * x.detach(), torch.ones(3))
    assert not check(anp.abs, np.zeros(1))


def test_a_pass_gives_each_array_its_resolution_and_prints_the_worst():
    x, h = torch.tensor(normal(30)), torch.tensor(normal(30)).bfloat16()
    result = check(lambda x, h: (x.sin(), h.sin()), x, h)
    assert result.resolution["x"] < 1e-4
    assert 1e-2 < result.resolution["h"] < 0.1
    assert f"Resolution: {result.resolution['h']:.1e} of the gradient of h, the coarsest of 2 arrays" in str(result)


def test_an_array_that_is_not_resolved_is_named_with_what_was_reached():
    result = check(lambda a, b: 1e6 * anp.sum(anp.sin(a)) + 1e-7 * anp.sum(anp.sin(b)), normal(20), normal(3))
    assert result.status == "inconclusive"
    assert "Not confirmed: b. The other arrays are confirmed." in result.reason
    assert result.resolution["a"] < 1e-3 < result.resolution["b"]


def test_calls_are_counted():
    calls = []
    result = check(lambda x: calls.append(1) or torch.sin(x), torch.tensor(normal(30)).float())
    assert result.calls == len(calls) > 0


def bug(*args, **kwargs):
    raise NameError("planted")


SOUND = KIT.elementwise(torch.sin, torch.cos)
NEGATED = KIT.elementwise(torch.sin, lambda x: -torch.cos(x))
WRONG_TANGENT = KIT.rule(torch.sin, lambda g, x: [g * x.cos()], lambda t, x: -t[0] * x.cos())
NO_CURVATURE = KIT.elementwise(torch.sin, lambda x: x.detach().cos())


@pytest.mark.parametrize(
    ("module", "name", "fn"),
    [
        (agreement, "differ", SOUND),
        (history, "_compare", SOUND),
        (float64, "compare", SOUND),
        (look, "three_point_estimate", SOUND),
        (differences, "compare", SOUND),
        (reference, "exceeding", SOUND),
        (reverse, "reference_at", SOUND),
        (batched, "_unstack", torch.sin),
        (words, "pattern", NEGATED),
        (location, "Tape", NEGATED),
        (forward, "evidence_of", WRONG_TANGENT),
        (second_order, "evidence_of", NO_CURVATURE),
    ],
)
def test_a_bug_of_ours_is_raised(module, name, fn, monkeypatch):
    monkeypatch.setattr(module, name, bug)
    with pytest.raises(NameError, match="planted"):
        check(fn, torch.tensor(normal(3)).float(), reference=Reference(gradient=np.cos))


def test_the_same_exception_in_the_users_code_is_a_result():
    assert check(bug, torch.ones(2)).reason == "NameError: planted"
    result = check(KIT.rule(torch.sin, lambda g, x: [g * x.cos()], bug), torch.tensor(normal(3)))
    assert (result.status, result.not_checked["forward"]) == ("pass", "NameError: planted")


@pytest.mark.parametrize(
    "options",
    [{"domain": "nonsense"}, {"domain": (2, 1)}, {"domain": {"x": 3}}, {"strategy": 3}, {"all_modes": "no"}],
    ids=str,
)
def test_a_malformed_option_is_refused_even_without_a_search(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        check(lambda x: x, normal(3), **options)
