"""Derivatives that are written by hand in NumPy."""

import json
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from scipy.optimize import rosen, rosen_der, rosen_hess, rosen_hess_prod
from scipy.sparse.linalg import LinearOperator

import gradconform
from gradconform import UsageError, check

X = np.random.default_rng(0).uniform(0.5, 1.5, 30)
MATRIX = np.random.default_rng(1).normal(size=(5, 5))
FORMS = {
    "dense": np.asarray,
    "csr": scipy.sparse.csr_array,
    "coo matrix": scipy.sparse.coo_matrix,
    "operator": lambda m: LinearOperator(m.shape, matvec=lambda v: m @ v, rmatvec=lambda v: m.T @ v),
    "operator without an adjoint": lambda m: LinearOperator(m.shape, matvec=lambda v: m @ v),
}


def scaled(fn, index, factor):
    def wrong(*args):
        result = fn(*args)
        result[index] *= factor
        return result

    return wrong


def residuals(x):
    return np.tanh(MATRIX @ x)


def jacobian(x):
    return (1 - residuals(x) ** 2)[:, None] * MATRIX


def test_right_derivatives_pass():
    result = check(rosen, X, gradient=rosen_der, hessian=rosen_hess, hessp=rosen_hess_prod)
    assert (result.status, result.backend, list(result.not_checked)) == ("pass", "numpy", [])
    assert {"hessian", "hessp"} <= set(result.checked)


@pytest.mark.parametrize("entry", [0, 17, 29])
def test_a_wrong_entry_of_a_gradient_is_named(entry):
    (finding,) = check(rosen, X, gradient=scaled(rosen_der, entry, 1.02)).findings
    assert (finding.kind, finding.argument, finding.index) == ("wrong-gradient", "x", (entry,))
    assert finding.expected == pytest.approx(rosen_der(X)[entry])
    assert finding.observed == pytest.approx(1.02 * rosen_der(X)[entry])
    assert "test_by_hand.py" in finding.location


@pytest.mark.parametrize("entry", [(0, 0), (11, 12), (29, 28)])
def test_a_wrong_entry_of_a_hessian_is_named(entry):
    (finding,) = check(rosen, X, gradient=rosen_der, hessian=scaled(rosen_hess, entry, 1.02)).findings
    assert (finding.kind, finding.output, finding.index) == ("wrong-second-order", f"gradient[{entry[0]}]", entry[1:])
    assert finding.expected == pytest.approx(rosen_hess(X)[entry])


def test_a_wrong_hessian_product_fails():
    result = check(rosen, X, gradient=rosen_der, hessp=scaled(rosen_hess_prod, 3, 1.02))
    assert result.findings[0].kind == "wrong-second-order"


def test_a_function_may_return_its_gradient():
    assert check(lambda x: (rosen(x), rosen_der(x)), X, gradient=True)
    assert "sign" in check(lambda x: (rosen(x), -rosen_der(x)), X, gradient=True).findings[0].message


def test_other_arguments_and_keywords_reach_both_functions():
    def loss(x, data, *, power):
        return np.sum((x - data) ** power)

    def gradient(x, data, *, power):
        return power * (x - data) ** (power - 1)

    result = check(loss, [1, 2, 4], X[:3], gradient=gradient, kwargs={"power": 3})
    assert list(result.resolution) == ["x"]
    assert result


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_jacobian_is_judged_in_any_form(form):
    assert check(residuals, X[:5], jacobian=lambda x: form(jacobian(x)))
    (finding,) = check(residuals, X[:5], jacobian=lambda x: form(scaled(jacobian, (3, 1), 1.02)(x))).findings
    assert (finding.output, finding.index) == ("output[3]", (1,))


def test_a_transposed_jacobian_is_called_that():
    assert "transpose" in check(residuals, X[:5], jacobian=lambda x: jacobian(x).T).findings[0].message


def test_an_operator_whose_forward_product_alone_is_wrong_fails():
    def operator(x):
        return LinearOperator((5, 5), matvec=lambda v: 2 * jacobian(x) @ v, rmatvec=lambda v: jacobian(x).T @ v)

    assert check(residuals, X[:5], jacobian=operator).findings[0].kind == "wrong-tangent"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"gradient": lambda x: rosen_der(x)[:-1]}, ["(29,)", "(30,)"]),
        ({"gradient": lambda x: rosen_der(x)[:, None]}, ["(30, 1)", "(30,)"]),
        ({"gradient": lambda x: None}, ["NoneType"]),
        ({"gradient": lambda x: rosen_der(x).astype("float32")}, ["float32", "float64"]),
        ({"gradient": rosen_der, "hessian": lambda x: np.diag(rosen_hess(x))}, ["(30,)", "(30, 30)"]),
        ({"gradient": rosen_der, "hessp": lambda x, v: rosen_hess(x)}, ["(30, 30)", "(30,)"]),
    ],
)
def test_a_wrong_shape_or_type_is_a_finding_that_gives_both(options, words):
    (finding,) = check(rosen, X, **options).findings
    assert all(word in finding.message for word in words)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"gradient": rosen_der, "jacobian": rosen_der}, "cannot be combined"),
        ({"hessian": rosen_hess}, "gradient="),
        ({"gradient": rosen_der, "backend": "jax"}, '"numpy" only'),
        ({"backend": "numpy"}, "needs a derivative"),
        ({"gradient": rosen_der, "twin": rosen}, "reference="),
        ({"gradient": rosen_der, "wrt": 1}, "first argument"),
        ({"gradient": True}, r"\(value, gradient\)"),
        ({"gradient": np.ones(30)}, "must be a function"),
    ],
)
def test_options_that_contradict_each_other_are_refused(options, words):
    with pytest.raises(UsageError, match=words):
        check(rosen, X, **options)


class Solve:
    """A loss through a linear solve, whose gradient reuses the solution."""

    def __init__(self, checks_the_input):
        self.checks_the_input, self.at, self.solution = checks_the_input, None, None

    def matrix(self, x):
        return MATRIX + np.diag(5 + x)

    def loss(self, x):
        self.at, self.solution = x.copy(), np.linalg.solve(self.matrix(x), np.ones(5))
        return self.solution @ self.solution / 2

    def gradient(self, x):
        if self.checks_the_input and not np.array_equal(x, self.at):
            self.loss(x)
        return -np.linalg.solve(self.matrix(x).T, self.solution) * self.solution


def test_a_cached_solve_that_goes_stale_is_found():
    sound, stale = Solve(checks_the_input=True), Solve(checks_the_input=False)
    assert check(sound.loss, X[:5], gradient=sound.gradient)
    assert check(stale.loss, X[:5], gradient=stale.gradient).findings[0].kind in ("cache-leak", "stale-value")


def test_a_gradient_may_reuse_its_output_buffer():
    buffer = np.empty(30)

    def gradient(x):
        buffer[:] = rosen_der(x)
        return buffer

    assert check(rosen, X, gradient=gradient, hessian=rosen_hess)
    assert check(lambda x: (rosen(x), gradient(x)), X, gradient=True, hessian=rosen_hess)


def test_the_search_finds_a_branch_that_is_wrong_elsewhere():
    def gradient(x):
        return np.where(x > 0, np.cos(x), 0.0)

    assert check(lambda x: np.sin(x).sum(), X[:3], gradient=gradient)
    assert check(lambda x: np.sin(x).sum(), X[:3], gradient=gradient, examples=30).status == "fail"


CASES = """
import numpy as np
import gradconform

@gradconform.case(gradient=lambda x: 2 * x)
def right():
    return lambda x: x @ x, (np.array([0.3, 1.1]),)

@gradconform.case(gradient=lambda x: x)
def wrong():
    return lambda x: x @ x, (np.array([0.3, 1.1]),)
"""


def test_cases_run_from_the_command_line_without_naming_the_backend(tmp_path):
    (tmp_path / "mine.py").write_text(CASES)
    command = [sys.executable, "-m", "gradconform", "run", "mine.py", "--json", "run.json", "--html", "run.html"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, check=False).returncode == 1
    results = json.loads((tmp_path / "run.json").read_text())["results"]
    expected = [("mine/right", "numpy", "pass"), ("mine/wrong", "numpy", "fail")]
    assert [(one["case"], one["backend"], one["status"]) for one in results] == expected


def test_no_framework_is_imported():
    program = (
        "import sys, gradconform, numpy as np\n"
        "assert gradconform.check(lambda x: x @ x, np.ones(2), gradient=lambda x: 2 * x)\n"
        "assert not {'autograd', 'jax', 'torch', 'scipy'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_a_case_cannot_ask_for_a_framework_too():
    with pytest.raises(UsageError, match='"numpy" only'):
        gradconform.case(gradient=rosen_der, backends=["torch"])
