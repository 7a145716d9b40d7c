"""Fourier transforms: every length, axis and scaling, by keyword and by position."""

from gradconform.cases.ops.operator import AUTOGRAD, NUMPY_LIKE, Operator, calls, in_torch, linear, native, op
from gradconform.cases.ops.points import VECTOR, arrays

NORMS = ("backward", "ortho", "forward")
PLANE = (4, 4)


def transform(name: str, *special: str) -> Operator:
    """A transform along one axis."""
    return op(
        f"fft.{name}",
        calls(arrays(*special, x=VECTOR), "x", "x, n=5"),
        calls(arrays(x=VECTOR), *(f"x, norm='{norm}'" for norm in NORMS)),
        calls(arrays(*special, x=VECTOR), "x, 6", "x, n=6", "x, n=2", "x, 3", "x, None, -1, 'ortho'", secondary=True),
        calls(arrays(*special, x=PLANE), "x, axis=0", "x, None, 0", "x, 6, -2", secondary=True),
        calls(arrays(*special, x=(3,)), secondary=True),
    )


def transform_of_axes(name: str, *special: str) -> Operator:
    """A transform along several axes."""
    return op(
        f"fft.{name}",
        calls(arrays(x=PLANE), "x", "x, (3, 5), (-1, 0)"),
        calls(arrays(x=PLANE), *(f"x, norm='{norm}'" for norm in NORMS), secondary=True),
        calls(arrays(*special, x=PLANE), "x, None, (1, 0)", "x, (2, 6), (0, 1)", "x, None, (0,)", secondary=True),
        calls(arrays(*special, x=PLANE), "x, s=(6, 2), axes=(0, 1)", "x, axes=(-1, -2)", "x, axes=(0, 0)", on=AUTOGRAD),
        calls(arrays(x=PLANE), "x, (-1, 4), (0, 1)", "x, (2, 4), (0, 0)", on=AUTOGRAD),
    )


SHIFTS = calls(arrays("complex", x=(3, 3)), "x", "x, -1")

OPERATORS = linear(
    *(transform(name, "complex") for name in ("fft", "ifft", "irfft", "hfft")),
    *(transform(name) for name in ("rfft", "ihfft")),
    *(transform_of_axes(name, "complex") for name in ("fft2", "ifft2", "irfft2", "fftn", "ifftn", "irfftn")),
    *(transform_of_axes(name) for name in ("rfft2", "rfftn")),
    op("fft.fftshift", SHIFTS),
    op("fft.ifftshift", SHIFTS),
    op("signal.fftconvolve", calls(arrays(x=VECTOR, y=(3,)), "x, y, 'same'"), on=NUMPY_LIKE),
    in_torch("fft.hfft2", calls(arrays("complex", x=(2, 3)), "x", "x, (3, 5), norm='ortho'")),
    in_torch(
        "stft",
        calls(
            arrays(x=(8,), w=VECTOR),
            "x, 4, 2, window=w, return_complex=True",
            "x, 4, 3, 4, w, False, normalized=True, return_complex=True",
        ),
    ),
    in_torch("istft", calls(arrays(x=(3, 3), w=VECTOR), "x * (1 + 2j), 4, 2, window=w")),
    native(
        "hadamard_transform",
        # These are the sizes that it has tables for.
        *(calls(arrays(x=(size,)), "x", "x, scale=0.5") for size in (4, 12, 20, 28)),
        mlx="mx.hadamard_transform",
    ),
    native("dct", calls(arrays(x=VECTOR), "x", "x, 3", "x, 4, norm='ortho'", "x, n=6"), tensorflow="tf.signal.dct"),
)
