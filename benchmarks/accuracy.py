"""Score `check` and each framework's own checker, with their defaults, on the problems in tests/problems.

    python benchmarks/accuracy.py [torch] [jax] [autograd]

A peer catches a fault when it raises for any reason, and the same on a correct function is a false alarm.
"""

import argparse
import sys
import warnings
from collections import Counter
from pathlib import Path

import gradconform
from gradconform.core.binding import Binding
from gradconform.core.options import Options
from gradconform.run.registry import default_backends

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from problems import CLEAN, INNOCENT, PROBLEMS, UNDECIDABLE, Kit, is_right


def peer(kit, fn, args):
    """First order and reverse mode, which every rule has."""
    binding = Binding(fn, args, kit.backend, Options())
    flat, arrays = binding.function(binding.point)[0].flat, binding.inputs.unpack(binding.point)
    if kit.framework == "torch":
        from torch.autograd import gradcheck

        large = binding.inputs.size > 1000
        gradcheck(flat, [array.requires_grad_() for array in arrays], fast_mode=large)
    elif kit.framework == "jax":
        from jax.test_util import check_grads

        check_grads(flat, arrays, order=1, modes=["rev"])
    else:
        from autograd.builtins import tuple as traced_tuple
        from autograd.test_util import check_grads

        check_grads(lambda xs: traced_tuple(flat(*xs)), modes=["rev"], order=1)(arrays)


def score(kit):
    tally = Counter()
    for problem in PROBLEMS:
        if kit.framework not in problem.frameworks:
            continue
        label = problem.labels.get(kit.framework, problem.label)
        group = "sound" if label in (CLEAN, INNOCENT, UNDECIDABLE) else "faulty"
        fn, args = problem.build(kit)
        result = gradconform.check(fn, *args, backend=kit.framework)
        tally.update({group: 1, f"{group} check": result.status == "fail", "right": is_right(label, result)})
        try:
            peer(kit, *problem.build(kit))
        except Exception:  # noqa: BLE001 (the peer reports by raising)
            tally[f"{group} peer"] += 1
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frameworks", nargs="*", default=default_backends())
    warnings.simplefilter("ignore")
    wrong = 0
    for kit in map(Kit, parser.parse_args().frameworks):
        with kit.backend.float64():
            tally = score(kit)
        wrong += tally["faulty"] + tally["sound"] - tally["right"]
        print(
            f"{kit.framework}: of {tally['faulty']} faults, check catches {tally['faulty check']} and the peer "
            f"{tally['faulty peer']}; on {tally['sound']} sound functions, check raises {tally['sound check']} alarms "
            f"and the peer {tally['sound peer']}",
            flush=True,
        )
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
