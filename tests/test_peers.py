"""The benchmarks score the frameworks' own checkers by the same rules as `check`."""

import accuracy
import mutants
import numpy as np
import pytest
import torch
from peers import PEERS, SLOW_MODE_LIMIT, Peer
from problems import Kit
from scoreboard import Problem, Scoreboard

CHECKERS = [
    pytest.param(framework, peer, id=f"{framework}-{position}")
    for framework, peers in PEERS.items()
    for position, peer in enumerate(peers)
]


def broken(g, x):
    raise AssertionError("the rule itself asserts")


FUNCTIONS = {
    "right": (lambda k: k.xp.sin, "pass"),
    "right, without forward mode": (lambda k: k.rule(k.xp.sin, lambda g, x: [g * k.xp.cos(x)]), "pass"),
    "wrong": (lambda k: k.rule(k.xp.sin, lambda g, x: [2 * g * k.xp.cos(x)]), "fail"),
    "wrong at second order": (lambda k: k.rule(k.xp.sin, lambda g, x: [g * k.xp.cos(k.stop(x))]), "fail"),
    "raises": (lambda k: k.rule(k.xp.sin, broken), "inconclusive"),
}


def status(framework, peer, make, size=2):
    kit = Kit(framework)
    with kit.backend.float64():
        return peer.status(make(kit), [kit.array(np.linspace(0.3, 1.1, size))])


def rows(table):
    """The numbers in each row, by its problems and its checker."""
    lines = [line.strip("| ").split(" | ") for line in table.splitlines() if line.startswith("|")][2:]
    return {(problems, checker): [int(number) for number in numbers] for problems, checker, *numbers in lines}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(("framework", "peer"), CHECKERS)
def test_only_a_mismatch_is_an_alarm(framework, peer, name):
    make, expected = FUNCTIONS[name]
    assert status(framework, peer, make) == expected


@pytest.mark.parametrize(("framework", "peer"), [one for one in CHECKERS if one.values[0] != "jax"])
def test_forward_mode_is_asked_for(framework, peer):
    def make(k):
        return k.rule(k.xp.sin, lambda g, x: [g * k.xp.cos(x)], lambda tangents, x: 2 * tangents[0] * k.xp.cos(x))

    assert status(framework, peer, make) == "fail"


@pytest.mark.parametrize("peer", PEERS["torch"])
def test_batching_is_asked_for_where_the_function_has_it(peer):
    def doubled_in_a_batch(g, x):
        return [g * (1 + torch._C._functorch.is_legacy_batchedtensor(g))]

    def reads_its_cotangent(g, x):
        return [g if g.sum().item() else 1 * g]

    assert status("torch", peer, lambda k: k.rule(torch.clone, doubled_in_a_batch)) == "fail"
    assert status("torch", peer, lambda k: k.rule(torch.clone, reads_its_cotangent)) == "pass"


def test_fast_mode_builds_no_jacobian_after_a_mismatch():
    calls = []

    def make(k):
        return k.rule(lambda x: calls.append(x) or x.sum(), lambda g, x: [1e6 * g * x])

    assert status("torch", PEERS["torch"][0], make, SLOW_MODE_LIMIT) == "fail"
    assert len(calls) < 10


def test_checkers_are_compared_on_the_same_problems():
    def always_alarmed(fn, args):
        return [lambda: 1 / 0]

    peers = [Peer("any", lambda fn, args: [], bool), Peer("small", always_alarmed, bool, limit=10)]
    board = Scoreboard(peers, "plain")
    for is_faulty, size, is_plain, ours in [
        (True, 10, True, "fail"),
        (True, 11, True, "error"),
        (False, 1, False, "inconclusive"),
        (False, 1, True, "unsupported"),
    ]:
        board.add(Problem(lambda: (abs, ()), is_faulty, size, is_plain), ours)
    table = rows(board.table())
    assert ("all", "small") not in table
    assert table["all", "`check`"] == [2, 1, 0, 1, 2, 0, 0, 2]
    assert table["all", "any"] == [2, 0, 2, 0, 2, 2, 0, 0]
    assert table["all, up to 10 entries", "`check`"] == [1, 1, 0, 0, 2, 0, 0, 2]
    assert table["plain, up to 10 entries", "small"] == [1, 1, 0, 0, 1, 0, 1, 0]


def test_accuracy_prints_the_table(capsys):
    assert accuracy.main(["autograd", "--every=60"]) == 0
    table = rows(capsys.readouterr().out)
    ours, theirs = table["all", "`check`"], table["all", "`check_grads`"]
    assert ours[::4] == theirs[::4]
    assert min(ours[::4]) > 0


def test_mutants_prints_the_table(capsys):
    assert mutants.main(["--count=1", "--peer"]) == 0
    assert rows(capsys.readouterr().out)["all", "`gradcheck`, fast mode"][::4] == [1, 1]
