"""What a worker finds at one input of one function."""

from dataclasses import dataclass
from enum import IntEnum

from gradconform.core.contract.results import Result

# The variants that are not special points. The last is an input that a caller gave the function during the checks.
RECORDED, NEARBY, CALLED = "recorded", "nearby", "called"


class Order(IntEnum):
    """Which derivative has the fault. Each hides those after it."""

    RAISES = 0  # the backward pass
    FIRST = 1
    SECOND = 2


@dataclass(frozen=True)
class Verdict:
    function: str
    result: Result
    order: Order | None = None  # if the function has a fault here, of its own or inherited
    script: str = ""  # shows the function's own fault; its heading is still to be added
    origin: "Verdict | None" = None  # the fault of a function that this one calls
