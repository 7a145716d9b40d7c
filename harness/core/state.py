"""Leaving the user's process as it was found."""

import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gradconform.core.protocols.backend import Backend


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
