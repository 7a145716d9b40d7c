"""Putting the stand-ins in the place of the original checkers, and taking them out again."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook

from gradconform.compat import for_autograd, for_jax, for_torch
from gradconform.compat.decision import Checker, is_deciding
from gradconform.run.loading import loaded_namespaces

Function = Callable[..., Any]
STAND_INS: dict[Checker, Function] = {
    for_torch.GRADCHECK: for_torch.gradcheck,
    for_torch.GRADGRADCHECK: for_torch.gradgradcheck,
    for_jax.CHECK_GRADS: for_jax.check_grads,
    for_autograd.CHECK_GRADS: for_autograd.check_grads,
}


def replace_checkers() -> Callable[[], None]:
    """Replace each checker now, or else as soon as its module is imported. Returns the function that undoes this."""
    replaced: list[tuple[Function, Function]] = []
    is_undone = False

    def replace(checker: Checker, module: ModuleType) -> None:
        if not is_undone:
            original = getattr(module, checker.name)
            replaced.append((original, _in_place_of(original, STAND_INS[checker])))
            _rebind(*replaced[-1])

    def undo() -> None:
        nonlocal is_undone
        is_undone = True
        for original, stand_in in replaced:
            _rebind(stand_in, original)

    for checker in STAND_INS:
        register_post_import_hook(partial(replace, checker), checker.module)
    return undo


def _in_place_of(original: Function, ours: Function) -> Function:
    signature = inspect.signature(ours)

    @wraps(original)
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            signature.bind(*args, **kwargs)
        except TypeError:  # an option of another release, or a mistake that the original explains best
            return original(*args, **kwargs)
        return (original if is_deciding.get() else ours)(*args, **kwargs)

    vars(stand_in).setdefault("gradconform_original", original)
    return stand_in


def _rebind(old: Function, new: Function) -> None:
    """In every module, since any may have imported it by name."""
    for names in loaded_namespaces():
        names.update({name: new for name, value in list(names.items()) if value is old})
