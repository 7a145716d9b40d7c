"""Cases written as source text, so that the code which is checked is the code that a reproducer prints."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradconform.core.case import Built
from gradconform.core.errors import Unsupported, summarise
from gradconform.core.frames import GENERATED

NUMPY = "numpy"  # the library of the reference, which takes in SciPy
# What `xp.` becomes in each library.
ARRAY_MODULES = {NUMPY: "np", "torch": "torch", "jax": "jnp", "autograd": "anp"}
_SCIPY = {NUMPY: "scipy", "jax": "jax.scipy", "autograd": "autograd.scipy"}


def _from_scipy(module: str) -> dict[str, str]:
    return {library: f"from {package} import {module}" for library, package in _SCIPY.items()}


# The modules that a program may use without importing them, and how each library supplies them.
IMPORTS = {
    "torch": {"torch": "import torch"},
    "jax": {"jax": "import jax"},
    "jnp": {"jax": "import jax.numpy as jnp"},
    "autograd": {"autograd": "import autograd"},
    "anp": {"autograd": "import autograd.numpy as anp"},
    "F": {"torch": "import torch.nn.functional as F"},
    "D": {"torch": "import torch.distributions as D"},
    "special": {**_from_scipy("special"), "torch": "from torch import special"},
    "linalg": _from_scipy("linalg"),
    "signal": _from_scipy("signal"),
    "stats": _from_scipy("stats"),
    "ndimage": _from_scipy("ndimage"),
    "Rotation": {library: f"from {_SCIPY[library]}.spatial.transform import Rotation" for library in (NUMPY, "jax")},
    "diffrax": {"jax": "import diffrax"},
    "torchdiffeq": {"torch": "import torchdiffeq"},
}
# `array(...)` makes a constant, in double precision.
ARRAY_MAKERS = {"torch": "def array(values):\n    return torch.as_tensor(np.array(values))", "jax": "array = jnp.array"}
# How a plain call says that a library has no such module, function or keyword.
LACKING = (ImportError, NameError, AttributeError, TypeError, NotImplementedError)
# torch's products do not promote real to complex.
MIXED_TYPES = re.compile(r"same dtype|expected scalar type|expected dtype")


def uses(code: str, name: str) -> bool:
    """Whether the code refers to this global name."""
    return re.search(rf"(?<![\w.]){name}\b(?!=)", code) is not None


def standalone(code: str, library: str) -> str:
    """The code in one library's spelling, after the imports that it needs."""
    if uses(code, "array"):
        code = f"{ARRAY_MAKERS.get(library, 'array = np.array')}\n\n\n{code}"
    code = re.sub(r"\bxp\.", f"{ARRAY_MODULES.get(library, 'xp')}.", code)
    imports = [lines[library] for name, lines in IMPORTS.items() if library in lines and uses(code, name)]
    imports.insert(0, "import numpy as np")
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

    def __call__(self, xp: Any) -> Built:
        """Raises Unsupported if the library cannot make the call even without differentiating it."""
        library = getattr(xp, "__name__", "this backend").partition(".")[0]
        arguments = tuple(np.array(values) for values in self.arguments.values())
        try:
            fn = function(self.code(library), library, xp)
            fn(*map(xp.asarray, arguments))
        except Exception as error:
            if not (isinstance(error, LACKING) or MIXED_TYPES.search(str(error))):
                raise
            raise Unsupported(f"{library} does not have this call ({summarise(error)})") from error
        return fn, arguments
