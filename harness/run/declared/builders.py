"""Giving a builder its instance, parameters and fixtures, so that the core sees one that takes only `xp` and a size."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from gradconform.core.contract.case import Builder, Case
from gradconform.core.contract.errors import UsageError
from gradconform.run.declared.finding import Declared, inherited_marks
from gradconform.run.declared.marks import Marked, Variant, parametrized_names, read_marks

VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


@dataclass(frozen=True, kw_only=True, eq=False)
class MarkedCase(Case):
    """A case whose marks bear on a run."""

    marked: Marked


@dataclass(frozen=True)
class Parameters:
    """What a builder takes."""

    own: tuple[str, ...]  # the names of the array namespace and of the size, where it takes them
    supplied: tuple[str, ...]  # what `parametrize` or a fixture must give

    @classmethod
    def of(cls, declared: Declared, parametrized: Collection[str]) -> "Parameters":
        """The namespace is the parameter called `xp`, or else the first that is not parametrized."""
        every = list(inspect.signature(declared.case.build).parameters.values())[declared.is_method :]
        every = [one for one in every if one.kind not in VARIADIC]
        free = [one.name for one in every if one.name not in parametrized and one.kind is not one.KEYWORD_ONLY]
        free.sort(key=lambda name: name != "xp")
        own = tuple(free[: 2 if isinstance(declared.case.options.sizes, tuple) else 1])
        needed = [one.name for one in every if one.default is one.empty or one.name in parametrized]
        return cls(own, tuple(name for name in needed if name not in own))


@dataclass(frozen=True, eq=False)
class Bound:
    """A builder with all but the namespace and the size filled in. With a refusal, it cannot be built at all."""

    builder: Builder
    own: tuple[str, ...] = ()
    values: Mapping[str, Any] | None = None
    instance: Callable[[], Any] | None = None  # gives a method its `self`
    refusal: str = ""

    def __call__(self, xp: Any, size: int | None = None) -> Any:
        if self.refusal:
            raise UsageError(self.refusal)
        first = [self.instance()] if self.instance else []
        return self.builder(*first, **dict(zip(self.own, (xp, size), strict=False)), **(self.values or {}))


def builder_of(case: Case) -> Builder:
    """The function that the user wrote."""
    return case.build.builder if isinstance(case.build, Bound) else case.build


def bind(
    declared: Declared, name: str, parameters: Parameters, values: Mapping[str, Any], instance: Any = None
) -> Case:
    """The case under this id, with these values for its parameters. A method gets `instance`, or else a new one."""
    case = replace(declared.case, id=name)
    if declared.rebound:
        advice = f"give the builder the parameter {declared.rebound}={declared.rebound}, or use parametrize"
        refusal = f"{name} reads `{declared.rebound}`, which its loop has changed since it was declared: {advice}"
        return replace(case, build=Bound(case.build, refusal=refusal))
    if missing := [key for key in parameters.supplied if key not in values]:
        refusal = f"{name} takes the fixture `{missing[0]}`, which only pytest can supply: run it with pytest"
        return replace(case, build=Bound(case.build, refusal=refusal))
    if not (parameters.supplied or declared.is_method):
        return case
    source = (lambda: instance) if instance is not None else declared.classes[-1] if declared.is_method else None
    given = {key: values[key] for key in parameters.supplied}
    return replace(case, build=Bound(case.build, parameters.own, given, source if declared.is_method else None))


def variant_id(declared: Declared, variant: str) -> str:
    """The id of a case with one set of parameters."""
    return f"{declared.case.id}/{variant}" if variant else declared.case.id


def runnable(declarations: Sequence[Declared], namespace: Mapping[str, Any]) -> Iterator[Case]:
    """The cases that a module's declarations stand for outside pytest: one for each set of parameters."""
    marks = [[*declared.marks, *inherited_marks(declared, namespace)] for declared in declarations]
    variants, is_strict = [[Variant()]] * len(marks), False
    if any(mark.name in ("parametrize", "xfail") for own in marks for mark in own):
        from gradconform.run.declared.variants import ask_pytest  # The module has imported pytest for its marks.

        variants, is_strict = ask_pytest(namespace.get("__file__", ""), marks)
    for declared, own_marks, own_variants in zip(declarations, marks, variants, strict=True):
        parameters = Parameters.of(declared, parametrized_names(own_marks))
        for variant in own_variants:
            case = bind(declared, variant_id(declared, variant.name), parameters, variant.values)
            marked = read_marks([*variant.marks, *own_marks], is_strict=is_strict)
            own = {field.name: getattr(case, field.name) for field in fields(Case)}
            yield case if marked == Marked() else MarkedCase(**own, marked=marked)
