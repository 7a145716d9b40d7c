"""tinygrad, which has reverse mode alone. Private API: a tensor's `uop`, and the random state that `Tensor` keeps."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import tinygrad
from numpy.typing import NDArray
from tinygrad import Context, Device, Tensor, TinyJit, dtypes

from gradconform.backends.holders import Held, Put, held_by, model_node
from gradconform.backends.patching import PatchingLocator, Target, patched
from gradconform.backends.tinygrad.namespace import TinygradNamespace, tensor_of
from gradconform.core.binding.frames import definition
from gradconform.core.contract.errors import UsageError, summarise
from gradconform.core.contract.evidence import Mode
from gradconform.core.protocols.arrays import Array, Arrays, Flat, Pullback
from gradconform.core.protocols.backend import Backend, Node, Widening
from gradconform.core.protocols.locator import Locator, Rule

NAMES = {getattr(dtypes, name): name for name in ("float64", "float32", "float16", "bfloat16", "bool")}
NARROW = (dtypes.float32, dtypes.float16, dtypes.bfloat16)
STOPS = {"detach", "realize", "numpy", "item", "tolist"}
NOT_OPERATIONS = {"backward", "gradient", "numel", "size", "nbytes", "element_size", "is_floating_point", "is_param_"}
ARITHMETIC = ("add", "sub", "mul", "truediv", "pow", "matmul")
SPECIAL_METHODS = {f"__{p}{name}__" for name in ARITHMETIC for p in ("", "r")} | {"__neg__", "__getitem__"}
CPU = "CPU"
RANDOM_STATE = ("_seed", "_device_seeds", "_device_rng_counters")


class Tinygrad(Backend):
    name = "tinygrad"
    xp = TinygradNamespace(tinygrad)
    tracks_identity = True

    def owns(self, value: Any) -> bool:
        return isinstance(value, Tensor)

    def dtype(self, array: Array) -> str:
        """A tensor that is made from a Python float has no type of its own until it is used."""
        dtype = dtypes.default_float if array.dtype == dtypes.weakfloat else array.dtype
        return NAMES.get(dtype, dtype.name)

    def from_numpy(self, values: NDArray[Any], dtype: str, like: Array = None) -> Array:
        device = getattr(like, "device", None)
        return tensor_of(values, dtype, CPU if dtype == "float64" and not _has_float64(device) else device)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return array.numpy()

    def vjp(self, fn: Flat, xs: Arrays) -> tuple[Arrays, Pullback]:
        # Reading a value rewrites the graph of every live tensor, and cuts their gradients. The nodes stay as they are.
        sources = [x.uop for x in xs]
        ys = fn(*xs)
        results = [y.uop for y in ys]

        def pullback(cotangents: Arrays) -> Arrays:
            targets = [Tensor(source) for source in sources]
            parts = [Tensor(y).gradient(*targets, gradient=w) for y, w in zip(results, cotangents, strict=True)]
            return tuple(sum(rest, first) for first, *rest in zip(*parts, strict=True))

        return ys, pullback

    def quickened(self, fn: Flat, xs: Arrays) -> Flat:
        """Most of a call's time goes on scheduling its kernels, which `TinyJit` does once."""
        jitted = TinyJit(lambda *arrays: [y.clone() for y in fn(*arrays)])  # A view would keep showing the first input.
        for _ in range(2):  # It records its second call.
            jitted(*(x.clone().realize() for x in xs))
        return lambda *arrays: tuple(jitted(*arrays))

    def is_gap(self, error: Exception) -> bool:
        return isinstance(error, RuntimeError) and "failed to compute gradient" in str(error)

    def assign(self, array: Array, values: NDArray[Any]) -> None:
        array.assign(self.from_numpy(values, self.dtype(array), array)).realize()

    def expand(self, value: Any) -> Node | None:
        """A model is any object that holds tensors."""
        is_plain = isinstance(value, dict | list | tuple | partial) or type(value).__module__ == "tinygrad.engine.jit"
        places = [] if is_plain else held_by(value, _tensors)
        return model_node(value, places, lambda tensor: tensor.is_param, _copy) if places else None

    def locator(self) -> Locator:
        return PatchingLocator(self, _targets())

    @property
    def has_float64(self) -> bool:
        return _has_float64(None)

    def float64(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.has_float64 else Context(DEV=CPU)

    def widenings(self) -> Sequence[Widening]:
        return (TinygradWidening(),)

    @contextmanager
    def session(self) -> Iterator[None]:
        saved = {name: getattr(Tensor, name) for name in RANDOM_STATE}
        try:
            with Context(PARALLEL=0):  # or it starts a pool of compiler processes
                _require_device()
                Tensor.manual_seed(Tensor._seed)  # The caller's counters are tensors, which a draw would write to.
                yield
        finally:
            for name, value in saved.items():
                setattr(Tensor, name, value)

    def seed(self, seed: int) -> None:
        Tensor.manual_seed(seed)

    def random_state(self) -> bytes:
        return b"%d" % Tensor._seed + b"".join(counter.uop.key for counter in Tensor._device_rng_counters.values())


class TinygradWidening:
    """tinygrad promotes to float64 by itself, so what is left is to undo the casts of what the inputs have reached."""

    def __init__(self) -> None:
        self.types: set[str] = set()

    def __call__(self, fn: Flat, xs: Arrays) -> Flat:
        def flat(*arrays: Array) -> Arrays:
            with patched([(Tensor, "cast", self._cast)]):
                return fn(*arrays)

        return flat

    def _cast(self, original: Callable[..., Array], x: Array, dtype: Any) -> Array:
        wanted = tinygrad.dtype.to_dtype(dtype)
        if not (x.dtype == dtypes.float64 and wanted in NARROW):
            return original(x, dtype)
        self.types.add(NAMES[wanted])
        return x


def _has_float64(device: Any) -> bool:
    """Metal has none. A tensor that is sharded has several devices, which are all of one kind."""
    _require_device()
    name = device[0] if isinstance(device, tuple) else device or Device.DEFAULT
    return dtypes.float64 in Device[name].renderer.supported_dtypes()


@cache
def _require_device() -> None:
    try:
        (Tensor([1.0]) + 1).realize()
    except Exception as error:
        raise UsageError(
            f"tinygrad cannot run a kernel ({summarise(error)}). On a CPU it needs clang: install that, as with "
            "`apt install clang`, or set DEV=PYTHON to run slowly without a compiler"
        ) from error


def _tensors(value: Any, label: str, put: Put) -> list[Held] | None:
    if isinstance(value, Tensor):
        return [Held(label, value, put)]
    return [] if type(value).__module__.startswith(("tinygrad.engine", "tinygrad.uop")) else None


def _copy(tensor: Array) -> Array:
    return tensor.clone()


def _describe(function: Any, *args: Any) -> tuple[str, Rule | None]:
    def rule(mode: Mode) -> Any:
        return definition(function.grad_fxn)

    return getattr(function.fxn, "__name__", "function"), rule if function.grad_fxn else None


@cache
def _targets() -> list[Target]:
    names = [name for name in dir(Tensor) if name in SPECIAL_METHODS or not name.startswith("_")]
    methods = [name for name in names if inspect.isfunction(inspect.getattr_static(Tensor, name))]
    return [
        *(Target(Tensor, name, stop=name in STOPS) for name in methods if name not in NOT_OPERATIONS),
        Target(type(tinygrad.function(abs)), "__call__", describe=_describe),
    ]
