"""Silent faults that show in one call at one point.

A framework bug is wrong at a point where the function is differentiable. A documented trap is behaviour that its
authors intend or describe, and that gives a wrong derivative all the same.
"""

import re
from textwrap import dedent
from typing import Any

import numpy as np

from gradconform.cases.programs import Program, is_module
from gradconform.core.contract.case import Case
from gradconform.core.contract.options import Options, Reference
from gradconform.core.contract.results import Role

TORCH = "https://github.com/pytorch/pytorch/"
JAX = "https://github.com/jax-ml/jax/"
AUTOGRAD = "https://github.com/HIPS/autograd/"
TRAP: Role = "documented-trap"
CHECKS = ("value", "forward", "second-order")  # these functions have no state for the history checks to find
CALL = re.compile(r"(?<![\w.])(\w+)\.[\w.]+(?=\()")  # of a dotted name

ERFCX_VALUE = 0.021211103888689825  # at 26.58, from mpmath at 50 digits. Differences of jax's own values cannot show it
FOUR = [0.7, -1.3, 0.4, 1.6]
SQUARE = [[0.7, -1.3], [0.4, 1.6]]
CUBE = [[[0.7, -1.3], [0.4, 1.6]], [[-0.2, 1.1], [2.3, -0.9]]]

WEIGHT_NORM = """
    layer = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(2, 1, bias=False).double())


    def fn(x):
        weight = {"parametrizations.weight.original0": array([[2.0]]), "parametrizations.weight.original1": x}
        return torch.func.functional_call(layer, weight, array([1.0, 2.0]))
"""
ADJOINT = """
    class Decay(torch.nn.Module):
        def __init__(self, rate):
            super().__init__()
            self.rate = rate

        def forward(self, t, y):
            return -self.rate * y


    def fn(x):
        return torchdiffeq.odeint_adjoint(Decay(x), array([2.0]), array([0.0, 1.0]), rtol=1e-10, atol=1e-12)[-1]
"""
SWITCH = """
    @jax.jit
    def fn(x):
        term = diffrax.ODETerm(lambda t, y, switch: jnp.where(t < switch, 2.0, 0.0))
        steps = diffrax.PIDController(rtol=1e-11, atol=1e-11)
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0.0, 1.0, None, 0.0, x, stepsize_controller=steps).ys[0]
"""
REBUILD = """
    def fn(x):
        u, s, vt = jnp.linalg.svd(x, full_matrices=False)
        return (u * s) @ vt
"""


def _fault(
    name: str,
    summary: str,
    code: str,
    x: Any,
    source: str | None = None,
    role: Role = "framework-bug",
    reference: Reference | None = None,
) -> Case:
    """A case for the framework that its name starts with. `code` is an expression in `x`, or defines `fn(x)`."""
    code = dedent(code).strip() if "def fn" in code else f"def fn(x):\n    return {code}"
    operators = [call[0] for call in CALL.finditer(code) if is_module(call[1])]  # an old release may lack one
    return Case(
        id=f"wild/{name}",
        build=Program(lambda _: code, {"x": np.array(x, float)}, lambda _: operators),
        backends=(name.partition("-")[0],),
        options=Options(all_modes=True, symmetric=(), checks=CHECKS, reference=reference),
        source=source,
        role=role,
        summary=summary,
    )


CASES = (
    _fault(
        "torch-det-singular",
        "det has a zero gradient at a matrix of rank one.",
        "torch.linalg.det(x)",
        [[2, 4], [4, 8]],
        f"{TORCH}issues/104675",
    ),
    _fault(
        "torch-det-nested-forward",
        "The forward rule of det has a wrong derivative itself.",
        "torch.linalg.det(x)",
        SQUARE,
        f"{TORCH}issues/196696",
    ),
    _fault(
        "torch-det-hessian-at-identity",
        "Forward-over-reverse of det is NaN at the identity.",
        "torch.linalg.det(x)",
        np.eye(3),
        f"{TORCH}issues/192521",
    ),
    _fault(
        "torch-cholesky-inverse-tangent",
        "The tangent of cholesky_inverse is wrong unless the factor is diagonal.",
        "torch.cholesky_inverse(x.tril())",
        SQUARE,
        f"{TORCH}issues/196682",
    ),
    _fault(
        "torch-bicubic-same-size",
        "Bicubic resampling to the same size is pulled back as if it were a copy.",
        'F.interpolate(x[None, None], scale_factor=1.25, mode="bicubic")',
        SQUARE,
    ),
    _fault(
        "torch-layer-norm-nested-forward",
        "The forward rule of layer_norm has a wrong derivative itself.",
        "F.layer_norm(x, (4,))",
        FOUR,
        f"{TORCH}issues/196700",
    ),
    _fault(
        "torch-batch-norm-nested-forward",
        "The forward rule of batch_norm has a wrong derivative itself.",
        "F.batch_norm(x[:, None], None, None, training=True)",
        FOUR,
        f"{TORCH}issues/196699",
    ),
    _fault(
        "torch-ctc-loss-log-probs",
        "The gradient of ctc_loss is right only if a log_softmax comes before it.",
        "F.ctc_loss(x[:, None], array([[1]]), [2], [1])",
        np.log([[0.2, 0.5, 0.3], [0.7, 0.2, 0.1]]),
        f"{TORCH}issues/52241",
    ),
    _fault(
        "torch-weight-norm-curvature",
        "The second derivative of weight_norm is wrong at an ordinary point.",
        WEIGHT_NORM,
        [[3, 4]],
    ),
    _fault(
        "torch-binomial-even-odds",
        "Binomial.log_prob has no curvature where the logit is 0.",
        "torch.distributions.Binomial(5, logits=x).log_prob(array(1.0))",
        0,
    ),
    _fault(
        "torch-sinc-curvature-at-zero",
        "The second derivative of sinc at 0 is NaN or 0.",
        "torch.sinc(x)",
        0,
        f"{TORCH}issues/196703",
    ),
    _fault(
        "torch-max-unpool-overlap",
        "max_unpool counts a maximum twice if two windows share it.",
        "F.max_unpool1d(*F.max_pool1d(x[None, None], 2, 1, return_indices=True), 2, 1)",
        [1, 3, 2],
        f"{TORCH}issues/80204",
    ),
    _fault(
        "torch-odeint-adjoint-plain-tensor",
        "odeint_adjoint passes over a tensor that is not a registered parameter.",
        ADJOINT,
        0.5,
        "https://github.com/rtqichen/torchdiffeq/pull/104",
        TRAP,
    ),
    _fault(
        "torch-no-grad-splits-modes",
        "no_grad stops reverse mode and lets forward mode through.",
        "x * torch.no_grad()(torch.sin)(x)",
        0.7,
        f"{TORCH}issues/128600",
        TRAP,
    ),
    _fault(
        "torch-embedding-padding-row",
        "The padding row of an embedding reaches the output and gets no gradient.",
        "F.embedding(array([0, 1]), x, padding_idx=0)",
        SQUARE,
        f"{TORCH}pull/66622",
        TRAP,
    ),
    _fault(
        "jax-ldexp-at-zero",
        "The slope of ldexp at 0 is 1 for every exponent.",
        "jnp.ldexp(x, 3)",
        0,
        f"{JAX}issues/37992",
    ),
    _fault(
        "jax-sinc-rounding-residue",
        "The tangent of sinc is lost to cancellation a rounding error away from 0.",
        "jnp.sinc(x)",
        0.1 + 0.2 - 0.3,
        f"{JAX}issues/40629",
    ),
    _fault(
        "jax-betaln-equal-arguments",
        "The curvature of betaln is wrong where its arguments are equal.",
        "special.betaln(x[0], x[1])",
        [2, 2],
        f"{JAX}issues/34353",
    ),
    _fault(
        "jax-arccosh-left-half-plane",
        "The slope of complex arccosh has the wrong sign left of the imaginary axis.",
        "jnp.arccosh(x + 0.5j).real",
        -2,
    ),
    _fault(
        "jax-erfcx-dead-band",
        "erfcx returns 0 in a narrow band.",
        "special.erfcx(x)",
        26.58,
        f"{JAX}issues/38607",
        reference=Reference(value=ERFCX_VALUE),
    ),
    _fault(
        "jax-rotvec-identity",
        "Rotation.from_rotvec has a NaN gradient at no rotation.",
        "Rotation.from_rotvec(x).apply(array([1.0, 0.0, -1.0]))",
        [0, 0, 0],
    ),
    _fault(
        "jax-complex-sign",
        "The sign of a complex number turns smoothly, and its gradient is 0.",
        "jnp.sign(x + 1j).real",
        0.7,
    ),
    _fault(
        "jax-eigh-simple-vector",
        "A simple eigenvector has a NaN gradient if two other eigenvalues tie.",
        "jnp.linalg.eigh(x)[1][:, 2] ** 2",
        np.diag([1, 1, 3]),
        f"{JAX}issues/4646",
    ),
    _fault(
        "jax-diffrax-switch-time",
        "The time at which an ODE switches gets no gradient.",
        SWITCH,
        0.4,
        "https://github.com/patrick-kidger/diffrax/issues/363",
        TRAP,
    ),
    _fault(
        "jax-svd-repeated-values",
        "A matrix rebuilt from its SVD has a NaN gradient if singular values tie.",
        REBUILD,
        2 * np.eye(2),
        f"{JAX}issues/8732",
        TRAP,
    ),
    _fault(
        "autograd-repeat-negative-axis",
        "repeat along a negative axis sums the wrong entries.",
        "anp.repeat(x, 2, axis=-1)",
        SQUARE,
    ),
    _fault(
        "autograd-prod-zero-factor",
        "prod has a NaN gradient at a factor of 0.",
        "anp.prod(x)",
        [2, 0, 3],
        f"{AUTOGRAD}issues/378",
    ),
    _fault(
        "autograd-rfft-default-norm-spelled-out",
        "Spelling out the default norm of rfft divides its gradient by the length.",
        'anp.real(anp.fft.rfft(x, norm="backward"))',
        FOUR,
    ),
    _fault(
        "autograd-sum-where",
        "The gradient of sum ignores where=.",
        "anp.sum(x, where=array([True, False, True, False]))",
        FOUR,
    ),
    _fault("autograd-sum-initial-tangent", "sum adds initial= to its tangent.", "anp.sum(x, initial=5.0)", FOUR),
    _fault(
        "autograd-transpose-negative-axis",
        "transpose undoes a permutation with a negative axis wrongly.",
        "anp.transpose(x, (0, -1, 1))",
        CUBE,
    ),
    _fault(
        "autograd-full-like-fill-value", "The fill value of full_like gets no gradient.", "anp.full_like(x, x[0])", FOUR
    ),
    _fault(
        "autograd-kron-three-dimensions",
        "The gradient of kron is wrong for arrays with three axes.",
        "anp.kron(x, np.arange(8.0).reshape(2, 2, 2))",
        CUBE,
    ),
    _fault("autograd-sinc-at-zero", "sinc has a NaN gradient at 0.", "anp.sinc(x)", 0),
    _fault(
        "autograd-norm-keepdims-shape",
        "With keepdims=True the gradient of norm has the wrong shape.",
        "anp.linalg.norm(x, axis=1, keepdims=True)",
        SQUARE,
    ),
)
