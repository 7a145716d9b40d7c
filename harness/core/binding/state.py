"""The global random generators: leaving them as they were found, and replaying what a function draws from them."""

import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from gradconform.core.protocols.backend import Backend

T = TypeVar("T")


@contextmanager
def preserved(backend: Backend) -> Iterator[None]:
    """Restores the random generators and settings. Silences warnings, which our own odd inputs would provoke."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            with backend.session():
                yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def random_state(backend: Backend) -> Any:
    """Something that changes whenever a global generator is drawn from."""
    _, key, *position = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), position, backend.random_state()


def seed_generators(backend: Backend, seed: int) -> None:
    """Seed the global random generators."""
    seed %= 2**32
    random.seed(seed)
    np.random.seed(seed)
    backend.seed(seed)


class Replay:
    """Makes a function that draws from the global generators draw the same numbers in every call.

    Pullbacks start from another state. A rule that draws its forward pass's numbers again is then wrong in the same
    way each time, unless it restores the state itself.
    """

    def __init__(self, backend: Backend, seed: int) -> None:
        self.is_on = False
        self._backend = backend
        self._call_seed, self._pullback_seed, self._other_seed = np.random.SeedSequence(seed).generate_state(3).tolist()

    def watch(self, call: Callable[[], T]) -> T:
        """Make a call from the state that is replayed, and turn replay on if it draws."""
        seed_generators(self._backend, self._call_seed)
        before = random_state(self._backend)
        result = call()
        self.is_on |= random_state(self._backend) != before
        return result

    def before_call(self) -> None:
        if self.is_on:
            seed_generators(self._backend, self._call_seed)

    def before_other_call(self) -> None:
        """For a call whose result is thrown away, and that is to draw other numbers."""
        if self.is_on:
            seed_generators(self._backend, self._other_seed)

    def before_pullback(self) -> None:
        if self.is_on:
            seed_generators(self._backend, self._pullback_seed)
