"""What the author of a backend needs: the protocol, the base of `xp`, and a self-test."""

from gradconform.backends.namespace import Namespace
from gradconform.core.contract.errors import Unsupported
from gradconform.core.contract.evidence import Mode
from gradconform.core.protocols.arrays import Array, Arrays, Flat, Pullback
from gradconform.core.protocols.backend import Backend, Node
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
