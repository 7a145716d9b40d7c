"""jax's instruments, which read jaxprs. The private APIs that they need are all in this file."""

import importlib
import math
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import takewhile
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from gradconform.backends import rules
from gradconform.core.binding.instructions import users_place
from gradconform.core.contract.errors import Unsupported, summarise
from gradconform.core.protocols import meter
from gradconform.core.protocols.arrays import Arrays, Flat
from gradconform.core.protocols.meter import Instruction, Read, Work

PICKS = ("slice", "dynamic_slice", "gather", "get")  # they touch only what they return
UPDATES = ("dynamic_update_slice", "scatter", "scatter-add", "swap", "addupdate")  # in place, once a loop is compiled
VIEWS = ("reshape", "squeeze", "transpose", "stop_gradient")
CALLBACKS = ("pure_callback", "io_callback")
REPLAYS = ("backward_pass", "eval_jaxpr")  # below these, an equation is made by jax and not by a line of the user's
NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


class Run(NamedTuple):
    """An equation, and how often the loops around it run it."""

    equation: Any
    times: int
    outer: "Run | None"  # the call or loop that it is part of

    @property
    def name(self) -> str:
        return self.equation.primitive.name

    @property
    def place(self) -> Instruction | None:
        try:
            stack = self.equation.source_info.traceback
            calls = zip(*stack.raw_frames(), strict=True) if stack else ()
        except AttributeError as error:
            raise Unsupported(f"jax {jax.__version__} does not show where an equation comes from") from error
        return users_place(takewhile(lambda call: not call[0].co_name.startswith(REPLAYS), calls))


class Meter(meter.Meter):
    def kept_bytes(self) -> AbstractContextManager[Callable[[], int]]:
        if not hasattr(jax, "live_arrays"):
            raise Unsupported(f"jax {jax.__version__} has no jax.live_arrays")
        earlier = {id(array): array for array in jax.live_arrays()}  # held, so that freeing one cannot hide a leak
        return nullcontext(lambda: sum(a.size * a.dtype.itemsize for a in jax.live_arrays() if id(a) not in earlier))

    def function_work(self, fn: Flat, xs: Arrays) -> Work:
        return _work(lambda *arrays: fn(*arrays), *xs)

    def derivative_work(self, fn: Flat, xs: Arrays, cotangents: Arrays) -> Work:
        return _work(lambda arrays, seeds: jax.vjp(fn, *arrays)[1](seeds), xs, cotangents)

    def reads(self, fn: Flat, xs: Arrays, cotangents: Arrays) -> list[Read]:
        try:
            runs = _pullback_runs(fn, xs, cotangents)
            if any(run.outer and (run.name in CALLBACKS or _picks_one(run) or _picks_each(run)) for run in runs):
                jax.clear_caches()  # an inner jaxpr may come from a cache, with the places that jax gave it
                runs = _pullback_runs(fn, xs, cotangents)
        except NEEDS_VALUES as error:
            if (place := users_place(reversed(list(_calls(error))))) is None:
                raise
            return [Read(place, "float(), a branch or a conversion to NumPy")]
        return [read for run in runs for read in _reads(run)]

    def rules(self) -> dict[str, list[str]]:
        try:
            tables = {"JVP of ": ad.primitive_jvps, "transpose of ": ad.primitive_transposes}
        except AttributeError as error:
            raise Unsupported(f"jax {jax.__version__} does not show its rule tables") from error
        found = (
            rules.functions("jax.numpy", jnp) | rules.functions("jax.lax", jax.lax) | rules.functions("jax.nn", jax.nn)
        )
        tables["linearization of "] = getattr(ad, "primitive_linearizations", {})
        for label, table in tables.items():
            found |= rules.table(label, table)
        return found

    def clear_caches(self) -> None:
        jax.clear_caches()


def _pullback_runs(fn: Flat, xs: Arrays, cotangents: Arrays) -> list[Run]:
    """The residuals are traced along with the cotangents, so that a read of either raises."""
    leaves, shape = jax.tree_util.tree_flatten((jax.vjp(fn, *xs)[1], cotangents))

    def pull(arrays: dict[int, Any]) -> Any:
        pullback, seeds = jax.tree_util.tree_unflatten(shape, [arrays.get(i, leaf) for i, leaf in enumerate(leaves)])
        return pullback(seeds)

    return list(_runs(_jaxpr(pull, {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)})))


def _jaxpr(fn: Callable[..., Any], *arguments: Any) -> Any:
    """Each equation keeps the stack that made it. jax would give all of a rule's the line of the forward call."""
    try:
        sources = importlib.import_module("jax._src.source_info_util")
        context = sources.user_context
    except (ImportError, AttributeError) as error:
        raise Unsupported(f"jax {jax.__version__} has no source_info_util.user_context") from error
    with mock.patch.object(sources, "user_context", lambda _, **options: context(None, **options)):
        return jax.make_jaxpr(fn)(*arguments)


def _work(run: Callable[..., Any], *arguments: Any) -> Work:
    try:
        jaxpr = _jaxpr(run, *arguments)
    except NEEDS_VALUES as error:
        raise Unsupported(f"work is counted in a jaxpr, and this code cannot be traced ({summarise(error)})") from error
    work = Work()
    for each in _runs(jaxpr):
        inputs, outputs = each.equation.invars, each.equation.outvars
        if each.name in ("while", *CALLBACKS):
            work.hidden = "a while loop" if each.name == "while" else "a callback"
        if each.name not in VIEWS and not _inner(each.equation):
            in_place = each.name in UPDATES and each.times > 1
            touched = outputs if each.name in PICKS else inputs[1:] if in_place else [*inputs, *outputs]
            work.by_place[_line_to_blame(each)] += each.times * max(map(_size, touched), default=0)
    return work


def _line_to_blame(run: Run) -> Instruction | None:
    return run.place or (_line_to_blame(run.outer) if run.outer else None)


def _picks_one(run: Run) -> bool:
    equation = run.equation
    return run.name in ("slice", "dynamic_slice") and _size(equation.outvars[0]) == 1 < _size(equation.invars[0])


def _picks_each(run: Run) -> bool:
    """This is how newer releases iterate over a vector."""
    return run.name == "unstack" and len(run.equation.outvars) == _size(run.equation.invars[0]) > 1


def _reads(run: Run) -> list[Read]:
    equation = run.equation
    if run.name in CALLBACKS and run.place:
        return [Read(run.place, run.name)] * run.times
    if _picks_each(run) and run.place:
        return [Read(run.place, "indexing", (i,), len(equation.outvars)) for i in range(len(equation.outvars))]
    if not (_picks_one(run) and run.place):
        return []
    among, indices = _size(equation.invars[0]), equation.invars[1:]
    if all(hasattr(index, "val") for index in indices):
        entries: list[Any] = [equation.params.get("start_indices") or tuple(int(index.val) for index in indices)]
    else:  # computed, as a loop's counter is
        entries = [(id(equation), i) for i in range(min(run.times, among))]
    return [Read(run.place, "indexing", entry, among) for entry in entries]


def _runs(jaxpr: Any, times: int = 1, outer: Run | None = None) -> Iterator[Run]:
    for equation in getattr(jaxpr, "jaxpr", jaxpr).eqns:
        yield (run := Run(equation, times, outer))
        repeats = equation.params["length"] if run.name == "scan" else 1
        for inner in _inner(equation):
            yield from _runs(inner, times * repeats, run)


def _inner(equation: Any) -> list[Any]:
    """The jaxprs that an equation runs. That of a scatter only combines two entries."""
    values = [value for name, value in equation.params.items() if name != "update_jaxpr"]
    items = [item for value in values for item in (value if isinstance(value, tuple) else (value,))]
    return [item for item in items if hasattr(getattr(item, "jaxpr", item), "eqns")]


def _size(variable: Any) -> int:
    return math.prod(getattr(variable.aval, "shape", (0,)))


def _calls(error: BaseException) -> Iterator[tuple[Any, int]]:
    """Outermost first. jax rebuilds tracebacks, and only the line is sure to survive that."""
    for frame, line in traceback.walk_tb(error.__traceback__):
        yield frame.f_code, next((start for start, _, number in frame.f_code.co_lines() if number == line), 0)
