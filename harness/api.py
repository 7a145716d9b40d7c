"""`check`, `check_step` and `assert_gradients`."""

import pkgutil
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from gradconform.core.case import Case
from gradconform.core.errors import UsageError
from gradconform.core.options import BY_HAND, Options
from gradconform.core.protocols.backend import Backend, Node
from gradconform.core.results import Result
from gradconform.core.tree import Tree
from gradconform.core.wrappers import Wrapped
from gradconform.profiles import PROFILES
from gradconform.run.registry import NUMPY_BACKEND, NUMPY_HINT, backend_targets, framework_of, load_backend
from gradconform.run.runner import run_case


def check(fn: Callable[..., Any], /, *args: Any, seed: int = 0, backend: str | None = None, **options: Any) -> Result:
    """Check the derivatives of `fn(*args)`.

    Every floating or complex array in `args` is differentiated, however nested, and so are the parameters of `fn`
    if it is a model or wraps one. Python floats are differentiated only when there is no such array.

    Args:
        fn: The function or model.
        *args: Its arguments.
        seed: Fixes every random choice of the check.
        backend: A backend's name. The default follows from the arrays; NumPy arrays mean autograd.
        **options: Any of the following.

            wrt: The arguments to differentiate, by position or by path, such as `'params["w"]'`.
            ignore: Paths of arguments whose gradient is stopped on purpose, and of auxiliary outputs, such
                as `"output[1]"`.
            kwargs: The function's keyword arguments. Floating arrays among them are differentiated too.
            symmetric: The matrices to check along symmetric moves only. By default they are found, and `[]` means none.
            gradient: A hand-written gradient with respect to the first argument, as a NumPy function of the same
                arguments; or True if `fn` returns `(value, gradient)`.
            jacobian: The same for a Jacobian, which may be dense, sparse or a `LinearOperator`.
            hessian: The same for a Hessian, beside `gradient`.
            hessp: `hessp(x, vector, *rest)`, the product of the Hessian with a vector, beside `gradient`.
            budget: The most calls of `fn` to make. If they run out, the result is the best one so far.
            progress: Whether to show the count of calls. By default a slow check does, in a terminal or a notebook.
            surrogate: The function whose derivative `fn` is meant to have, as for a straight-through estimator.
            twin: A plain implementation of the same function, or a plain model with the same parameter names. It is
                run in float64 as the truth, and the allowance for rounding is measured.
            accuracy: The relative error that an approximate rule is allowed.
            reference: A `Reference` with independent answers, or just a NumPy function that gives the value.
            checks: The names of the checks to run; "default" stands for the usual ones. Reverse mode always runs.
            all_modes: Also check the two second derivatives whose inner mode is forward.
            examples: How many other inputs, and how many call sequences, to search for a fault.
            domain: Where `fn` may be called: an open interval `(low, high)`, a dict of intervals by path, or a
                predicate of the arguments as NumPy arrays. The default is wherever the function is finite.
            strategy: A Hypothesis strategy for the tuple of arguments, or a function that returns one.
            sizes: Arguments by size, such as `{64: (x,), 128: (y,)}`, to compare the derivative's cost at.
            order: With `sizes`, the rate at which a continuous adjoint's error is to fall.

    Raises:
        UsageError: The request makes no sense. An exception in `fn` is not raised, but is an `error` result.
    """
    if isinstance(fn, Case):
        raise UsageError(f"{fn.id} is a case: run it with `gradconform run` or pytest, or pass check() its function")
    if not callable(fn):
        raise UsageError(f"the first argument must be the function to check, not {type(fn).__name__}")
    parsed = Options.parse(options)
    case = Case(id="", build=lambda: (fn, args), options=parsed, rebuilds=False)
    given = (*args, *(parsed.kwargs or {}).values())
    if parsed.is_by_hand and backend not in (None, BY_HAND):
        raise UsageError(f'a hand-written derivative runs on the backend "{BY_HAND}" only')
    if backend == BY_HAND and not parsed.is_by_hand:
        raise UsageError(f'the backend "{BY_HAND}" needs a derivative to check: give gradient= or jacobian=')
    chosen = load_backend(BY_HAND) if parsed.is_by_hand else _infer(fn, given) if backend is None else _named(backend)
    # NumPy's float64 must not be narrowed on its way into a framework that has no arrays of its own here.
    with nullcontext() if _has_arrays(chosen, fn, given) else chosen.float64():
        result = run_case(case, chosen, seed)
    if result.status == "error" and backend is None and chosen.name == NUMPY_BACKEND and _blames_types(result):
        return replace(result, reason=f"{result.reason} ({NUMPY_HINT.advice})")
    return result


def check_step(step: Callable[..., Any], model: Any, /, *args: Any, seed: int = 0, **options: Any) -> Result:
    """Check the `.grad` that a torch training step leaves on the model's parameters.

    The step starts from empty `.grad`. The parameters, buffers, gradients, optimisers, schedulers and loss scalers
    are as before afterwards. Under `DistributedDataParallel`, every rank makes this call with its own data, the loss
    is the mean over the ranks, and every rank gets the same result.

    Args:
        step: `step(model, *args)` runs its own backward passes and returns its loss, as a tensor or a float.
        model: A `torch.nn.Module`.
        *args: The step's other arguments. They are not differentiated.
        seed: Fixes every random choice of the check.
        **options: As for `check`. `twin(model, *args)` and `surrogate(model, *args)` return a loss, and do not call
            `backward()`. Without either, the truth is the derivative of the loss that the step returns.

    Raises:
        UsageError: The request makes no sense, or the step returns no loss or leaves no gradient.
    """
    if not callable(step):
        raise UsageError(f"the first argument must be the training step, not {type(step).__name__}")
    able = {name: profile.training for name, profile in PROFILES.items() if profile.training}
    classes = {name: pkgutil.resolve_name(target) for name, target in able.items() if name in sys.modules}
    if not (name := next((name for name, one in classes.items() if one.accepts(model)), None)):
        kinds = " or ".join(able)
        raise UsageError(f"the second argument must be the model, a module of {kinds}, not {type(model).__name__}")
    if options.pop("backend", None) not in (None, name):
        raise UsageError(f'a training step of this model runs on the backend "{name}" only')
    training = classes[name](step, model, args, Options.parse(options))
    options.pop("kwargs", None)
    losses = {"twin": training.twin, "surrogate": training.surrogate}
    bound = {name: loss for name, loss in losses.items() if options.get(name) is not None}
    case = Case(id="", build=lambda: (training.step, ()), options=Options.parse(options | bound), rebuilds=False)
    return training.judge(lambda: run_case(case, training.backend, seed))


def assert_gradients(fn: Callable[..., Any], /, *args: Any, **options: Any) -> None:
    """As `check`, but raise AssertionError, with the findings or the reason, unless the status is "pass"."""
    __tracebackhide__ = True
    result = check(fn, *args, **options)
    if not result:
        raise AssertionError(str(result))


def _named(backend: Any) -> Backend:
    if isinstance(backend, Backend):
        return backend
    if not isinstance(backend, str):
        raise UsageError(f'backend must be a name such as "torch", not {backend!r}')
    return load_backend(backend)


def _infer(fn: Any, args: tuple[Any, ...]) -> Backend:
    """A framework that has not been imported cannot have made any of the arrays."""
    names = [name for name in backend_targets() if name == framework_of(name) and name in sys.modules]
    names = [name for name in names if name not in (NUMPY_BACKEND, BY_HAND)]
    backends = list(map(load_backend, names))
    owners = [backend for backend in backends if _has_arrays(backend, fn, args)]
    owners = owners or [backend for backend in backends if Wrapped(fn, backend, backend.owns, opens=True).models]
    if len(owners) > 1:
        raise UsageError(f"the arguments mix arrays of {owners[0].name} and {owners[1].name}; choose with backend=")
    return owners[0] if owners else load_backend(NUMPY_BACKEND)


def _has_arrays(backend: Backend, fn: Any, args: tuple[Any, ...]) -> bool:
    parts = [getattr(fn, "__self__", fn), *args]
    root = Node([""] * len(parts), parts, list)
    return bool(Tree(root, backend, lambda value: backend.owns(value) and not isinstance(value, np.ndarray)).leaves)


def _blames_types(result: Result) -> bool:
    return any(word in result.reason for word in NUMPY_HINT.words)
