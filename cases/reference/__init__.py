"""The reference suite: five threads about failures in Julia's AD packages, ported to Python."""

from gradconform.core.case import Case

# Run beside the default backends, because thread B is about replaying a recording.
MODES = ("torch-trace", "jax-jit", "autograd-tape")


def cases() -> list[Case]:
    """Every case of the suite. Listing them imports no framework."""
    return []
