"""Cases written as source text, so that the code which is checked is the code that a reproducer prints."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradconform.core.binding.frames import GENERATED
from gradconform.core.contract.case import Built, Case
from gradconform.core.contract.errors import Unsupported, summarise
from gradconform.profiles import PROFILES, Spelling

NUMPY = "numpy"  # the library of the reference, which takes in SciPy, and the name of its dialect
REFERENCE = Spelling(
    array_module="np",
    imports={
        **{name: f"from scipy import {name}" for name in ("special", "linalg", "signal", "stats", "ndimage")},
        "Rotation": "from scipy.spatial.transform import Rotation",
    },
    dialects=(NUMPY,),
)
UNKNOWN = Spelling(array_module="xp")  # that of a library with no profile
# How Python itself, and functions written in C, refuse a keyword.
REFUSED_KEYWORD = r"unexpected keyword argument|invalid keyword argument|takes no keyword arguments"
# Nothing says how a library with no profile words a refusal, so any of these counts as one. A mistake in a program
# still shows on the libraries that have a profile.
UNKNOWN_REFUSALS = (AttributeError, TypeError, NotImplementedError)


class Secondary(Case):
    """A further shape or argument of a call that another case makes. A plan may leave it out where it costs much."""


def spelling_of(library: str) -> Spelling:
    """How programs are written for NumPy or for a framework."""
    if library in PROFILES:
        return PROFILES[library].spelling
    return REFERENCE if library == NUMPY else UNKNOWN


def is_module(name: str) -> bool:
    """Whether a program may use this name without importing it, in some library."""
    return name in REFERENCE.imports or any(name in profile.spelling.imports for profile in PROFILES.values())


def uses(code: str, name: str) -> bool:
    """Whether the code refers to this global name."""
    return re.search(rf"(?<![\w.]){name}\b(?!=)", code) is not None


def standalone(code: str, library: str) -> str:
    """The code in one library's spelling, after the imports that it needs."""
    spelling = spelling_of(library)
    if uses(code, "array"):
        code = f"{spelling.array_maker}\n\n\n{code}"
    for module, own in {"xp": spelling.array_module, **spelling.renames}.items():
        code = re.sub(rf"(?<![\w.]){re.escape(module)}\.", f"{own}.", code)
    imports = ["import numpy as np", *(line for name, line in spelling.imports.items() if uses(code, name))]
    for line in imports:
        code = re.sub(rf"^{re.escape(line)}\n+", "", code, flags=re.MULTILINE)
    return "\n".join([*imports, "\n", code])


def define(code: str, library: str, xp: Any = None) -> dict[str, Any]:
    """The names that the code defines. `xp` stands in for a library whose spelling is not known."""
    names = {"xp": xp}
    exec(compile(standalone(code, library), GENERATED, "exec"), names)
    return names


@cache
def function(code: str, library: str, xp: Any = None) -> Callable[..., Any]:
    """The `fn` that the code defines."""
    return define(code, library, xp)["fn"]


@dataclass(frozen=True, eq=False)
class Program:
    """A case's builder: code that defines `fn`, and the arguments at which to check it."""

    code: Callable[[str], str]  # given the name of the library
    arguments: Mapping[str, NDArray[Any]]
    operators: Callable[[str], Iterable[str]]  # given the same, the paths of the operators that the case is about
    name: str = ""  # of its operator in the catalogue

    def arguments_for(self, library: str) -> dict[str, NDArray[Any]]:
        """Copies of the arguments, in single precision if the library takes the call in no other."""
        spelling, is_complex = spelling_of(library), any(map(np.iscomplexobj, self.arguments.values()))
        if self.name in spelling.float32_only or (is_complex and not spelling.has_complex128):
            return {name: _single(x) for name, x in self.arguments.items()}
        return {name: np.array(x) for name, x in self.arguments.items()}

    def __call__(self, xp: Any) -> Built:
        """Raises Unsupported if the library lacks an operator, or refuses the arguments of the plain call."""
        library = getattr(xp, "__name__", "this backend").partition(".")[0]
        for path in self.operators(library):
            _resolve(path, library, xp)
        arguments = tuple(self.arguments_for(library).values())
        fn = function(self.code(library), library, xp)
        try:
            fn(*map(xp.asarray, arguments))
        except Exception as error:
            if not _is_refusal(error, spelling_of(library)):
                raise
            raise Unsupported(f"{library} does not have this call ({summarise(error)})") from error
        return fn, arguments


def _single(values: NDArray[Any]) -> NDArray[Any]:
    return np.array(values, np.complex64 if np.iscomplexobj(values) else np.float32)


def _resolve(path: str, library: str, xp: Any) -> None:
    """Raise Unsupported if the library has nothing at this path. One that starts in no known module is a mistake."""
    try:
        define(path, library, xp)
    except (ImportError, AttributeError, NameError) as error:
        if isinstance(error, NameError) and not is_module(path.partition(".")[0]):
            raise
        raise Unsupported(f"{library} does not have {path} ({summarise(error)})") from error


def _is_refusal(error: Exception, spelling: Spelling) -> bool:
    if isinstance(error, NameError) and (spelling is UNKNOWN or spelling.tries_all):
        return is_module(error.name or "")
    if spelling is UNKNOWN:
        return isinstance(error, UNKNOWN_REFUSALS)
    return any(re.search(pattern, str(error)) for pattern in (REFUSED_KEYWORD, *spelling.refusals))
