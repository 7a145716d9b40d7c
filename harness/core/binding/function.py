"""Turning a user's function and its arguments into a flat function of the arrays to be differentiated."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gradconform.core.binding import footprint
from gradconform.core.binding.arguments import OUTPUT, Arguments, Function, matching
from gradconform.core.binding.copies import Copies
from gradconform.core.binding.domain import Fence
from gradconform.core.binding.door import CallCounter, Counted, guarded
from gradconform.core.binding.space import Space
from gradconform.core.binding.state import Replay
from gradconform.core.binding.stops import Stopped
from gradconform.core.binding.subject import Subject
from gradconform.core.binding.tree import Change, Leaf, Tree, within
from gradconform.core.binding.vector import Vector
from gradconform.core.contract.errors import Refusal, UsageError
from gradconform.core.contract.options import Options
from gradconform.core.protocols.arrays import Array, Arrays, Flat
from gradconform.core.protocols.backend import Backend, Node
from gradconform.core.protocols.slots import Slot

NO_OUTPUT = "nothing to differentiate: the function returns no floating or complex array, but a {}"


class Binding:
    """A function with its arguments. Call `release` when done, to put back what was swapped in the user's modules."""

    def __init__(
        self,
        fn: Function,
        args: Sequence[Any],
        backend: Backend,
        options: Options,
        counter: CallCounter | None = None,
        seed: int = 0,
    ) -> None:
        self.backend, self.counter, self.replay = backend, counter or CallCounter(), Replay(backend, seed)
        self.options, self._has_returned = options, False
        self._rebuild: Callable[[], object] | None = None  # puts the latest call's arrays into the user's models again
        self._first_outputs: list[str] = []  # the paths of all the outputs of the function's first call
        variables = _variables_read(fn, args, backend, options, self.counter)
        self.arguments = Arguments(fn, args, backend, options, variables)
        self.release = self.arguments.release
        chosen, self.data = self.arguments.chosen()
        self._vary(chosen)

    def varying(self, positions: Sequence[int]) -> "Binding":
        """The same call, with other leaves as its inputs."""
        other = copy.copy(self)
        other._vary(positions)
        return other

    def _vary(self, positions: Sequence[int]) -> None:
        # These options describe each argument on its own.
        is_apart = self.options.reference is not None or self.options.domain is not None
        self.copies = Copies(self.arguments, positions, joins=self.backend.tracks_identity and not is_apart)
        self.inputs = self.copies.inputs
        self.point = self.inputs.pack([self.arguments.leaves[i].value for i in self.copies.varied])
        if not self.inputs.size:
            raise UsageError(self._why_nothing())
        fence = None if self.options.domain is None else Fence(self.options.domain, self)
        # A domain that leaves out the given input is only for a search.
        self.fence = fence if fence and fence.allows(self.point) else None

    def function(
        self, at: Vector, *, wide: bool = False, instead: Any = None, arrays: Arrays = ()
    ) -> tuple[Subject, Vector]:
        """The flat function and its value, from one plain call.

        Args:
            at: Where to call it.
            wide: Give it float64 arguments, whatever the user's are.
            instead: Another function of the same arguments, to call in its place. It may be `Stopped`.
            arrays: The inputs, if they have been made already.
        """
        if isinstance(instead, Stopped):
            subject, value = self.function(at, wide=wide, instead=instead.fn)
            return instead.holding(subject, at), value
        slots = [slot.widened() for slot in self.arguments.slots] if wide else self.arguments.slots
        inputs, call = self.inputs.widened() if wide else self.inputs, partial(self._call, instead, slots, None)
        if self.fence and at is not self.point:
            self.fence.require(inputs.unpack(at))
        returned = self._first_call(lambda: guarded(Counted(call, self.counter), *(arrays or inputs.unpack(at))))
        if not (first := self._output_leaves(returned)):
            raise UsageError(NO_OUTPUT.format(type(returned).__name__))
        kept = [first[i] for i in self._choose_outputs(first, is_own=instead is None)]
        outputs, paths = Space(self.arguments.slots_of(kept), self.backend), [leaf.path for leaf in first]
        self._first_outputs = self._first_outputs if instead else paths
        is_first = not self._has_returned
        if is_first:  # Only now is the size of the outputs known. One copy of each exists already.
            both = [*self.inputs.slots, *outputs.slots]
            footprint.require(footprint.bytes_needed(both) - footprint.bytes_of(both))
            self._has_returned = True
        counted = Counted(self._flat(call, paths, outputs), self.counter, self.replay.before_call)
        subject = Subject(self.backend, counted, inputs, outputs, self._bookmark, self.fence)
        value, objects = outputs.pack(tuple(leaf.value for leaf in kept)), self.arguments.objects
        # A cache of keys that grows makes each call another one. A memo does not, and must stay to be judged.
        if is_first and objects.has_changed:
            objects.is_reset = not subject.value_or_nan(at).equals(value)
        return subject, value

    def changed(self, subject: Subject, change: Change, *, draws_anew: bool = False) -> Subject:
        """The user's own function, with a change made to each array and Python float that it gets."""
        flat = self._flat(partial(self._call, None, self.arguments.slots, change), self._first_outputs, subject.outputs)
        seed = self.replay.before_other_call if draws_anew else self.replay.before_call
        return replace(subject, flat=Counted(flat, self.counter, seed))

    @property
    def symmetric_paths(self) -> list[str]:
        return [self.arguments.slots[i].path for i in sorted(self.copies.symmetric)]

    @property
    def paths(self) -> list[str]:
        """Those of all the floating arrays, whether they are varied or not."""
        return [slot.path for slot in self.arguments.slots]

    @property
    def wrapped(self) -> list[int]:
        """The positions of the inputs that were found behind wrappers."""
        wrapped = self.arguments.wrapped
        return [i for i, position in enumerate(self.copies.varied) if position in wrapped]

    def call_with_numpy(self, fn: Function, point: Vector) -> Any:
        """Call another function with the arguments at a point, with float64 NumPy arrays for the backend's."""
        parts, slots = self.copies.held | dict(zip(self.copies.varied, point.parts, strict=True)), self.arguments.slots
        whole = Vector(slots, (parts[i] for i in range(len(slots))))
        return self.arguments.call_with_numpy(fn, list(map(whole.host, range(len(slots)))))

    def point_of(self, args: Sequence[Any]) -> Vector:
        """Other arguments of the same structure, as a point."""
        options = replace(self.options, ignore=(), twin=None)
        other = Arguments(self.arguments.fn, args, self.backend, options)
        values = {self.inputs.slots[i].path: self.point.host(i) for i in self.wrapped}
        values |= {leaf.path: leaf.value for leaf in other.leaves}
        shapes = {path: tuple(np.shape(value)) for path, value in values.items()}
        if any(shapes.get(slot.path) != slot.shape for slot in self.inputs.slots):
            raise UsageError("first_at must have the structure and shapes of the case's arguments")
        return self.inputs.pack(tuple(values[slot.path] for slot in self.inputs.slots))

    def _call(self, instead: Function | None, slots: list[Slot], change: Change | None, *inputs: Array) -> Any:
        arguments, arrays = self.arguments, self.copies.leaves(inputs, slots)
        if change:
            changed: dict[int, Array] = {}  # so that two mentions of one array stay one
            for leaf, array in zip(arguments.leaves, arrays, strict=True):
                changed[id(array)] = changed[id(array)] if id(array) in changed else change(leaf, array)
            arrays = [changed[id(array)] for array in arrays]
        self._rebuild = partial(arguments.tree.build, arrays, change) if arguments.tree.in_place else None
        return arguments.call(arguments.fn if instead is None else instead, arrays, change)

    def _flat(self, call: Callable[..., Any], first: list[str], outputs: Space) -> Flat:
        paths = [slot.path for slot in outputs.slots]

        def flat(*arrays: Array) -> Arrays:
            result = call(*arrays)
            if paths == [OUTPUT] and self.backend.owns(result) and not self.backend.is_sparse(result):
                return (result,)
            leaves = self._output_leaves(result)
            found = {leaf.path: leaf.value for leaf in leaves}
            if not found.keys() >= set(paths):  # tracing may swap a named tuple for a plain sequence
                found = {path: leaf.value for path, leaf in zip(first, leaves, strict=True)}
            return tuple(self._native(found[path]) for path in paths)

        return flat

    def _first_call(self, call: Callable[[], Any]) -> Any:
        try:
            return self.replay.watch(call)
        except Refusal:
            if self.copies.needs_flags or not any(self.arguments.is_trainable(slot.like) for slot in self.inputs.slots):
                raise
            self.copies.needs_flags = True
            with suppress(Refusal):
                return self.replay.watch(call)
            self.copies.needs_flags = False
            raise

    def _bookmark(self) -> Callable[[], None]:
        rebuild = self._rebuild

        def rebind() -> None:
            if rebuild and rebuild is not self._rebuild:
                self._rebuild = rebuild
                rebuild()
            self.replay.before_pullback()

        return rebind

    def _output_leaves(self, result: Any) -> list[Leaf]:
        """A Python float is an output too, unless it is an attribute of an object, where it may be a timing."""

        def is_output(value: Any) -> bool:
            return isinstance(value, float | complex) or self.arguments.is_inexact(value)

        root = Node([OUTPUT], [result], list)
        return Tree(root, self.backend, is_output, self.arguments.is_inexact, is_output=True).leaves

    def _native(self, value: Any) -> Array:
        if self.backend.owns(value):
            return value
        values = np.array(value)
        return self.backend.from_numpy(values, values.dtype.name)

    def _choose_outputs(self, leaves: list[Leaf], *, is_own: bool) -> list[int]:
        """A twin or a surrogate need not return the outputs that are ignored."""
        paths = self.arguments.ignored_outputs
        paths = [path for path in paths if is_own or any(within(one.path, path) for one in leaves)]
        ignored = matching(leaves, paths, "ignore")
        if not (kept := [i for i in range(len(leaves)) if i not in ignored]):
            raise UsageError("nothing to differentiate: every output is ignored")
        return kept

    def _why_nothing(self) -> str:
        if not self.arguments.leaves:
            return "nothing to differentiate: no argument holds a floating or complex array, or a float"
        if not self.copies.varied:
            return "nothing to differentiate: every array is frozen, or left out by wrt= or ignore="
        return "nothing to differentiate: every floating array is empty"


def _variables_read(
    fn: Function, args: Sequence[Any], backend: Backend, options: Options, counter: CallCounter
) -> set[int]:
    """The ids of the trainable arrays that the function both holds and reads. If it holds none, that takes no call."""
    arguments = Arguments(fn, args, backend, Options(kwargs=options.kwargs, opens_wrappers=options.opens_wrappers))
    if not (held := arguments.loose_trainables()):
        return held
    copies = Copies(arguments, (), joins=True)
    call = Counted(lambda: arguments.call(fn, copies.leaves((), arguments.slots)), counter)
    try:
        return set(map(id, guarded(backend.other_trainables, call, ())))
    except Refusal:  # It may need them to be the very arrays that its models hold.
        return held
    finally:
        arguments.release()
