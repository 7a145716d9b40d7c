"""Drawing a program: a small network, its arguments and one fault, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from mutation.frameworks import Modes

Numbers = NDArray[np.float64]
T = TypeVar("T")


class Block(NamedTuple):
    arrays: dict[str, str]  # the shape of each, in rows `n`, width `d` and kernel length `k`
    places: tuple[str, ...] = ()  # where in it a fault can go


class Site(NamedTuple):
    place: str
    shape: tuple[int, ...]


LAYERS = {
    "linear": Block({"weight": "dd", "bias": "d"}, ("broadcast",)),
    "conv": Block({"kernel": "k"}),
    "layer_norm": Block({"gain": "d"}, ("branch",)),
    "batch_norm": Block({"gain": "d"}, ("branch",)),
    "attention": Block({"weight": "dd", "sharpness": ""}, ("branch",)),
    "recurrence": Block({"weight": "dd"}, ("branch", "tanh")),
    "residual": Block({"weight": "dd", "gate": ""}, ("branch", "tanh")),
}
LOSSES = {
    "mse": Block({"target": "nd"}, ("square",)),
    "l1": Block({"target": "nd"}),
    "cross_entropy": Block({"target": "nd"}),
}
BLOCKS = LAYERS | LOSSES | {"tanh": Block({}, ("tanh",))}  # the other activations have no array and no place

# A choice that is listed twice is drawn twice as often.
ACTIVATIONS = ("tanh", "gelu", "silu", "softplus", "sigmoid", "relu", "relu", "leaky_relu", "relu6")
ROWS = (1, 2, 4, 8, 32, 128)
WIDTHS = (1, 3, 4, 8, 24, 144, 144)
DECAYS = (0.0, 0.0, 0.0, 1e-2, 1e-4, 1e-6)
# The arguments' type, and after a plus sign how the program mixes types:
#   cast   Some blocks run in float32, and the others in the arguments' type.
#   const  Constants are closed over and never converted.
#   path   The custom rule serves float32 only, as a fused kernel does. Other types take the plain operation.
PRECISIONS = ("float64",) * 3 + ("float32",) * 3 + ("float64+cast", "float32+cast", "float32+const", "float32+path")

FACTORS = {"scaled 1.5": 1.5, "scaled 1.05": 1.05, "scaled 1.005": 1.005, "sign flip": -1.0}
# The places that can take each fault.
FAULTS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys([*FACTORS, "one entry", "last row", "transposed", "forward only"], ("argument", "branch", "tanh")),
    "argument detached": ("argument",),
    "branch detached": ("branch",),
    "broadcast sum": ("broadcast",),
    "second order": ("tanh", "square"),
}
LEAST_AXES = {"one entry": 1, "last row": 1, "transposed": 2}


@dataclass(frozen=True, kw_only=True)
class Program:
    precision: str
    blocks: list[str]
    narrow: range  # the blocks that run in float32, under "cast"
    reduction: str
    decay: float  # the weight of a squared penalty on the first argument
    units: dict[str, float]  # the arguments, and what the program divides each by
    fault: str
    site: str  # an argument's name, or BLOCK.PLACE
    modes: Modes
    factor: Numbers  # what the fault multiplies the derivative by
    data: dict[str, Numbers]  # the arguments and the constants, all exact in float32

    @property
    def dtype(self) -> str:
        return self.precision.partition("+")[0]

    @property
    def mixing(self) -> str:
        return self.precision.partition("+")[2]

    @property
    def arguments(self) -> list[Numbers]:
        return [self.data[name] for name in self.units]


def draw(rng: np.random.Generator, precision: str, fault: str) -> Program | None:
    """A random program, or None if it has no place for this fault."""
    rows, width = _pick(rng, ROWS), _pick(rng, WIDTHS)
    blocks = []
    for _ in range(_pick(rng, (1, 2, 3))):
        blocks += [_pick(rng, list(LAYERS)), _pick(rng, ACTIVATIONS)][: _pick(rng, (1, 2))]
    reduction = _pick(rng, ("mean", "sum", "none"))
    if reduction != "none":
        blocks.append(_pick(rng, list(LOSSES)))
    data, sites = _arrays_and_sites(rng, blocks, rows, width)
    units = _choose_arguments(rng, data)
    sites |= {name: Site("argument", data[name].shape) for name in units}
    decay = 0.0 if reduction == "none" else _pick(rng, DECAYS)
    if decay:
        sites |= {f"penalty.{place}": Site(place, data[next(iter(units))].shape) for place in ("branch", "square")}

    axes = LEAST_AXES.get(fault, 0)
    fitting = [name for name, site in sites.items() if site.place in FAULTS[fault] and len(site.shape) >= axes]
    if not fitting:
        return None
    site = _pick(rng, fitting)
    factor = _factor(rng, fault, sites[site].shape)
    start = _pick(rng, range(len(blocks)))
    narrow = range(start, _pick(rng, (start + 1, len(blocks) + 1))) if precision.endswith("cast") else range(0)
    usual_modes: tuple[Modes, ...] = ("both", "reverse")
    return Program(
        precision=precision,
        blocks=blocks,
        narrow=narrow,
        reduction=reduction,
        decay=decay,
        units=units,
        fault=fault,
        site=site,
        modes="separate" if fault == "forward only" else _pick(rng, usual_modes),
        factor=factor,
        data={name: np.array(np.asarray(values, np.float32), float) for name, values in data.items()},
    )


def _pick(rng: np.random.Generator, options: Sequence[T]) -> T:
    return options[int(rng.integers(len(options)))]


def _arrays_and_sites(
    rng: np.random.Generator, blocks: list[str], rows: int, width: int
) -> tuple[dict[str, Numbers], dict[str, Site]]:
    lengths = {"n": rows, "d": width, "k": 3}
    data = {"x": rng.normal(size=(rows, width))}
    sites: dict[str, Site] = {}
    for position, name in enumerate(blocks):
        block = BLOCKS.get(name, Block({}))
        sites |= {f"{position}.{place}": Site(place, (rows, width)) for place in block.places}
        for array, axes in block.arrays.items():
            values = rng.normal(size=[lengths[axis] for axis in axes])
            data[f"{position}.{array}"] = values / width**0.5 if array == "weight" else values
    return data, sites


def _choose_arguments(rng: np.random.Generator, data: dict[str, Numbers]) -> dict[str, float]:
    """Rescale up to four arrays by up to 1e4 either way. The program divides half of them back to their usual size."""
    units = {}
    for name in rng.permutation(list(data))[: _pick(rng, (1, 2, 3, 4))].tolist():
        scale = _pick(rng, [1.0, *10 ** rng.uniform(-4, 4, 3)])
        data[name] = data[name] * scale
        units[name] = float(_pick(rng, (1.0, scale)))
    return units


def _factor(rng: np.random.Generator, fault: str, shape: tuple[int, ...]) -> Numbers:
    factor = np.full(shape, FACTORS.get(fault, 1.0))
    wrong, entry = _pick(rng, (0.0, -1.0, 1.5)), tuple(int(rng.integers(length)) for length in shape)
    if fault == "one entry":
        factor[entry] = wrong
    elif fault == "last row":
        factor[-1] = wrong
    elif fault == "forward only":
        factor[...] = wrong
    elif fault == "broadcast sum":
        factor[1:] = 0.0  # the first row's gradient stands in for the sum over rows
    return factor
