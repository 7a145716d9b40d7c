"""Reductions, running totals and order statistics."""

import numpy as np

from gradconform.cases.ops.operator import AUTOGRAD, JAX, NUMPY_LIKE, TORCH, Calls, calls, in_torch, native, op
from gradconform.cases.ops.points import BOX, CUBE, SQUARE, VECTOR, WIDE, arrays, positive

ZEROS = ("zero", "one-zeroed", "first-zeroed", "two-zeroed", "near-zero")
SMOOTH = (*ZEROS, "one", "spread")  # for an operator with a derivative everywhere
LOGITS = ("zero", "one-zeroed", "tied-largest", "far-apart")
UNTIED = ("one-zeroed", "spread")  # for one that has none where entries tie
WITH_GAP = arrays("first-zeroed", x=VECTOR)
BESIDE_EMPTY_ROW = calls(arrays(x=WIDE), "f(x + GAP_ROW, -1)[0]", order=1)
GAP_LEFT_OUT = calls(arrays(x=VECTOR), "x + GAP, where=MASK", on=NUMPY_LIKE, order=1)


def over_axes(*special: str) -> tuple[Calls, ...]:
    """The usual ways to say what a reduction reduces, with the plain call at the special points."""
    zeroed = arrays(*{"one-zeroed"} & set(special), x=CUBE)
    return (
        calls(arrays(*special, x=CUBE)),
        calls(zeroed, "x, axis=(0, -1), keepdims=True"),
        calls(zeroed, "x, axis=-1", secondary=True),
        calls(
            zeroed,
            "x, 1",
            "x, axis=(-1, 0)",
            "x, axis=-2, keepdims=True",
            "x, axis=None, keepdims=True",
            secondary=True,
        ),
        calls(zeroed, "x, axis=(-2, -1)", "x, axis=np.int64(1)", secondary=True),
        calls(arrays(x=()), secondary=True),
    )


def running(*special: str) -> tuple[Calls, ...]:
    """The usual ways to say along what a total runs."""
    return (
        calls(arrays(*special, x=VECTOR), "x, 0"),
        calls(arrays("one-zeroed", x=CUBE), "x, axis=-1", "x, axis=0", "x, -2", secondary=True),
    )


def spread_of() -> tuple[Calls, ...]:
    """The calls of `var` and `std`, whose default divisor differs between NumPy and torch."""
    return (
        calls(arrays(*UNTIED, "complex", x=CUBE), "x, correction=0", on=TORCH + JAX),
        calls(arrays("complex", x=CUBE), "x", "x, (0, -1)", "x, -1, keepdims=True", "x, 0, None, None, 1", on=AUTOGRAD),
        calls(arrays(x=CUBE), "x, axis=-2, ddof=1", "x, where=CUBE_MASK", on=NUMPY_LIKE),
        calls(arrays("complex", x=CUBE), "x, dim=(0, -1), keepdim=True", "x, -1, correction=0.5", "x, False", on=TORCH),
        calls(arrays(x=VECTOR), "x, correction=1", "x, mean=array([0.5])", on=AUTOGRAD),
        GAP_LEFT_OUT,
    )


EXTREME = (
    *over_axes(*UNTIED),
    calls(arrays(x=CUBE), "x, initial=0.5, axis=0", "x, where=CUBE_MASK, initial=0.1, axis=-1", on=NUMPY_LIKE),
)
MASKED = calls(arrays(x=CUBE), "x, where=CUBE_MASK", "x, axis=-1, where=CUBE_MASK", on=NUMPY_LIKE)
MASKED_IN_TORCH = ("sum", "prod", "cumsum", "cumprod", "amax", "mean", "var", "std", "logsumexp", "softmax")
INITIAL = calls(arrays(x=CUBE), "x, initial=2.5", on=NUMPY_LIKE)

OPERATORS = (
    op(
        "sum",
        *over_axes("zero", "complex"),
        MASKED,
        INITIAL,
        calls(arrays(x=CUBE), "x, 0, None, None, True", on=AUTOGRAD),
    ),
    op("mean", *over_axes("zero", "complex"), MASKED, GAP_LEFT_OUT),
    op("prod", *over_axes(*SMOOTH, "complex"), MASKED, INITIAL, GAP_LEFT_OUT),
    op("max", *EXTREME),
    op("min", *EXTREME),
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
        calls({"on-an-entry": {"q": np.array(0.5)}}, "array([1.0, 2.0, 3.0]), q"),
        calls(
            arrays(x=SQUARE), "x, 0.3, interpolation='midpoint'", "x, 0.3, 0, True, interpolation='nearest'", on=TORCH
        ),
    ),
    op("nansum", calls(WITH_GAP, "x + GAP", "x + GAP, axis=-1, keepdims=True"), BESIDE_EMPTY_ROW),
    op("nanmean", calls(WITH_GAP, "x + GAP"), BESIDE_EMPTY_ROW),
    op("nanprod", calls(WITH_GAP, "x + GAP"), on=NUMPY_LIKE),
    op("nanmax", calls(WITH_GAP, "x + GAP"), on=NUMPY_LIKE),
    op("nanmin", calls(WITH_GAP, "x + GAP"), on=NUMPY_LIKE),
    op("nancumprod", calls(WITH_GAP, "x + GAP"), on=NUMPY_LIKE),
    op("nanvar", calls(WITH_GAP, "x + GAP"), BESIDE_EMPTY_ROW, on=NUMPY_LIKE),
    op("nanstd", calls(WITH_GAP, "x + GAP"), BESIDE_EMPTY_ROW, on=NUMPY_LIKE),
    op("nanmedian", calls(WITH_GAP, "x + GAP")),
    op("nanquantile", calls(WITH_GAP, "x + GAP, 0.3"), on=TORCH),
    op("nancumsum", calls(WITH_GAP, "x + GAP"), on=NUMPY_LIKE),
    op(
        "special.logsumexp",
        calls(arrays(*LOGITS, x=CUBE), "x, -1", "x, (0, -1), keepdims=True"),
        calls(arrays("zero", x=VECTOR), "x + BARRED, 0"),
        calls(arrays("complex", x=VECTOR), "x, 0"),
        calls(arrays("one-zeroed", "first-zeroed", b=positive(VECTOR), x=VECTOR), "x, b=b", on=NUMPY_LIKE),
        calls(arrays("far-apart", x=VECTOR), "x, b=COUNTS", "f(x, b=KNOTS, return_sign=True)[0]", on=NUMPY_LIKE),
        calls(arrays(x=CUBE), "x, (-2, -1)", "x, 0, keepdims=True", secondary=True),
        calls(arrays(x=(3,)), "x, b=SQUARE_MASK + 1.0", on=AUTOGRAD),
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
        calls(arrays(x=VECTOR), "f(x + BARRED_START, 0)[2:]"),
        torch="torch.logcumsumexp",
        jax="jax.lax.cumlogsumexp",
    ),
    op(
        "diff",
        calls(arrays("complex", x=SQUARE), "x", "x, n=2, axis=0"),
        calls(arrays(x=SQUARE), "x, 1, -2", "x, n=0", "x, prepend=WEIGHTS[:, None]", "x, append=x"),
        calls(arrays(x=SQUARE), "x, 1, -1, 2.5", on=NUMPY_LIKE),
        calls(arrays(x=(2,)), "xp.sum(f(x, n=3)) + x", secondary=True),
    ),
    op("ediff1d", calls(arrays(x=WIDE, y=(1,)), "x, to_begin=y"), on=NUMPY_LIKE),
    op(
        "gradient",
        calls(arrays(x=VECTOR), "x", "x, edge_order=2"),
        calls(arrays(x=(5,)), "x", "x, 0.5", on=NUMPY_LIKE),
        calls(arrays(x=(4, 4)), "x", "x, axis=-1", "x, axis=(1, 0)", secondary=True),
        calls(arrays(x=VECTOR), "x, spacing=0.5", "x, spacing=(KNOTS,)", on=TORCH),
    ),
    op("trapezoid", calls(arrays("equal", y=VECTOR, x=VECTOR)), calls(arrays(y=CUBE), "y, dx=0.5, axis=0")),
    in_torch("cumulative_trapezoid", calls(arrays(y=WIDE, x=(3,)), "y, x", "y, dx=0.5, dim=0")),
    op("histogram", calls(arrays(w=VECTOR), "f(COUNTS, KNOTS + 1, weights=w)[0]", order=1), on=NUMPY_LIKE),
    in_torch("mode", calls(arrays(x=SQUARE), "x, -1")),
    *(
        in_torch(f"masked.{name}", calls(arrays("one-zeroed", "first-zeroed", x=SQUARE), "x, dim=-1, mask=SQUARE_MASK"))
        for name in MASKED_IN_TORCH
    ),
    in_torch("masked.logaddexp", calls(arrays(x=VECTOR, y=VECTOR), "x, y, input_mask=MASK")),
    op("unwrap", calls(arrays("spread", x=VECTOR)), on=NUMPY_LIKE),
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
    ),
    op("corrcoef", calls(arrays("one-zeroed", "rank-one", x=WIDE))),
)
