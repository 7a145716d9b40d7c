"""The -k language: parts of case ids, joined by `and`, `or`, `not` and parentheses."""

import re
from collections.abc import Iterable
from typing import Protocol, TypeVar

from gradconform.core.contract.errors import UsageError
from gradconform.reports.text import one_line

TOKEN = re.compile(r"[()]|[^\s()]+")
MAX_NESTING = 50  # far inside Python's recursion limit


class Identified(Protocol):
    @property
    def id(self) -> str: ...


T = TypeVar("T", bound=Identified)


def select(cases: Iterable[T], expression: str | None) -> list[T]:
    """The cases that match, which may be none.

    A word matches the ids that contain it, in any letter case. A word that is a whole id matches that case alone.
    """
    cases = list(cases)
    if expression is None or not expression.strip():
        return cases
    ids = {case.id for case in cases}
    chosen = set(expression.split(" or "))  # whole ids may hold spaces and parentheses
    if expression in ids:
        chosen = {expression}
    elif printed := {name for name in ids if one_line(name) == expression}:  # with a tab or a newline spelled out
        chosen = printed
    elif not chosen <= ids:
        chosen = _Parser(expression, ids).parse()
    return [case for case in cases if case.id in chosen]


class _Parser:
    """Recursive descent, in which the value of each term is the set of ids that it matches."""

    def __init__(self, expression: str, ids: set[str]) -> None:
        self.expression = expression
        self.ids = ids
        self.tokens = TOKEN.findall(expression)[::-1]

    def parse(self) -> set[str]:
        matched = self._either(depth=0)
        if self.tokens:
            raise self._expected("'and' or 'or'")
        return matched

    def _either(self, depth: int) -> set[str]:
        matched = self._both(depth)
        while self._take("or"):
            matched |= self._both(depth)
        return matched

    def _both(self, depth: int) -> set[str]:
        matched = self._term(depth)
        while self._take("and"):
            matched &= self._term(depth)
        return matched

    def _term(self, depth: int) -> set[str]:
        if depth > MAX_NESTING:
            raise UsageError(f"-k is nested more than {MAX_NESTING} deep")
        if self._take("not"):
            return self.ids - self._term(depth + 1)
        if self._take("("):
            matched = self._either(depth + 1)
            if not self._take(")"):
                raise self._expected("')'")
            return matched
        if not self.tokens or self.tokens[-1] in ("and", "or", ")"):
            raise self._expected("part of a case id")
        word = self.tokens.pop()
        return {word} if word in self.ids else {name for name in self.ids if word.lower() in name.lower()}

    def _take(self, token: str) -> bool:
        found = bool(self.tokens) and self.tokens[-1] == token
        if found:
            self.tokens.pop()
        return found

    def _expected(self, what: str) -> UsageError:
        found = repr(self.tokens[-1]) if self.tokens else "the end"
        return UsageError(f"-k {self.expression!r}: expected {what}, but found {found}")
