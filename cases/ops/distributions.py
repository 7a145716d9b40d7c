"""The classes of `torch.distributions`."""

import numpy as np

from gradconform.cases.ops.domains import REAL, UNIT, Domain, key_points, only
from gradconform.cases.ops.operator import Calls, Operator, calls, native
from gradconform.cases.ops.points import VECTOR, arrays, dominant, fractions, positive
from gradconform.cases.ops.statistics import CENTRAL, LOCATED, LOGITS, PROBABILITIES, SCALE

SHAPE_AND_RATE = key_points(a=SCALE, b=SCALE, x=SCALE)
EVEN_ODDS = {"even-odds": {"x": np.full(VECTOR, 0.5)}}
FAR = only(key_points(x=REAL), "far-apart")
SHAPE_AROUND_ZERO = key_points(x=Domain(-2.0, 2.0))
LOCATED_LOG_PROB = calls(LOCATED, "f(loc, scale).log_prob(x)")


def distribution(name: str, *groups: Calls) -> Operator:
    """A method of a class in `torch.distributions`."""
    return native(name, *groups, torch=f"torch.distributions.{name.partition('.')[0]}")


def counted(arguments: str, observed: str) -> tuple[Calls, Calls]:
    """The log-probability of fixed counts, by either way of giving the parameter."""
    return (
        calls(LOGITS | FAR, f"f({arguments}logits=x).log_prob({observed})"),
        calls(PROBABILITIES | EVEN_ODDS, f"f({arguments}probs=x).log_prob({observed})"),
    )


OPERATORS = (
    distribution("Normal.log_prob", LOCATED_LOG_PROB),
    distribution("Cauchy.log_prob", LOCATED_LOG_PROB),
    distribution("Gumbel.log_prob", LOCATED_LOG_PROB),
    distribution("Normal.cdf", calls(LOCATED, "f(loc, scale).cdf(x)")),
    distribution("Laplace.cdf", calls(LOCATED, "f(loc, scale).cdf(x)")),
    distribution("Laplace.icdf", calls(PROBABILITIES | EVEN_ODDS, "f(array(0.0), array(2.0)).icdf(x)")),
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
    distribution("StudentT.log_prob", calls(key_points(x=CENTRAL, df=SCALE), "f(df).log_prob(x)")),
    distribution("LogNormal.log_prob", calls(key_points(x=SCALE, m=CENTRAL), "f(m, 2.0).log_prob(x)")),
    distribution("Kumaraswamy.log_prob", calls(key_points(x=UNIT, a=Domain(0.1, 5.0)), "f(a, array(2.0)).log_prob(x)")),
    distribution(
        "Gamma.cdf", calls(key_points(x=SCALE, b=SCALE), "f(array(2.5), b).cdf(x)", "f(array(1.0), b).cdf(COUNTS) + x")
    ),
    distribution("Gumbel.cdf", calls(LOCATED, "f(loc, scale).cdf(x)")),
    distribution("ContinuousBernoulli.cdf", calls(PROBABILITIES | EVEN_ODDS, "f(probs=x).cdf(array(0.3))")),
    distribution("ContinuousBernoulli.icdf", calls(PROBABILITIES | EVEN_ODDS, "f(probs=x).icdf(array(0.3))")),
    distribution("ContinuousBernoulli.entropy", calls(PROBABILITIES | EVEN_ODDS, "f(probs=x).entropy()")),
    distribution("GeneralizedPareto.icdf", calls(SHAPE_AROUND_ZERO, "f(array(0.0), array(2.0), x).icdf(array(0.7))")),
    distribution("Binomial.entropy", calls(LOGITS, "f(4, logits=x).entropy()")),
    distribution("Geometric.entropy", calls(LOGITS, "f(logits=x).entropy()")),
    native(
        "kl_divergence",
        calls(
            arrays("zero", "equal", x=VECTOR, y=VECTOR),
            *(f"D.{name}(logits=x), D.{name}(logits=y)" for name in ("Bernoulli", "Categorical", "Geometric")),
            *(f"D.{name}(x, 2.0), D.{name}(y, 0.5)" for name in ("Normal", "Laplace", "Gumbel")),
            "D.Categorical(logits=x + BARRED), D.Categorical(logits=y)",
        ),
        torch="D.kl_divergence",
    ),
)
