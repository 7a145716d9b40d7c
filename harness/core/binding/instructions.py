"""Finding the instruction of the user's code that a meter's reading belongs to."""

import dis
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

from gradconform.core.binding import frames
from gradconform.core.protocols.locator import Place
from gradconform.core.protocols.meter import Instruction


def located(file: str, line: int) -> dict[str, Any]:
    """The fields of a finding at this line."""
    place = Place(file, line)
    return {"location": frames.label(place), "code": frames.text(place) or None}


def users_place(stack: Iterable[tuple[CodeType, int]]) -> Instruction | None:
    """The innermost of these calls that is the user's, unless the harness itself made the call."""
    for code, offset in stack:
        if frames.owner(code.co_filename) is frames.Owner.CORE:
            return None
        if not is_library(code.co_filename):
            # Once Python has specialised an instruction, its frame may point into the inline cache behind it.
            while offset > 0 and code.co_code[offset] == dis.opmap.get("CACHE"):
                offset -= 2
            return Instruction(code, offset)
    return None


def calls(frame: FrameType | None) -> Iterator[tuple[CodeType, int]]:
    """The stack from this frame outwards."""
    while frame is not None:
        yield frame.f_code, frame.f_lasti
        frame = frame.f_back


def is_library(file: str) -> bool:
    """Whether the file belongs to a framework, the harness or the standard library."""
    return frames.owner(file) in (frames.Owner.MACHINERY, frames.Owner.CORE)
