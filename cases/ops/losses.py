"""The loss functions of `torch.nn.functional`, with their targets differentiated too where those are numbers."""

from gradconform.cases.ops.operator import Calls, calls, layer
from gradconform.cases.ops.points import SQUARE, VECTOR, Points, arrays, fractions, positive
from gradconform.cases.ops.reductions import LOGITS


def reduced(points: Points, *forms: str) -> Calls:
    """Each call with no reduction and with the mean, whose divisor is where weights and ignored targets tell."""
    return calls(points, *(f"{form}, reduction='{how}'" for form in forms for how in ("none", "mean")))


REGRESSION = arrays("equal", "zero", x=VECTOR, y=VECTOR)
SCORES = arrays("one-zeroed", x=SQUARE)
CLASSES = ("x, REPEATS", "x, REPEATS, WEIGHTS", "x, REPEATS, WEIGHTS, ignore_index=0")
TWO_SETS = arrays("one-zeroed", x=SQUARE, y=SQUARE)

OPERATORS = (
    layer("mse_loss", reduced(REGRESSION, "x, y", "x, y, weight=COUNTS"), calls(arrays(x=(4, 1), y=VECTOR))),
    layer("l1_loss", reduced(arrays("zero", "complex", x=VECTOR, y=VECTOR), "x, y")),
    layer("smooth_l1_loss", reduced(REGRESSION, "x, y", "x, y, beta=2.5")),
    layer("huber_loss", reduced(REGRESSION, "x, y", "x, y, delta=2.5")),
    layer(
        "binary_cross_entropy",
        reduced(arrays("equal", x=fractions(VECTOR), y=fractions(VECTOR, 9)), "x, y", "x, y, COUNTS", "x, BITS"),
        calls(arrays(w=positive(VECTOR)), "BITS / 2 + 0.2, BITS, w"),
        calls(arrays("near-zero", x=fractions(VECTOR)), "x, 1 - BITS", order=1),
    ),
    layer(
        "binary_cross_entropy_with_logits",
        reduced(
            arrays("zero", "spread", "far-apart", x=VECTOR, y=fractions(VECTOR)),
            "x, y",
            "x, y, COUNTS, pos_weight=COUNTS",
        ),
        calls(arrays(w=positive(VECTOR)), "KNOTS, BITS, w", "KNOTS, BITS, pos_weight=w"),
    ),
    layer(
        "cross_entropy",
        reduced(arrays(*LOGITS, x=SQUARE), *CLASSES, "x, REPEATS, WEIGHTS, ignore_index=0, label_smoothing=0.2"),
        reduced(arrays("others-zero", x=SQUARE, y=fractions(SQUARE)), "x, y, WEIGHTS, label_smoothing=0.2"),
    ),
    layer("nll_loss", reduced(SCORES, *CLASSES), calls(arrays(w=positive((3,))), "PLACES.double(), ORDER, w")),
    layer("kl_div", reduced(arrays("zero", x=VECTOR, y=fractions(VECTOR)), "x, y", "x, y, log_target=True", "x, BITS")),
    layer(
        "poisson_nll_loss",
        reduced(
            arrays("one", x=positive(VECTOR), y=positive(VECTOR, 9)),
            "x, y",
            "x, y, False, True",
            "x, COUNTS, full=True",
        ),
        calls(arrays("one-zeroed", y=positive(VECTOR), x=VECTOR), "x, y, full=True"),
    ),
    layer(
        "gaussian_nll_loss",
        reduced(arrays("zero", x=VECTOR, y=VECTOR, v=positive(VECTOR)), "x, y, v", "x, y, v, True, 1.0"),
    ),
    layer("soft_margin_loss", reduced(arrays("zero", "spread", "far-apart", x=(3,)), "x, SIGNS")),
    layer(
        "multilabel_soft_margin_loss",
        reduced(arrays("zero", "far-apart", x=SQUARE), "x, SQUARE_MASK.double(), WEIGHTS"),
    ),
    layer("multi_margin_loss", reduced(SCORES, "x, REPEATS", "x, REPEATS, 2, 0.5, WEIGHTS")),
    layer("multilabel_margin_loss", reduced(SCORES, "x, PLACES - 1", "x, PLACES")),
    layer("hinge_embedding_loss", reduced(arrays("zero", x=(3,)), "x, SIGNS, 2.5")),
    layer("margin_ranking_loss", reduced(arrays("equal", x=(3,), y=(3,)), "x, y, SIGNS, 0.5")),
    layer("cosine_embedding_loss", reduced(TWO_SETS, "x, y, SIGNS, -0.9")),
    layer("triplet_margin_loss", reduced(TWO_SETS, "x, y, y.T", "x, y, y.T, 2.5, 3, swap=True")),
    layer(
        "ctc_loss",
        reduced(
            arrays("zero", x=(3, 1, 3)),
            "x, LABELS, [3], [2]",
            "x.log_softmax(-1), LABELS, [3], [2]",
            "x.log_softmax(-1), LABELS, [2], [1], zero_infinity=True",
        ),
    ),
)
