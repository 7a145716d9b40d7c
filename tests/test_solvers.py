"""The solvers suite. All of it runs by `gradconform run --suite solvers`; here, what that command cannot assert."""

import subprocess
import sys

import numpy as np
import pytest

from gradconform.cases.reference.lotka_volterra import U0, P
from gradconform.cases.solvers import cases, problems
from gradconform.run.registry import load_backend
from gradconform.run.runner import run_case

CASES = {case.id.removeprefix("solvers/"): case for case in cases()}


def test_listing_imports_no_framework_and_no_solver():
    heavy = {"torch", "jax", "autograd", "scipy", "diffrax", "torchdiffeq", "torchsde"}
    code = f"import sys, gradconform.cases.solvers as s; assert s.cases() and not {heavy} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_missing_library_is_unsupported_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchdiffeq", None)
    result = run_case(CASES["lotka-volterra/torchdiffeq-odeint"], "torch")
    assert result.status == "unsupported"
    assert "pip install torchdiffeq" in result.reason


def test_the_two_independent_references_agree():
    pytest.importorskip("scipy")
    assert problems.tight_loss(U0, P) == pytest.approx(problems.EXACT.value, rel=1e-10)


@pytest.mark.filterwarnings("ignore:Output seems independent")
@pytest.mark.parametrize(("name", "library"), [("torchdiffeq-adjoint", "torchdiffeq"), ("autograd-odeint", "scipy")])
def test_the_lost_buffer_has_the_signature_of_the_thread(name, library):
    """With no pullback the adjoint is only the sum of its jumps, which is what the thread's log shows."""
    pytest.importorskip(library)
    case = CASES[f"lost-buffer/{name}"]
    backend = load_backend(case.backends[0])
    loss, args = case(backend.xp)
    pullback = backend.vjp(lambda *xs: (loss(*xs),), tuple(backend.from_numpy(arg, "float64") for arg in args))[1]
    du0, dp = map(backend.to_numpy, pullback((backend.from_numpy(np.ones(()), "float64"),)))
    assert not dp.any()
    assert du0 == pytest.approx([-21.20211745264, -30.97449680087], rel=1e-6)
