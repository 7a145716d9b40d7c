"""Reductions, running totals and order statistics."""

from gradconform.cases.ops.operator import AUTOGRAD, EAGER, JAX, NUMPY_LIKE, TORCH, Calls, calls, in_torch, native, op
from gradconform.cases.ops.points import BOX, CUBE, SQUARE, VECTOR, WIDE, arrays, positive

ZEROS = ("zero", "one-zeroed", "first-zeroed", "two-zeroed", "near-zero")
SMOOTH = (*ZEROS, "one", "spread")  # for an operator with a derivative everywhere
LOGITS = ("zero", "one-zeroed", "tied-largest", "far-apart")
UNTIED = ("one-zeroed", "spread")  # for one that has none where entries tie
WITH_GAP = arrays("first-zeroed", x=VECTOR)


def over_axes(*special: str) -> tuple[Calls, ...]:
    """The usual ways to say what a reduction reduces, with the plain call at the special points."""
    zeroed = arrays(*{"one-zeroed"} & set(special), x=CUBE)
    return (
        calls(arrays(*special, x=CUBE)),
        calls(zeroed, "x, axis=(0, -1), keepdims=True"),
        calls(zeroed, "x, axis=-1", on=EAGER),
        calls(zeroed, "x, 1", "x, axis=(-1, 0)", "x, axis=-2, keepdims=True", "x, axis=None, keepdims=True", on=EAGER),
        calls(arrays(x=()), on=EAGER),
    )


def running(*special: str) -> tuple[Calls, ...]:
    """The usual ways to say along what a total runs."""
    return (
        calls(arrays(*special, x=VECTOR), "x, 0"),
        calls(arrays("one-zeroed", x=CUBE), "x, axis=-1", "x, axis=0", "x, -2", on=EAGER),
    )


def spread_of() -> tuple[Calls, ...]:
    """The calls of `var` and `std`, whose default divisor differs between NumPy and torch."""
    return (
        calls(arrays(*UNTIED, "complex", x=CUBE), "x, correction=0", on=TORCH + JAX),
        calls(arrays("complex", x=CUBE), "x", "x, (0, -1)", "x, -1, keepdims=True", "x, 0, None, None, 1", on=AUTOGRAD),
        calls(arrays(x=CUBE), "x, axis=-2, ddof=1", "x, where=CUBE_MASK", on=NUMPY_LIKE),
        calls(arrays("complex", x=CUBE), "x, dim=(0, -1), keepdim=True", "x, -1, correction=0.5", "x, False", on=TORCH),
    )


EXTREME = (
    *over_axes(*UNTIED),
    calls(arrays(x=CUBE), "x, initial=0.5, axis=0", "x, where=CUBE_MASK, initial=0.1, axis=-1", on=NUMPY_LIKE),
)
MASKED = calls(arrays(x=CUBE), "x, where=CUBE_MASK", "x, axis=-1, where=CUBE_MASK", on=NUMPY_LIKE)
INITIAL = calls(arrays(x=CUBE), "x, initial=2.5", on=NUMPY_LIKE)

OPERATORS = (
    op(
        "sum",
        *over_axes("zero", "complex"),
        MASKED,
        INITIAL,
        calls(arrays(x=CUBE), "x, 0, None, None, True", on=AUTOGRAD),
    ),
    op("mean", *over_axes("zero", "complex"), MASKED),
    op("prod", *over_axes(*SMOOTH, "complex"), MASKED, INITIAL),
    op("max", *EXTREME, torch="xp.amax"),
    op("min", *EXTREME, torch="xp.amin"),
    op(
        "var",
        *spread_of(),
        calls(arrays("zero", "equal-entries", x=VECTOR), "x, axis=0, correction=1"),
        calls(arrays("zero", "equal-entries", x=VECTOR), on=AUTOGRAD),
    ),
    op("std", *spread_of()),
    op("ptp", calls(arrays(x=CUBE), "x", "x, axis=-1"), on=NUMPY_LIKE),
    op("average", calls(arrays("one-zeroed", w=positive((3,)), x=SQUARE), "x, -1, w"), on=NUMPY_LIKE),
    op(
        "median",
        calls(arrays(*UNTIED, x=SQUARE)),
        calls(arrays(x=CUBE), "x, axis=-1", on=JAX),
        calls(arrays(x=SQUARE), "x, dim=-1", on=TORCH),
    ),
    op(
        "quantile",
        calls(arrays(*UNTIED, x=SQUARE), "x, 0.3", "x, 0.5, -1"),
        calls(arrays(x=VECTOR, q=positive(()) / 2), "x, q"),
        calls(
            arrays(x=SQUARE), "x, 0.3, interpolation='midpoint'", "x, 0.3, 0, True, interpolation='nearest'", on=TORCH
        ),
        on=TORCH + JAX,
    ),
    op("nansum", calls(WITH_GAP, "x + GAP", "x + GAP, axis=-1, keepdims=True")),
    op("nanmean", calls(WITH_GAP, "x + GAP")),
    op("nanprod", calls(WITH_GAP, "x + GAP"), on=JAX),
    op("nanmax", calls(WITH_GAP, "x + GAP"), on=JAX),
    op("nanvar", calls(WITH_GAP, "x + GAP"), on=JAX),
    op("nanstd", calls(WITH_GAP, "x + GAP"), on=JAX),
    op("nanmedian", calls(WITH_GAP, "x + GAP"), on=TORCH + JAX),
    op("nanquantile", calls(WITH_GAP, "x + GAP, 0.3"), on=TORCH),
    op("nancumsum", calls(WITH_GAP, "x + GAP"), on=JAX),
    op(
        "special.logsumexp",
        calls(arrays(*LOGITS, x=CUBE), "x, -1", "x, (0, -1), keepdims=True"),
        calls(arrays("zero", x=VECTOR), "x + BARRED, 0"),
        calls(arrays("complex", x=VECTOR), "x, 0"),
        calls(arrays("one-zeroed", "first-zeroed", b=positive(VECTOR), x=VECTOR), "x, b=b", on=NUMPY_LIKE),
        calls(arrays("far-apart", x=VECTOR), "x, b=COUNTS", "f(x, b=KNOTS, return_sign=True)[0]", on=NUMPY_LIKE),
    ),
    op("cumsum", *running("zero", "complex"), calls(arrays(x=CUBE), on=NUMPY_LIKE)),
    op("cumprod", *running(*SMOOTH, "complex")),
    native("cummax", *running(*UNTIED), torch="torch.cummax", jax="jax.lax.cummax"),
    in_torch("cummin", *running(*UNTIED)),
    native(
        "logcumsumexp",
        calls(arrays(*LOGITS, "spread", x=VECTOR), "x, 0", "x + BARRED, 0"),
        calls(arrays("complex", x=CUBE), "x, -1", "x, 0", on=TORCH),
        calls(arrays("zero", x=VECTOR), "x, reverse=True", on=JAX),
        torch="torch.logcumsumexp",
        jax="jax.lax.cumlogsumexp",
    ),
    op(
        "diff",
        calls(arrays("complex", x=SQUARE), "x", "x, n=2, axis=0"),
        calls(arrays(x=SQUARE), "x, 1, -2", "x, n=0", "x, prepend=WEIGHTS[:, None]", "x, append=x"),
        calls(arrays(x=SQUARE), "x, 1, -1, 2.5", on=NUMPY_LIKE),
    ),
    op("ediff1d", calls(arrays(x=WIDE, y=(1,)), "x, to_begin=y"), on=NUMPY_LIKE),
    op(
        "gradient",
        calls(arrays(x=VECTOR), "x", "x, edge_order=2"),
        calls(arrays(x=(5,)), "x", "x, 0.5", on=NUMPY_LIKE),
        calls(arrays(x=(4, 4)), "x", "x, axis=-1", "x, axis=(1, 0)", on=EAGER),
        calls(arrays(x=VECTOR), "x, spacing=0.5", "x, spacing=(KNOTS,)", on=TORCH),
    ),
    op("trapezoid", calls(arrays("equal", y=VECTOR, x=VECTOR)), calls(arrays(y=CUBE), "y, dx=0.5, axis=0")),
    in_torch("cumulative_trapezoid", calls(arrays(y=WIDE, x=(3,)), "y, x", "y, dx=0.5, dim=0")),
    op("unwrap", calls(arrays("spread", x=VECTOR)), on=JAX),
    op(
        "sort",
        calls(arrays(*UNTIED, x=VECTOR), on=NUMPY_LIKE),
        calls(arrays(x=SQUARE), "x", "x, axis=0", "x, axis=None", on=NUMPY_LIKE),
        calls(arrays(x=SQUARE), "x, dim=-1", "x, dim=0, descending=True, stable=True", on=TORCH),
    ),
    op("partition", calls(arrays(x=VECTOR), "f(x, 2)[2]"), calls(arrays(x=SQUARE), "x, 1", "x, 1, 0"), on=NUMPY_LIKE),
    native(
        "topk",
        calls(arrays(x=SQUARE), "x, 2"),
        calls(arrays(x=SQUARE), "x, 2, 0, False", on=TORCH),
        torch="torch.topk",
        jax="jax.lax.top_k",
    ),
    in_torch("kthvalue", calls(arrays(x=SQUARE), "x, 2", "x, 1, dim=0, keepdim=True")),
    in_torch("aminmax", calls(arrays(x=SQUARE), "x", "x, dim=-1")),
    in_torch("var_mean", calls(arrays("complex", x=BOX), "x", "x, dim=(0, -1), correction=0")),
    in_torch("std_mean", calls(arrays("complex", x=CUBE), "x", "x, dim=-1, keepdim=True")),
    op(
        "cov",
        calls(arrays("zero", "complex", x=WIDE)),
        calls(arrays(x=WIDE, w=positive((3,))), "x, aweights=w"),
        on=TORCH + JAX,
    ),
    op("corrcoef", calls(arrays("one-zeroed", x=WIDE)), on=TORCH + JAX),
)
