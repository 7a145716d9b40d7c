"""What a backend supplies so that memory, work and rules can be watched, and the source lines that it reports."""

import dis
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, NamedTuple

from gradconform.core import frames as source
from gradconform.core.errors import Unsupported
from gradconform.core.protocols.backend import Arrays, Flat
from gradconform.core.protocols.locator import Place


class Instruction(NamedTuple):
    """One instruction of the user's code. `p[0] * p[1]` indexes at two places, and a loop over `p[i]` at one."""

    code: CodeType
    offset: int

    @property
    def line(self) -> int:
        lines = (line for start, end, line in self.code.co_lines() if start <= self.offset < end)
        return next(lines, None) or self.code.co_firstlineno

    @property
    def unpacks(self) -> bool:
        """Whether this is `a, b, c = array`, whose length is fixed."""
        operations = [step.opname for step in dis.get_instructions(self.code) if step.offset <= self.offset]
        return operations[-1:] == ["UNPACK_SEQUENCE"]

    def fields(self) -> dict[str, Any]:
        """The fields of a finding at this place."""
        return located(self.code.co_filename, self.line)


@dataclass
class Work:
    """The elements that operations touch: for each, the size of the largest array that it reads or writes in full."""

    by_place: Counter[Instruction | None] = field(default_factory=Counter)
    hidden: str = ""  # what kept some of the work from being counted

    @property
    def elements(self) -> int:
        return sum(self.by_place.values())


class Read(NamedTuple):
    """A pullback has taken values to the host, or picked out one entry of an array."""

    place: Instruction
    operation: str
    entry: Hashable = None  # which entry was picked, or None for a read to the host
    among: int = 0  # how many entries the array has


class Meter:
    """A framework's instruments. Any method raises Unsupported if the framework lacks the API that it needs."""

    def kept_bytes(self) -> AbstractContextManager[Callable[[], int]]:
        """A context with a gauge, of the bytes of live arrays that were made in it. NumPy's are counted apart."""
        return nullcontext(lambda: 0)

    def function_work(self, fn: Flat, xs: Arrays) -> Work:
        """The work of a plain call."""
        raise Unsupported("this backend cannot count work")

    def derivative_work(self, fn: Flat, xs: Arrays, cotangents: Arrays) -> Work:
        """The work of a forward pass and its pullback."""
        raise Unsupported("this backend cannot count work")

    def reads(self, fn: Flat, xs: Arrays, cotangents: Arrays) -> list[Read]:
        """The reads that the pullback makes."""
        raise Unsupported("this backend cannot watch a pullback's reads")

    def rules(self) -> dict[str, list[str]]:
        """For each derivative rule or function that an import could replace, where its code is, as `file:LINE`."""
        raise Unsupported("this backend does not show its rules")

    def clear_caches(self) -> None:
        """Forget whatever was traced under earlier rules."""


def located(file: str, line: int) -> dict[str, Any]:
    """The fields of a finding at this line."""
    place = Place(file, line)
    return {"location": source.label(place), "code": source.text(place) or None}


def users_place(stack: Iterable[tuple[CodeType, int]]) -> Instruction | None:
    """The innermost of these calls that is the user's, unless the harness itself made the call."""
    for code, offset in stack:
        if source.owner(code.co_filename) is source.Owner.CORE:
            return None
        if not is_library(code.co_filename):
            return Instruction(code, offset)
    return None


def calls(frame: FrameType | None) -> Iterator[tuple[CodeType, int]]:
    """The stack from this frame outwards."""
    while frame is not None:
        yield frame.f_code, frame.f_lasti
        frame = frame.f_back


def is_library(file: str) -> bool:
    """Whether the file belongs to a framework, the harness or the standard library."""
    return source.owner(file) in (source.Owner.MACHINERY, source.Owner.CORE)
