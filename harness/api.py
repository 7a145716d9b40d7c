"""`check`, `check_step`, `watch` and `assert_gradients`."""

import pkgutil
import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from gradconform.core.binding.wrappers import Wrapped
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.options import BY_HAND
from gradconform.core.contract.results import Result
from gradconform.core.protocols.backend import Backend
from gradconform.declaring import is_given, parse_options
from gradconform.diagnose import diagnose
from gradconform.profiles import PROFILES
from gradconform.run.registry import (
    NUMPY_BACKEND,
    NUMPY_HINT,
    array_owners,
    has_arrays,
    imported_backends,
    load_backend,
)
from gradconform.run.runner import run_case
from gradconform.watching.watched import Watched


def check(fn: Callable[..., Any], /, *args: Any, seed: int = 0, backend: str | None = None, **options: Any) -> Result:
    """Check the derivatives of `fn(*args)`, and return the verdict.

    Every floating-point or complex array in `args` is differentiated, however deeply it is nested. So are the
    parameters of `fn`, if it is a model or uses one. Python floats are differentiated only if there is no such array.
    The function is called many times: at `args`, at nearby inputs, and in float64.

    Several options name arrays by their paths. A path is written as in Python, such as `x`, `params["w"]` or
    `output[1]`, and it covers everything under it.

    Args:
        fn: The function or model to check.
        *args: Its positional arguments.
        seed: The seed for every random choice that the check makes.
        backend: The name of a backend, such as `"jax-jit"`. By default it is inferred from the arrays, and NumPy
            arrays mean autograd.
        **options: Any of the keyword arguments below.

    Keyword Args:
        wrt (int | str | list): The arguments to differentiate, by position or by path. The default is all of them.
        kwargs (dict): Keyword arguments for `fn`. Floating-point arrays among them are differentiated too.
        ignore (str | list): The paths of arguments and outputs that have no gradient on purpose.
        surrogate (Callable): The function whose derivative `fn` is meant to have, if that is not `fn` itself. For a
            straight-through estimator it is the identity.
        allow_detach (bool): Whether `detach`, `stop_gradient` and `no_grad` are meant. What they give is then held
            fixed, and all the rest is judged.
        accuracy (float): The relative error to accept from a rule that is only approximate. The default is 0.
        twin (Callable): A plain implementation of `fn`, or a plain model with the same parameter names. It is run in
            float64 to get the right answer, and the tolerance for rounding is measured.
        twin_backend (str): The twin's framework, if it is not that of `fn`. The twin then gets the same values as that
            framework's arrays, and its outputs are matched in order.
        twin_weights (Callable): Converts the model's `{name: array}` to the twin's, as a checkpoint converter does. If
            the twin is no model, it gets the result as its first argument.
        shapes (int): The number of other shapes to try, which are made from the given ones. The default is 0.
        in_expectation (bool): Whether `fn` draws random numbers, and only its mean gradient is meant to be right.
        reference (Reference | Callable): Independent answers to compare with, or a NumPy function that gives the
            right value.
        symmetric (str | list): The paths of matrices that may only change symmetrically. By default they are
            detected, and `[]` turns the detection off.
        gradient (Callable | bool): A function that takes the same arguments as `fn`, and returns the gradient with
            respect to the first, nested as that is. Pass True if `fn` itself returns `(value, gradient)`.
        jacobian (Callable): Like `gradient`, but it returns the Jacobian as an array, a SciPy sparse matrix or a
            `LinearOperator`.
        hessian (Callable): Like `jacobian`, but it returns the Hessian. It needs `gradient` too.
        hessp (Callable): `hessp(x, vector, *rest)` returns a Hessian-vector product. It needs `gradient` too.
        vjp (Callable): `vjp(x, cotangent, *rest)` returns a vector-Jacobian product, as an adjoint model does.
        jvp (Callable): `jvp(x, tangent, *rest)` returns a Jacobian-vector product, as a tangent model does.
        checks (str | list): The checks to run besides reverse mode. The default ones are `"value"`, `"history"`,
            `"layouts"`, `"forward"`, `"second-order"` and `"batched"`, and `"default"` stands for all of those.
            The others are `"memory-leak"`, `"cost-blowup"` and `"host-read"`.
        all_modes (bool): Whether to check the reverse-over-forward and forward-over-forward second derivatives too.
            It is for judging a framework, so it also reports an embedding's `padding_idx`.
        budget (int): The largest number of calls of `fn` to make. If they run out, you get the best result so far.
        progress (bool): Whether to show a count of the calls. By default a slow check shows one in a terminal or a
            notebook.
        domain (tuple | dict | Callable): The inputs at which `fn` may be called. Give an open interval `(low, high)`,
            a dict of intervals by path, or a function that takes the arguments as NumPy arrays and returns whether
            they are allowed.
        examples (int): The number of other inputs, and of call sequences, to search for a fault. The default is 0.
        strategy (SearchStrategy | Callable): A Hypothesis strategy that generates the tuple of arguments for that
            search, or a function that returns one.
        sizes (dict): The arguments at several problem sizes, such as `{64: (x,), 128: (y,)}`. The check then tests
            whether the cost of the gradient grows faster than that of the function.
        order (float): The order of convergence of a gradient that is exact only in the limit, such as a continuous
            adjoint. The keys of `sizes` are then numbers of time steps.

    Returns:
        The result, which is true only if it is a pass. Print it for an explanation. If `fn` raises an exception,
            the result has the status `"error"`.

    Raises:
        UsageError: An option is invalid, or there is nothing to differentiate.
    """
    if isinstance(fn, Case):
        raise UsageError(f"{fn.id} is a case: run it with `gradconform run` or pytest, or pass check() its function")
    if not callable(fn):
        raise UsageError(f"the first argument must be the function to check, not {type(fn).__name__}")
    parsed = parse_options(options)
    case = Case(id="", build=lambda: (fn, args), options=parsed, rebuilds=False)
    given = (*args, *(parsed.kwargs or {}).values())
    if parsed.is_by_hand and backend not in (None, BY_HAND):
        raise UsageError(f'a hand-written derivative runs on the backend "{BY_HAND}" only')
    if backend == BY_HAND and not parsed.is_by_hand:
        raise UsageError(f'the backend "{BY_HAND}" needs a derivative to check: give gradient=, jacobian= or vjp=')
    chosen = load_backend(BY_HAND) if parsed.is_by_hand else _infer(fn, given) if backend is None else _named(backend)
    # NumPy's float64 must not be narrowed on its way into a framework that has no arrays of its own here.
    with nullcontext() if has_arrays(chosen, fn, given) else chosen.float64():
        result = run_case(case, chosen, seed)
    if result.status == "error" and backend is None and chosen.name == NUMPY_BACKEND and _blames_types(result):
        return replace(result, reason=f"{result.reason} ({NUMPY_HINT.advice})")
    return result


def check_step(step: Callable[..., Any], model: Any, /, *args: Any, seed: int = 0, **options: Any) -> Result:
    """Run a training step, and check the gradient that its optimiser gets, or else the `.grad` that it leaves.

    The step is called many times, each time from the same state and with empty `.grad` fields. Parameters, buffers,
    gradients, optimisers, schedulers and loss scalers are restored afterwards. Under `torch.distributed`, call this on
    every rank with that rank's data. The loss is then the mean over the ranks, and every rank gets the same result.

    Args:
        step: `step(model, *args)` runs its own backward passes and returns its loss, as a tensor or a float.
            On jax, `step(state, *args)` calls an optax optimiser and returns `(new_state, loss)`.
        model: A `torch.nn.Module`, or on jax the state, which holds the parameters.
        *args: The step's other arguments. They are not differentiated.
        seed: The seed for every random choice that the check makes.
        **options: The options of `check`. Here `twin` and `surrogate` take `(model, *args)`, return a loss, and do not
            call `backward()`. Without either, the gradient is compared with that of the loss that the step returns.

    Returns:
        The result, which is true only if it is a pass.

    Raises:
        UsageError: An option is invalid, or the step returns no loss or leaves no gradient.
    """
    if not callable(step):
        raise UsageError(f"the first argument must be the training step, not {type(step).__name__}")
    able = {name: profile.training for name, profile in PROFILES.items() if profile.training and name in sys.modules}
    classes = {name: pkgutil.resolve_name(target) for name, target in able.items()}
    if not (name := next((name for name, one in classes.items() if one.accepts(model)), None)):
        kinds = " or ".join(name for name, profile in PROFILES.items() if profile.training)
        raise UsageError(f"the second argument must be the model, or its state, of {kinds}, not {type(model).__name__}")
    if options.pop("backend", None) not in (None, name):
        raise UsageError(f'a training step of this model runs on the backend "{name}" only')
    if options.get("allow_detach"):
        raise UsageError(
            "check_step cannot tell a step's own detaches from those of its loss; give the loss to check()"
        )
    parsed = parse_options(options)
    if unfit := [
        name for name in ("twin_backend", "twin_weights", "shapes", "in_expectation") if is_given(parsed, name)
    ]:
        raise UsageError(f"check_step does not take {unfit[0]}=; give the loss to check()")
    training = classes[name](step, model, args, parsed)
    return training.judge(seed, partial(run_case, seed=seed, restores=False), diagnose)


def watch(steps: int | Iterable[int] | None = None, *, seed: int = 0) -> Watched:
    """Check the optimiser steps of the torch code inside a `with` block, without changing what it computes.

    Each step's forward pass is recorded and replayed in float64. The gradient that the optimiser receives is compared
    with the derivative of the losses on which `backward` was called for that step. The block runs to its end. Under
    `torch.distributed`, enter it on every rank.

    Args:
        steps: The steps to check, counted from 1 over all optimisers. The default is the first two.
        seed: The seed for every random choice that the check makes.

    Returns:
        A context manager. Its `results` has a `Result` for each step that was checked. It is true only if every
            named step has passed, and printing it explains them.

    Raises:
        UsageError: An option is invalid. At the end of the block: it made no step, did not reach a named one, or
            was too large for memory.
    """
    return Watched(steps, seed)


def assert_gradients(fn: Callable[..., Any], /, *args: Any, **options: Any) -> None:
    """Check the derivatives of `fn(*args)`, and raise an exception unless they pass.

    It takes the same arguments as `check`.

    Raises:
        AssertionError: The status is not `"pass"`, which includes `"inconclusive"`. The message explains the result.
        UsageError: An option is invalid, or there is nothing to differentiate.
    """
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
    owners = array_owners(fn, args) or [backend for backend in imported_backends() if _holds_trainables(backend, fn)]
    if len(owners) > 1:
        raise UsageError(f"the arguments mix arrays of {owners[0].name} and {owners[1].name}; choose with backend=")
    return owners[0] if owners else load_backend(NUMPY_BACKEND)


def _holds_trainables(backend: Backend, fn: Any) -> bool:
    held = Wrapped(fn, backend, backend.owns, opens=True)
    return bool(held.models) or any(backend.requires_gradient(array) for _, array in held.others)


def _blames_types(result: Result) -> bool:
    return any(word in result.reason for word in NUMPY_HINT.words)
