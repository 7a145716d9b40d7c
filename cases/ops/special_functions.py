"""The functions of `scipy.special`."""

from gradconform.cases.ops.domains import (
    EXPONENT,
    MODERATE,
    MODERATE_POSITIVE,
    POSITIVE,
    REAL,
    SIGNED_UNIT,
    UNIT,
    Domain,
    entrywise,
    key_points,
    only,
    tail,
)
from gradconform.cases.ops.elementwise import real
from gradconform.cases.ops.operator import (
    AUTOGRAD,
    JAX,
    NUMPY_LIKE,
    TORCH,
    Calls,
    Dialects,
    calls,
    native,
    op,
)
from gradconform.cases.ops.points import VECTOR, arrays, fractions, just, large_shape, ordinary, positive

# The gamma function has poles at 0, -1, -2 and so on. These are the ones that the general points would meet.
BETWEEN_POLES = Domain(-40.0, 160.0, without=(0.0, -1.0, -2.0, -8.0, -20.0))
SHAPE = Domain(0.01, 40.0)  # a shape parameter
BESSEL = Domain(-700.0, 700.0)
LARGE_SHAPE = large_shape(200.5)
ORDERS = (  # of a Bessel function: several for one point, a real one that moves, and a whole one at complex points
    calls(arrays(x=positive((1,))), "ORDER, x"),
    calls(arrays(v=positive(VECTOR, 9), x=positive(VECTOR))),
    calls(just("complex", x=VECTOR), "1, x"),
)
NEGATIVE_SHAPE = {"negative": {"a": Domain(high=0.0).ordinary(0), "b": positive(VECTOR)}}
OPPOSITE_SHAPES = {"opposite": {"a": -fractions(VECTOR), "b": fractions(VECTOR)}}  # beta passes smoothly through 0
NO_WEIGHT = calls(only(entrywise(y=REAL), "ordinary", "zero", "one"), "array(0.0), y")  # 0 * log(y) is 0 for any y
TORCH_BESSELS = {
    "k0": "modified_bessel_k0",
    "k1": "modified_bessel_k1",
    "k0e": "scaled_modified_bessel_k0",
    "k1e": "scaled_modified_bessel_k1",
}
TORCH_POLYNOMIALS = {
    "chebyt": "chebyshev_polynomial_t",
    "chebyu": "chebyshev_polynomial_u",
    "hermite": "hermite_polynomial_h",
    "laguerre": "laguerre_polynomial_l",
    "legendre": "legendre_polynomial_p",
}


def in_the_plane(on: Dialects) -> Calls:
    """For a function that only some frameworks extend to complex values."""
    return calls(only(entrywise(x=REAL, complex_too=True), "complex"), on=on, order=1)


COMPLEX_WEIGHT = calls(just("complex", x=VECTOR, y=positive(VECTOR)), on=("tensorflow",))

OPERATORS = (
    real("special.erf", REAL, "erf(x)", in_the_plane(AUTOGRAD)),
    real("special.erfc", EXPONENT, "erfc(x)", in_the_plane(AUTOGRAD)),
    real("special.erfcx", Domain(-26.0, 1e4), "exp(x**2) * erfc(x)", calls(tail(1e8), exact="exp(x**2) * erfc(x)")),
    real("special.erfinv", SIGNED_UNIT, "erfinv(x)"),
    real("special.erfcinv", Domain(0.0, 2.0), "erfinv(1 - x)", on=NUMPY_LIKE),
    real("special.dawsn", MODERATE, "sqrt(pi) / 2 * exp(-x**2) * erfi(x)", on=NUMPY_LIKE),
    real("special.ndtr", EXPONENT, "ncdf(x)"),
    real("special.log_ndtr", REAL, "log(ncdf(x))"),
    real("special.ndtri", UNIT, "sqrt(2) * erfinv(2 * x - 1)"),
    real("special.expit", REAL, "sigmoid(x)", calls(tail(40.0), exact="sigmoid(x)")),
    real(
        "special.logit",
        UNIT,
        "log(x / (1 - x))",
        calls(arrays("zero", "one", x=positive(VECTOR)), "x, eps=0.1", "x, eps=0.6", on=TORCH),
    ),
    real("special.entr", POSITIVE, "-x * log(x)"),
    real("special.gamma", BETWEEN_POLES, "gamma(x)", in_the_plane(NUMPY_LIKE), on=NUMPY_LIKE),
    real("special.rgamma", Domain(-6.0, 40.0), "rgamma(x)", on=NUMPY_LIKE),
    real("special.gammaln", BETWEEN_POLES, "log(abs(gamma(x)))"),
    real("special.digamma", BETWEEN_POLES, "digamma(x)"),
    real("special.factorial", MODERATE_POSITIVE, "factorial(x)", on=NUMPY_LIKE),
    real("special.i0e", REAL, "besseli(0, x) * exp(-abs(x))"),
    real("special.i1", BESSEL, "besseli(1, x)"),
    real("special.i1e", REAL, "besseli(1, x) * exp(-abs(x))"),
    real("special.j0", MODERATE, "besselj(0, x)"),
    real("special.j1", MODERATE, "besselj(1, x)"),
    real("special.y0", MODERATE_POSITIVE, "bessely(0, x)"),
    real("special.y1", MODERATE_POSITIVE, "bessely(1, x)"),
    *(
        op(
            f"special.eval_{name}",
            calls(arrays(x=VECTOR), "3, x"),
            torch=f"(lambda n, x: special.{path}(x, n))",
            on=TORCH,
        )
        for name, path in TORCH_POLYNOMIALS.items()
    ),
    op("special.spence", calls(key_points(x=POSITIVE), exact="polylog(2, 1 - x)"), on=NUMPY_LIKE),
    *(
        op(f"special.{name}", calls(arrays(x=positive(VECTOR))), torch=f"special.{path}", on=TORCH)
        for name, path in TORCH_BESSELS.items()
    ),
    op("special.i0", calls(entrywise(x=BESSEL), exact="besseli(0, x)")),
    op("special.sici", calls(key_points(x=MODERATE), "f(x)[0]", exact="si(x)"), on=NUMPY_LIKE),
    op("special.fresnel", calls(key_points(x=MODERATE)), on=NUMPY_LIKE),
    op("special.jn", calls(entrywise(x=MODERATE), "0, x", "1, x", "2, x"), *ORDERS, on=NUMPY_LIKE),
    op("special.yn", calls(entrywise(x=MODERATE_POSITIVE), "2, x"), ORDERS[0], on=NUMPY_LIKE),
    op("special.iv", calls(entrywise(x=MODERATE), "0, x", "2, x"), *ORDERS, on=NUMPY_LIKE),
    op("special.ive", calls(entrywise(x=MODERATE), "1, x", "2, x"), *ORDERS, on=NUMPY_LIKE),
    op(
        "special.polygamma",
        calls(key_points(x=MODERATE_POSITIVE), "1, x", exact="psi(1, x)"),
        calls(arrays("one", x=VECTOR), "0, x", "2, x", secondary=True),
        calls(only(entrywise(x=BETWEEN_POLES), "large-negative"), "1, x", exact="psi(1, x)"),
    ),
    op("special.multigammaln", calls(key_points(x=Domain(1.0, 200.0)), "x, 3")),
    op(
        "special.zeta",
        calls(key_points(x=MODERATE_POSITIVE), "2.5, x"),
        calls(arrays(x=positive(VECTOR) + 1), "x, 1.5"),
    ),
    op(
        "special.beta",
        calls(key_points(a=SHAPE, b=SHAPE), exact="beta(a, b)"),
        calls(NEGATIVE_SHAPE | OPPOSITE_SHAPES, order=1),
        on=NUMPY_LIKE,
    ),
    op(
        "special.betaln",
        calls(entrywise(a=SHAPE, b=SHAPE), exact="log(beta(a, b))"),
        calls(NEGATIVE_SHAPE, order=1),
        on=NUMPY_LIKE,
    ),
    op(
        "special.betainc",
        calls(key_points(x=UNIT), "2.0, 3.5, x", "1.0, 1.0, x"),
        calls({"central": {"x": 0.5 + ordinary(VECTOR) / 100}}, "600.0, 600.0, x", order=1),
        on=NUMPY_LIKE,
    ),
    op(
        "special.gammainc",
        calls(key_points(x=MODERATE_POSITIVE), "array(2.5), x", "array(1.0), x"),
        calls(LARGE_SHAPE, "array(200.0), x", order=1),
    ),
    op(
        "special.gammaincc",
        calls(key_points(x=MODERATE_POSITIVE), "array(2.5), x"),
        calls(arrays(a=positive(VECTOR), x=positive(VECTOR, 9)), on=JAX),
        calls(LARGE_SHAPE, "array(200.0), x", order=1),
    ),
    op(
        "special.poch",
        calls(key_points(x=SHAPE, m=Domain(-0.01, 10.0)), exact="rf(x, m)"),
        calls(key_points(x=Domain(-4.0, 4.0)) | LARGE_SHAPE, "x, 3.0", exact="rf(x, 3)", order=1),
        on=NUMPY_LIKE,
    ),
    op("special.xlogy", calls(entrywise(x=REAL, y=POSITIVE), exact="x * log(y)"), NO_WEIGHT, COMPLEX_WEIGHT),
    op("special.xlog1py", calls(entrywise(x=REAL, y=Domain(-1.0)), exact="x * log1p(y)"), NO_WEIGHT, COMPLEX_WEIGHT),
    op("special.rel_entr", calls(key_points(x=POSITIVE, y=POSITIVE), exact="x * log(x / y)"), on=NUMPY_LIKE),
    op("special.kl_div", calls(key_points(x=POSITIVE, y=POSITIVE), exact="x * log(x / y) - x + y"), on=NUMPY_LIKE),
    op("special.boxcox", calls(key_points(x=MODERATE_POSITIVE, p=Domain(-4.0, 4.0))), on=NUMPY_LIKE),
    op("special.boxcox1p", calls(key_points(x=Domain(-1.0, 40.0), p=Domain(-4.0, 4.0))), on=NUMPY_LIKE),
    op(
        "special.hyp1f1", calls(key_points(a=Domain(-4.0, 4.0), b=Domain(0.5, 5.0), x=Domain(-4.0, 9.0))), on=NUMPY_LIKE
    ),
    op(
        "special.hyp2f1",
        calls(key_points(a=Domain(-3.0, 3.0), x=Domain(-0.8, 0.8), c=Domain(0.5, 5.0)), "a, 1.5, c, x", order=1),
        on=NUMPY_LIKE,
    ),
    op("special.exp1", calls(key_points(x=MODERATE_POSITIVE), exact="e1(x)", order=1), on=NUMPY_LIKE),
    op("special.expi", calls(key_points(x=Domain(-40.0, 40.0, without=(0.0,))), exact="ei(x)", order=1), on=NUMPY_LIKE),
    op("special.expn", calls(key_points(x=MODERATE_POSITIVE), "2, x", exact="expint(2, x)", order=1), on=NUMPY_LIKE),
    op("special.owens_t", calls(key_points(x=Domain(-4.0, 4.0), a=Domain(-4.0, 4.0)), order=1), on=NUMPY_LIKE),
    op("special.wofz", calls(key_points(x=Domain(-5.0, 5.0)), order=1), in_the_plane(JAX), on=NUMPY_LIKE),
    op("special.loggamma", calls(key_points(x=MODERATE_POSITIVE), order=1), in_the_plane(JAX), on=NUMPY_LIKE),
    op(
        "special.sph_harm_y",
        calls(arrays("zero", x=positive((1,)), y=(1,)), "array([2]), array([0]), x, y, n_max=2", order=1),
        on=NUMPY_LIKE,
    ),
    native(
        "special.bessel_jn",
        calls(entrywise(x=MODERATE), "x, v=2", order=1),
        jax="special.bessel_jn",
    ),
)
