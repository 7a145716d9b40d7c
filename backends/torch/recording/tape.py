"""Recording how each floating tensor was computed from the parameters.

What no parameter moves is kept as a constant, and so is every integer and every random number. A replay therefore
has no side effects, takes the branches that the recorded code took, and uses none of its custom backward rules.
"""

import operator
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from gradconform.backends.patching import mapped, passed_on
from gradconform.backends.torch.graph import graph_nodes
from gradconform.backends.torch.recording import collectives
from gradconform.backends.torch.recording.branches import branch_of
from gradconform.backends.torch.recording.layout import (
    Layout,
    copy_of,
    flat_layout,
    is_inexact,
    local,
    on_storage,
    overwritten,
    storage_of,
    viewed,
)
from gradconform.backends.torch.recording.nodes import Leaf, Node, Site, callers, detached, here, unseen
from gradconform.backends.torch.recording.operators import UNINITIALISED, replay_of, results_of, traits, written_by
from gradconform.backends.torch.recording.program import weighted
from gradconform.backends.torch.recording.sources import Sources
from gradconform.backends.torch.widening import tensors_in

ARITHMETIC = ("add.Tensor", "sub.Tensor", "mul.Tensor", "div.Tensor")  # They take a number where they take a tensor.
UNRECORDED = "a value that was not recorded, such as one from an earlier step, and is used"


class Read(NamedTuple):
    value: Any  # the tensor, or the Python number that was taken from one
    node: Node | None
    stop: Site | None = None  # the explicit detach that it has come through

    @property
    def live(self) -> int:
        return self.node.live if self.node and not self.stop else 0

    @property
    def reach(self) -> int:
        return self.node.reach if self.node else 0


class Tape:
    def __init__(self, trained: Container[int]) -> None:
        """`trained` has the ids of the tensors that optimisers hold, which need not be of the class Parameter."""
        self.is_stopped: Callable[[], bool] = is_stopped
        self.keeps_detaches: Callable[[], bool] = lambda: True
        self._trained = trained
        self.clear()

    def clear(self) -> None:
        self.sources, self._numbering = Sources(), collectives.Numbering()
        self.escapes: dict[Site, int] = {}  # where values have left torch, and the sources that they depend on
        self.entries = 0  # of all results that a gradient can pass through
        self._contents: WeakKeyDictionary[Any, tuple[Node, Layout]] = WeakKeyDictionary()  # by storage
        self._unwritten: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()
        self._stops = WeakIdKeyDictionary()  # by tensor, since a detached one shares its storage
        self._numbers: dict[Any, Read] = {}  # what `item()` has given, by its value and the function that asked

    def notice(self, tensors: Sequence[Tensor]) -> None:
        """Take those that are parameters, or other leaves that need a gradient, as sources."""
        for tensor in tensors:
            # A `DTensor` calls its local part a Parameter too, although that is a plain tensor.
            is_parameter = type(tensor) is not Tensor and isinstance(tensor, torch.nn.Parameter)
            if not (is_parameter or id(tensor) in self._trained):
                if tensor.requires_grad and not self.follows(tensor) and storage_of(tensor) and tensor.is_leaf:
                    self.sources.add(tensor)
            elif is_inexact(tensor) and not torch.nn.parameter.is_lazy(tensor):
                self.sources.add(tensor)
                self._stops.pop(local(tensor), None)
                if (storage := storage_of(local(tensor))) is not None:
                    self._contents.pop(storage, None)
                    self._unwritten.pop(storage, None)

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Run one operator on plain tensors, and record it."""
        kind, tensors = traits(func), tensors_in([*args, *kwargs.values()])
        self.notice(tensors)
        if kind.is_view:
            result = passed_on(func, *args, **kwargs)
            self._pass_stop(tensors[0], list(map(local, results_of([], result))), kind.name)
            return result
        written = written_by(func, args, kwargs)
        if kind.is_collective:
            written, tensors = written or collectives.filled_by(func, args), collectives.sent_by(func, args)
        outs = tensors_in(kwargs.get(one.name) for one in func._schema.arguments if one.is_out) if written else []
        used = [tensor for tensor in tensors[kind.ignores_first :] if not any(tensor is out for out in outs)]
        reads = {id(tensor): self.read(tensor) for tensor in used}
        if func.__name__ in ARITHMETIC and type(args[1]) is float and self._numbers:
            reads[id(args[1])] = self._numbers.get(_number_key(args[1]), Read(args[1], None))
        summary = self._summary(list(reads.values()))
        if summary.reach:  # before the operator can change them
            kept = {key: self._operand(read, summary.live) for key, read in reads.items()}
            operands = mapped(lambda item: kept.get(id(item), item), (tensors if kind.is_collective else args, kwargs))
        for tensor in written:
            if (storage := storage_of(tensor)) is not None and storage in self.sources:
                self.sources.before_write(tensor, storage)
        result = passed_on(func, *args, **kwargs)
        results, node = results_of(written, result), None
        if summary.reach and any(map(is_inexact, results)):
            if not (replay := self._replay(func, (args, kwargs), operands, results)):
                collectives.wait_for(func, result)
                self.bind_unseen(results, summary, Site(kind.name, here()))
                return result
            node = Node(*replay, summary.live, summary.reach, summary.site)
        elif summary.reach and type(result) is float:
            self._numbers[_number_key(result)] = reads[id(args[0])]._replace(value=result, stop=Site("item", here()))
            self.escape(args[0], "item")
        self._bind_results(results, node, written, tensors, kind.name)
        return result

    def read(self, tensor: Tensor) -> Read:
        """What the tensor holds now."""
        if not is_inexact(tensor):
            return Read(tensor, None)
        node, stop = self._node_of(tensor), self._stops.get(tensor)
        if not (stop or (node and node.live)) and tensor.requires_grad and not self.is_stopped():
            node = self._unrecorded(tensor) or node
        if node and node.live and not stop and self.is_stopped():
            stop = Site("no_grad", here())
        return Read(tensor, node, stop)

    def node(self, op: Callable[..., Any], tensors: Sequence[Tensor], *constants: Any) -> Node:
        """That of a function which takes a list of these tensors, and then the constants."""
        self.notice(tensors)
        reads = [self.read(local(tensor)) for tensor in tensors]
        summary = self._summary(reads)
        operands = [self._operand(read, summary.live or summary.reach) for read in reads]
        return Node(op, (operands, *constants), {}, summary.live, summary.reach)

    def bind(self, tensor: Tensor, node: Node | None) -> None:
        """The tensor now holds this node's value, or else a constant."""
        storage = storage_of(tensor)
        if storage is None or storage in self.sources:
            return
        node, layout = node if is_inexact(tensor) else None, Layout.of(tensor)
        self._unwritten.pop(storage, None)
        if node and node.live:
            self._stops.pop(tensor, None)
        if layout.is_dense and layout.span == (0, storage.nbytes()):
            self._contents.pop(storage, None)
            self._contents.update({storage: (node, layout)} if node else {})
        elif is_inexact(tensor) and (storage in self._contents or (node and node.live)):
            whole = flat_layout(storage, tensor.dtype)
            flat = on_storage(storage, whole)
            summary = self._summary(reads := [Read(flat, self._node_of(flat)), Read(tensor, node)])
            before, new = (self._operand(read, summary.live) for read in reads)
            merged = Node(overwritten, (before, layout, new), {}, summary.live, summary.reach, summary.site)
            self._contents[storage] = merged, whole
        elif node:  # It may be a large store of data, which is not worth a copy for what has no gradient.
            self._escape(node.reach, "a write into a larger tensor")

    def bind_unseen(self, tensors: Sequence[Tensor], sources: Node, site: Site) -> None:
        """The tensors depend on the sources of that node in a way that cannot be replayed."""
        for tensor in filter(is_inexact, map(local, tensors)):
            self.bind(tensor, Node(unseen, (copy_of(tensor),), {}, sources.live, sources.reach, site))

    def depending_on(self, tensors: Sequence[Tensor]) -> Node:
        """A node that only has the sources of all these."""
        self.notice(tensors)
        return self._summary([self.read(local(tensor)) for tensor in tensors])

    def stop(self, tensor: Tensor, site: Site) -> None:
        if self.follows(tensor):
            self._stops[tensor] = site

    def follows(self, tensor: Tensor) -> bool:
        """Whether its storage holds a source, or something that was computed from one."""
        return (storage := storage_of(tensor)) is not None and (storage in self._contents or storage in self.sources)

    def escape(self, tensor: Tensor, how: str) -> int:
        """The tensor's values leave torch. Returns the sources that they depend on."""
        self.notice([tensor])
        return self._escape(node.reach, how) if is_inexact(tensor) and (node := self._node_of(tensor)) else 0

    def forget(self, sources: int) -> None:
        """What was computed from these sources is data from now on, since they are about to be updated."""
        for storage in [storage for storage, (node, _) in self._contents.items() if node.reach & sources]:
            del self._contents[storage]
        self.escapes = {site: bits & ~sources for site, bits in self.escapes.items() if bits & ~sources}
        self._numbers.clear()

    def numbers(self) -> list[Read]:
        """The Python floats that have been taken from recorded tensors."""
        return list(self._numbers.values())

    def weighted_numbers(self, numbers: Sequence[Read], weight: float) -> Node:
        """The node of a multiple of their sum."""
        operands = [one.node for one in numbers], [torch.tensor(weight)] * len(numbers)
        return Node(weighted, operands, reach=self._summary(numbers).reach)

    def _replay(self, func: Any, given: Any, operands: Any, results: list[Tensor]) -> tuple[Any, Any, Any] | None:
        """`operands` are the arguments and keywords that were `given`, with nodes and copies for their tensors."""
        if not traits(func).is_collective:
            branch = branch_of(func, given, operands[0][0], results) if self.keeps_detaches() and operands[0] else None
            return (*branch, {}) if branch else replay_of(func, operands[0], operands[1], results)
        collective = self._numbering.collective(func, *given)
        return (collective, (*operands[0], [tuple(one.shape) for one in results]), {}) if collective else None

    def _escape(self, sources: int, how: str) -> int:
        if sources:
            site = Site(how, here())
            self.escapes[site] = self.escapes.get(site, 0) | sources
        return sources

    def _node_of(self, tensor: Tensor) -> Node | None:
        if (storage := storage_of(tensor)) is None:
            return None
        if self._unwritten.pop(storage, False):  # A kernel has filled it, and may have read any parameter in use.
            self._escape(
                sum(one.bit for one in self.sources.by_id.values() if one.place), "a kernel, whose result is used"
            )
        if not (found := self._contents.get(storage) or self.sources.find(tensor, storage)):
            return None
        (node, whole), part = found, Layout.of(tensor)
        if isinstance(node, Leaf) and node.live and not (node.source.place or self.is_stopped()):
            node.source.place = here()
        if part == whole:
            return node
        if not whole.contains(part):
            return Node(unseen, (copy_of(tensor),), {}, node.live, node.reach, Site("a view of another type", here()))
        return Node(viewed, (node, whole, part), {}, node.live, node.reach, node.site)

    def _unrecorded(self, tensor: Tensor) -> Node | None:
        """For a tensor that has a gradient by autograd's account, and none by the tape's."""
        leaves = [node.variable for node in graph_nodes([tensor]) if hasattr(node, "variable")]
        trained = (leaf for leaf in leaves if isinstance(leaf, torch.nn.Parameter) or id(leaf) in self._trained)
        sources = sum({self.sources.add(leaf).bit for leaf in trained})
        return Node(unseen, (copy_of(tensor),), {}, sources, sources, Site(UNRECORDED, here())) if sources else None

    def _summary(self, reads: Sequence[Read]) -> Node:
        summary = Node(unseen, ())
        for read in (read for read in reads if read.node):
            summary.live, summary.reach = summary.live | read.live, summary.reach | read.reach
            summary.site = summary.site or read.stop or (read.node.site if read.node else None)
        summary.site = None if summary.live else summary.site
        return summary

    def _operand(self, read: Read, live: int) -> Any:
        """An operation that has a gradient keeps the value of each operand that is held fixed."""
        if read.node and (read.live or not (read.reach and live)):
            return read.node
        value = copy_of(read.value) if isinstance(read.value, Tensor) else read.value
        return (
            Node(detached, (read.node, value), {}, 0, read.reach, read.stop or read.node.site) if read.node else value
        )

    def _pass_stop(self, base: Tensor, views: Sequence[Tensor], name: str) -> None:
        """A backward pass detaches what it had saved, and then gives that its gradient again."""
        if (name == "detach" and torch._C._current_graph_task_id() >= 0) or not self.follows(base):
            return
        stop = self._stops.get(base)
        if not stop and name == "detach" and self.keeps_detaches():
            stop = Site("detach", here())
        elif not stop and self.is_stopped():
            stop = Site("no_grad", here())
        self._stops.update({view: stop for view in views if view is not base} if stop else {})

    def _bind_results(
        self, results: list[Tensor], node: Node | None, written: list[Tensor], given: list[Tensor], name: str
    ) -> None:
        for i, tensor in enumerate(results):
            storage = storage_of(tensor)
            shared = [one for one in given if storage_of(one) is storage] if i >= len(written) else []
            if shared and storage is not None:  # a view that the schema does not declare
                self._pass_stop(shared[0], [tensor], name)
            elif node and len(results) > 1:
                self.bind(tensor, Node(operator.getitem, (node, i), {}, node.live, node.reach, node.site))
            else:
                self.bind(tensor, node)
            self.entries += tensor.numel() * bool(node and node.live)
            if name.startswith(UNINITIALISED) and storage is not None and is_inexact(tensor):
                self._unwritten[storage] = True


def is_stopped() -> bool:
    """Whether the code has turned gradients off. An operator's own forward pass also turns off forward mode."""
    return torch.is_inference_mode_enabled() or (not torch.is_grad_enabled() and torch._C._is_fwd_grad_enabled())


def _number_key(number: float) -> tuple[Any, ...]:
    """An equal number in another function is taken for a coincidence."""
    file, _, function = next(callers(), ("", 0, ""))
    return number, file, function
