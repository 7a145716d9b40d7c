"""Turning a program into a function of a framework's arrays."""

from functools import partial
from typing import Literal

import numpy as np

from mutation.frameworks import Array, Framework, Function, Rule
from mutation.programs import Program

# "plain" has no custom rule, "clean" has a right one, and "mutant" has the fault.
Version = Literal["plain", "clean", "mutant"]

NORM_EPSILON = 1e-5  # the frameworks' usual addition to a variance
RECURRENCE_STEPS = 4


def build(fw: Framework, program: Program, version: Version) -> tuple[Function, tuple[Array, ...]]:
    """The function and its arguments."""
    data = {name: fw.cast(values, getattr(fw.xp, program.dtype)) for name, values in program.data.items()}
    planted = _planted(fw, program, program.fault if version == "mutant" else "")

    def at(site: str, x: Array) -> Array:
        served = program.mixing != "path" or x.dtype == fw.xp.float32
        return planted(x) if site == program.site and version != "plain" and served else _curve(fw, site)[0](x)

    def at_place(position: int, place: str, x: Array) -> Array:
        return at(f"{position}.{place}", x)

    def fn(*args: Array) -> Array:
        def converted(position: int, x: Array) -> Array:
            if program.mixing == "const":
                return x
            return fw.cast(x, fw.xp.float32 if position in program.narrow else args[0].dtype)

        def array(position: int, name: str) -> Array:
            return converted(position, arrays[f"{position}.{name}"])

        given = {name: at(name, x) / unit for (name, unit), x in zip(program.units.items(), args, strict=True)}
        arrays = data | given
        h = arrays["x"]
        for position, block in enumerate(program.blocks):
            h = _run_block(fw, block, converted(position, h), partial(array, position), partial(at_place, position))
        h = converted(len(program.blocks), h)
        if program.reduction != "none":
            h = getattr(h, program.reduction)()
        if not program.decay:
            return h
        return h + program.decay * at("penalty.square", at("penalty.branch", next(iter(given.values())))).sum()

    return fn, tuple(data[name] for name in program.units)


def _curve(fw: Framework, site: str) -> tuple[Function, Function]:
    """The entrywise function at a site, and its slope."""
    place = site.rpartition(".")[2]
    if place == "square":
        return lambda x: x * x, lambda x: 2 * x
    if place == "tanh":
        return lambda x: fw.xp.tanh(x), lambda x: 1 - fw.xp.tanh(x) ** 2
    return lambda x: x, lambda x: 1


def _planted(fw: Framework, program: Program, fault: str) -> Function:
    """The function at the program's site, under a custom rule that has this fault, or none."""
    if fault.endswith("detached"):
        return fw.detach
    value, slope = _curve(fw, program.site)
    factor = fw.cast(program.factor if fault else np.ones(()), getattr(fw.xp, program.dtype))

    def push(tangent: Array) -> Array:
        if fault == "transposed":
            return tangent.reshape(tangent.shape[::-1]).T
        return tangent * fw.cast(factor, tangent.dtype)

    def pull(cotangent: Array) -> Array:
        if fault == "transposed":
            return cotangent.T.reshape(cotangent.shape)
        return cotangent if program.modes == "separate" else push(cotangent)

    def claimed_slope(x: Array) -> Array:
        return slope(fw.detach(x) if fault == "second order" else x)

    # The product makes a new array, since a custom rule must not return its own input.
    return fw.custom(Rule(lambda x: 1 * value(x), claimed_slope, push, pull, program.modes))


def _run_block(fw: Framework, block: str, h: Array, array: Function, at: Function) -> Array:
    """`array` gives the block's arrays by name. `at` marks a place: it is the identity, or the curve that it names."""
    match block:
        case "linear":
            return h @ array("weight") + at("broadcast", fw.xp.broadcast_to(array("bias"), h.shape))
        case "conv":
            return fw.convolve(h, array("kernel"))
        case "layer_norm" | "batch_norm":
            seen, axis = at("branch", h), 1 if block == "layer_norm" else 0
            mean = seen.mean(axis=axis, keepdims=True)
            variance = ((seen - mean) ** 2).mean(axis=axis, keepdims=True)
            return array("gain") * (h - mean) / fw.xp.sqrt(variance + NORM_EPSILON)
        case "attention":
            scores = array("sharpness") / h.shape[1] ** 0.5 * h @ array("weight") @ at("branch", h).T
            return fw.nn.softmax(scores, -1) @ h
        case "recurrence":
            state, weight = h, array("weight")
            for _ in range(RECURRENCE_STEPS):
                state = at("tanh", at("branch", state) @ weight + h)
            return state
        case "residual":
            return h + array("gate") * at("branch", at("tanh", h @ array("weight")))
        case "cross_entropy":
            return -(fw.nn.softmax(array("target"), -1) * fw.nn.log_softmax(h, -1)).sum(-1)
        case "mse":
            return at("square", h - array("target"))
        case "l1":
            return abs(h - array("target"))
        case "tanh":
            return at("tanh", h)
        case _:
            return getattr(fw.nn, block)(h)
