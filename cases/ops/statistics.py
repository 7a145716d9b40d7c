"""Densities and distribution functions of `scipy.stats`, which jax and autograd have."""

from collections.abc import Iterator

from gradconform.cases.ops.domains import MODERATE, REAL, UNIT, Domain, entrywise, key_points, only
from gradconform.cases.ops.operator import AUTOGRAD, NUMPY_LIKE, Calls, Operator, calls, op
from gradconform.cases.ops.points import (
    CUBE,
    SQUARE,
    VECTOR,
    Points,
    arrays,
    dominant,
    fractions,
    large_shape,
    positive,
)

SCALE = Domain(0.01, 40.0)  # also a shape, a rate or a positive observation
CENTRAL = Domain(-6.0, 6.0)
LOCATED = key_points(x=CENTRAL, loc=CENTRAL, scale=Domain(0.5, 40.0))
OBSERVED = key_points(x=SCALE)
SHAPED = key_points(x=SCALE, a=SCALE)
PARETO = key_points(x=Domain(1.0, 40.0), b=SCALE)
TWO_SHAPES = key_points(x=UNIT, a=SCALE, b=SCALE)
TRUNCATED = arrays("zero", x=fractions(VECTOR), b=positive(VECTOR) + 1)
LOGITS = key_points(x=MODERATE)
PROBABILITIES = key_points(x=UNIT)
ANYWHERE = key_points(x=REAL)
LARGE_SHAPE = large_shape(400.5)
FAR = calls(only(ANYWHERE, "far-apart"), order=1)


def outside(points: Points, low: float = 0.0, high: float | None = None) -> Points:
    """`x` beyond the ends of the support, where the function is constant and its formula may be NaN."""
    beyond = low - positive(VECTOR)
    if high is not None:
        beyond[::2] = high + positive(VECTOR)[::2]
    return {"outside": points["ordinary"] | {"x": beyond}}


def beyond(points: Points, *forms: str, high: float | None = None) -> Calls:
    """The calls outside a support that starts at 0."""
    return calls(outside(points, high=high), *forms, order=1)


def family(
    name: str,
    methods: str,
    points: Points,
    *forms: str,
) -> Iterator[Operator]:
    """More functions of one distribution, to first order. They are made of operators that are checked to second."""
    return (op(f"stats.{name}.{method}", calls(points, *forms, order=1), on=NUMPY_LIKE) for method in methods.split())


def infinite(form: str) -> Calls:
    """A call with an infinite bound or count, which stands for its limit."""
    return calls(arrays(x=positive(VECTOR)), form, order=1)


OPERATORS = (
    op("stats.norm.pdf", calls(LOCATED), on=NUMPY_LIKE),
    op("stats.norm.logpdf", calls(LOCATED), calls(arrays(x=VECTOR, y=()), "x, y, scale=2.0"), on=NUMPY_LIKE),
    op("stats.norm.cdf", calls(LOCATED), infinite("np.inf, 0.0, x"), on=NUMPY_LIKE),
    op("stats.norm.sf", calls(LOCATED, on=AUTOGRAD), infinite("np.inf, 0.0, x"), on=NUMPY_LIKE),
    op("stats.norm.logcdf", calls(entrywise(x=Domain(-800.0, 40.0)), exact="log(ncdf(x))"), on=NUMPY_LIKE),
    op("stats.norm.logsf", calls(LOCATED), on=NUMPY_LIKE),
    op(
        "stats.t.logpdf",
        calls(key_points(x=MODERATE, df=SCALE)),
        calls(LOCATED, "x, 3.5, loc, scale", on=AUTOGRAD),
        calls(arrays(x=VECTOR), "x, np.inf", order=1),
        on=NUMPY_LIKE,
    ),
    op("stats.t.pdf", calls(LOCATED, "x, 3.5, loc, scale"), on=NUMPY_LIKE),
    op("stats.t.cdf", calls(key_points(x=CENTRAL, loc=CENTRAL), "x, 3.5, loc", "x, 3.5, loc, 2.0"), on=NUMPY_LIKE),
    op("stats.t.logcdf", calls(key_points(x=CENTRAL, loc=CENTRAL), "x, 3.5, loc, 2.0"), on=NUMPY_LIKE),
    op("stats.gamma.logpdf", calls(SHAPED), on=NUMPY_LIKE),
    op("stats.gamma.pdf", calls(SHAPED, on=AUTOGRAD), beyond(SHAPED), on=NUMPY_LIKE),
    op(
        "stats.gamma.cdf",
        calls(OBSERVED, "x, 2.5"),
        beyond(OBSERVED, "x, 2.5", "x, 0.5"),
        calls(LARGE_SHAPE, "x, 400.0", order=1),
        on=NUMPY_LIKE,
    ),
    op("stats.chi2.logpdf", calls(OBSERVED, "x, 3", "x, 2"), calls(OBSERVED, "x, 2.5", order=1), on=NUMPY_LIKE),
    op(
        "stats.chi2.cdf",
        calls(OBSERVED, "x, 3", on=AUTOGRAD),
        calls(OBSERVED | outside(OBSERVED), "x, 2.5", "x, 1", order=1),
        calls(LARGE_SHAPE, "x, 400", order=1),
        on=NUMPY_LIKE,
    ),
    op("stats.beta.logpdf", calls(TWO_SHAPES), on=NUMPY_LIKE),
    op("stats.beta.pdf", calls(TWO_SHAPES, on=AUTOGRAD), beyond(TWO_SHAPES, high=1.0), on=NUMPY_LIKE),
    op("stats.poisson.logpmf", calls(OBSERVED, "COUNTS, x"), on=NUMPY_LIKE),
    op("stats.poisson.cdf", calls(OBSERVED, "COUNTS, x"), on=NUMPY_LIKE),
    op("stats.logistic.logpdf", calls(entrywise(x=Domain(-2e3, 2e3))), on=NUMPY_LIKE),
    op("stats.laplace.cdf", calls(LOGITS), FAR, on=NUMPY_LIKE),
    op("stats.cauchy.cdf", calls(LOGITS), on=NUMPY_LIKE),
    op("stats.expon.logcdf", calls(OBSERVED), on=NUMPY_LIKE),
    op("stats.gumbel_r.logpdf", calls(key_points(x=CENTRAL)), on=NUMPY_LIKE),
    op("stats.gennorm.logpdf", calls(key_points(x=CENTRAL), "x, 2.0"), on=NUMPY_LIKE),
    op("stats.vonmises.logpdf", calls(key_points(x=Domain(-3.1, 3.1), kappa=SCALE)), on=NUMPY_LIKE),
    op(
        "stats.truncnorm.logpdf",
        calls(TRUNCATED, "x, -b, b"),
        calls({"far-interval": TRUNCATED["ordinary"]}, "x + 9, 10 - b, 9 + b", order=1),
        on=NUMPY_LIKE,
    ),
    op("stats.bernoulli.logpmf", calls(PROBABILITIES, "BITS, x"), on=NUMPY_LIKE),
    op("stats.binom.logpmf", calls(PROBABILITIES, "COUNTS, 3, x"), on=NUMPY_LIKE),
    op("stats.nbinom.logpmf", calls(key_points(n=SCALE, p=UNIT), "COUNTS, n, p"), on=NUMPY_LIKE),
    op(
        "stats.dirichlet.logpdf",
        calls(arrays("one", a=positive((3,))), "WEIGHTS / 3.75, a"),
        calls(arrays(a=positive((2,))), "array([[0.2, 0.6], [0.8, 0.4]]), a", on=AUTOGRAD),
        on=NUMPY_LIKE,
    ),
    op(
        "stats.multivariate_normal.logpdf",
        calls(arrays("identity", c=dominant(), x=(3,), m=(3,)), "x, m, hermitian(c)"),
        calls(arrays(c=dominant(), x=SQUARE, m=(3,)), "x, m, hermitian(c)", on=AUTOGRAD),
        calls(arrays(c=dominant((2, 2)), x=CUBE, m=(2,)), "x, m, hermitian(c)", on=AUTOGRAD),
        on=NUMPY_LIKE,
    ),
    op(
        "stats.multivariate_normal.entropy",
        calls(arrays("identity", c=dominant()), "WEIGHTS, hermitian(c)"),
        on=NUMPY_LIKE,
    ),
    op(
        "stats.multinomial.logpmf",
        calls(
            arrays(x=fractions(())),
            "array([[1, 2], [2, 1]]), 3, xp.stack([x, 1 - x])",
            "array([1, 2]), 3, xp.stack([x, 1 - x])",
            order=1,
        ),
        on=NUMPY_LIKE,
    ),
    *family("norm", "ppf isf", PROBABILITIES),
    *family("gamma", "sf logsf", SHAPED | outside(SHAPED)),
    op("stats.chi2.pdf", calls(OBSERVED, "x, 2.5", order=1), beyond(SHAPED), on=NUMPY_LIKE),
    *family("chi2", "sf", OBSERVED | outside(OBSERVED), "x, 1"),
    *family("beta", "cdf", PROBABILITIES | outside(PROBABILITIES, high=1.0), "x, 2.5, 3.0", "x, 2.0, 1.0"),
    *family("expon", "pdf cdf sf", OBSERVED | outside(OBSERVED)),
    *family("pareto", "pdf cdf sf", PARETO | outside(PARETO, low=1.0)),
    *family("cauchy", "logpdf logcdf", ANYWHERE),
    *family("cauchy", "ppf", PROBABILITIES),
    *family("logistic", "pdf cdf", ANYWHERE),
    *family("gumbel_r", "pdf cdf sf logsf", ANYWHERE),
    *family("gumbel_l", "pdf cdf sf logcdf", ANYWHERE),
    *family("gennorm", "pdf cdf", key_points(x=CENTRAL), "x, 2.0"),
    *family("truncnorm", "pdf cdf sf", TRUNCATED | outside(TRUNCATED, low=-3.0, high=3.0), "x, -b, b"),
    *family("wrapcauchy", "logpdf", key_points(x=Domain(0.0, 6.0), c=UNIT)),
    *family("poisson", "pmf", OBSERVED, "COUNTS, x", "COUNTS - 1, x"),
    *family("poisson", "entropy", OBSERVED),
    *family("geom", "logpmf", PROBABILITIES, "COUNTS + 1, x"),
    *family("binom", "pmf", PROBABILITIES, "COUNTS, 2, x"),
    *family("betabinom", "logpmf", key_points(a=SCALE, b=SCALE), "COUNTS, 3, a, b"),
)
