"""How finely each array's gradient was confirmed, as the reports show it."""

from gradconform.core.contract.results import Result

MEANING = "The smallest error, as a share of an array's gradient, that the check would have reported."


def coarsest_first(result: Result) -> list[tuple[str, float]]:
    """Each array's path and resolution."""
    return sorted(result.resolution.items(), key=lambda item: -item[1])


def worst(result: Result) -> tuple[str, float] | None:
    """The path and resolution of the array that was confirmed most coarsely, if any was confirmed."""
    return next(iter(coarsest_first(result)), None)


def shown(share: float) -> str:
    """A resolution to the two digits that it is good for."""
    return f"{share:.1e}"
