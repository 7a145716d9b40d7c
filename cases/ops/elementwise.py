"""NumPy's entrywise functions."""

from typing import Any

from gradconform.cases.ops.domains import (
    EXPONENT,
    MODERATE,
    MODERATE_POSITIVE,
    NONZERO,
    POSITIVE,
    REAL,
    SIGNED_UNIT,
    Domain,
    broadcasts,
    entrywise,
    tail,
)
from gradconform.cases.ops.operator import NUMPY_LIKE, TORCH, Calls, Operator, calls, in_torch, native, op
from gradconform.cases.ops.points import VECTOR, arrays, just, positive

NOT_WHOLE = Domain(-40.0, 40.0, without=(0.0,), period=1.0)
ANYWHERE = entrywise(x=MODERATE)
# For an operator that keeps its form at any scale, while a rule that squares an argument does not.
MINUTE_PAIR = calls(just("minute", x=VECTOR, y=VECTOR), order=1)
VAST = tail(1e200)
COMPLEX_ALPHA = calls(just("complex", x=VECTOR, y=VECTOR), "x, y, alpha=1 + 2j", on=TORCH)
COMPLEX_VALUE = calls(just("complex", x=VECTOR, y=VECTOR, z=()), "x, y, z, value=1 + 2j")


def analytic(name: str, domain: Domain, exact: str, *more: Calls, **where: Any) -> Operator:
    """A function of one argument that extends to complex values."""
    return op(name, calls(entrywise(x=domain, complex_too=True), exact=exact), *more, **where)


def real(name: str, domain: Domain, exact: str, *more: Calls, **where: Any) -> Operator:
    """A function of one real argument."""
    return op(name, calls(entrywise(x=domain), exact=exact), *more, **where)


def binary(name: str, x: Domain, y: Domain, exact: str, *more: Calls, **kind: Any) -> Operator:
    """A function of two arguments that broadcast."""
    usual = calls(entrywise(x=x, y=y, **kind), exact=exact), calls(broadcasts(x=x, y=y), secondary=True)
    return op(name, *usual, *more)


def of_tf_math(name: str, exact: str | None, **domains: Domain) -> Operator:
    """A function that only `tf.math` has."""
    return native(
        name, calls(entrywise(complex_too=True, ties=True, **domains), exact=exact), tensorflow=f"tf.math.{name}"
    )


OPERATORS = (
    analytic("negative", MODERATE, "-x"),
    analytic("square", REAL, "x**2"),
    analytic("reciprocal", NONZERO, "1 / x"),
    analytic("sqrt", POSITIVE, "sqrt(x)"),
    real("cbrt", NONZERO, "sign(x) * cbrt(abs(x))", on=NUMPY_LIKE),
    analytic("exp", EXPONENT, "exp(x)"),
    analytic("exp2", EXPONENT, "2**x"),
    analytic("expm1", EXPONENT, "expm1(x)", calls(tail(-40.0), exact="expm1(x)")),
    analytic("log", POSITIVE, "log(x)"),
    analytic("log2", POSITIVE, "log(x, 2)"),
    analytic("log10", POSITIVE, "log10(x)"),
    analytic("log1p", Domain(-1.0), "log1p(x)"),
    analytic("sin", REAL, "sin(x)"),
    analytic("cos", REAL, "cos(x)"),
    analytic("tan", MODERATE, "tan(x)"),
    analytic("arcsin", SIGNED_UNIT, "asin(x)"),
    analytic("arccos", SIGNED_UNIT, "acos(x)"),
    analytic("arctan", REAL, "atan(x)"),
    analytic("sinh", EXPONENT, "sinh(x)"),
    analytic("cosh", EXPONENT, "cosh(x)"),
    analytic("tanh", REAL, "tanh(x)", calls(tail(25.0), exact="tanh(x)")),
    analytic("arcsinh", REAL, "asinh(x)", calls(VAST, exact="asinh(x)")),
    analytic("arccosh", Domain(1.0), "acosh(x)", calls(VAST, exact="acosh(x)")),
    analytic("arctanh", SIGNED_UNIT, "atanh(x)"),
    analytic("sinc", MODERATE, "sincpi(x)"),
    analytic("abs", NONZERO, "abs(x)"),
    analytic("conj", MODERATE, "x"),
    analytic("real", MODERATE, "x"),
    real("fabs", NONZERO, "abs(x)", on=NUMPY_LIKE),
    real("deg2rad", MODERATE, "radians(x)"),
    real("rad2deg", MODERATE, "degrees(x)"),
    real("floor", NOT_WHOLE, "floor(x)"),
    real("i0", Domain(-700.0, 700.0), "besseli(0, x)"),
    op("sign", calls(entrywise(x=NONZERO, complex_too=True))),
    op("imag", calls(arrays("complex", x=VECTOR), "x * (1 + 2j)")),
    op(
        "angle",
        calls(entrywise(x=POSITIVE, complex_too=True)),
        calls(arrays("complex", x=VECTOR), "x + 1j, deg=True", on=NUMPY_LIKE),
        calls(MINUTE_PAIR.points, "x + 1j * y", order=1),
    ),
    op("nan_to_num", calls(arrays("zero", x=VECTOR), "x", "x + GAP", "x + GAP, nan=2.0")),
    op("modf", calls(entrywise(x=NOT_WHOLE)), on=NUMPY_LIKE),
    op("frexp", calls(arrays("spread", "far-apart", x=VECTOR), "f(x)[0]")),
    op(
        "ldexp",
        calls(ANYWHERE, "x, array(3)", exact="8 * x"),
        calls(arrays("zero", x=VECTOR), "x, array(-2)", "x, array(0)", "x, array(70)"),
    ),
    binary(
        "add",
        MODERATE,
        MODERATE,
        "x + y",
        calls(arrays(x=VECTOR, y=VECTOR), "x, y, alpha=2.5", on=TORCH),
        COMPLEX_ALPHA,
    ),
    binary(
        "subtract",
        MODERATE,
        MODERATE,
        "x - y",
        calls(arrays("first-complex", x=VECTOR, y=VECTOR), "y, x"),
        COMPLEX_ALPHA,
    ),
    binary("multiply", REAL, REAL, "x * y", calls(arrays("first-complex", x=VECTOR, y=()), "x, y"), complex_too=True),
    binary("divide", REAL, NONZERO, "x / y", MINUTE_PAIR, complex_too=True),
    binary(
        "power",
        MODERATE_POSITIVE,
        MODERATE,
        "x**y",
        *(calls(ANYWHERE, f"x, {n}", exact=f"x**{n}") for n in (0, 1, 2)),
        calls(arrays("zero", "one", x=VECTOR), "x, array(0.0)", "x, array(1.0)", "x, array(2.0)"),
        calls(arrays(x=positive(VECTOR) + 1), "array(0.0), x", "array(1.0), x"),
        calls(arrays("zero", "complex", x=VECTOR), "2.0, x", "x, 3"),
        calls(arrays("complex", x=positive(VECTOR)), "x, 1 + 2j", "1 + 2j, x", "-2.0, x + 1j", secondary=True),
        calls(arrays("zero", x=VECTOR), "x, array([0, 1, 2, 3])"),
        complex_too=True,
    ),
    binary("float_power", MODERATE_POSITIVE, MODERATE, "x**y"),
    binary("maximum", REAL, REAL, "max(x, y)", ties=False),
    binary("minimum", REAL, REAL, "min(x, y)", ties=False),
    binary("fmax", REAL, REAL, "max(x, y)", calls(arrays(x=VECTOR, y=VECTOR), "x + GAP, y", "x, y + GAP"), ties=False),
    binary("fmin", REAL, REAL, "min(x, y)", calls(arrays(x=VECTOR, y=VECTOR), "x + GAP, y", "x, y + GAP"), ties=False),
    binary(
        "hypot", REAL, NONZERO, "hypot(x, y)", calls(arrays("others-zero", y=VECTOR, x=VECTOR), "f(y, x)"), MINUTE_PAIR
    ),
    binary("arctan2", NONZERO, REAL, "atan2(x, y)", calls(arrays("zero", x=VECTOR), "x, array(2.0)"), MINUTE_PAIR),
    binary("copysign", NONZERO, NONZERO, "abs(x) * sign(y)"),
    binary("logaddexp", REAL, REAL, "log(exp(x) + exp(y))", calls(arrays(x=VECTOR, y=VECTOR), "x + BARRED, y")),
    binary("logaddexp2", REAL, REAL, "log(2**x + 2**y, 2)", calls(arrays("far-apart", x=VECTOR, y=VECTOR), "y, x")),
    op("remainder", calls(arrays("spread", x=VECTOR, y=VECTOR)), calls(broadcasts(x=REAL, y=NONZERO), secondary=True)),
    op("fmod", calls(arrays("zero", "spread", x=VECTOR, y=VECTOR))),
    op("divmod", calls(arrays(x=VECTOR, y=VECTOR), order=1), on=NUMPY_LIKE),
    op(
        "astype",
        calls(arrays(x=VECTOR), "f(x, int) * 1.0", "x, complex"),
        path="(lambda a, kind: a.astype(kind))",
        on=NUMPY_LIKE,
    ),
    native("clamp", calls(arrays(x=VECTOR, y=VECTOR), "y, x, y + 1", "y + 1, x, y", "y, x, y"), jax="jax.lax.clamp"),
    op("heaviside", calls(arrays(x=VECTOR, y=VECTOR)), calls(arrays(y=VECTOR), "COUNTS, y"), on=NUMPY_LIKE),
    op(
        "clip",
        calls(arrays("zero", x=VECTOR), "x, -0.5, 0.8", "x, None, 0.8", "x, -0.5, None", "x, 0.8, -0.5"),
        calls(arrays("zero", x=VECTOR), "x, min=-0.5, max=0.8", "x, 0.0, 0.0"),
        calls(arrays(x=VECTOR, y=VECTOR), "x, y, y + 1", "x, y + 1, y", "x, y, y", "x, None, y"),
        calls(arrays(x=()), "x, KNOTS, KNOTS + 1"),
    ),
    op(
        "where",
        calls(arrays("equal", "complex", x=VECTOR, y=VECTOR), "MASK, x, y"),
        calls(arrays(x=(), y=(4, 4)), "MASK, x, y", "MASK, y, x"),
        calls(arrays(x=VECTOR, y=(4, 1)), "MASK, x, y", secondary=True),
    ),
    in_torch("rsqrt", calls(entrywise(x=POSITIVE, complex_too=True), exact="1 / sqrt(x)")),
    in_torch("frac", calls(entrywise(x=NOT_WHOLE))),
    in_torch("lerp", calls(entrywise(x=REAL, y=REAL, w=REAL, complex_too=True), exact="x + w * (y - x)")),
    in_torch(
        "polar",
        calls(entrywise(x=POSITIVE, y=MODERATE)),
        calls(just("one-zeroed", x=positive(VECTOR), y=VECTOR)),
    ),
    in_torch("complex", calls(broadcasts(x=REAL, y=REAL))),
    in_torch("addcmul", calls(arrays("complex", x=VECTOR, y=VECTOR, z=()), "x, y, z, value=2.5"), COMPLEX_VALUE),
    in_torch("addcdiv", calls(arrays("complex", x=VECTOR, y=VECTOR, z=()), "x, y, z, value=2.5"), COMPLEX_VALUE),
    of_tf_math("xdivy", "x / y", x=REAL, y=NONZERO),
    of_tf_math("divide_no_nan", "x / y", x=REAL, y=NONZERO),
    of_tf_math("multiply_no_nan", "x * y", x=REAL, y=REAL),
    of_tf_math("reciprocal_no_nan", "1 / x", x=NONZERO),
    of_tf_math("squared_difference", None, x=REAL, y=REAL),
)
