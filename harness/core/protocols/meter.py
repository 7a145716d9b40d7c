"""What a backend supplies so that memory, work and rules can be watched."""

import dis
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from types import CodeType
from typing import NamedTuple

from gradconform.core.contract.errors import Unsupported
from gradconform.core.protocols.arrays import Arrays, Flat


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
