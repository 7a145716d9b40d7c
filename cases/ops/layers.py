"""Neural-network layers: normalisation, convolution, pooling, resampling, embedding and attention."""

from gradconform.cases.ops.operator import Calls, calls, in_torch, layer, native
from gradconform.cases.ops.points import CUBE, SQUARE, TALL, VECTOR, WIDE, arrays, ordinary

LINE, IMAGE, VOLUME = (1, 1, 5), (1, 1, 3, 3), (1, 1, 2, 3, 3)
IMAGES = {1: arrays(x=LINE), 2: arrays(x=IMAGE), 3: arrays(x=VOLUME)}  # by the number of spatial axes
CHANNELS = (2, 2, 3)
FLAT = ("zero", "one-zeroed")  # at zero only the layer's epsilon is left in the divisor
INTERPOLATIONS = {1: ("linear", "area"), 2: ("nearest", "nearest-exact", "bilinear", "bicubic"), 3: ("trilinear",)}
# Growing, shrinking, and scales so near to 1 that the size stays as it is.
RESIZINGS = ("size=4", "size=2", "scale_factor=2", "scale_factor=1.7", "scale_factor=0.7", "scale_factor=1.1")
GRID_SAMPLINGS = [
    f"x, grid, '{mode}', '{padding}', {corners}"
    for mode in ("bilinear", "bicubic")
    for padding in ("zeros", "border", "reflection")
    for corners in (False, True)
]
CONVOLUTIONS = ("x, w, b", "x, w, b, stride=2, padding=1", "x, w, padding=1, dilation=2")
ATTENTION = arrays("zero", "equal", q=(1, 1, 3, 2), k=(1, 1, 3, 2), v=(1, 1, 3, 2))
CELL = "x, {state}, xp.tile(w, ({gates}, 1)), xp.tile(w.T, ({gates}, 1))"


def pooling(*forms: str) -> list[tuple[int, Calls]]:
    """The same calls, for each number of spatial axes."""
    return [(axes, calls(points, *forms)) for axes, points in IMAGES.items()]


def unpooling(axes: int) -> Calls:
    """Undoing a pooling whose windows are apart, and one whose windows overlap."""
    forms = (f"*F.max_pool{axes}d(x, 2, {stride}, return_indices=True), 2, {stride}" for stride in (2, 1))
    return calls(IMAGES[axes], *forms)


def convolving(axes: int, *forms: str) -> Calls:
    """Two channels in and out, and a kernel two wide."""
    x, w = (1, 2, *[2] * (axes - 1), 3), (2, 2, *[2] * axes)
    return calls(arrays(x=x, w=w, b=(2,)), *CONVOLUTIONS, "x, w[:, :1], groups=2", *forms)


OPERATORS = (
    layer("linear", calls(arrays("complex", x=CUBE, w=(2, 2), b=(2,)))),
    layer("bilinear", calls(arrays("zero", x=(2, 2), y=(2, 2), w=CUBE, b=(2,)))),
    layer(
        "layer_norm",
        calls(arrays(*FLAT, x=WIDE), "x, (3,)", "x, (2, 3), eps=0.1"),
        calls(arrays(x=WIDE, w=(3,), b=(3,)), "x, (3,), w, b", "x, (3,), None, b"),
    ),
    layer("rms_norm", calls(arrays(*FLAT, x=WIDE, w=(3,)), "x, (3,), w, 0.1", "x, (2, 3), eps=0.1")),
    layer(
        "group_norm",
        calls(arrays(*FLAT, x=CHANNELS), "x, 1", "x, 2"),
        calls(arrays(x=CHANNELS, w=(2,), b=(2,)), "x, 2, w, b", "x, 1, w"),
    ),
    layer(
        "instance_norm",
        calls(arrays(*FLAT, x=CHANNELS)),
        calls(arrays(x=CHANNELS, w=(2,), b=(2,)), "x, weight=w, bias=b"),
    ),
    layer(
        "batch_norm",
        calls(arrays(*FLAT, x=TALL), "x, None, None, training=True"),
        calls(arrays(x=SQUARE, w=(3,), b=(3,)), "x, None, None, w, b, True", "x, SIGNS, WEIGHTS, w, b"),
        calls(arrays(m=(3,)), "PLACES.double(), m, WEIGHTS"),
    ),
    layer("local_response_norm", calls(arrays(*FLAT, x=CHANNELS), "x, 2, alpha=0.5")),
    layer(
        "normalize",
        calls(arrays("one-zeroed", x=WIDE), "x", "x, 3, 0"),
        calls(arrays("zero", x=VECTOR), "x, dim=0, eps=0.5"),
    ),
    native(
        "weight_norm",
        calls(arrays("one-zeroed", v=WIDE, g=(2, 1)), "v, g, 0"),
        calls(arrays(v=WIDE, g=(1, 3)), "v, g, 1"),
        calls(arrays(v=CUBE, g=(1, 2, 1)), "v, g, 1"),
        torch="torch._weight_norm",
    ),
    layer(
        "cosine_similarity",
        calls(arrays("equal", "one-zeroed", x=WIDE, y=WIDE), "x, y", "x, y, 0", "x, y, eps=5.0"),
        calls(arrays(x=WIDE, y=(2, 1))),
    ),
    layer("pairwise_distance", calls(arrays("one-zeroed", x=WIDE, y=WIDE), "x, y", "x, y, 3, keepdim=True")),
    *(layer(f"conv{axes}d", convolving(axes, "x, w, padding='same'")) for axes in IMAGES),
    *(layer(f"conv_transpose{axes}d", convolving(axes, "x, w, stride=2, output_padding=1")) for axes in IMAGES),
    native(
        "conv_general_dilated",
        calls(arrays(x=(1, 2, 3), w=CUBE), "x, w, (2,), 'SAME'", "x, w, (1,), [(2, -1)], (2,), (2,)"),
        jax="jax.lax.conv_general_dilated",
    ),
    native(
        "reduce_window",
        calls(
            arrays(x=VECTOR),
            "x, -np.inf, jax.lax.max, (2,), (1,), 'SAME'",
            "x, 0.0, jax.lax.add, (2,), (2,), [(1, 0)], (2,), (2,)",
        ),
        jax="jax.lax.reduce_window",
    ),
    *(
        layer(f"avg_pool{axes}d", group)
        for axes, group in pooling(
            "x, 2, 1", "x, 2, ceil_mode=True", "x, 2, 2, 1, True, False", "x, 2, 2, 1, True, True"
        )
    ),
    *(
        layer(f"max_pool{axes}d", group)
        for axes, group in pooling("x, 2, 1", "x, 2, 2, 1, ceil_mode=True", "x, 2, 1, 1, 2")
    ),
    *(
        layer(f"lp_pool{axes}d", group)
        for axes, group in pooling("x, 2, 2, 1", "x, 4, 2, ceil_mode=True", "x, 1, 2, 1")
    ),
    *(layer(f"adaptive_avg_pool{axes}d", group) for axes, group in pooling("x, 1", "x, 2", "x, 4")),
    *(layer(f"adaptive_max_pool{axes}d", group) for axes, group in pooling("x, 2", "x, 4")),
    *(layer(f"max_unpool{axes}d", unpooling(axes)) for axes in IMAGES),
    layer(
        "interpolate",
        *(
            calls(IMAGES[axes], *(f"x, {size}, mode='{mode}'" for mode in modes for size in RESIZINGS))
            for axes, modes in INTERPOLATIONS.items()
        ),
        *(
            calls(
                IMAGES[2],
                *(
                    f"x, {size}, mode='{mode}', {flag}=True"
                    for size in RESIZINGS[1::2]
                    for mode in ("bilinear", "bicubic")
                ),
            )
            for flag in ("align_corners", "antialias")
        ),
        calls(IMAGES[1], *(f"x, {size}, mode='nearest'" for size in (*RESIZINGS, "scale_factor=2.1"))),
    ),
    native(
        "image.resize",
        calls(arrays(x=SQUARE), "x, (4, 2), 'linear'", "x, (2, 4), 'cubic', False"),
        jax="jax.image.resize",
    ),
    layer(
        "grid_sample",
        calls(
            arrays(x=IMAGE, grid=ordinary((1, 2, 2, 2), 3) * 0.75),
            *GRID_SAMPLINGS,
            "x, grid, 'nearest', align_corners=False",
        ),
    ),
    layer("affine_grid", calls(arrays("identity", x=(1, 2, 3)), "x, (1, 1, 2, 2), False", "x, (1, 1, 2, 3), True")),
    *(
        layer(f"fractional_max_pool{axes}d", calls(arrays(x=(1, 1, *[4] * axes)), f"x, 2, 2, _random_samples={draws}"))
        for axes, draws in ((2, "WEIGHTS[None, None, :2] / 4"), (3, "WEIGHTS[None, None] / 4"))
    ),
    layer("conv_tbc", calls(arrays(x=(3, 1, 2), w=CUBE, b=(2,)), "x, w, b", "x, w, b, 1")),
    layer("channel_shuffle", calls(arrays(x=(1, 4, 2)), "x, 2")),
    layer("unfold", calls(IMAGES[2], "x, 2", "x, 2, 2, 1, 2")),
    layer("fold", calls(arrays(x=(1, 4, 4)), "x, 3, 2")),
    layer("pixel_shuffle", calls(arrays(x=(1, 4, 1, 2)), "x, 2")),
    layer("embedding", calls(arrays(w=TALL), "BAGS, w", "BAGS, w, padding_idx=0", "BAGS, w, scale_grad_by_freq=True")),
    layer(
        "embedding_bag",
        calls(
            arrays(w=TALL),
            *(f"BAGS, w, mode='{mode}'{pad}" for mode in ("sum", "mean", "max") for pad in ("", ", padding_idx=0")),
        ),
        calls(
            arrays(w=TALL, s=WIDE),
            "BAGS, w, mode='sum', per_sample_weights=s",
            "BAGS, w, mode='sum', per_sample_weights=s, padding_idx=-1",
        ),
    ),
    layer(
        "scaled_dot_product_attention",
        calls(ATTENTION, "q, k, v", "q, k, v, is_causal=True, scale=0.5", "q, k, v, SQUARE_MASK"),
        calls(arrays(q=(1, 1, 3, 2), m=SQUARE), "q, q, q, m"),
        calls(ATTENTION, "q, k, v, SQUARE_MASK & (ORDER[:, None] > 0)"),
    ),
    in_torch("gru_cell", calls(arrays("zero", x=(1, 2), h=(1, 2), w=(2, 2)), CELL.format(state="h", gates=3))),
    in_torch("lstm_cell", calls(arrays("zero", x=(1, 2), h=(1, 2), w=(2, 2)), CELL.format(state="(h, h)", gates=4))),
    native(
        "clip_by_norm",
        calls(arrays(*FLAT, x=WIDE), "x, 0.5", "x, 9.5", "x, 0.5, [1]"),
        tensorflow="tf.clip_by_norm",
    ),
    native(
        "clip_by_global_norm",
        calls(arrays(*FLAT, x=WIDE), "f([x, x[0]], 0.5)[0]", "f([x, x[0]], 9.5)[0]"),
        tensorflow="tf.clip_by_global_norm",
    ),
    native(
        "l2_normalize", calls(arrays("one-zeroed", "complex", x=WIDE), "x", "x, 0"), tensorflow="tf.math.l2_normalize"
    ),
    native("moments", calls(arrays(*FLAT, x=WIDE), "x, [0]", "x, [0, 1]"), tensorflow="tf.nn.moments"),
    native("fast.rms_norm", calls(arrays(*FLAT, x=WIDE, w=(3,)), "x, w, 0.125"), mlx="mx.fast.rms_norm"),
    native("fast.layer_norm", calls(arrays(*FLAT, x=WIDE, w=(3,), b=(3,)), "x, w, b, 0.125"), mlx="mx.fast.layer_norm"),
    native(
        "conv_general",
        calls(arrays(x=(1, 3, 2), w=CUBE), "x, w", "x, w, 2, 1", "x, w, 1, 1, 2, 2", "x, w, flip=True"),
        mlx="mx.conv_general",
    ),
)
