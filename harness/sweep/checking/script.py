"""A script that shows a witness with only the library and its framework."""

import base64
import textwrap
from dataclasses import dataclass
from typing import Any

from gradconform.core.binding.door import answer, guarded
from gradconform.core.binding.frames import GENERATED
from gradconform.core.contract.errors import Refusal
from gradconform.sweep.call import fleshed_out
from gradconform.sweep.checking.point import WIDER
from gradconform.sweep.checking.source import WIDTH, Source, literal
from gradconform.sweep.checking.witness import Witness
from gradconform.sweep.verdict import Order

OWN_NAMES = ("array", "moved", "along", "slope", "restored", "Loader", "output", "args", "kwargs", "s", "t", "h", "np")
MODULES = ("base64", "io", "pickle", "random", "float")
CENTRAL = "(8 * ({f}(h) - {f}(-h)) - ({f}(2 * h) - {f}(-2 * h))) / (12 * h)"
ONE_SIDED = "(4 * {f}(h) - {f}(2 * h) - 3 * {f}(0.0)) / (2 * h)"
LOADER = '''class Loader(pickle.Unpickler):
    """Makes the arguments as they were at the call, around these arrays."""

    def __init__(self, arrays):
        super().__init__(io.BytesIO(base64.b64decode(ARGUMENTS)))
        self.arrays = arrays

    def persistent_load(self, position):
        return self.arrays[position]'''


@dataclass(frozen=True)
class Shown:
    """A script that has been run, and the numbers that it printed."""

    text: str
    observed: float | None = None
    right: float | None = None


def subject(witness: Witness) -> str:
    """What the script's numbers are."""
    if witness.order is not Order.SECOND:
        return f"the derivative of {witness.output} in {witness.moved}"
    entries = " and ".join(dict.fromkeys(map(str, (witness.inner, witness.moved))))
    return f"the second derivative of {_readout(witness)} in {entries}"


def show(witness: Witness) -> Shown | None:
    """The most readable script that does show the fault."""
    for is_pickled in (False, True):
        text, printed = answer(lambda is_pickled=is_pickled: _text(witness, is_pickled=is_pickled)), list[Any]()
        if isinstance(text, Refusal):
            continue
        names = {"print": lambda _, number, printed=printed: printed.append(float(number))}
        outcome = answer(guarded, exec, compile(text, GENERATED, "exec"), names)
        if witness.order is Order.RAISES:
            if isinstance(outcome, Refusal) and _runs_plainly(names):
                return Shown(text)
        elif len(printed) == 2 and abs(printed[1]) < float("inf") and not abs(printed[0] - printed[1]) <= witness.error:
            return Shown(text, *printed)
    return None


def _runs_plainly(names: dict[str, Any]) -> bool:
    return "along" in names and not isinstance(answer(guarded, names["along"], 0.0), Refusal)


def _text(witness: Witness, *, is_pickled: bool) -> str:
    point, script = witness.point, witness.point.framework.script
    source = Source(point.framework, (*OWN_NAMES, *MODULES, *(line.split()[-1] for line in script.imports)))
    body = _body(witness, source, is_pickled=is_pickled)
    is_widened = witness.is_truth_wide and not witness.is_wide
    standard = ["base64", "io", "pickle"] * is_pickled + ["random"] * point.is_random
    imports = [*(f"import {name}" for name in standard), "import numpy as np", *script.imports]
    imports += [f"from {module} import {name}" for name, module in source.imports.items()]
    settings = [script.default_type[point.default_type(is_wide=witness.is_wide)], *["WIDER = {}"] * is_widened]
    if is_pickled:
        lines = textwrap.wrap(base64.b64encode(point.call.skeleton).decode(), WIDTH)
        settings.append('ARGUMENTS = """\n{}\n"""'.format("\n".join(lines)))
    widening = "    dtype = WIDER.get(dtype, dtype)\n" * is_widened
    device = ', device="cpu"' * ("device" in script.array)
    definitions = [
        f"def array(values, dtype{device}):\n{widening}    return {script.array}",
        f"def moved(x, index, step):\n    {script.moved}",
        *sorted(source.helpers),
        *[LOADER] * is_pickled,
        f"def along({'s, ' * (witness.order is Order.SECOND)}t):\n" + textwrap.indent("\n".join(body), "    "),
    ]
    function = "along"
    if witness.order is Order.SECOND:
        function = "slope"
        definitions.append(f"def slope(t):\n    return {script.inner_slope.format('lambda s: along(s, t)')}")
    prints = [f'print("observed:", {script.slope.format(function)}.item())']
    if is_widened:
        wider = {dtype: WIDER[dtype] for one in point.call.arrays if (dtype := one.form.dtype) in WIDER}
        wider |= {"float32": "float64", "complex64": "complex128"}
        prints += [script.default_type["float64"], f"WIDER = {wider}".replace("'", '"')]
    if witness.order is not Order.RAISES:
        differences = (ONE_SIDED if witness.is_one_sided else CENTRAL).format(f=function)
        prints += [f"h = {witness.step!r}", f'print("right:   ", ({differences}).item())']
    head = "\n".join(imports) + "\n\n" + "\n".join(settings)
    return "\n\n\n".join([head, *definitions, "\n".join(prints)]) + "\n"


def _body(witness: Witness, source: Source, *, is_pickled: bool) -> list[str]:
    """The lines of `along`, which moves one or two entries and returns one."""
    point, target, arrays = witness.point, witness.point.call.target, witness.point.arrays()
    callee = "" if target.is_method else source.imported(target.module, target.attribute)
    names = [source.variable(array, stored.path) for array, stored in zip(arrays, point.call.arrays, strict=True)]
    lines = [_definition(witness, position, name) for position, name in enumerate(names)]
    for entry, step in ((witness.inner, "s"), (witness.moved, "t")):
        if entry:
            name = names[point.varied[entry.array]]
            lines.append(f"{name} = moved({name}, {entry.indices}, {'1j * ' * (entry.part == 'imaginary')}{step})")
    for i, name in ((i, names[i]) for i in point.varied if i in point.symmetric):
        lines.append(f"{name} = ({name} + {name}.swapaxes(-1, -2){'.conj()' * (i in point.hermitian)}) / 2")
    if is_pickled:
        lines.append(f"args, kwargs = Loader([{', '.join(names)}]).load()")
        given = ["args[0]", "*args[1:]", "**kwargs"] if target.is_method else ["*args", "**kwargs"]
    else:
        args, kwargs = guarded(fleshed_out, point.call.skeleton, arrays)
        given = [*map(source.of, args), *(f"{name}={source.of(value)}" for name, value in kwargs.items())]
        if not all(name.isidentifier() for name in kwargs):
            raise Refusal("a keyword is not a name")
    if point.is_random:
        lines += filter(None, ["random.seed(0)", "np.random.seed(0)", point.framework.script.seed])
    if target.is_method:
        callee = f"{given.pop(0)}.{target.attribute.rpartition('.')[2]}"
    return [*lines, f"output = {callee}({', '.join(given)})", f"return {_readout(witness)}"]


def _definition(witness: Witness, position: int, name: str) -> str:
    point, stored = witness.point, witness.point.call.arrays[position]
    start = f"{name} = {'np.' * (stored.is_numpy and position not in point.varied)}array("
    device = f', "{stored.form.device}"' * (stored.form.device != "cpu")
    tracked = point.framework.script.tracked * point.is_held_and_tracked(position)
    dtype = point.dtype(position, is_wide=witness.is_wide)
    return f'{start}{literal(stored.values, len(start))}, "{dtype}"{device}){tracked}'


def _readout(witness: Witness) -> str:
    text, part = str(witness.output), {"real": ".real", "imaginary": ".imag", "": ""}[witness.output.part]
    if not witness.point.is_squared:
        return text
    return f"({text.removesuffix(part)} ** 2){part}" if part else f"{text} ** 2"
