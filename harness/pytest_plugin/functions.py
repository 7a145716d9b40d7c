"""A user's cases as ordinary test functions, so that pytest itself gives them their fixtures, parameters and marks."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pytest

from gradconform.planning.plan import Listing, Origin, Task, idle_warnings
from gradconform.pytest_plugin.context import BACKEND_PARAMETER, TEST, CaseTest, Context
from gradconform.reports.shell import relative
from gradconform.run.declared.builders import Parameters, bind, variant_id
from gradconform.run.declared.finding import Declared, inherited_marks
from gradconform.run.declared.marks import indirect_names, marks_in, parametrized_names, read_marks


def collect(collector: pytest.Module | pytest.Class, declared: Declared, context: Context) -> Iterator[pytest.Item]:
    """One test for each backend and set of parameters. A case with no backend is skipped, so that it is not missed."""
    origin = Origin(path=relative(collector.path, collector.config.invocation_params.dir))
    listing = Listing.of(declared.case, origin)
    backends = [task.backend for task in listing.tasks(context.backends)]
    idle = idle_warnings([listing], context.backends)
    if not (backends or idle):
        return
    depth = sum(isinstance(node, pytest.Class) for node in collector.listchain())
    # pytest knows the marks of the module, and of the classes that it has collected.
    own_marks = [*declared.marks, *inherited_marks(replace(declared, classes=declared.classes[depth:]), {})]
    marks = [*own_marks, *marks_in(list(collector.iter_markers()))]
    parametrized, indirect = parametrized_names(marks), indirect_names(marks)
    parameters = Parameters.of(declared, parametrized)
    test = _stand_in(declared, parameters, backends, in_class=depth > 0)
    test.pytestmark = [
        *(getattr(pytest.mark, name).with_args(*args, **kwargs) for name, args, kwargs in own_marks),
        *(pytest.mark.skip(reason=reason) for reason in idle),
        pytest.mark.gradconform,
    ]
    label = _label(declared, depth)
    with pytest.MonkeyPatch.context() as patch:  # pytest looks a test function up by its name
        patch.setattr(collector.obj, label, test, raising=False)
        items = collector.ihook.pytest_pycollect_makeitem(collector=collector, name=label, obj=test)
    for item in items:
        if backends:
            backend = item.callspec.params[BACKEND_PARAMETER]
            name = variant_id(declared, item.callspec.id.removesuffix(backend).removesuffix("-"))
            direct = {"request", BACKEND_PARAMETER, *parametrized} - indirect
            item.stash[TEST] = CaseTest(
                Task(replace(listing, id=name), backend),
                context,
                test=item.nodeid.partition("::")[2],
                has_fixtures=not direct.issuperset(item.fixturenames),
            )
        yield item


def _stand_in(declared: Declared, parameters: Parameters, backends: Sequence[str], *, in_class: bool) -> Any:
    """A function with the signature that pytest must see."""

    def test(*instance: Any, **values: Any) -> None:
        __tracebackhide__ = True
        item = values["request"].node
        own = item.stash[TEST]
        is_ours = bool(instance and declared.classes) and type(instance[0]) is declared.classes[-1]
        case = bind(declared, own.task.case.id, parameters, values, instance[0] if is_ours else None)
        own.run(case, read_marks(marks_in(list(item.iter_markers("xfail")))).xfail)

    names = ["self"] * in_class + ["request", *parameters.supplied] + [BACKEND_PARAMETER] * bool(backends)
    signature = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in dict.fromkeys(names)]
    vars(test).update(
        __signature__=inspect.Signature(signature),
        __test__=True,  # whatever its name
        gradconform_stand_in=backends,
        place_as=declared.case.build if inspect.isfunction(declared.case.build) else test,
    )
    return test


def _label(declared: Declared, depth: int) -> str:
    """The name that holds the case, if one does alone, and otherwise its id within the collector."""
    if len(declared.path) == depth + 1:
        return declared.path[-1]
    return declared.case.id.split("/", depth + 1)[-1]
