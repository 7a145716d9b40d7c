"""What a user declares: the options of a check, which must make sense together, and a case."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from gradconform.core.contract.case import Builder, Case
from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.options import BY_HAND, DERIVATIVES, Options, interval_ends
from gradconform.core.contract.results import KINDS, Kind

STRATEGY_FORMS = "strategy must be a Hypothesis strategy or a function that returns one"
OF_ONE_CALL = (
    *("twin", "reference", "allow_detach", "order", "sizes", "shapes", "examples", "after_import"),
    *("jvp", "hessian", "hessp"),
)
# Pairs of options that cannot be combined, and why.
CONFLICTS = {
    ("twin", "order"): "with order=, the gradient is not meant to be exact",
    ("gradient", "jacobian"): "a function has one or the other",
    ("gradient", "vjp"): "each gives the whole gradient, so check one at a time",
    ("jacobian", "vjp"): "each gives the whole gradient, so check one at a time",
    ("budget", "shapes"): "shapes= repeats the whole check",
    ("order", "shapes"): "with order=, the gradient is not meant to be exact",
    **{("in_expectation", other): "only the mean of the gradient is judged" for other in OF_ONE_CALL},
}


def parse_options(keywords: dict[str, Any]) -> Options:
    """Options from a caller's keywords. Raises UsageError if any is misspelt, invalid or at odds with another."""
    names = [one.name for one in fields(Options) if not one.metadata]
    if unknown := [name for name in keywords if name not in names]:
        raise UsageError(
            f"unknown option {unknown[0]!r}; the options are {', '.join(names)}. "
            "To pass a keyword to your function, use kwargs=."
        )
    options = Options(**keywords)
    _validate_types(options)
    _validate_amounts(options)
    for pair, why in CONFLICTS.items():
        if all(is_given(options, name) for name in pair):
            raise UsageError(f"{pair[0]}= and {pair[1]}= cannot be combined: {why}")
    for name in ("twin_backend", "twin_weights"):
        if is_given(options, name) and options.twin is None:
            raise UsageError(f"{name}= describes the twin, so give twin= too")
    if options.is_by_hand:
        _validate_by_hand(options)
    return options


def is_given(options: Options, name: str) -> bool:
    """A model may be false, as an empty container is."""
    value = getattr(options, name)
    return value is not None and not (isinstance(value, Integral | tuple) and not value)


def _validate_types(options: Options) -> None:
    for name in ("surrogate", "twin", "twin_weights"):
        if (function := getattr(options, name)) is not None and not callable(function):
            raise UsageError(f"{name} must be a function, not {type(function).__name__}")
    for name in DERIVATIVES:
        given = getattr(options, name)
        if not (given is None or callable(given) or (given is True and name == "gradient")):
            raise UsageError(f"{name} must be a function of the same arguments, not {type(given).__name__}")
    for name in ("all_modes", "allow_detach", "in_expectation"):
        if getattr(options, name) not in (True, False):
            raise UsageError(f"{name} is True or False, not {getattr(options, name)!r}")
    if not isinstance(options.twin_backend, str | None):
        raise UsageError(f'twin_backend must be a name such as "jax", not {options.twin_backend!r}')
    if options.domain is not None and not callable(options.domain):
        for bounds in options.domain.values() if isinstance(options.domain, Mapping) else [options.domain]:
            interval_ends(bounds)
    # By a method that every strategy has, so that Hypothesis need not be imported.
    if not (options.strategy is None or callable(options.strategy) or hasattr(options.strategy, "flatmap")):
        raise UsageError(f"{STRATEGY_FORMS}, not {options.strategy!r:.60}")


def _validate_amounts(options: Options) -> None:
    if not isinstance(options.accuracy, Real) or not 0 <= options.accuracy < 1:
        raise UsageError(f"accuracy is a relative error from 0 up to 1, not {options.accuracy!r}")
    if isinstance(options.examples, bool) or not isinstance(options.examples, Integral) or options.examples < 0:
        raise UsageError(f"examples is a count of inputs to try, not {options.examples!r}")
    kwargs, budget = options.kwargs, options.budget
    if kwargs is not None and not (isinstance(kwargs, Mapping) and all(isinstance(key, str) for key in kwargs)):
        raise UsageError(f"kwargs must be a dict of the function's keyword arguments, not {kwargs!r:.60}")
    if budget is not None and (isinstance(budget, bool) or not isinstance(budget, Integral) or budget < 1):
        raise UsageError(f"budget is the most calls to make, a whole number from 1 up, not {budget!r}")
    if options.progress not in (None, True, False):
        raise UsageError(f"progress is True or False, not {options.progress!r}")
    if isinstance(options.shapes, bool) or not isinstance(options.shapes, Integral) or options.shapes < 0:
        raise UsageError(f"shapes is a count of other shapes to try, not {options.shapes!r}")


def _validate_by_hand(options: Options) -> None:
    if options.gradient is None and (options.hessian is not None or options.hessp is not None):
        raise UsageError("hessian= and hessp= are checked against gradient=, so give that too")
    if options.twin is not None:
        raise UsageError("twin= needs a framework; for a hand-written derivative use reference=")
    if options.allow_detach:
        raise UsageError("allow_detach= needs a framework; for a hand-written derivative use surrogate=")
    if options.ignore or options.wrt not in (None, (0,)):
        raise UsageError("a hand-written derivative is for the first argument, so wrt= and ignore= do not apply")


listeners: list[Callable[[Case], None]] = []  # told of each declaration, so that a case with no name is not lost


def case(
    build: Builder | None = None,
    /,
    *,
    backends: str | Iterable[str] | None = None,
    source: str | None = None,
    must_find: Kind | None = None,
    first_at: tuple[Any, ...] | None = None,
    **options: Any,
) -> Any:
    """Declare a check that `gradconform run` and pytest can run on every backend.

    Put `@case()` on a function, called the builder, that returns `(function, arguments)`. The builder may take `xp`,
    which is the backend's array module. NumPy arguments are converted to the backend's arrays. The builder is called
    again whenever a clean copy is needed, so create any state inside it.

    The builder may also return a third item: a function of no arguments that changes some outside state, such as an
    optimiser's `step`. Later calls must then reflect the change.

    Args:
        build: The builder, if the decorator is used without parentheses.
        backends: The backends that the case is written for. Naming a framework allows its modes too. By default the
            case runs on any backend.
        source: The URL that the problem comes from.
        must_find: The kind of a fault that is planted on purpose. The case is then as expected only if its first
            finding has this kind.
        first_at: Other arguments, at which the function is recorded, compiled and called before it is checked.
        **options: The keyword arguments of `check`, except `seed` and `backend`. Those below are new or different.

    Keyword Args:
        sizes (tuple): Problem sizes, each at least twice the one before. The builder then takes `(xp, size)`. The
            gradient is checked at the first size, and the growth of its cost is measured between the last two.
        order (float): The order of convergence of a gradient that is exact only in the limit, such as a continuous
            adjoint. The sizes are then numbers of time steps, and the error must fall like `size ** -order`.
        after_import (str | list): Modules whose import must not change the derivatives.

    Raises:
        UsageError: An option is invalid.
    """
    parsed = parse_options(options)
    if must_find is not None and must_find not in KINDS:
        raise UsageError(f"unknown kind {must_find!r}; the kinds are {', '.join(KINDS)}")
    if isinstance(backends, str):
        backends = [backends]
    if parsed.is_by_hand:
        if backends is not None and list(backends) != [BY_HAND]:
            raise UsageError(f'a hand-written derivative runs on the backend "{BY_HAND}" only')
        backends = [BY_HAND]

    def declare(build: Builder) -> Case:
        if not callable(build) or not hasattr(build, "__name__"):
            raise UsageError(f"case() decorates a function and takes only keywords, but was given {build!r}")
        code = getattr(inspect.unwrap(build), "__code__", None)
        declared = Case(
            id=f"{Path(code.co_filename).stem if code else build.__module__}/{build.__name__}",
            build=build,
            backends=None if backends is None else tuple(backends),
            options=parsed,
            source=source,
            must_find=must_find,
            first_at=first_at,
            role="reproduction" if must_find else "user",
            summary=(inspect.getdoc(build) or "").partition("\n")[0],
        )
        for listener in listeners:
            listener(declared)
        return declared

    return declare if build is None else declare(build)
