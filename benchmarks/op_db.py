"""Run `check` on PyTorch's own operator samples in float64, wherever `torch.autograd.gradcheck` passes them.

    python benchmarks/op_db.py [--samples N] [NAME ...]

Needs `expecttest`. Exits 1 unless at most 0.5% get a first-order alarm or an error and at least 90% pass.
"""

import argparse
import sys
import warnings
from collections import Counter
from itertools import islice

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import gradconform

LARGEST = 2000  # entries; gradcheck is quadratic


def copied(leaf):
    return leaf.detach().clone() if isinstance(leaf, torch.Tensor) else leaf


def problem(op, sample):
    """The operator as a function of the tensors that the sample differentiates. It may write to the others."""
    leaves, shape = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    active = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor) and leaf.requires_grad]

    def fn(*tensors):
        given = dict(zip(active, tensors, strict=True))
        filled = [given[i] if i in given else copied(leaf) for i, leaf in enumerate(leaves)]
        first, args, kwargs = pytree.tree_unflatten(filled, shape)
        output = op.gradcheck_wrapper(op.get_op(), first, *args, **kwargs)
        return sample.output_process_fn_grad(output) if sample.output_process_fn_grad else output

    return fn, [leaves[i] for i in active]


def gradcheck_passes(fn, tensors):
    if not 0 < sum(tensor.numel() for tensor in tensors) <= LARGEST:
        return False
    try:
        return torch.autograd.gradcheck(fn, tensors, fast_mode=True, raise_exception=False)
    except Exception:  # noqa: BLE001 (the peer and the operator may raise anything)
        return False


def auxiliary(fn, tensors):
    """The floating outputs that torch marks as not differentiable, and that gradcheck therefore skips."""
    output = fn(*tensors)
    if not isinstance(output, tuple):
        return []
    skipped = [i for i, y in enumerate(output) if torch.is_tensor(y) and y.is_floating_point() and not y.requires_grad]
    return [f"output[{i}]" for i in skipped]


def outcome(fn, tensors):
    try:
        result = gradconform.check(fn, *tensors, ignore=auxiliary(fn, tensors))
    except gradconform.UsageError as error:
        return "nothing to differentiate", str(error)
    if result.status != "fail":
        return result.status, result.reason
    first = result.findings[0]
    return "second-order alarm" if first.kind == "wrong-second-order" else "first-order alarm", str(result)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="operators; the default is all")
    parser.add_argument("--samples", type=int, help="at most this many for each operator, evenly spread")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    tally = Counter()
    for op in op_db:
        if not op.supports_autograd or torch.float64 not in op.supported_backward_dtypes("cpu"):
            continue
        if arguments.names and op.name not in arguments.names:
            continue
        torch.manual_seed(0)
        samples = list(enumerate(op.sample_inputs("cpu", torch.float64, requires_grad=True)))
        stride = -(-len(samples) // arguments.samples) if arguments.samples and samples else 1
        for number, sample in islice(samples, 0, None, stride):
            fn, tensors = problem(op, sample)
            if gradcheck_passes(fn, tensors):
                status, detail = outcome(fn, tensors)
                tally[status] += 1
                if status not in ("pass", "nothing to differentiate"):
                    print(f"{op.full_name} #{number}: {status}: {detail}", flush=True)
    total = tally.total()
    for status, count in tally.most_common():
        print(f"{status:28}{count:6}{count / total:8.2%}")
    return int((tally["first-order alarm"] + tally["error"]) > 0.005 * total or tally["pass"] < 0.9 * total)


if __name__ == "__main__":
    sys.exit(main())
