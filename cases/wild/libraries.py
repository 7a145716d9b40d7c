"""Wrong derivatives in libraries that are built on the frameworks, each found by a sweep of the library's own tests.

There is one case for each cause. Other functions of the same library inherit most of them.
"""

from typing import Any

import numpy as np

from gradconform.cases.programs import Program
from gradconform.core.contract.case import Case
from gradconform.core.contract.options import Options

# By the name that cases start with: the framework, and the statement that imports what they use.
LIBRARIES = {
    "entmax": ("torch", "import entmax"),
    "geoopt": ("torch", "import geoopt"),
    "jaxlie": ("jax", "import jaxlie"),
    "kornia": ("torch", "import kornia"),
    "optax": ("jax", "import optax"),
    "roma": ("torch", "import roma"),
    "zuko": ("torch", "import zuko"),
}
LOGITS = [1.0, 0.5, -2.0]
ORIGIN = [0.0, 0.0, 0.0]
POINT = [0.3, -0.2, 0.4]
NO_ROTATION = [1.0, 0.0, 0.0, 0.0]
LIE = "kornia.geometry.liegroup"
STEREOGRAPHIC = "geoopt.manifolds.stereographic.math"


def _fault(name: str, summary: str, expression: str, x: Any) -> Case:
    """A case for the library that its name starts with. The expression is in `x`."""
    framework, statement = LIBRARIES[name.partition("-")[0]]
    code = f"{statement}\n\n\ndef fn(x):\n    return {expression}"
    return Case(
        id=f"wild/{name}",
        build=Program(lambda _: code, {"x": np.array(x, float)}, lambda _: [statement]),
        backends=(framework,),
        options=Options(symmetric=(), checks=("second-order",), pairs=("reverse-over-reverse",)),
        role="library-bug",
        summary=summary,
    )


CASES = (
    _fault(
        "entmax-normmax-large-alpha",
        "normmax_bisect has a NaN gradient for a large alpha.",
        "entmax.normmax_bisect(x, alpha=1000)",
        [0, 0.25, 0.5, 0.75, 1],
    ),
    _fault(
        "entmax-entmax15-hessian", "entmax15 has a NaN Hessian where an output is zero.", "entmax.entmax15(x)", LOGITS
    ),
    _fault(
        "entmax-bisect-hessian",
        "entmax_bisect has a NaN Hessian where an output is zero.",
        "entmax.entmax_bisect(x)",
        LOGITS,
    ),
    _fault(
        "entmax-loss-hessian",
        "The backward pass that all five losses share gives a zero Hessian.",
        "entmax.sparsemax_loss(x[None], torch.tensor([0]))",
        LOGITS,
    ),
    _fault(
        "geoopt-sphere-zero-step",
        "Sphere.expmap has a NaN gradient at a step of zero.",
        "geoopt.Sphere().expmap(array([0.6, 0.8, 0.0]), x)",
        ORIGIN,
    ),
    _fault(
        "geoopt-matrix-function-at-identity",
        "sym_funcm, and so the matrix logarithm, has a NaN gradient at the identity.",
        "geoopt.linalg.sym_logm((x + x.T) / 2)",
        np.eye(2),
    ),
    _fault(
        "geoopt-stiefel-projection",
        "Projecting a matrix that is orthogonal already has a NaN gradient.",
        "geoopt.EuclideanStiefel().projx(x)",
        np.eye(3, 2),
    ),
    _fault(
        "geoopt-matvec-zero-matrix",
        "mobius_matvec gives a zero matrix no gradient.",
        f"{STEREOGRAPHIC}.mobius_matvec(x, array({POINT}), k=array(-1.0))",
        np.zeros((2, 3)),
    ),
    _fault(
        "geoopt-curvature-sign",
        "The gradient of artan_k in a tiny negative curvature has the wrong sign.",
        f"{STEREOGRAPHIC}.artan_k(array(0.5), x - 1e-12)",
        0.0,
    ),
    _fault(
        "geoopt-lorentz-origin-hessian",
        "Projecting onto the hyperboloid has a NaN Hessian at its origin.",
        "geoopt.manifolds.lorentz.math.project(x, k=array(1.0))",
        [1.0, 0.0, 0.0],
    ),
    _fault(
        "geoopt-ball-origin-hessian",
        "Projecting into the ball has a NaN Hessian at its origin.",
        f"{STEREOGRAPHIC}.project(x, k=array(-1.0))",
        ORIGIN,
    ),
    _fault(
        "jaxlie-jlog-at-identity",
        "SE3.jlog has a NaN gradient at the identity.",
        "jaxlie.SE3(x).jlog()",
        [*NO_ROTATION, *POINT],
    ),
    _fault(
        "kornia-axis-angle-at-zero",
        "axis_angle_to_quaternion has a NaN gradient at no rotation.",
        "kornia.geometry.axis_angle_to_quaternion(x)",
        ORIGIN,
    ),
    _fault(
        "kornia-quaternion-at-identity",
        "quaternion_to_axis_angle has a NaN gradient at no rotation.",
        "kornia.geometry.quaternion_to_axis_angle(x)",
        NO_ROTATION,
    ),
    _fault("kornia-so3-exp-at-zero", "So3.exp has a NaN gradient at zero.", f"{LIE}.So3.exp(x).matrix()", ORIGIN),
    _fault(
        "kornia-quaternion-power",
        "A power of the identity quaternion has a NaN gradient.",
        "(kornia.geometry.Quaternion(x) ** 2).data",
        NO_ROTATION,
    ),
    _fault(
        "kornia-rotated-point",
        "A point that So3 rotates gets no gradient.",
        f"{LIE}.So3.exp(array({POINT})) * x",
        LOGITS,
    ),
    _fault(
        "kornia-so2-angle",
        "So2 wraps its value in a new Parameter, which cuts it off from the angle.",
        f"{LIE}.So2.exp(x).matrix()",
        [0.7],
    ),
    _fault(
        "kornia-se3-translation",
        "Se3 cuts its translation off from the matrix that it is made from.",
        f"{LIE}.Se3.from_matrix(torch.cat([torch.eye(4, 3).double(), x[:, None]], 1)).t",
        [*POINT, 1.0],
    ),
    _fault(
        "kornia-saturation-at-a-tie",
        "A saturation factor of 1 changes no pixel, but the gradient is wrong where two channels are equal.",
        "kornia.enhance.adjust_saturation(x.reshape(3, 1, 1), 1.0)",
        [0.5, 0.5, 0.25],
    ),
    _fault(
        "kornia-sharpness-factor",
        "sharpness gives a factor of 1 no gradient.",
        "kornia.enhance.sharpness(array(np.linspace(0.1, 0.9, 9).reshape(1, 1, 3, 3) ** 2), x)",
        [1.0],
    ),
    _fault(
        "kornia-distortion-on-the-axis",
        "A point on the optical axis gives the Kannala-Brandt parameters a NaN gradient.",
        "kornia.geometry.camera.distort_points_kannala_brandt(array([0.0, 0.0]), x)",
        [1.0, 1.0, 0.3, 0.2, 0.1, 0.01, 0.001, 0.0001],
    ),
    _fault(
        "optax-masked-cross-entropy",
        "softmax_cross_entropy gives the labels of a masked class a NaN gradient.",
        f"optax.losses.softmax_cross_entropy(array({LOGITS}), x, where=array([True, True, False]))",
        [0.7, 0.2, 0.1],
    ),
    _fault(
        "roma-rotvec-hessian", "rotvec_to_unitquat has a NaN Hessian at zero.", "roma.rotvec_to_unitquat(x)", ORIGIN
    ),
    _fault(
        "roma-quaternion-hessian",
        "unitquat_to_rotvec has a NaN Hessian at no rotation.",
        "roma.unitquat_to_rotvec(x)",
        NO_ROTATION[::-1],
    ),
    _fault(
        "roma-procrustes-hessian",
        "The backward pass of procrustes gives a wrong Hessian.",
        "roma.procrustes(x)",
        [[0.3, -0.3], [-1.6, 1.1]],
    ),
    _fault(
        "roma-naive-procrustes-at-identity",
        "procrustes_naive has a NaN gradient at the identity.",
        "roma.procrustes_naive(x)",
        np.eye(3),
    ),
    _fault(
        "zuko-start-time",
        "odeint gives the start time a gradient of the wrong sign.",
        "zuko.utils.odeint(lambda t, y: -y, array([1.0]), x, 1.0, atol=1e-12, rtol=1e-12)",
        0.0,
    ),
)
