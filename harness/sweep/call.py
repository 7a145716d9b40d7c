"""One recorded call: its arrays, and a pickle of everything else with a gap where each array goes."""

import io
import math
import pickle
import pkgutil
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from gradconform.backends.calls import Calls, Form
from gradconform.core.contract.errors import Refusal
from gradconform.sweep.contents import form_of

MOST_ENTRIES = 2**20  # in one call's arrays: a check of so many takes seconds, and a script that holds them 10 MB
MOST_BYTES = 2**20  # in the rest of a call


class Target(NamedTuple):
    """A public function, or a method as one public class has it."""

    module: str
    attribute: str  # such as "softmax" or "Rotation.log"
    is_method: bool = False  # whether its first argument is an instance, or the class

    @property
    def name(self) -> str:
        return f"{self.module}.{self.attribute}"

    def function(self) -> Any:
        return pkgutil.resolve_name(f"{self.module}:{self.attribute}")

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.is_method:
            return getattr(args[0], self.attribute.rpartition(".")[2])(*args[1:], **kwargs)
        return self.function()(*args, **kwargs)


@dataclass(frozen=True)
class Stored:
    """One array of a call."""

    values: NDArray[Any]
    form: Form
    path: str = ""  # empty for one that is hidden or held fixed, such as a buffer
    is_numpy: bool = False
    is_differentiable: bool = False
    is_subclass: bool = False  # whether it is the data of an array of a special kind

    def holding(self, values: NDArray[Any]) -> "Stored":
        values = np.asarray(values, self.values.dtype)
        return replace(self, values=values, form=self.form._replace(shape=values.shape))


@dataclass(frozen=True)
class Call:
    """It can be read without importing the package or its framework."""

    target: Target
    backend: str
    default_type: str
    skeleton: bytes  # of the positional and the keyword arguments
    arrays: tuple[Stored, ...]
    features: frozenset[Hashable] = frozenset()  # what tells it from other calls of the function
    test: str = ""  # the one that made it

    @property
    def size(self) -> int:
        return sum(one.values.size for one in self.arrays)

    @property
    def floating(self) -> list[int]:
        """The positions of the arrays that can be differentiated."""
        return [i for i, one in enumerate(self.arrays) if one.is_differentiable]

    def holding(self, values: Mapping[int, NDArray[Any]]) -> "Call":
        """The same call with other values in some arrays."""
        arrays = (one.holding(values[i]) if i in values else one for i, one in enumerate(self.arrays))
        return replace(self, arrays=tuple(arrays))


class Skeleton(cloudpickle.Pickler):
    """A pickle of a value without its arrays. Making one runs the value's own code, and may raise anything."""

    def __init__(self, value: Any, framework: Calls, by_value: Iterable[ModuleType] = ()) -> None:
        """What the modules of `by_value` define is pickled whole, so that nothing need import them again."""
        super().__init__(file := io.BytesIO())
        self.arrays: list[Any] = []
        self.forms: list[Form] = []
        self.positions: dict[int, int] = {}  # by the id of each array, or of the special one that it is the data of
        self.subclasses: set[int] = set()  # the positions of such data
        self._framework, self._entries = framework, 0
        added = [one for one in by_value if one.__name__ not in cloudpickle.list_registry_pickle_by_value()]
        try:
            for module in added:
                cloudpickle.register_pickle_by_value(module)
            self.dump(value)
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)
        self.data = file.getvalue()
        if len(self.data) > MOST_BYTES:
            raise Refusal(f"its arguments take more than {MOST_BYTES:,} bytes beside their arrays")

    def persistent_id(self, value: Any) -> int | None:
        if (form := form_of(value, [self._framework])) is None or self._reduced(value):
            return None
        if id(value) not in self.positions:
            self._entries += math.prod(form.shape)
            if self._entries > MOST_ENTRIES:
                raise Refusal(f"its arrays have more than {MOST_ENTRIES:,} entries")
            self.positions[id(value)] = len(self.arrays)
            self.arrays.append(value)
            self.forms.append(form)
        return self.positions[id(value)]

    def reducer_override(self, value: Any) -> Any:
        if reduced := self._reduced(value):
            self.positions[id(value)] = len(self.arrays)  # Its data comes next.
            self.subclasses.add(len(self.arrays))
            return reduced
        return super().reducer_override(value)

    def _reduced(self, value: Any) -> Any:
        return self._framework.reduced(value) if self._framework.owns(value) else None


def fleshed_out(skeleton: bytes, arrays: Sequence[Any]) -> Any:
    """A new copy of the value, around these arrays."""
    return _Loader(skeleton, arrays).load()


class _Loader(pickle.Unpickler):
    def __init__(self, data: bytes, arrays: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._arrays = arrays

    def persistent_load(self, position: int) -> Any:
        return self._arrays[position]
