"""What the author of a backend needs: the protocol, the base of `xp`, and a self-test."""

from gradconform.backends.namespace import Namespace
from gradconform.core.errors import Unsupported
from gradconform.core.protocols.backend import Array, Arrays, Backend, Flat, Mode, Node, Pullback
from gradconform.kit.selftest import self_test

__all__ = ["Array", "Arrays", "Backend", "Flat", "Mode", "Namespace", "Node", "Pullback", "Unsupported", "self_test"]
