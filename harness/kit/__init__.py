"""What the author of a backend needs: the protocol, the base of `xp`, and a self-test."""

from gradconform.backends.namespace import Namespace
from gradconform.core.errors import Unsupported
from gradconform.core.protocols.backend import Array, Arrays, Backend, Flat, Mode, Node, Pullback
from gradconform.core.protocols.locator import Locator, Operation, Place
from gradconform.core.protocols.meter import Meter, Work
from gradconform.kit.selftest import self_test

__all__ = [
    "Array",
    "Arrays",
    "Backend",
    "Flat",
    "Locator",
    "Meter",
    "Mode",
    "Namespace",
    "Node",
    "Operation",
    "Place",
    "Pullback",
    "Unsupported",
    "Work",
    "self_test",
]
