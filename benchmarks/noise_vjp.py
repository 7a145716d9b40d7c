"""The noise VJP of the reference suite at m = 10,000, column by column and all at once: elements touched, and seconds.

Usage: noise_vjp.py [torch | autograd]. Exits 1 unless the gradients agree and the exponents are near 2 and 1.
"""

import math
import sys
import time

import numpy as np

from gradconform.cases.reference import noise_rules
from gradconform.run.registry import load_backend

HALF, FULL = 5_000, 10_000
RULES = {"per column": (noise_rules.per_column_vjp, 2), "single": (noise_rules.single_vjp, 1)}
TIMINGS = 3  # of which the least counts


def problem(backend, rule, size):
    term, args = noise_rules.noise_term(backend.name, backend.xp, size, rule)
    arrays = tuple(backend.from_numpy(arg, "float64") for arg in args)
    return lambda *xs: (term(*xs),), arrays, (backend.from_numpy(np.linspace(0.1, 1.0, size), "float64"),)


def timed(backend, fn, arrays, cotangents):
    start = time.process_time()
    gradients = backend.vjp(fn, arrays)[1](cotangents)
    return time.process_time() - start, np.concatenate([backend.to_numpy(part) for part in gradients])


def main(name="torch"):
    backend, rows, missed = load_backend(name), [], False
    print(f"{backend.version}, m = {FULL:,}\n{'':12}{'elements':>16}{'exponent':>10}{'seconds':>10}")
    for label, (rule, expected) in RULES.items():
        half, full = (backend.meter().derivative_work(*problem(backend, rule, m)).elements for m in (HALF, FULL))
        runs = [timed(backend, *problem(backend, rule, FULL)) for _ in range(TIMINGS)]
        seconds, exponent = min(seconds for seconds, _ in runs), math.log(full / half, FULL / HALF)
        print(f"{label:12}{full:16,}{exponent:10.2f}{seconds:10.4f}")
        rows.append((full, seconds, runs[0][1]))
        missed |= abs(exponent - expected) > 0.1
    (slow_work, slow_seconds, slow), (work, seconds, fast) = rows
    print(f"{'ratio':12}{slow_work / work:16,.0f}{'':10}{slow_seconds / seconds:10,.0f}")
    print(f"The gradients differ by at most {np.abs(slow / fast - 1).max():.0e} of an entry.")
    return int(missed or not np.allclose(slow, fast, rtol=1e-10, atol=0))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
