"""Operators that make, move, join and repeat entries. They are linear, so their faults lie in their arguments."""

from gradconform.cases.ops.operator import AUTOGRAD, NUMPY_LIKE, TORCH, calls, in_torch, linear, native, op
from gradconform.cases.ops.points import BOX, CUBE, SQUARE, TALL, VECTOR, WIDE, arrays

ON_VECTOR, ON_SQUARE, ON_CUBE = arrays(x=VECTOR), arrays(x=SQUARE), arrays(x=CUBE)
ON_WIDE, ON_BOX, ON_SCALAR = arrays(x=WIDE), arrays(x=BOX), arrays(x=())
TWO_SQUARES = arrays("first-complex", x=(2, 2), y=(2, 2))
ENDS = arrays("equal", x=(), y=())
PAD_MODES = ("edge", "reflect", "symmetric", "wrap", "mean", "maximum", "linear_ramp")
TRIANGLE = (
    calls(ON_SQUARE, "x", "x, 1", "x, -1"),
    calls(ON_CUBE, secondary=True),
    calls(ON_VECTOR, "x", "x, k=1", on=AUTOGRAD),
)

OPERATORS = linear(
    op(
        "reshape",
        calls(ON_CUBE, "x, (4, -1)"),
        calls(ON_CUBE, "x, (4, 2), order='F'", "x, (4, 2), 'F'", "x.T, (4, 2), order='A'", on=NUMPY_LIKE),
        calls(ON_CUBE, "xp.ravel(f(x.T, (4, 2), order='A'))", on=NUMPY_LIKE),  # a cotangent in another layout
    ),
    op("ravel", calls(ON_CUBE), calls(ON_CUBE, "x, order='F'", "x, 'F'", "x.T, order='K'", "x.T, 'A'", on=NUMPY_LIKE)),
    op(
        "transpose",
        calls(ON_CUBE, "x, (1, 2, 0)", "x, (0, -1, 1)", "x, (-1, -3, -2)"),
        calls(ON_CUBE, "x", "x, axes=(2, 0, 1)", on=NUMPY_LIKE),
    ),
    op("swapaxes", calls(ON_CUBE, "x, 0, -1", "x, -1, -2")),
    op("moveaxis", calls(ON_CUBE, "x, 0, -1", "x, (0, 1), (-1, 0)", "x, source=-1, destination=0")),
    op("rollaxis", calls(ON_CUBE, "x, 2", "x, 0, 3", "x, 1, start=2", "x, -1", "x, 0, -1"), on=NUMPY_LIKE),
    op("squeeze", calls(arrays(x=(1, 2, 1)), "x", "x, -1", "x, axis=(0, 2)")),
    op("expand_dims", calls(ON_SQUARE, "x, -1"), calls(ON_SQUARE, "x, (0, -1)", on=NUMPY_LIKE)),
    op("atleast_1d", calls(ON_SCALAR)),
    op("atleast_2d", calls(ON_VECTOR), calls(ON_SCALAR)),
    op("atleast_3d", calls(ON_SQUARE)),
    op("broadcast_to", calls(arrays(x=(3, 1)), "x, (3, 3)", "x, (3, 3, 3)"), calls(arrays(x=(3,)), "x, (3, 3)")),
    op("flip", calls(ON_CUBE, "x, (-1,)", "x, (0, 2)")),
    op("fliplr", calls(ON_CUBE)),
    op("flipud", calls(ON_CUBE)),
    op("rot90", calls(ON_CUBE, "x", "x, -1", "x, k=2", "x, 1, (1, 2)", "x, 1, (1, 0)")),
    op(
        "roll",
        calls(ON_SQUARE, "x, 1", "x, -1, -1", "x, (1, 2), (0, 1)", "x, (1, 1), (0, 0)"),
        calls(ON_SQUARE, "x, [1, 2], axis=0", on=AUTOGRAD),
    ),
    op(
        "repeat",
        calls(ON_CUBE, "x, 2", "x, 2, 0", "x, 2, axis=-1", "x, 3, -2"),
        calls(ON_SQUARE, "x, REPEATS, 1", "x, array([2]), 0"),
        calls(arrays(x=(2, 1)), "x, 2, 1", "x, 2, -1", secondary=True),
    ),
    op(
        "tile",
        calls(arrays(x=(2, 2)), "x, (2,)", "x, (2, 1)", "x, (2, 1, 2)"),
        calls(ON_CUBE, "x, (1, 2)", "x, (2, 1)", secondary=True),
        calls(ON_CUBE, "x, 2", on=AUTOGRAD),
        calls(ON_SCALAR, "x, (2, 2)", secondary=True),
    ),
    op("resize", calls(ON_VECTOR, "x, (3, 3)"), on=NUMPY_LIKE),
    op(
        "concatenate",
        calls(TWO_SQUARES, "[x, y]", "[y, x, y], axis=-1"),
        calls(TWO_SQUARES, "[x, y], None", on=NUMPY_LIKE),
    ),
    op("stack", calls(TWO_SQUARES, "[x, y]", "[x, y], axis=-1", "[x, y, x], -2")),
    op("hstack", calls(TWO_SQUARES, "[x, y]")),
    op("vstack", calls(arrays(x=WIDE, y=(3,)), "[x, y]")),
    op("dstack", calls(TWO_SQUARES, "[x, y]")),
    op("column_stack", calls(arrays(x=TALL, y=(3,)), "[x, y]")),
    op("block", calls(arrays(x=(2, 2), y=(2, 2)), "[[x, y], [y, x]]"), on=NUMPY_LIKE),
    op("append", calls(TWO_SQUARES, "x, y", "x, y, axis=-1"), on=NUMPY_LIKE),
    op("insert", calls(arrays(x=VECTOR, y=()), "x, -1, y"), on=NUMPY_LIKE),
    op("delete", calls(ON_SQUARE, "x, -1, 1"), on=NUMPY_LIKE),
    op("split", calls(ON_CUBE, "x, 2", "x, [1], -1"), calls(ON_VECTOR, "x, [3, 1]")),
    op("array_split", calls(ON_SQUARE, "x, 2, axis=-1"), on=NUMPY_LIKE),
    op("hsplit", calls(ON_CUBE, "x, 2"), calls(ON_VECTOR, "x, 2")),
    op("vsplit", calls(ON_CUBE, "x, 2")),
    op("dsplit", calls(ON_CUBE, "x, 2")),
    op(
        "pad",
        calls(ON_VECTOR, "x, 1, 'constant'", "x, (2, 1), 'constant', constant_values=2.5", "x, 2"),
        calls(ON_VECTOR, *(f"x, (2, 1), '{mode}'" for mode in PAD_MODES), "x, 2, 'reflect', reflect_type='odd'"),
        calls(ON_SQUARE, "x, ((1, 0), (0, 2)), mode='constant'", "x, ((1, 2),), 'constant'", on=AUTOGRAD),
        calls(arrays(x=VECTOR, y=()), "x, 1, 'constant', constant_values=y"),
        on=NUMPY_LIKE,
    ),
    native(
        "functional.pad",
        calls(arrays(x=(1, 3, 3)), *(f"x, (2, 1, 0, 1), '{mode}'" for mode in ("reflect", "replicate", "circular"))),
        calls(arrays(x=(1, 3, 3)), "x, (1, -1), value=2.5", "x, (-1, 1), 'replicate'", "x, (-1, 1), 'reflect'"),
        torch="F.pad",
    ),
    op("tril", *TRIANGLE),
    op("triu", *TRIANGLE),
    op(
        "diag",
        calls(ON_SQUARE, "x", "x, -1"),
        calls(ON_VECTOR, "x", "x, 1"),
        calls(ON_WIDE, "x", "x, 1", secondary=True),
        calls(arrays(x=TALL), secondary=True),
    ),
    op("diagflat", calls(arrays(x=(2, 2)), "x, 1")),
    op(
        "diagonal",
        calls(ON_CUBE, "x", "x, 0, -1, -2", "x, 1, -1, -2", "x, 0, 0, 2"),
        calls(ON_BOX, "x, -1, 2, 1", "x, 0, -1, -2", secondary=True),
    ),
    op(
        "trace",
        calls(arrays("complex", x=SQUARE)),
        calls(ON_WIDE, secondary=True),
        calls(ON_CUBE, "x", "x, offset=1", "x, 0, 1, 2", "x, axis1=-1, axis2=0", on=NUMPY_LIKE),
    ),
    op(
        "full",
        calls(ON_SCALAR, "(2, 2), x", on=NUMPY_LIKE),
        calls(arrays(x=(2,)), "(2, 2), x", "(2, 2), fill_value=x", on=NUMPY_LIKE),
        calls(ON_SCALAR, "(2, 2), x, dtype=x.dtype", on=TORCH),
    ),
    op("full_like", calls(arrays(x=VECTOR, y=()), "x, y", "x, 2.5")),
    op(
        "linspace",
        calls(ENDS, "x, y, 4", "x, y, num=4", "x, y, 4, endpoint=False", "x, y, 1", on=NUMPY_LIKE),
        calls(arrays(x=(3,), y=(3,)), "x, y, 3", "x, y, 3, axis=-1", on=NUMPY_LIKE),
        calls(arrays(x=(), y=(3,)), "x, y, 3", on=NUMPY_LIKE),
        calls(arrays(x=SQUARE, y=SQUARE), "x, y, 3", on=NUMPY_LIKE),
        calls(ENDS, "x, y, 4, dtype=x.dtype", on=TORCH),
    ),
    op(
        "logspace",
        calls(arrays("zero", x=(), y=()), "x, y, 3, base=2.0", on=NUMPY_LIKE),
        calls(ENDS, "x, y, 3, dtype=x.dtype", on=TORCH),
    ),
    op("geomspace", calls(ENDS, "x, y, 3"), on=NUMPY_LIKE),
    op("meshgrid", calls(arrays(x=(2,), y=(2,)), "x, y, indexing='xy'", "x, y, indexing='ij'")),
    op(
        "array",
        calls(arrays(x=(2,), y=(2,)), "[x, y]", "[[x[0], 1.0], [y[1], x[0]]]", "x, ndmin=3"),
        calls(arrays(x=(2,)), "[x], ndmin=3", "f(x, dtype=int) * 1.0", "x, dtype=complex"),
        on=NUMPY_LIKE,
    ),
    op("vander", calls(arrays("one-zeroed", "one", x=VECTOR), "x", "x, 3, True")),
    in_torch("diag_embed", calls(ON_WIDE, "x", "x, -1, 0, 2")),
    in_torch("block_diag", calls(arrays(x=WIDE, y=(2,)))),
    in_torch("cartesian_prod", calls(arrays(x=(2,), y=(2,)))),
    in_torch("combinations", calls(ON_VECTOR, "x, with_replacement=True")),
    in_torch(
        "as_strided",
        calls(ON_SQUARE, "x.clone(), (2, 2), (1, 1)", "x.clone(), (2, 3), (0, 2), 1", "x.clone()[1:], (2,), (1,), 0"),
    ),
    in_torch(
        "as_strided_scatter",
        calls(arrays(x=SQUARE, y=(2, 2)), "x.clone(), y, (2, 2), (3, 1)", "x.clone(), y, (2, 2), (1, 3), 4"),
    ),
    in_torch("Tensor.unfold", calls(ON_BOX, "x, -1, 2, 1", "x, 2, 1, 2"), calls(ON_SCALAR, "x, 0, 1, 1")),
    in_torch("view_as_complex", calls(ON_CUBE, "x.clone()")),
)
