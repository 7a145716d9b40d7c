"""What it costs to check the loss of a pretrained language model, with the default checks on 2 x 32 tokens.

    python benchmarks/pretrained.py [distilgpt2] [gpt2] [gpt2-bfloat16]

The models come from the Hugging Face hub. Each check has a process of its own, with one thread, so that the peak
memory is its own. Exits 1 if a target is missed or a verdict is wrong.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from targets import Row, report, use_one_core

import gradconform

FAULTY = "transformer.h.3.mlp.c_fc.weight"


class Cost(NamedTuple):
    is_right: bool
    gradients: float  # the check's processor time over that of one forward and backward pass
    peak_bytes: int
    weight_bytes: int


def measure(name: str, dtype: str, is_faulty: bool) -> Cost:
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype)).eval()
    ids = torch.randint(model.config.vocab_size, (2, 32), generator=torch.Generator().manual_seed(0))
    if is_faulty:
        model.get_parameter(FAULTY).register_hook(lambda gradient: 1.02 * gradient)

    def loss(ids: torch.Tensor) -> torch.Tensor:
        return model(ids, labels=ids).loss

    def time_of_gradient() -> float:
        start = time.process_time()
        loss(ids).backward()
        model.zero_grad()
        return time.process_time() - start

    gradient = float(np.median([time_of_gradient() for _ in range(5)]))
    start = time.process_time()
    result = gradconform.check(loss, ids)
    seconds = time.process_time() - start
    print(f"{result}\n{result.calls} calls in {seconds:.0f} s; one gradient takes {gradient:.2f} s", flush=True)
    is_right = [finding.argument for finding in result.findings] == [FAULTY] if is_faulty else bool(result)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(is_right, seconds / gradient, peak, sum(parameter.nbytes for parameter in model.parameters()))


def in_new_process(name: str, dtype: str, is_faulty: bool = False) -> Cost:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, (name, dtype, is_faulty))


def distilgpt2() -> Iterator[Row]:
    check = partial(in_new_process, "distilbert/distilgpt2", "float32")
    sound = check()
    yield Row("a pass: time in gradients", sound.gradients if sound.is_right else np.inf, 35)
    yield Row("a pass: peak memory / weights", sound.peak_bytes / sound.weight_bytes, 11)
    faulty = check(True)
    yield Row(
        "one gradient 2% off: time / a pass's", faulty.gradients / sound.gradients if faulty.is_right else np.inf, 3
    )
    yield Row("one gradient 2% off: peak memory / weights", faulty.peak_bytes / faulty.weight_bytes)


def gpt2(dtype: str) -> Iterator[Row]:
    cost = in_new_process("openai-community/gpt2", dtype)
    yield Row(f"a pass in {dtype}: time in gradients", cost.gradients)
    yield Row(f"a pass in {dtype}: peak memory in GB", cost.peak_bytes / 1e9 if cost.is_right else np.inf, 16)


def main() -> int:
    models = {"distilgpt2": distilgpt2, "gpt2": partial(gpt2, "float32"), "gpt2-bfloat16": partial(gpt2, "bfloat16")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(models))
    names = parser.parse_args().models
    use_one_core()
    return max(report(name.partition("-")[0], models[name]()) for name in names)


if __name__ == "__main__":
    sys.exit(main())
