"""Reading and writing by index, where repeated and negative indices are the hard part."""

from gradconform.cases.ops.operator import NUMPY_LIKE, calls, in_torch, native, op
from gradconform.cases.ops.points import CUBE, SQUARE, VECTOR, arrays, just, positive

ON_SQUARE = arrays(x=SQUARE)
TARGET_AND_SOURCE = arrays(x=SQUARE, y=SQUARE)
# The source comes first, so that the special points put their zeros there.
ZEROED_SOURCE = arrays("one-zeroed", "two-zeroed", "zero", "others-zero", y=(3,), x=(3,))
UPDATE = arrays(y=(3,), x=(3,))
REDUCTIONS = ("mean", "amax", "amin")
INDICES = (
    "-1, ::2",
    "REPEATS",
    "[0, 0, 1]",
    "REPEATS, BACKWARDS",
    "..., None, BACKWARDS",
    "SQUARE_MASK",
    "1:, ORDER",
    "[True, False, True]",
    "[True, True, True]",
)

OPERATORS = (
    op("getitem", calls(ON_SQUARE, *(f"x, np.s_[{index}]" for index in INDICES)), path="(lambda a, index: a[index])"),
    op(
        "take",
        calls(ON_SQUARE, "x, REPEATS", "x, BACKWARDS"),
        calls(
            ON_SQUARE,
            "x, REPEATS, axis=-1",
            "x, REPEATS + 2, 0, mode='wrap'",
            "x, REPEATS + 1, 0, mode='clip'",
            on=NUMPY_LIKE,
        ),
    ),
    op("take_along_axis", calls(ON_SQUARE, "x, PLACES, -1", "x, PLACES[:1], 0")),
    op("compress", calls(arrays(x=VECTOR), "MASK, x"), on=NUMPY_LIKE),
    op("choose", calls(arrays(x=SQUARE), "REPEATS, x"), on=NUMPY_LIKE),
    op("select", calls(arrays(x=VECTOR, y=VECTOR), "[MASK, BITS > 0], [x, y]", "[MASK], [x], y[0]"), on=NUMPY_LIKE),
    op("bincount", calls(arrays(x=(3,)), "REPEATS, x"), on=NUMPY_LIKE),
    op("unique", calls(arrays(x=VECTOR)), on=NUMPY_LIKE),
    op(
        "interp",
        calls(arrays("zero", "spread", "others-zero", x=VECTOR, y=VECTOR), "x, KNOTS, y"),
        calls(arrays(x=VECTOR, y=VECTOR), "x, KNOTS + y / 8, y", "x, KNOTS, y, period=5.0"),
        on=NUMPY_LIKE,
    ),
    op(
        "ndimage.map_coordinates",
        calls(arrays(x=SQUARE, y=positive((2, 2))), "x, list(y), order=1", "x, list(y), order=1, mode='nearest'"),
        on=NUMPY_LIKE,
    ),
    native(
        "ndarray.at",
        calls(UPDATE, "f(x).at[REPEATS].add(y)", "f(x).at[REPEATS].set(y)", "f(x).at[REPEATS].max(y)"),
        calls(UPDATE, "f(x).at[BACKWARDS].min(y)", "f(x).at[REPEATS + 1].add(y, mode='clip')"),
        calls(UPDATE, "f(x).at[REPEATS + 1].set(y, mode='drop')", "f(x).at[REPEATS + 1].get()"),
        calls(UPDATE, "f(x).at[REPEATS + 1].get(mode='fill', fill_value=2.5)"),
        calls(UPDATE, "f(x).at[REPEATS + 1].max(y + 2, mode='clip')", order=1),
        calls(ZEROED_SOURCE, "f(x).at[ORDER].multiply(y, unique_indices=True)"),
        jax="jnp.asarray",
    ),
    native("dynamic_slice", calls(arrays(x=VECTOR), "x, (3,), (2,)"), jax="jax.lax.dynamic_slice"),
    native("dynamic_update_slice", calls(arrays(x=VECTOR, y=(2,)), "x, y, (3,)"), jax="jax.lax.dynamic_update_slice"),
    native("segment_sum", calls(arrays(x=(3,)), "x, REPEATS, 2"), jax="jax.ops.segment_sum"),
    native("segment_max", calls(arrays(x=(3,)), "x, REPEATS // 2, 2"), jax="jax.ops.segment_max"),
    in_torch("gather", calls(ON_SQUARE, "x, -1, PLACES", "x, 0, PLACES[:2, :2]")),
    in_torch("index_select", calls(ON_SQUARE, "x, -1, REPEATS")),
    in_torch("masked_select", calls(arrays(x=(3,)), "x, SQUARE_MASK")),
    in_torch("masked_fill", calls(arrays(x=SQUARE, y=()), "x, SQUARE_MASK, y")),
    in_torch("masked_scatter", calls(TARGET_AND_SOURCE, "x, SQUARE_MASK, y", "x[0], SQUARE_MASK, y")),
    in_torch("scatter", calls(TARGET_AND_SOURCE, "x, -1, SHUFFLES, y", "x, 0, PLACES, 2.5")),
    in_torch("scatter_add", calls(TARGET_AND_SOURCE, "x, -1, PLACES, y")),
    in_torch(
        "scatter_reduce",
        calls(ZEROED_SOURCE, "x, 0, REPEATS, y, 'prod'", "x, 0, REPEATS, y, 'prod', include_self=False"),
        calls(
            UPDATE, *(f"x, 0, REPEATS, y, '{how}', include_self={own}" for how in REDUCTIONS for own in (True, False))
        ),
        calls(arrays("equal", y=(3,), x=(3,)), "x, 0, ORDER.sort()[0], y, 'amax', include_self=False"),
    ),
    in_torch(
        "index_reduce",
        calls(ZEROED_SOURCE, "x, 0, REPEATS, y, 'prod'", "x, 0, REPEATS, y, 'prod', include_self=False"),
        calls(
            UPDATE, *(f"x, 0, REPEATS, y, '{how}', include_self={own}" for how in REDUCTIONS for own in (True, False))
        ),
        calls(arrays("equal", y=(3,), x=(3,)), "x, 0, ORDER.sort()[0], y, 'amax', include_self=False"),
    ),
    in_torch(
        "segment_reduce",
        calls(
            arrays("one-zeroed", x=VECTOR),
            *(f"x, '{how}', lengths=array([3, 1])" for how in ("prod", "mean", "max")),
            "x, 'prod', lengths=array([3, 1]), initial=2.5",
        ),
    ),
    in_torch(
        "index_add",
        calls(TARGET_AND_SOURCE, "x, -1, REPEATS, y, alpha=2.5"),
        calls(just("complex", x=SQUARE, y=SQUARE), "x, 0, REPEATS, y, alpha=1 + 2j"),
    ),
    in_torch("index_copy", calls(TARGET_AND_SOURCE, "x, -1, ORDER, y")),
    in_torch("index_fill", calls(arrays(x=SQUARE, y=()), "x, -1, REPEATS, y", "x, 0, array([-1, 2]), y")),
    in_torch(
        "index_put", calls(UPDATE, "x, (ORDER,), y", "x, (BACKWARDS,), y, accumulate=True", "x, (REPEATS,), y[0]")
    ),
    in_torch("put", calls(UPDATE, "x, ORDER, y", "x, REPEATS, y, accumulate=True")),
    in_torch("diagonal_scatter", calls(arrays(x=SQUARE, y=(2,)), "x, y, -1")),
    in_torch("slice_scatter", calls(arrays(x=VECTOR, y=(2,)), "x, y, -1, 1, None, 2")),
    in_torch("select_scatter", calls(arrays(x=CUBE, y=(2, 2)), "x, y, -1, -1")),
    native(
        "setitem",
        calls(UPDATE, "x, ORDER, y", "x, REPEATS, y", "x, BACKWARDS, y[0]", "x, np.s_[::-1], y"),
        mlx="(lambda a, index, new: ((b := a * 1).__setitem__(index, new), b)[1])",
    ),
    native(
        "put_along_axis",
        calls(TARGET_AND_SOURCE, "x, SHUFFLES, y, -1", "x, PLACES, y, -1", "x, PLACES, y[0, 0], 0"),
        mlx="mx.put_along_axis",
    ),
    *(
        native(
            f"tensor_scatter_nd_{how}",
            calls(UPDATE, "x, ORDER[:, None], y", "x, REPEATS[:, None], y"),
            tensorflow=f"tf.tensor_scatter_nd_{how}",
        )
        for how in ("update", "add", "sub", "max", "min")
    ),
    native("scatter_nd", calls(arrays(y=(3,)), "REPEATS[:, None], y, [3]"), tensorflow="tf.scatter_nd"),
    native("gather_nd", calls(ON_SQUARE, "x, PLACES[:, :2]", "x, REPEATS[:, None]"), tensorflow="tf.gather_nd"),
    native(
        "dynamic_stitch",
        calls(UPDATE, "[[0, 2, 4], [5, 3, 1]], [x, y]", "[[0, 1, 2], [2, 3, 4]], [x, y]"),
        tensorflow="tf.dynamic_stitch",
    ),
    native("dynamic_partition", calls(arrays(x=VECTOR), "x, [1, 0, 1, 1], 2"), tensorflow="tf.dynamic_partition"),
    *(
        native(
            f"segment_{how}",
            calls(arrays("one-zeroed", "two-zeroed", x=(3,)), "x, REPEATS // 2, 2"),
            tensorflow=f"tf.math.unsorted_segment_{how}",
        )
        for how in ("prod", "mean", "sqrt_n")
    ),
)
