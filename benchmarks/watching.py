"""What it costs to watch pretrained distilgpt2 under transformers' Trainer, with its default AdamW and clipping.

    python benchmarks/watching.py [BATCHxTOKENS ...]

The model comes from the Hugging Face hub. The watched and the plain run each have a process of their own, with one
thread. Steps 1 and 2 are watched. Exits 1 if a target is missed, a step does not pass or the weights differ.
"""

import argparse
import hashlib
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

from targets import Row, report, use_one_core

import gradconform

STEPS = 10


class Cost(NamedTuple):
    seconds: list[float]  # of processor time, for each step
    peak_memory: int
    weights: str
    is_right: bool


def train(batch: int, tokens: int, is_watched: bool) -> Cost:
    import torch
    import transformers

    transformers.set_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False)
    data = [
        {"input_ids": ids, "labels": ids} for ids in torch.randint(model.config.vocab_size, (batch * STEPS, tokens))
    ]
    times: list[float] = []

    class Clock(transformers.TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            times.append(time.process_time())

        on_step_end = on_step_begin

    with tempfile.TemporaryDirectory() as folder, gradconform.watch() if is_watched else nullcontext(True) as watched:
        quiet: dict[str, Any] = {"save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True}
        options = transformers.TrainingArguments(
            folder, max_steps=STEPS, per_device_train_batch_size=batch, use_cpu=True, report_to="none", **quiet
        )
        transformers.Trainer(model, options, train_dataset=data, callbacks=[Clock()]).train()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    digest = hashlib.sha256()
    for parameter in model.parameters():
        digest.update(parameter.detach().numpy())
    if is_watched:
        print(watched, flush=True)
    return Cost(
        [end - start for start, end in zip(times[::2], times[1::2], strict=True)],
        peak,
        digest.hexdigest(),
        bool(watched),
    )


def rows(size: str) -> Iterator[Row]:
    costs = []
    for is_watched in (False, True):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            costs.append(pool.apply(train, (*map(int, size.split("x")), is_watched)))
    plain, watched = costs
    step = min(plain.seconds[2:])  # The others have paid for memory that the process had not touched before.
    yield Row(
        f"{size}: wrong verdicts or changed weights", (not watched.is_right) + (watched.weights != plain.weights), 0
    )
    yield Row(f"{size}: the slower watched step, in plain steps of {step:.2f} s", max(watched.seconds[:2]) / step, 20)
    yield Row(f"{size}: peak memory, over the plain run's", watched.peak_memory / plain.peak_memory, 3)
    yield Row(f"{size}: a step that is not watched, in plain steps", min(watched.seconds[2:]) / step, 1.05)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sizes", nargs="*", default=["2x32", "4x128"], metavar="BATCHxTOKENS")
    sizes = parser.parse_args().sizes
    use_one_core()
    sys.exit(max(report("watch", rows(size)) for size in sizes))
