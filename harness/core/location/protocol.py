"""What a backend supplies so that a fault can be traced to a line."""

from typing import Protocol


class Locator(Protocol):
    pass
