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
    tail,
)
from gradconform.cases.ops.elementwise import real
from gradconform.cases.ops.operator import AUTOGRAD, EAGER, JAX, NUMPY_LIKE, TORCH, calls, op
from gradconform.cases.ops.points import VECTOR, arrays, positive

# The gamma function has poles at 0, -1, -2 and so on. These are the ones that the general points would meet.
BETWEEN_POLES = Domain(-6.0, 160.0, without=(0.0, -1.0, -2.0))
SHAPE = Domain(0.01, 40.0)  # a shape parameter
BESSEL = Domain(-700.0, 700.0)
TORCH_BESSELS = {"k0": "modified_bessel_k0", "k1": "modified_bessel_k1", "k0e": "scaled_modified_bessel_k0"}

OPERATORS = (
    real("special.erf", REAL, "erf(x)"),
    real("special.erfc", EXPONENT, "erfc(x)"),
    real("special.erfcx", Domain(-26.0, 1e4), "exp(x**2) * erfc(x)"),
    real("special.erfinv", SIGNED_UNIT, "erfinv(x)"),
    real("special.erfcinv", Domain(0.0, 2.0), "erfinv(1 - x)", on=AUTOGRAD),
    real("special.dawsn", MODERATE, "sqrt(pi) / 2 * exp(-x**2) * erfi(x)", on=JAX),
    real("special.ndtr", EXPONENT, "ncdf(x)", on=TORCH + JAX),
    real("special.log_ndtr", REAL, "log(ncdf(x))", on=TORCH + JAX),
    real("special.ndtri", UNIT, "sqrt(2) * erfinv(2 * x - 1)", on=TORCH + JAX),
    real("special.expit", REAL, "sigmoid(x)", calls(tail(40.0), exact="sigmoid(x)")),
    real(
        "special.logit",
        UNIT,
        "log(x / (1 - x))",
        calls(arrays("zero", "one", x=positive(VECTOR)), "x, eps=0.1", "x, eps=0.6", on=TORCH),
    ),
    real("special.entr", POSITIVE, "-x * log(x)", on=TORCH + JAX),
    real("special.gamma", BETWEEN_POLES, "gamma(x)", on=NUMPY_LIKE),
    real("special.rgamma", Domain(-6.0, 40.0), "rgamma(x)", on=AUTOGRAD),
    real("special.gammaln", BETWEEN_POLES, "log(abs(gamma(x)))"),
    real("special.digamma", BETWEEN_POLES, "digamma(x)"),
    real("special.factorial", MODERATE_POSITIVE, "factorial(x)", on=JAX),
    real("special.i0e", REAL, "besseli(0, x) * exp(-abs(x))", on=TORCH + JAX),
    real("special.i1", BESSEL, "besseli(1, x)"),
    real("special.i1e", REAL, "besseli(1, x) * exp(-abs(x))", on=TORCH + JAX),
    real("special.j0", MODERATE, "besselj(0, x)", on=AUTOGRAD),
    real("special.j1", MODERATE, "besselj(1, x)", on=AUTOGRAD),
    real("special.y0", MODERATE_POSITIVE, "bessely(0, x)", on=AUTOGRAD),
    real("special.y1", MODERATE_POSITIVE, "bessely(1, x)", on=AUTOGRAD),
    op("special.spence", calls(key_points(x=POSITIVE), exact="polylog(2, 1 - x)"), on=JAX),
    *(
        op(f"special.{name}", calls(arrays(x=positive(VECTOR))), torch=f"special.{path}", on=TORCH)
        for name, path in TORCH_BESSELS.items()
    ),
    op("special.i0", calls(entrywise(x=BESSEL), exact="besseli(0, x)")),
    op("special.sici", calls(key_points(x=MODERATE), "f(x)[0]", exact="si(x)"), on=JAX),
    op("special.fresnel", calls(key_points(x=MODERATE)), on=JAX),
    op("special.jn", calls(entrywise(x=MODERATE), "0, x", "1, x", "2, x"), on=AUTOGRAD),
    op("special.yn", calls(entrywise(x=MODERATE_POSITIVE), "2, x"), on=AUTOGRAD),
    op("special.iv", calls(entrywise(x=MODERATE), "0, x", "2, x"), on=AUTOGRAD),
    op("special.ive", calls(entrywise(x=MODERATE), "1, x", "2, x"), on=AUTOGRAD),
    op(
        "special.polygamma",
        calls(key_points(x=MODERATE_POSITIVE), "1, x", exact="psi(1, x)"),
        calls(arrays("one", x=VECTOR), "0, x", "2, x", on=EAGER),
    ),
    op("special.multigammaln", calls(key_points(x=Domain(1.0, 200.0)), "x, 3")),
    op(
        "special.zeta",
        calls(key_points(x=MODERATE_POSITIVE), "2.5, x"),
        calls(arrays(x=positive(VECTOR) + 1), "x, 1.5"),
        on=TORCH + JAX,
    ),
    op("special.beta", calls(key_points(a=SHAPE, b=SHAPE), exact="beta(a, b)"), on=NUMPY_LIKE),
    op("special.betaln", calls(entrywise(a=SHAPE, b=SHAPE), exact="log(beta(a, b))"), on=NUMPY_LIKE),
    op("special.betainc", calls(key_points(x=UNIT), "2.0, 3.5, x", "1.0, 1.0, x"), on=NUMPY_LIKE),
    op("special.gammainc", calls(key_points(x=MODERATE_POSITIVE), "array(2.5), x", "array(1.0), x")),
    op(
        "special.gammaincc",
        calls(key_points(x=MODERATE_POSITIVE), "array(2.5), x"),
        calls(arrays(a=positive(VECTOR), x=positive(VECTOR, 9)), on=JAX),
    ),
    op("special.poch", calls(key_points(x=SHAPE, m=Domain(-0.01, 10.0)), exact="rf(x, m)"), on=JAX),
    op("special.xlogy", calls(entrywise(x=REAL, y=POSITIVE), exact="x * log(y)"), on=TORCH + JAX),
    op("special.xlog1py", calls(entrywise(x=REAL, y=Domain(-1.0)), exact="x * log1p(y)"), on=TORCH + JAX),
    op("special.rel_entr", calls(key_points(x=POSITIVE, y=POSITIVE), exact="x * log(x / y)"), on=JAX),
    op("special.kl_div", calls(key_points(x=POSITIVE, y=POSITIVE), exact="x * log(x / y) - x + y"), on=JAX),
    op("special.boxcox", calls(key_points(x=MODERATE_POSITIVE, p=Domain(-4.0, 4.0))), on=JAX),
    op("special.boxcox1p", calls(key_points(x=Domain(-1.0, 40.0), p=Domain(-4.0, 4.0))), on=JAX),
    op("special.hyp1f1", calls(key_points(a=Domain(-4.0, 4.0), b=Domain(0.5, 5.0), x=Domain(-4.0, 9.0))), on=JAX),
)
