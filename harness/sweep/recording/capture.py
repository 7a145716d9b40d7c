"""Turning a call that is about to be made into a `Call`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradconform.backends.calls import Calls, Form
from gradconform.sweep.call import Call, Skeleton, Stored, Target
from gradconform.sweep.contents import contents, is_floating
from gradconform.sweep.recording.features import named_arguments


class Capture:
    """The arguments as they are before the call. Making one runs their own code, and may raise anything."""

    def __init__(
        self,
        target: Target,
        original: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        framework: Calls,
        by_value: Iterable[ModuleType] = (),
    ) -> None:
        self._framework = framework
        skeleton = Skeleton((tuple(args), dict(kwargs)), framework, by_value)
        paths: dict[int, str] = {}
        for path, value in contents(named_arguments(original, args, kwargs), [framework]):
            if id(value) in skeleton.positions:
                paths.setdefault(skeleton.positions[id(value)], path)
        self._copies = [one.copy() if type(one) is np.ndarray else framework.copy(one) for one in skeleton.arrays]

        def blank(position: int, form: Form) -> Stored:
            path, is_numpy = paths.get(position, ""), type(skeleton.arrays[position]) is np.ndarray
            is_differentiable = bool(path) and is_floating(form) and (framework.takes_numpy or not is_numpy)
            return Stored(np.empty(0), form, path, is_numpy, is_differentiable, position in skeleton.subclasses)

        blanks = tuple(blank(*pair) for pair in enumerate(skeleton.forms))
        self.call = Call(target, framework.name, framework.default_type(), skeleton.data, blanks)

    def send(self, receive: Callable[[Call], None]) -> None:
        """Hand over the call as soon as its values are known."""
        blank = self.call  # A compiled program keeps `deliver`, which must not keep this and its tracers.

        def deliver(values: Sequence[NDArray[Any]], tracked: Sequence[bool]) -> None:
            arrays = (
                replace(one, values=new, form=one.form._replace(is_tracked=one.form.is_tracked or is_tracked))
                for one, new, is_tracked in zip(blank.arrays, values, tracked, strict=True)
            )
            receive(replace(blank, arrays=tuple(arrays)))

        self._framework.send(self._copies, deliver)
