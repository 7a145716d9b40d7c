"""Compare `twin=` with the tolerances that kernel authors use, and time it against the float64 twin.

    python benchmarks/twins.py [verdicts] [cost]

Exits 1 if `twin=` gets a verdict wrong, or if the default checks of an operator cost more than their target.
"""

import argparse
import itertools
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from fused.kernels import KERNELS, SOUND, plain_attention, plain_cross_entropy, plain_layer_norm, targets
from torch import Tensor
from torch.nn import functional

import gradconform

DTYPES = (torch.bfloat16, torch.float16)
MOST_COST = 80  # forward and backward passes of the float64 twin
Results = Sequence[Tensor]  # the value and the gradients, in float64


def inputs(shapes: Sequence[tuple[int, ...]], dtype: torch.dtype, seed: int) -> list[Tensor]:
    torch.manual_seed(seed)
    return [torch.randn(shape).to(dtype) for shape in shapes]


def both_passes(fn: Callable[..., Tensor], args: Sequence[Tensor], cotangent: Tensor) -> list[Tensor]:
    xs = [x.detach().requires_grad_() for x in args]
    y = fn(*xs)
    return [result.double() for result in (y.detach(), *torch.autograd.grad(y, xs, cotangent.to(y.dtype)))]


def tolerance_rules(kernel: Results, own: Results, truth: Results, dtype: torch.dtype) -> dict[str, bool]:
    """Whether each rule accepts the kernel."""

    def close(rtol: float, atol: float) -> bool:
        return all(torch.allclose(a, b, rtol, atol) for a, b in zip(kernel, truth, strict=True))

    errors = (((a - c).abs().max(), (b - c).abs().max()) for a, b, c in zip(kernel, own, truth, strict=True))
    return {
        "`assert_close`'s defaults": close(1.6e-2 if dtype == torch.bfloat16 else 1e-3, 1e-5),
        "`rtol = atol = 0.01`": close(0.01, 0.01),
        "`rtol = atol = 0.05`": close(0.05, 0.05),
        "twice the twin's own error": all(error <= 2 * own_error for error, own_error in errors),
    }


def in_float32(twin: Callable[..., Tensor], *xs: Tensor) -> Tensor:
    """Many reference implementations widen their inputs, and round only the result."""
    return twin(*(x.to(torch.promote_types(x.dtype, torch.float32)) for x in xs)).to(xs[0].dtype)


def verdicts(seeds: int) -> bool:
    wrong: Counter[tuple[str, bool]] = Counter()
    runs: Counter[bool] = Counter()
    for (name, kernel), dtype, widens, seed in itertools.product(KERNELS.items(), DTYPES, (False, True), range(seeds)):
        args, twin = inputs(kernel.shapes, dtype, seed), partial(in_float32, kernel.twin) if widens else kernel.twin
        cotangent = torch.randn_like(twin(*args))
        own, truth = (both_passes(twin, xs, cotangent) for xs in (args, [x.double() for x in args]))
        for variant in (*SOUND, *kernel.faults):
            fn, is_sound = kernel.function(variant), variant in SOUND
            accepted = tolerance_rules(both_passes(fn, args, cotangent), own, truth, dtype)
            is_right = {rule: accepts == is_sound for rule, accepts in accepted.items()}
            status = gradconform.check(fn, *args, twin=twin, seed=seed).status
            is_right["`twin=`"] = status == ("pass" if is_sound else "fail")
            if not is_right["`twin=`"]:
                print(f"{name}, {variant}, {dtype}, seed {seed}: {status}")
            runs[is_sound] += 1
            wrong.update({(rule, is_sound): int(not right) for rule, right in is_right.items()})
    print(f"| rule | faults missed, of {runs[False]} | sound kernels not passed, of {runs[True]} |\n|---|---|---|")
    for rule in is_right:
        print(f"| {rule} | {wrong[rule, False]} | {wrong[rule, True]} |")
    return not wrong["`twin=`", False] and not wrong["`twin=`", True]


def plain_convolution(x: Tensor, weight: Tensor) -> Tensor:
    return (weight.flatten(1) @ functional.unfold(x, 3, padding=1)).unflatten(-1, x.shape[2:])


OPERATORS: dict[str, tuple[Any, Any, list[tuple[int, ...]]]] = {
    "scaled_dot_product_attention": (
        partial(functional.scaled_dot_product_attention, is_causal=True),
        plain_attention,
        [(1, 8, 1024, 64)] * 3,
    ),
    "layer_norm": (
        lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        plain_layer_norm,
        [(2048, 1024), (1024,), (1024,)],
    ),
    "conv2d": (partial(functional.conv2d, padding=1), plain_convolution, [(4, 64, 32, 32), (64, 64, 3, 3)]),
    "cross_entropy": (lambda x: functional.cross_entropy(x, targets(x)), plain_cross_entropy, [(128, 32000)]),
}


def seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def cost() -> bool:
    print("| bfloat16 operator | comparison with the twin | all default checks |\n|---|---|---|")
    ratios = []
    for name, (fn, twin, shapes) in OPERATORS.items():
        args = inputs(shapes, torch.bfloat16, 0)
        once = partial(both_passes, twin, [x.double() for x in args], torch.randn_like(twin(*args)))
        unit = min(seconds(once) for _ in range(3))
        check = partial(gradconform.assert_gradients, fn, *args, twin=twin)
        ratios.append([seconds(partial(check, checks=checks)) / unit for checks in (["value"], ["default"])])
        print(f"| `{name}` | {ratios[-1][0]:.0f} | {ratios[-1][1]:.0f} |")
    return all(default <= MOST_COST for _, default in ratios)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["verdicts", "cost"])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    gradconform.check(torch.sin, torch.ones(2), twin=torch.sin)  # The first check imports parts of torch.
    parts: dict[str, Callable[[], bool]] = {"verdicts": partial(verdicts, options.seeds), "cost": cost}
    sys.exit(not all([parts[name]() for name in options.parts]))  # noqa: C419  Every part is to run.
