"""Densities and distribution functions: `scipy.stats` for jax and autograd, and `torch.distributions`."""

from gradconform.cases.ops.domains import MODERATE, UNIT, Domain, entrywise, key_points
from gradconform.cases.ops.operator import AUTOGRAD, JAX, NUMPY_LIKE, Calls, Operator, calls, native, op
from gradconform.cases.ops.points import SQUARE, VECTOR, arrays, dominant, fractions, positive

SCALE = Domain(0.01, 40.0)  # also a shape, a rate or a positive observation
CENTRAL = Domain(-6.0, 6.0)
LOCATED = key_points(x=CENTRAL, loc=CENTRAL, scale=Domain(0.5, 40.0))
SHAPED = key_points(x=SCALE, a=SCALE)
SHAPE_AND_RATE = key_points(a=SCALE, b=SCALE, x=SCALE)
LOGITS = key_points(x=MODERATE)
PROBABILITIES = key_points(x=UNIT)
LOCATED_LOG_PROB = calls(LOCATED, "f(loc, scale).log_prob(x)")


def distribution(name: str, *groups: Calls) -> Operator:
    """A method of a class in `torch.distributions`."""
    return native(name, *groups, torch=f"torch.distributions.{name.partition('.')[0]}")


def counted(arguments: str, observed: str) -> tuple[Calls, Calls]:
    """The log-probability of fixed counts, by either way of giving the parameter."""
    return (
        calls(LOGITS, f"f({arguments}logits=x).log_prob({observed})"),
        calls(PROBABILITIES, f"f({arguments}probs=x).log_prob({observed})"),
    )


OPERATORS = (
    op("stats.norm.pdf", calls(LOCATED), on=NUMPY_LIKE),
    op("stats.norm.logpdf", calls(LOCATED), calls(arrays(x=VECTOR, y=()), "x, y, scale=2.0"), on=NUMPY_LIKE),
    op("stats.norm.cdf", calls(LOCATED), on=NUMPY_LIKE),
    op("stats.norm.sf", calls(LOCATED), on=AUTOGRAD),
    op("stats.norm.logcdf", calls(entrywise(x=Domain(-800.0, 40.0)), exact="log(ncdf(x))"), on=NUMPY_LIKE),
    op("stats.norm.logsf", calls(LOCATED), on=AUTOGRAD),
    op(
        "stats.t.logpdf",
        calls(key_points(x=MODERATE, df=SCALE)),
        calls(LOCATED, "x, 3.5, loc, scale", on=AUTOGRAD),
        on=NUMPY_LIKE,
    ),
    op("stats.t.pdf", calls(LOCATED, "x, 3.5, loc, scale"), on=AUTOGRAD),
    op("stats.t.cdf", calls(key_points(x=CENTRAL, loc=CENTRAL), "x, 3.5, loc", "x, 3.5, loc, 2.0"), on=AUTOGRAD),
    op("stats.t.logcdf", calls(key_points(x=CENTRAL, loc=CENTRAL), "x, 3.5, loc, 2.0"), on=AUTOGRAD),
    op("stats.gamma.logpdf", calls(SHAPED), on=NUMPY_LIKE),
    op("stats.gamma.pdf", calls(SHAPED), on=AUTOGRAD),
    op("stats.gamma.cdf", calls(key_points(x=SCALE), "x, 2.5"), on=NUMPY_LIKE),
    op("stats.chi2.logpdf", calls(key_points(x=SCALE), "x, 3", "x, 2"), on=NUMPY_LIKE),
    op("stats.chi2.cdf", calls(key_points(x=SCALE), "x, 3"), on=AUTOGRAD),
    op("stats.beta.logpdf", calls(key_points(x=UNIT, a=SCALE, b=SCALE)), on=NUMPY_LIKE),
    op("stats.beta.pdf", calls(key_points(x=UNIT, a=SCALE, b=SCALE)), on=AUTOGRAD),
    op("stats.poisson.logpmf", calls(key_points(x=SCALE), "COUNTS, x"), on=NUMPY_LIKE),
    op("stats.poisson.cdf", calls(key_points(x=SCALE), "COUNTS, x"), on=NUMPY_LIKE),
    op("stats.logistic.logpdf", calls(entrywise(x=Domain(-2e3, 2e3))), on=JAX),
    op("stats.laplace.cdf", calls(LOGITS), on=JAX),
    op("stats.cauchy.cdf", calls(LOGITS), on=JAX),
    op("stats.expon.logcdf", calls(key_points(x=SCALE)), on=JAX),
    op("stats.gumbel_r.logpdf", calls(key_points(x=CENTRAL)), on=JAX),
    op("stats.gennorm.logpdf", calls(key_points(x=CENTRAL), "x, 2.0"), on=JAX),
    op("stats.vonmises.logpdf", calls(key_points(x=Domain(-3.1, 3.1), kappa=SCALE)), on=JAX),
    op(
        "stats.truncnorm.logpdf", calls(arrays("zero", x=fractions(VECTOR), b=positive(VECTOR) + 1), "x, -b, b"), on=JAX
    ),
    op("stats.bernoulli.logpmf", calls(PROBABILITIES, "BITS, x"), on=JAX),
    op("stats.binom.logpmf", calls(PROBABILITIES, "COUNTS, 3, x"), on=JAX),
    op("stats.nbinom.logpmf", calls(key_points(n=SCALE, p=UNIT), "COUNTS, n, p"), on=JAX),
    op("stats.dirichlet.logpdf", calls(arrays("one", a=positive((3,))), "WEIGHTS / 3.75, a"), on=NUMPY_LIKE),
    op(
        "stats.multivariate_normal.logpdf",
        calls(arrays("identity", c=dominant(), x=(3,), m=(3,)), "x, m, hermitian(c)"),
        calls(arrays(c=dominant(), x=SQUARE, m=(3,)), "x, m, hermitian(c)", on=AUTOGRAD),
        on=NUMPY_LIKE,
    ),
    distribution("Normal.log_prob", LOCATED_LOG_PROB),
    distribution("Cauchy.log_prob", LOCATED_LOG_PROB),
    distribution("Gumbel.log_prob", LOCATED_LOG_PROB),
    distribution("Normal.cdf", calls(LOCATED, "f(loc, scale).cdf(x)")),
    distribution("Laplace.cdf", calls(LOCATED, "f(loc, scale).cdf(x)")),
    distribution("Laplace.icdf", calls(PROBABILITIES, "f(array(0.0), array(2.0)).icdf(x)")),
    distribution("VonMises.log_prob", calls(key_points(x=CENTRAL, k=SCALE), "f(array(0.0), k).log_prob(x)")),
    distribution("Gamma.log_prob", calls(SHAPE_AND_RATE, "f(a, b).log_prob(x)")),
    distribution("Weibull.log_prob", calls(key_points(x=SCALE, k=Domain(0.1, 5.0)), "f(array(2.0), k).log_prob(x)")),
    distribution(
        "Beta.log_prob", calls(arrays("one", a=positive(VECTOR), x=fractions(VECTOR)), "f(a, array(2.0)).log_prob(x)")
    ),
    distribution("Dirichlet.entropy", calls(arrays("one", a=positive(VECTOR)), "f(a).entropy()")),
    distribution("Poisson.log_prob", calls(key_points(x=SCALE), "f(x).log_prob(COUNTS)")),
    distribution("Bernoulli.log_prob", *counted("", "BITS")),
    distribution("Binomial.log_prob", *counted("4, ", "COUNTS")),
    distribution("NegativeBinomial.log_prob", *counted("4, ", "COUNTS")),
    distribution("Geometric.log_prob", *counted("", "COUNTS")),
    distribution("Multinomial.log_prob", *counted("6, ", "COUNTS")),
    distribution("ContinuousBernoulli.log_prob", calls(key_points(x=CENTRAL), "f(logits=x).log_prob(array(0.3))")),
    distribution("RelaxedBernoulli.log_prob", calls(LOGITS, "f(array(0.5), logits=x).log_prob(array(0.3))")),
    distribution("Bernoulli.entropy", calls(LOGITS, "f(logits=x).entropy()")),
    distribution("Categorical.entropy", calls(LOGITS, "f(logits=x).entropy()")),
    distribution(
        "MultivariateNormal.log_prob",
        calls(
            arrays("identity", c=dominant(), x=(3,)),
            "f(WEIGHTS, hermitian(c)).log_prob(x)",
            "f(WEIGHTS, precision_matrix=hermitian(c)).log_prob(x)",
        ),
    ),
)
