"""Products of arrays, polynomials, convolutions and rotations."""

from gradconform.cases.ops.operator import AUTOGRAD, NUMPY_LIKE, Calls, calls, in_torch, op
from gradconform.cases.ops.points import CUBE, SQUARE, VECTOR, WIDE, Points, Shape, arrays, just

PAIR, QUAD = (2,), (2, 2)
EINSUMS = ("ij,jk", "ij,kj->ki", "ii,ij->j", "ii,jj", "ij,kl->i", "...i,...i", "ij,ij,j->i")
ROTATION_VECTORS = arrays("zero", "one-zeroed", "near-zero", x=(3,))
QUATERNIONS = arrays("one-zeroed", "one", x=VECTOR)


def pair(x: Shape, y: Shape) -> Points:
    """Two factors, real, complex and mixed."""
    return arrays("complex", "first-complex", x=x, y=y)


def ranks(*shapes: tuple[Shape, Shape]) -> list[Calls]:
    """The plain product of factors with other numbers of axes."""
    return [calls(pair(x, y), secondary=True) for x, y in shapes]


def scaled(x: Shape, y: Shape, z: Shape) -> Calls:
    """A sum and a product with complex factors, which a rule must conjugate."""
    return calls(just("complex", x=x, y=y, z=z), "x, y, z, beta=0.5j, alpha=1 + 2j")


OPERATORS = (
    op(
        "dot",
        calls(pair(VECTOR, VECTOR)),
        *(calls(pair(x, y), on=AUTOGRAD) for x, y in ((QUAD, PAIR), (CUBE, CUBE), (PAIR, CUBE), ((), QUAD))),
        calls(arrays(x=CUBE, y=QUAD), on=NUMPY_LIKE),
    ),
    op("vdot", calls(pair(VECTOR, VECTOR))),
    op(
        "matmul",
        calls(pair(QUAD, QUAD)),
        *ranks((PAIR, CUBE), (CUBE, PAIR), (QUAD, CUBE), (PAIR, PAIR), ((2, 1, 2, 2), CUBE)),
    ),
    op("inner", calls(arrays("complex", x=QUAD, y=QUAD)), *ranks((CUBE, PAIR), ((), QUAD), (QUAD, CUBE))),
    op(
        "outer",
        calls(pair(PAIR, PAIR)),
        calls(arrays(x=QUAD, y=QUAD), on=NUMPY_LIKE),
        calls(arrays(x=(2, 1), y=PAIR), on=AUTOGRAD),
    ),
    op(
        "kron",
        calls(arrays("complex", x=QUAD, y=QUAD)),
        *ranks((CUBE, CUBE), (PAIR, QUAD), (QUAD, PAIR), ((), QUAD), (QUAD, CUBE)),
    ),
    op(
        "tensordot",
        calls(arrays(x=CUBE, y=CUBE), "x, y", "x, y, ([-1, 0], [0, 1])"),
        calls(
            arrays("complex", x=CUBE, y=CUBE),
            "x, y, 1",
            "x, y, ([2, 1], [-3, -1])",
            "x, y, ([0], [-1])",
            secondary=True,
        ),
        calls(arrays(x=PAIR, y=QUAD), "x, y, 0", secondary=True),
    ),
    op(
        "einsum",
        calls(arrays(x=QUAD, y=QUAD), "'ji,ii->j', x, y"),
        calls(
            arrays(x=QUAD, y=QUAD),
            *(f"'{rule}', x, y{', x[0]' * (rule.count(',') - 1)}" for rule in EINSUMS),
            secondary=True,
        ),
        calls(
            arrays("complex", x=CUBE),
            "'iij->ji', x",
            "'...ii->...i', x",
            "'ijk->', x",
            "'kji', x",
            "x, [2, 0, 1], [1, 2]",
            secondary=True,
        ),
        calls(arrays(x=(1, 2), y=QUAD), "'ij,ij->ij', x, y", "'...j,...j->...', x, y", secondary=True),
        calls(arrays(x=(1, 2), y=QUAD), "x, [0, 1], y, [0, 1], [0]", "'ij,ij', x, y", secondary=True),
        calls(arrays("first-complex", x=PAIR, y=(1,)), "'i,i', x, y", secondary=True),
        calls(arrays(x=QUAD, y=CUBE), "'i...,i...->...', x, y", "x, [..., 0], y, [..., 0], [...]", secondary=True),
    ),
    op(
        "cross",
        calls(arrays("equal", "complex", x=(3,), y=(3,))),
        calls(arrays(x=SQUARE, y=SQUARE), "x, y, axis=0", "x, y, axis=-1"),
        calls(arrays(x=SQUARE, y=SQUARE), "x, y, axisa=0", "x, y, axisc=0", "x, y, axisb=0", on=NUMPY_LIKE),
        calls(arrays(x=(3,), y=SQUARE), on=NUMPY_LIKE),
    ),
    op("linalg.vecdot", calls(arrays("complex", x=QUAD, y=PAIR))),
    op("linalg.multi_dot", calls(arrays(x=PAIR, y=QUAD), "[x, y, y, x]")),
    in_torch(
        "addmm",
        calls(arrays("complex", x=PAIR, y=QUAD, z=QUAD), "x, y, z, beta=0.5, alpha=2.5", "x, y, z, beta=0"),
        scaled(PAIR, QUAD, QUAD),
    ),
    in_torch(
        "addmv",
        calls(arrays("complex", x=(1,), y=QUAD, z=PAIR), "x, y, z, beta=0.5, alpha=2.5"),
        scaled((1,), QUAD, PAIR),
    ),
    in_torch(
        "addr",
        calls(arrays("complex", x=PAIR, y=PAIR, z=PAIR), "x, y, z, beta=0.5, alpha=2.5"),
        scaled(PAIR, PAIR, PAIR),
    ),
    in_torch(
        "addbmm",
        calls(arrays("complex", x=PAIR, y=CUBE, z=CUBE), "x, y, z, beta=0.5, alpha=2.5"),
        scaled(PAIR, CUBE, CUBE),
    ),
    in_torch(
        "baddbmm",
        calls(arrays("complex", x=PAIR, y=CUBE, z=CUBE), "x, y, z, beta=0.5, alpha=2.5"),
        scaled(PAIR, CUBE, CUBE),
    ),
    op("polyval", calls(arrays("zero", "others-zero", x=VECTOR, p=(3,)), "p, x"), on=NUMPY_LIKE),
    op("polyfit", calls(arrays("one-zeroed", x=VECTOR, y=VECTOR), "x, y, 1", order=1), on=NUMPY_LIKE),
    op("polydiv", calls(arrays("one-zeroed", x=VECTOR, y=PAIR), "f(x, y)[0]", order=1), on=NUMPY_LIKE),
    op("polymul", calls(arrays("one-zeroed", x=(3,), y=(3,))), on=NUMPY_LIKE),
    op("polyder", calls(arrays("first-zeroed", x=VECTOR)), on=NUMPY_LIKE),
    op("poly", calls(arrays("one-zeroed", "one", x=(3,))), on=NUMPY_LIKE),
    op(
        "convolve",
        calls(arrays("complex", x=VECTOR, y=PAIR)),
        calls(arrays(x=PAIR, y=VECTOR), "x, y, 'same'"),
        on=NUMPY_LIKE,
    ),
    op("correlate", calls(arrays("complex", x=VECTOR, y=PAIR)), on=NUMPY_LIKE),
    op(
        "signal.convolve",
        calls(arrays(x=SQUARE, y=QUAD), "x, y, mode='full'", "y, x, mode='valid'"),
        calls(pair(VECTOR, PAIR), "x, y, mode='valid'", on=AUTOGRAD),
        on=NUMPY_LIKE,
    ),
    op("signal.detrend", calls(arrays(x=WIDE)), on=NUMPY_LIKE),
    op("Rotation.from_rotvec", calls(ROTATION_VECTORS, "f(x).as_matrix()"), on=NUMPY_LIKE),
    op("Rotation.from_mrp", calls(ROTATION_VECTORS, "f(x).as_matrix()"), on=NUMPY_LIKE),
    op("Rotation.from_euler", calls(ROTATION_VECTORS, "f('xyz', x).as_matrix()"), on=NUMPY_LIKE),
    op("Rotation.from_quat", calls(QUATERNIONS, "f(x).as_matrix()"), on=NUMPY_LIKE),
    op(
        "Rotation.as_euler",
        calls(ROTATION_VECTORS, "f(xp.append(x / 4, 1.0)).as_euler('xyz')", order=1),
        path="Rotation.from_quat",
        on=NUMPY_LIKE,
    ),
    op(
        "Rotation.as_rotvec",
        calls(ROTATION_VECTORS, "f(xp.append(x, 1.0)).as_rotvec()"),
        path="Rotation.from_quat",
        on=NUMPY_LIKE,
    ),
)
