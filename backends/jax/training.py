"""`check_step` on jax. The gradient on trial is the one that the step gives to optax's `update`.

An optimiser of optax is a pair of closures, which cannot be replaced from outside. So its calls are seen by a profile
hook, while `jit` is turned off so that their arguments belong to the step's own trace.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from types import FrameType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gradconform.backends.jax import compiled_step
from gradconform.backends.jax.adapter import Jax
from gradconform.core.attempt import Diagnose
from gradconform.core.binding.door import answer, guarded
from gradconform.core.binding.state import preserved, seed_generators
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import Refusal, Unsupported, UsageError
from gradconform.core.contract.evidence import amended, probe
from gradconform.core.contract.options import Options
from gradconform.core.contract.results import Finding, Result, Status
from gradconform.core.numerics.limits import BFLOAT16, DIRECTIONS, FLOOR_FLOAT32
from gradconform.core.protocols.arrays import Array, Arrays, Flat
from gradconform.core.protocols.backend import Backend, Node, Widening
from gradconform.core.protocols.meter import Meter

ONLY_GRADIENTS = "check_step checks only the reverse-mode gradient"
NO_UPDATE = "the step gives no gradient to an optax optimiser's update; to check a loss by itself, use check()"
CLIPPED = "The gradient is clipped {}. It is judged as it would be without that."
KeyPath = tuple[Any, ...]


class Update(NamedTuple):
    """One call of an optimiser, with its arrays by their paths."""

    gradients: dict[KeyPath, Array]
    changes: dict[KeyPath, Array]


class Step:
    """Its methods `step`, `twin` and `surrogate` take no arguments, and work at the parameters that were last set."""

    def __init__(self, step: Callable[..., Any], state: Any, args: Sequence[Any], options: Options) -> None:
        self._step, self._args, self._options = step, args, options
        pairs, self._structure = jax.tree_util.tree_flatten_with_path(state)
        self._paths, self._leaves = [path for path, _ in pairs], [leaf for _, leaf in pairs]
        self._places: dict[int, tuple[int, KeyPath]] = {}  # for each parameter, which update has its gradient and where
        self._values: Sequence[Array] = ()
        self._clipping = ""

    @staticmethod
    def accepts(state: Any) -> bool:
        return any(isinstance(leaf, jax.Array) for leaf in jax.tree_util.tree_leaves(state))

    def judge(self, seed: int, run: Callable[[Case, Backend], Result], diagnose: Diagnose) -> Result:
        backend, options = _StepBackend(), self._options
        with backend.session():
            try:
                guarded(self._prepare)
            except Refusal as refusal:
                status: Status = "unsupported" if isinstance(refusal, Unsupported) else "error"
                return Result(status=status, reason=str(refusal), backend=backend.name, version=backend.version)
        bound: dict[str, Any] = {"twin": options.twin and self.twin, "surrogate": options.surrogate and self.surrogate}
        options = replace(options, kwargs=None, opens_wrappers=False, **bound)
        case = Case(id="", build=lambda: (self.step, ()), options=options, rebuilds=False)
        if (result := run(case, backend)) and "value" in case.checks:
            with preserved(backend):
                result = amended(result, probe(compiled_step.PROBE, lambda: self._compiled(backend, seed), most=1))
        return replace(result, notes=(*result.notes, *[CLIPPED.format(self._clipping)] * bool(self._clipping)))

    def step(self) -> Array:
        @jax.custom_vjp
        def loss(values: list[Array]) -> Array:
            return self._run(values)[1]

        def backward(gradients: list[Array], cotangent: Array) -> tuple[list[Array]]:
            return ([(one * cotangent).astype(one.dtype) for one in gradients],)

        loss.defvjp(self._unclipped, backward)
        return loss(list(self._values))

    def twin(self) -> Array:
        return self._call(self._options.twin, self._values)

    def surrogate(self) -> Array:
        return self._call(self._options.surrogate, self._values)

    def node(self) -> Node:
        def rebuild(children: list[Array]) -> "Step":
            self._values = children
            return self

        return Node([f".{_name(self._paths[i])}" for i in self._places], self._origin, rebuild, restore=lambda: None)

    @property
    def _origin(self) -> list[Array]:
        return [self._leaves[i] for i in self._places]

    def _call(self, function: Any, values: Sequence[Array], others: dict[int, Array] | None = None) -> Any:
        """With copies of the arrays, since the step may donate them."""
        leaves = dict(enumerate(self._leaves)) | dict(zip(self._places, values, strict=True)) | (others or {})
        given = jax.tree_util.tree_unflatten(self._structure, leaves.values()), self._args, self._options.kwargs or {}
        state, args, kwargs = jax.tree_util.tree_map(lambda x: x.copy() if isinstance(x, jax.Array) else x, given)
        return function(state, *args, **kwargs)

    def _compiled(self, backend: Backend, seed: int) -> Iterator[Finding]:
        """The gradient was read with `jit` off, so the step must do the same to its state with `jit` on."""

        def changes(values: Sequence[Array], *, is_eager: bool = True) -> compiled_step.Changes:
            seed_generators(backend, seed)
            with jax.disable_jit() if is_eager else nullcontext():
                new = _by_path(guarded(self._call, self._step, values)[0])
            old = dict(zip(self._paths, self._leaves, strict=True))
            old |= zip((self._paths[i] for i in self._places), values, strict=True)
            return {
                _name(path): compiled_step.Change.of(old[path], after, float(jnp.finfo(after.dtype).eps))
                for path, after in new.items()
                if path in old and np.shape(old[path]) == after.shape and not jnp.iscomplexobj(after)
            }

        rng = np.random.default_rng(seed)
        jittered = [changes(self._moved(BFLOAT16, rng)) for _ in range(DIRECTIONS)]
        return compiled_step.differences(changes(self._origin, is_eager=False), changes(self._origin), jittered)

    def _moved(self, share: float, rng: np.random.Generator) -> list[Array]:
        return [one + (share * rng.normal(size=one.shape) * jnp.abs(one)).astype(one.dtype) for one in self._origin]

    def _run(self, values: Sequence[Array], others: dict[int, Array] | None = None) -> tuple[Any, Array, list[Update]]:
        with jax.disable_jit(), _updates() as updates:
            returned = self._call(self._step, values, others)
        if not (isinstance(returned, tuple | list) and len(returned) == 2 and _is_loss(returned[1])):
            raise UsageError("on jax, the step must return (new_state, loss), where the loss is one floating number")
        return returned[0], jnp.reshape(returned[1], ()), [one for one in updates if one.gradients]

    def _given(self, values: Sequence[Array]) -> tuple[Array, list[Array]]:
        _, loss, updates = self._run(values)
        gradients = (updates[update].gradients[path] for update, path in self._places.values())
        return loss, [one.astype(value.dtype) for one, value in zip(gradients, values, strict=True)]

    def _prepare(self) -> None:
        """Find the parameters among the state's arrays, some of which are only moments or copies of them."""
        new_state, loss, updates = self._run(())
        if not updates:
            raise UsageError(NO_UPDATE)
        if any(isinstance(one, jax.core.Tracer) for update in updates for one in update.gradients.values()):
            raise Unsupported(
                "the optimiser's update is inside pmap, vmap or shard_map, where its gradient cannot be read"
            )
        new, places = _by_path(new_state), dict[int, tuple[int, KeyPath]]()

        def rank(update: Update, copy: dict[KeyPath, int]) -> tuple[bool, float]:
            """The one that moves the loss is first, and among those, the one that gets the update."""
            moved = self._run((), {i: 2 * self._leaves[i] + 1 for i in copy.values()})[1]
            pairs = (
                (new.get(self._paths[i], 0), self._leaves[i], update.changes.get(path, 0)) for path, i in copy.items()
            )
            return bool(moved == loss), sum(
                float(jnp.abs(after - before - change).sum()) for after, before, change in pairs
            )

        for number, update in enumerate(updates):
            if not (copies := self._copies_of(update.gradients)):
                raise UsageError("the gradient that the step gives to optax has the structure of no part of the state")
            best = min(copies, key=lambda copy, update=update: rank(update, copy))  # type: ignore[misc]
            places = {i: (number, path) for path, i in best.items()} | places  # A later one gets what this has made.
        self._places = dict(sorted(places.items()))
        self._clipping = self._find_clipping()

    def _copies_of(self, gradients: dict[KeyPath, Array]) -> list[dict[KeyPath, int]]:
        """The parts of the state that have the gradient's paths and shapes."""
        positions = {path: i for i, path in enumerate(self._paths) if _is_inexact(self._leaves[i])}
        depth = len(next(iter(gradients)))
        prefixes = dict.fromkeys(path[: len(path) - depth] for path in positions if len(path) >= depth)
        copies = ({path: positions.get((*prefix, *path), -1) for path in gradients} for prefix in prefixes)
        return [
            one for one in copies if all(i >= 0 and self._leaves[i].shape == gradients[p].shape for p, i in one.items())
        ]

    def _find_clipping(self) -> str:
        """Clipping holds the gradient's norm, or its largest entry, at the same limit for any parameters."""
        origin, moved = self._origin, self._moved(BFLOAT16**0.5, np.random.default_rng(0))
        here, there = (_flat(self._given(values)[1]) for values in (origin, moved))
        for way, order in (("by value", np.inf), ("by norm", 2)):
            if _is_same_size(here, there, order):
                own = answer(guarded, lambda: [_flat(self._own_gradients(values)) for values in (origin, moved)])
                if not (isinstance(own, Refusal) or _is_same_size(own[0], own[1], order)):
                    return way if np.linalg.norm(own[0], order) > np.linalg.norm(here, order) else ""
        return ""

    def _own_gradients(self, values: Sequence[Array]) -> list[Array]:
        """Those of the returned loss, by the same rules as the step's own."""
        return jax.grad(lambda values: self._run(values)[1])(list(values))

    def _unclipped(self, values: Sequence[Array]) -> tuple[Array, list[Array]]:
        loss, given = self._given(values)
        if not self._clipping:
            return loss, given
        own = self._own_gradients(values)
        if self._clipping == "by value":
            limit = jnp.max(jnp.stack([jnp.abs(one).max(initial=0) for one in given]))
            is_cut = [(jnp.abs(a) == limit) & (a * b >= limit**2) for a, b in zip(given, own, strict=True)]
            return loss, list(map(jnp.where, is_cut, own, given))
        # The median, so that one wrong array does not make the others look wrong.
        ratios = jnp.stack(
            [jnp.linalg.norm(b.ravel()) / jnp.linalg.norm(a.ravel()) for a, b in zip(given, own, strict=True)]
        )
        factor = jnp.nanquantile(jnp.where(jnp.isfinite(ratios) & (ratios > 0), ratios, jnp.nan), 0.5, method="nearest")
        return loss, [(one * factor).astype(one.dtype) for one in given]


class _StepBackend(Jax):
    def expand(self, value: Any) -> Node | None:
        return value.node() if isinstance(value, Step) else None

    def widenings(self) -> Sequence[Widening]:
        """The step's own backward pass starts from a constant, which would otherwise keep its narrow type."""
        from gradconform.backends.jax.widening import JaxWidening  # It uses private API, which old releases may lack.

        return JaxWidening(constants=True), JaxWidening()

    def first_order_only(self, fn: Flat, xs: Arrays) -> str:
        return ONLY_GRADIENTS

    def locator(self) -> None:  # type: ignore[override]
        return None

    def meter(self) -> Meter:
        raise Unsupported(ONLY_GRADIENTS)


@contextmanager
def _updates() -> Iterator[list[Update]]:
    """Gives the outermost calls of optax's update functions, which take a gradient and then a state."""
    updates: list[Update] = []
    outermost: list[FrameType] = []

    def hook(frame: FrameType, event: str, returned: Any) -> None:
        code = frame.f_code
        if event == "call" and not outermost and code.co_name.startswith("update") and _is_optax(frame):
            names = [name for name in code.co_varnames[: code.co_argcount] if name != "self"]
            if names[1:2] == ["state"]:
                outermost.append(frame)
                updates.append(Update(_by_path(frame.f_locals[names[0]]), {}))
        elif event == "return" and outermost and frame is outermost[0]:
            outermost.clear()
            updates[-1].changes.update(_by_path(returned[0]) if returned else {})

    previous = sys.getprofile()
    sys.setprofile(hook)
    try:
        yield updates
    finally:
        sys.setprofile(previous)


def _is_optax(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("optax.")


def _name(path: KeyPath) -> str:
    return "state" + jax.tree_util.keystr(path).replace("'", '"')


def _by_path(tree: Any) -> dict[KeyPath, Array]:
    return {path: leaf for path, leaf in jax.tree_util.tree_flatten_with_path(tree)[0] if _is_inexact(leaf)}


def _is_inexact(value: Any) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jnp.inexact)


def _is_loss(value: Any) -> bool:
    return _is_inexact(value) and value.size == 1


def _is_same_size(a: Any, b: Any, order: float) -> bool:
    return bool(a.any() and np.isclose(np.linalg.norm(a, order), np.linalg.norm(b, order), FLOOR_FLOAT32, 0))


def _flat(arrays: Sequence[Array]) -> Any:
    return np.concatenate([np.asarray(jnp.abs(one).astype(jnp.float32)).ravel() for one in arrays]).astype(float)
