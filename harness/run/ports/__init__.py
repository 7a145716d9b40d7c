"""A twin that is written in another framework, or whose weights are laid out in another way.

`weights` gives the twin the model's weights. `feed` is that, with the arguments, as a function of the inputs, which
the model's framework differentiates. `foreign` chains it to a twin of another framework. `submodules` names the first
place at which two models differ.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from gradconform.core.binding.state import preserved
from gradconform.core.contract.case import Case
from gradconform.core.protocols.backend import Backend
from gradconform.run.ports.feed import Converted
from gradconform.run.ports.foreign import Foreign
from gradconform.run.ports.weights import Weights
from gradconform.run.registry import load_backend


@contextmanager
def ported(case: Case, backend: Backend) -> Iterator[Case]:
    """The case with a twin that the engine can use. The twin gets its own weights back at the end."""
    options = case.options
    other = load_backend(options.twin_backend) if options.twin_backend else backend
    is_foreign = other.framework != backend.framework
    if options.twin is None or not (is_foreign or options.twin_weights):
        yield case
        return
    with ExitStack() as cleanup:
        if is_foreign:
            cleanup.enter_context(preserved(other))
        weights = Weights(options.twin, options.twin_weights, other if is_foreign else backend)
        cleanup.callback(weights.release)
        twin: Any = Foreign(weights) if is_foreign else Converted(weights)
        yield replace(case, options=replace(options, twin=twin))
