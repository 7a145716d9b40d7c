"""How often `in_expectation=True` is right about a score-function estimator, with and without a bias of 25%.

    python benchmarks/estimators.py [--seeds N]

The estimator averages 256 samples of two switches in each call. Exits 1 if the correct one ever fails, or if the biased
one fails for fewer than 95% of the seeds.
"""

import argparse
import statistics
import sys
from collections import Counter
from functools import partial

import torch
from torch import Tensor

import gradconform

SAMPLES = 256
LOGITS, PAYOFFS = torch.tensor([0.3, -0.5]).double(), torch.tensor([1.0, -2.0]).double()


def estimate(factor: float, logits: Tensor) -> Tensor:
    switches = (torch.rand(SAMPLES, 2) < logits.sigmoid()).double()
    reward, score = (switches @ PAYOFFS - 0.4) ** 2, switches @ logits - torch.nn.functional.softplus(logits).sum()
    return (reward + factor * reward * (score - score.detach())).mean()


def statuses(name: str, factor: float, seeds: int) -> Counter[str]:
    fn = partial(estimate, factor)
    results = [gradconform.check(fn, LOGITS, in_expectation=True, seed=seed) for seed in range(seeds)]
    counts = Counter(str(result.status) for result in results)
    calls = statistics.median(result.calls for result in results)
    print(f"| {name} | {counts['pass']} | {counts['fail']} | {counts['inconclusive']} | {calls:,.0f} |")
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    seeds = parser.parse_args().seeds
    print("| Estimator | Pass | Fail | Inconclusive | Median calls |\n|---|---|---|---|---|")
    correct, biased = statuses("Correct", 1.0, seeds), statuses("25% too small", 0.75, seeds)
    sys.exit(bool(correct["fail"]) or biased["fail"] < 0.95 * seeds)
