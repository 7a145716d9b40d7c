"""Determinants, solvers, factorisations and norms.

A factor that is fixed only up to sign, phase or order is checked through something that does not depend on those.
"""

from gradconform.cases.ops.operator import AUTOGRAD, JAX, NUMPY_LIKE, TORCH, Calls, calls, in_torch, native, op
from gradconform.cases.ops.points import CUBE, SQUARE, TALL, VECTOR, WIDE, Points, Shape, arrays, dominant, just

DEFINITE = ("identity", "diagonal", "repeated")
REGULAR = (*DEFINITE, "triangular", "pivoted")
ANY_MATRIX = (*REGULAR, "singular", "first-column-zeroed", "rank-one", "zero")
DISTINCT = ("diagonal",)  # no two eigenvalues or singular values tie
VECTOR_ORDERS = ("1", "3", "0.5", "-1", "np.inf", "-np.inf")
MATRIX_ORDERS = ("'fro'", "'nuc'", "2", "-2", "1", "np.inf")


def matrices(*special: str, **others: Shape) -> Points:
    """A square matrix `a`, and any further arguments."""
    return arrays(*special, a=dominant(), **others)


def stacked(*forms: str) -> Calls:
    """The calls on complex matrices, and on a stack of matrices."""
    return calls(arrays("complex", a=dominant(CUBE)), *forms, secondary=True)


def oblong(*forms: str) -> tuple[Calls, Calls]:
    """The calls on tall and wide matrices."""
    return calls(arrays("complex", a=TALL), *forms, secondary=True), calls(
        arrays("complex", a=WIDE), *forms, secondary=True
    )


SYSTEM = matrices("identity", b=SQUARE)
COMPLEX_SYSTEM = matrices("identity", "complex", b=SQUARE)

OPERATORS = (
    op(
        "linalg.det",
        calls(matrices(*ANY_MATRIX, "complex")),
        stacked(),
        calls(arrays("singular", "zero", "identity", a=dominant((2, 2)))),
        calls(arrays("singular", "first-column-zeroed", "rank-one", "identity", a=dominant((4, 4)))),
    ),
    op("linalg.slogdet", calls(matrices(*REGULAR, "complex")), stacked()),
    in_torch("logdet", calls(matrices(*DEFINITE, "complex"))),
    op("linalg.inv", calls(matrices(*REGULAR)), stacked()),
    op(
        "linalg.pinv",
        calls(matrices(*REGULAR)),
        *oblong(),
        calls(matrices("identity"), "hermitian(a), hermitian=True", secondary=True),
        calls(matrices(), "a, rtol=0.5", order=1),  # cuts off the least singular value
        calls(arrays(x=(3,), y=(2,)), "xp.outer(x, y), rtol=1e-6", order=1),  # the rank stays 1
    ),
    op(
        "linalg.solve",
        calls(matrices(*REGULAR, "others-zero", b=(3,))),
        calls(matrices("complex", "first-complex", b=SQUARE), secondary=True),
        *(
            calls(arrays(a=dominant(a), b=b), secondary=True)
            for a, b in ((CUBE, (2,)), ((2, 2), CUBE), (CUBE, (1, 2, 2)))
        ),
        calls(COMPLEX_SYSTEM, "a, b, left=False", on=TORCH),
    ),
    op(
        "linalg.lstsq",
        calls(arrays("identity", a=TALL, b=(3,)), "f(a, b)[0]"),
        calls(arrays("complex", a=WIDE, b=(2, 2)), "f(a, b)[0]", secondary=True),
        calls(arrays(a=TALL, b=TALL), "f(a, b, driver='gelsd')[:2]", on=TORCH),
        calls(matrices(b=SQUARE), "f(a, b, rcond=0.5, driver='gelsd')[0]", on=TORCH),
        calls(matrices(b=SQUARE), "f(a, b, rcond=0.5)[0]", on=JAX, order=1),
    ),
    op("linalg.tensorinv", calls(arrays(a=dominant((4, 4))), "a.reshape(4, 2, 2), ind=1", secondary=True)),
    op("linalg.tensorsolve", calls(arrays(a=dominant((4, 4)), b=VECTOR), "a.reshape(4, 2, 2), b", secondary=True)),
    op("linalg.matrix_power", calls(matrices("identity", "singular", "zero"), "a, 3", "a, 0"), stacked("a, -2")),
    op("linalg.cond", calls(matrices(*DISTINCT)), calls(matrices("identity"), "a, 'fro'", on=TORCH)),
    op(
        "linalg.cholesky",
        calls(matrices(*DEFINITE), "hermitian(a)"),
        calls(matrices(), "hermitian(a), upper=True"),
        stacked("hermitian(a)"),
    ),
    op(
        "linalg.qr",
        calls(matrices("pivoted"), unique=False),
        *oblong(),
        stacked(),
        calls(arrays(a=WIDE), "a, mode='complete'"),
    ),
    op(
        "linalg.eigh",
        calls(matrices(*DISTINCT, "repeated"), "f(hermitian(a))[0][-1]", "projector(f(hermitian(a))[1][:, -1])"),
        calls(matrices("complex"), "spectral(*f(hermitian(a)))"),
        calls(matrices("complex"), "f(a, UPLO='U')[0]", "f(a, 'L')[0]", on=AUTOGRAD),
        stacked("f(hermitian(a), UPLO='U')[0]"),
        calls(matrices("diagonal"), "f(hermitian(a))[1][0, 1] ** 2", secondary=True),
    ),
    op(
        "linalg.eigvalsh",
        calls(matrices(*DISTINCT), "hermitian(a)"),
        calls(matrices("repeated"), "f(hermitian(a))[-1]"),
        stacked("hermitian(a)"),
    ),
    op(
        "linalg.eig",
        calls(
            matrices(*DISTINCT, "triangular", "complex"),
            "spectral(*f(a))",
            "xp.abs(f(a + 0.1)[1]).sum()",
            secondary=True,
        ),
        calls(matrices(), "symmetric_sum(f(a)[0]) + 0j", on=AUTOGRAD),
        calls(matrices("complex"), "xp.abs(f(a)[1]) ** 2", secondary=True, unique=False),
    ),
    op("linalg.eigvals", calls(matrices(*DISTINCT, "triangular"), "symmetric_sum(f(a)) + 0j")),
    op(
        "linalg.svd",
        calls(matrices(*DISTINCT, "complex"), "rebuilt(*f(a, full_matrices=False))", secondary=True),
        calls(matrices(*DISTINCT, "repeated"), "projector(f(a, full_matrices=False)[0][:, 0])"),
        calls(matrices("complex"), "a, compute_uv=False", on=AUTOGRAD),
        calls(matrices(), "f(hermitian(a), False, hermitian=True)[1]", on=NUMPY_LIKE),
        *oblong("polar(*f(a, False))", "rebuilt(*f(a))"),
    ),
    op(
        "linalg.svdvals",
        calls(matrices(*DISTINCT)),
        calls(matrices("repeated", "rank-one"), "f(a)[0]"),
        *oblong(),
    ),
    op(
        "linalg.norm",
        calls(arrays("one-zeroed", "one", "near-zero", "spread", "complex", x=VECTOR)),
        calls(arrays("one-zeroed", x=VECTOR), "x, 2", "x, 4"),
        calls(arrays(x=VECTOR), *(f"x, ord={order}" for order in VECTOR_ORDERS), secondary=True),
        calls(arrays("complex", x=VECTOR), "x, 3", "x, 1", "x, 0", secondary=True),
        calls(arrays("one-zeroed", x=VECTOR), "x, 1.5", order=1),
        calls(
            arrays(x=SQUARE), "x, axis=-1", "x, axis=1, keepdims=True", "x, keepdims=True", "x, 3, 0", secondary=True
        ),
        calls(arrays("complex", x=SQUARE), *(f"x, {order}" for order in MATRIX_ORDERS), secondary=True),
        calls(arrays("identity", x=SQUARE), "x, ord='nuc'"),
        calls(
            arrays(x=CUBE),
            "x, axis=(0, -1)",
            "x, 'nuc', (-1, 0)",
            "x, 'nuc', (2, 0)",
            "x, 'fro', (1, 0), True",
            secondary=True,
        ),
    ),
    op(
        "linalg.vector_norm",
        calls(arrays("one-zeroed", x=CUBE), "x, axis=(0, -1), keepdims=True", "x, ord=3, axis=-1"),
        calls(arrays("one-zeroed", x=VECTOR), "x, ord=1.5", "x, ord=2.5", on=TORCH),
    ),
    op(
        "linalg.matrix_norm",
        calls(arrays("one-zeroed", x=CUBE)),
        calls(arrays(x=CUBE), "x, ord=-1, keepdims=True"),
    ),
    op(
        "linalg.expm",
        calls(arrays("zero", "identity", "singular", "triangular", a=SQUARE)),
        calls(arrays("complex", a=CUBE), "a", "1e20 * f(a)", on=TORCH),
        path="linalg.expm",
    ),
    op(
        "linalg.sqrtm",
        calls(matrices(*DEFINITE, "triangular", "complex")),
        stacked(),
        path="linalg.sqrtm",
        on=NUMPY_LIKE,
    ),
    op("linalg.polar", calls(matrices(*DEFINITE), "a, method='svd'"), path="linalg.polar", on=NUMPY_LIKE),
    op(
        "linalg.lu",
        calls(matrices("identity", "pivoted"), "f(a)[1:]"),
        *oblong("f(a)[1:]"),
        calls(just("singular", a=dominant((2, 2))), "f(a)[1:]", order=1),  # only the last pivot is 0
        path="linalg.lu",
    ),
    op(
        "linalg.lu_factor",
        calls(matrices("identity", "pivoted"), "f(a)[0]"),
        path="linalg.lu_factor",
    ),
    op(
        "linalg.lu_solve",
        calls(SYSTEM, "linalg.lu_factor(a), b, trans=1", on=JAX),
        calls(
            COMPLEX_SYSTEM,
            *(
                f"*xp.linalg.lu_factor(a), b, left={left}, adjoint={flag}"
                for left in (True, False)
                for flag in (True, False)
            ),
            on=TORCH,
        ),
        path="linalg.lu_solve",
    ),
    op(
        "linalg.solve_triangular",
        calls(SYSTEM, "a, b", "a, b, trans='T', lower=True", "a, b, unit_diagonal=True", on=NUMPY_LIKE),
        calls(matrices("complex", b=(3,)), "a, b, trans='C'", "a, b, 1, True", "a, b, trans='N'", on=AUTOGRAD),
        calls(COMPLEX_SYSTEM, "a, b, upper=True", "a, b, upper=False, left=False, unitriangular=True", on=TORCH),
        path="linalg.solve_triangular",
    ),
    op("linalg.cho_solve", calls(SYSTEM, "(a, True), b"), path="linalg.cho_solve", on=NUMPY_LIKE),
    op(
        "linalg.solve_sylvester",
        calls(matrices("identity", "complex", q=SQUARE), "a, a @ a, q"),
        calls(matrices("last-complex", q=SQUARE), "a, a.T, q"),
        path="linalg.solve_sylvester",
        on=NUMPY_LIKE,
    ),
    op(
        "linalg.solve_banded",
        calls(matrices(b=(3,)), "(1, 1), a, b", "(2, 0), a, b"),
        calls(matrices("complex", b=TALL), "(1, 1), a, b"),
        path="linalg.solve_banded",
        on=NUMPY_LIKE,
    ),
    op(
        "linalg.eigh_tridiagonal",
        calls(arrays(d=(3,), e=(2,)), "d, e, eigvals_only=True", order=1),
        path="linalg.eigh_tridiagonal",
        on=NUMPY_LIKE,
    ),
    op(
        "linalg.expm_frechet",
        calls(arrays("zero", a=(2, 2), e=(2, 2)), "f(a, e)[1]", order=1),
        path="linalg.expm_frechet",
        on=NUMPY_LIKE,
    ),
    native(
        "tridiagonal_solve",
        calls(matrices(b=TALL), "a[0] * array([0, 1, 1]), a[1] + 6, a[2] * array([1, 1, 0]), b"),
        jax="jax.lax.linalg.tridiagonal_solve",
    ),
    *(
        native(
            f"sparse.linalg.{name}",
            calls(matrices("others-zero", b=(3,)), "f(hermitian(a), b, tol=1e-14)[0]", order=1),
            jax=f"jax.scipy.sparse.linalg.{name}",
        )
        for name in ("cg", "bicgstab")
    ),
    op("linalg.toeplitz", calls(arrays("complex", x=(3,))), path="linalg.toeplitz", on=NUMPY_LIKE),
    in_torch("cholesky_inverse", calls(matrices(*DEFINITE, "complex"), "a.tril()", "a.triu(), upper=True")),
    in_torch("cholesky_solve", calls(COMPLEX_SYSTEM, "b, a.tril()", "b, a.triu(), upper=True")),
    in_torch("triangular_solve", calls(COMPLEX_SYSTEM, "f(b, a)[0]", "f(b, a, False, True, True)[0]")),
    in_torch("linalg.householder_product", calls(arrays("one", "zero", "complex", tau=(2,), a=TALL), "a, tau")),
    in_torch(
        "ormqr",
        calls(arrays("one", "complex", tau=(2,), a=TALL, b=SQUARE), "a, tau, b", "a, tau, b, False, True"),
        calls(arrays("one", tau=(2,), a=(2, 2), b=(2, 2)), "a, tau, b"),
    ),
    in_torch("linalg.vander", calls(arrays("one-zeroed", "zero", "complex", x=VECTOR))),
    in_torch("renorm", calls(arrays("one-zeroed", "zero", "complex", x=SQUARE), "x, 2, 0, 1.5", "x, 3, -1, 1.5")),
    in_torch("dist", calls(arrays("one-zeroed", x=VECTOR, y=VECTOR), "x, y", "x, y, 3", "x, y, np.inf")),
    in_torch(
        "cdist",
        calls(
            arrays("one-zeroed", x=WIDE, y=SQUARE),
            "x, y",
            "x, y, 1",
            "x, y, 3",
            "x, y, 0.5",
            "x, y, np.inf",
            "x, y, compute_mode='use_mm_for_euclid_dist'",
        ),
    ),
    in_torch("pdist", calls(arrays("one-zeroed", x=SQUARE), "x", "x, 1", "x, 1.5", "x, 3", "x, np.inf")),
)
