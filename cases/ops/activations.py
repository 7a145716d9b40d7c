"""Activation functions, from `torch.nn.functional` and `jax.nn`."""

from gradconform.cases.ops.domains import NONZERO, POSITIVE, REAL, Domain, entrywise, only, tail
from gradconform.cases.ops.operator import JAX, TORCH, Calls, Operator, calls, layer, native, op
from gradconform.cases.ops.points import CUBE, VECTOR, WIDE, arrays
from gradconform.cases.ops.reductions import LOGITS

ORDINARY = arrays(x=VECTOR)
AND_ZERO = arrays("zero", "spread", x=VECTOR)
COMPLEX = calls(only(entrywise(x=REAL, complex_too=True), "complex"), on=TORCH)
SOFTPLUS = "log1p(exp(x))"
GELU_TANH = "x * (1 + tanh(sqrt(2 / pi) * (x + mpf('0.044715') * x**3))) / 2"
SOFTMAX = (
    calls(arrays(*LOGITS, x=VECTOR), "x, -1"),
    calls(arrays(x=CUBE), "x, 0"),
    calls(arrays("zero", x=VECTOR), "f(x + BARRED, 0)[MASK]"),
)


def activation(name: str, domain: Domain, exact: str | None, *more: Calls, jax: str = "") -> Operator:
    """An entrywise function of torch's, and of jax's too if its name there is given."""
    return layer(name, calls(entrywise(x=domain), exact=exact), *more, **({"jax": f"jax.nn.{jax}"} if jax else {}))


def of_jax(name: str, domain: Domain, exact: str | None) -> Operator:
    """An entrywise function that only `jax.nn` has."""
    return native(name, calls(entrywise(x=domain), exact=exact), jax=f"jax.nn.{name}")


OPERATORS = (
    activation("relu", NONZERO, "max(x, 0)", jax="relu"),
    activation("relu6", Domain(without=(0.0, 6.0)), "min(max(x, 0), 6)", jax="relu6"),
    activation("leaky_relu", NONZERO, "max(x, x / 100)", calls(ORDINARY, "x, -0.5", "x, 2.5"), jax="leaky_relu"),
    activation(
        "elu",
        REAL,
        "x if x > 0 else expm1(x)",
        calls(ORDINARY, "x, 2.5", "x, -0.5"),
        calls(ORDINARY, "x.clone(), 2.5, inplace=True", on=TORCH),
        jax="elu",
    ),
    activation("celu", REAL, "x if x > 0 else expm1(x)", calls(AND_ZERO, "x, 2.5", "x, -0.5"), jax="celu"),
    activation("selu", NONZERO, None, jax="selu"),
    activation("silu", REAL, "x * sigmoid(x)", COMPLEX, jax="silu"),
    activation("mish", REAL, f"x * tanh({SOFTPLUS})", jax="mish"),
    activation("logsigmoid", REAL, "-log1p(exp(-x))", calls(tail(40.0), exact="-log1p(exp(-x))"), jax="log_sigmoid"),
    activation("softsign", REAL, "x / (1 + abs(x))", COMPLEX, jax="soft_sign"),
    activation(
        "hardtanh",
        Domain(without=(-1.0, 1.0)),
        "min(max(x, -1), 1)",
        calls(AND_ZERO, "x, -0.5, 2.5", on=TORCH),
        jax="hard_tanh",
    ),
    activation("hardsigmoid", Domain(without=(-3.0, 3.0)), "min(max(x + 3, 0), 6) / 6", jax="hard_sigmoid"),
    activation("hardswish", Domain(without=(-3.0, 3.0)), "x * min(max(x + 3, 0), 6) / 6", jax="hard_swish"),
    activation(
        "softplus",
        Domain(without=(20.0,)),
        SOFTPLUS,
        calls(AND_ZERO, "x, beta=2.5", "x, -1.5", "x, 2, 1", on=TORCH),
        jax="softplus",
    ),
    activation("tanhshrink", Domain(-800.0, 800.0), "x - tanh(x)", COMPLEX),
    activation("softshrink", Domain(without=(-0.5, 0.5)), None, calls(AND_ZERO, "x, 0.0")),
    activation("hardshrink", Domain(without=(-0.5, 0.5)), None, calls(AND_ZERO, "x, 0.0")),
    activation("rrelu", NONZERO, None, calls(ORDINARY, "x, 0.25, 0.25, training=True")),
    layer(
        "gelu",
        calls(entrywise(x=Domain(-1e4, 1e4)), on=TORCH, exact="x * ncdf(x)"),
        calls(entrywise(x=Domain(-1e4, 1e4)), "x, approximate='tanh'", on=TORCH, exact=GELU_TANH),
        calls(entrywise(x=Domain(-1e4, 1e4)), "x, approximate=False", on=JAX, exact="x * ncdf(x)"),
        calls(entrywise(x=Domain(-1e4, 1e4)), "x, approximate=True", on=JAX, exact=GELU_TANH),
        jax="jax.nn.gelu",
    ),
    layer("threshold", calls(AND_ZERO, "x, 0.5, 2.5", "x.clone(), 0.5, 2.5, inplace=True")),
    layer("prelu", calls(arrays("others-zero", x=CUBE, w=(2,))), calls(arrays(x=VECTOR, w=(1,)))),
    layer("glu", calls(arrays("zero", "far-apart", x=CUBE), "x", "x, 0"), jax="jax.nn.glu"),
    of_jax("squareplus", Domain(-800.0, 800.0), "(x + sqrt(x**2 + 4)) / 2"),
    of_jax("sparse_plus", REAL, "0 if x <= -1 else x if x >= 1 else (x + 1)**2 / 4"),
    of_jax("log1mexp", POSITIVE, "log(-expm1(-x))"),
    op("special.softmax", *SOFTMAX),
    op("special.log_softmax", *SOFTMAX),
    layer("softmin", calls(arrays(*LOGITS, x=WIDE), "x, 0")),
    native(
        "standardize", calls(arrays("zero", "one", "spread", x=VECTOR), "x", "x, where=MASK"), jax="jax.nn.standardize"
    ),
    of_jax("sparse_sigmoid", Domain(without=(-1.0, 1.0)), "min(max(x + 1, 0), 2) / 2"),
    native("logmeanexp", calls(arrays(*LOGITS, x=VECTOR), "x", "x, where=MASK", order=1), jax="jax.nn.logmeanexp"),
)
