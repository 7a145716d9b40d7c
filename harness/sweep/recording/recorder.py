"""Following the calls of one process that runs tests, and saving a few varied ones of each function."""

import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from gradconform.backends.calls import Calls
from gradconform.core.binding.door import answer, guarded
from gradconform.core.contract.errors import Refusal
from gradconform.sweep import frameworks
from gradconform.sweep.archive import Archive, Census
from gradconform.sweep.call import Call, Target
from gradconform.sweep.contents import SCALARS, floating_outputs
from gradconform.sweep.recording.capture import Capture
from gradconform.sweep.recording.features import FEW, Description, Features, Variety, describe, named_arguments
from gradconform.sweep.recording.stand_ins import After, Function
from gradconform.sweep.recording.wrapping import Wrapping

MOST_GLANCES = 4096  # that are remembered within one test


class Recorder:
    """Most calls cost only a glance at the types and scalars of their arguments."""

    def __init__(self, packages: Sequence[str], archive: Archive) -> None:
        self._archive, self._test, self._modules = archive, "", list[ModuleType]()
        self._varieties: dict[str, Variety] = defaultdict(Variety)
        self._called: set[Target] = set()
        self._refusals: dict[str, str] = {}  # by function, why a call could not be saved
        self._glances: dict[Any, int] = {}  # how often each was seen in this test
        self._described: set[Any] = set()  # likewise
        self._inside = threading.local()
        self._wrapping = Wrapping(packages, self._before)

    def start_test(self, test: str, module: ModuleType | None) -> None:
        self._test, self._modules = test, [module] if module else []
        self._glances, self._described = {}, set()

    def finish(self) -> None:
        """Put the package back as it was, and save what is known of the functions."""
        wrapping, called = self._wrapping, {target.name for target in self._called}
        census = Census(wrapping.public, called, self._refusals, set(wrapping.never_imported), tuple(sys.path))
        self._archive.save_census(census)
        wrapping.undo()

    def _before(
        self, target: Target, original: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> After | None:
        glance = (target, *[one if type(one) in SCALARS else type(one) for one in (*args, *kwargs.values())])
        count = self._glances[glance] = self._glances.get(glance, 0) + 1
        # A loop may change its arrays as it goes, so ever rarer calls get a closer look too.
        if (count > FEW and count & (count - 1)) or getattr(self._inside, "is_busy", False):
            return None
        if len(self._glances) > MOST_GLANCES:
            self._glances, self._described = {}, set()
        self._called.add(target)
        with self._unobserved() as known:
            if any(one.is_in_backward() for one in known):
                return None
            arguments = named_arguments(original, args, kwargs)
            if isinstance(described := answer(guarded, describe, arguments, known), Refusal):
                self._refusals[target.name] = str(described)
                return None
            framework, is_new = described.framework, described.size and (target, described) not in self._described
            if not (framework and is_new and self._varieties[target.name].wants(described)):
                return None
            capture = answer(guarded, Capture, target, original, args, kwargs, framework, self._modules)
        return partial(self._after, target, described, capture)

    def _after(self, target: Target, described: Description, capture: Capture | Refusal, result: Any) -> Any:
        self._varieties[target.name].note(described)
        self._described.add((target, described))
        with self._unobserved():
            outputs = answer(guarded, floating_outputs, result, described.framework)
        if outputs and not isinstance(outputs, Refusal):
            save = partial(self._save, described.features, self._test)
            # The framework refuses to send a tracer that has outlived its trace.
            sent = capture if isinstance(capture, Refusal) else answer(guarded, capture.send, save)
            if isinstance(sent, Refusal):
                self._refusals[target.name] = str(sent)
        return result

    def _save(self, features: Features, test: str, call: Call) -> None:
        """It may run on another thread, inside a compiled program."""
        if not call.floating:
            return
        try:
            self._archive.save(replace(call, features=features, test=test))
            self._varieties[call.target.name].kept += 1
        except OSError as error:
            self._refusals[call.target.name] = f"it cannot be saved: {error.strerror}"

    @contextmanager
    def _unobserved(self) -> Iterator[list[Calls]]:
        """Pickling may call the package too, and those calls are not the tests'."""
        self._inside.is_busy = True
        try:
            with ExitStack() as stack:
                stack.enter_context(np.errstate(all="ignore"))
                for framework in (known := frameworks.imported()):
                    stack.enter_context(framework.unobserved())
                yield known
        finally:
            self._inside.is_busy = False
