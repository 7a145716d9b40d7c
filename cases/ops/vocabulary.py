"""The constants and small functions that the catalogue's calls may use. Each is source text, as the calls are."""

from gradconform.cases.programs import uses

CONSTANTS = {
    "MASK": "[True, False, True, True]",
    "CUBE_MASK": "[[[True, False], [True, True]], [[False, True], [True, False]]]",
    "SQUARE_MASK": "[[True, False, True], [True, True, False], [False, True, True]]",
    "GAP": "[0.0, np.nan, 0.0, 0.0]",
    "GAP_ROW": "[[0.0, np.nan, 0.0], [np.nan, np.nan, np.nan]]",
    "BARRED_START": "[-np.inf, -np.inf, 0.0, 0.0]",
    "BARRED": "[0.0, -np.inf, 0.0, 0.0]",
    "ORDER": "[2, 0, 1]",
    "REPEATS": "[2, 0, 2]",
    "BACKWARDS": "[-1, 0, -1]",
    "PLACES": "[[2, 0, 0], [1, 1, 2], [0, 2, 0]]",
    "SHUFFLES": "[[2, 0, 1], [1, 2, 0], [0, 1, 2]]",
    "COUNTS": "[2.0, 0.0, 1.0, 3.0]",
    "BITS": "[1.0, 0.0, 0.0, 1.0]",
    "SIGNS": "[1.0, -1.0, 1.0]",
    "WEIGHTS": "[0.5, 2.0, 1.25]",
    "KNOTS": "[-2.0, -0.5, 0.25, 2.0]",
    "BAGS": "[[2, 0, 2], [1, 0, 1]]",
    "LABELS": "[[1, 2]]",
}
# By name: the arguments and the result. Each may use those before it.
FUNCTIONS = {
    "adjoint": ("a", "xp.conj(xp.swapaxes(a, -1, -2))"),
    "hermitian": ("a", "(a + adjoint(a)) / 2"),
    "projector": ("v", "v[:, None] * xp.conj(v)[None, :]"),  # the same for every sign or phase of the vector
    "rebuilt": ("u, s, vh", "(u[:, : len(s)] * s) @ vh[: len(s)]"),
    "polar": ("u, s, vh", "u @ vh"),
    "spectral": ("w, v", "(v * xp.exp(w / 4)) @ xp.linalg.inv(v)"),  # the same for every order of the eigenvalues
    "symmetric_sum": ("w", "xp.sum(xp.exp(w / 4))"),
}


def definitions(expression: str) -> list[str]:
    """The source of all that the expression needs, in an order that runs."""
    found: list[str] = []
    for name, (arguments, result) in reversed(FUNCTIONS.items()):
        if any(uses(code, name) for code in (expression, *found)):
            found.insert(0, f"def {name}({arguments}):\n    return {result}")
    return [f"{name} = array({values})" for name, values in CONSTANTS.items() if uses(expression, name)] + found
