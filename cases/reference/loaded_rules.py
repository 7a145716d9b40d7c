"""Thread E's failure: loading a package of rules changes gradients that never use it."""

from typing import Any

from gradconform.cases.reference import extensions, thread
from gradconform.cases.reference.native import FRAMEWORKS, on_each
from gradconform.core.contract.case import Built
from gradconform.core.protocols.arrays import Array

THREAD = thread.Thread(thread.E)
CASES = THREAD.cases
PACKS = f"{__package__}.rule_packs"


def _three_products(xp: Any) -> Built:
    power, (x, n) = extensions.power_loop(xp)[:2]
    struct, fields = extensions.struct_product()[:2]
    keyword, factors = extensions.keyword_product()[:2]

    def total(x: Array, fields: tuple[Array, Array], factors: tuple[Array, Array]) -> Array:
        return power(x, n) + struct(*fields) + keyword(*factors)

    return total, (x, fields, factors)


def replacing(framework: str, xp: Any) -> Built:
    """The thread's three gradients, after an import that replaces the framework's rule for multiplication."""
    return _three_products(xp)


def adding(framework: str, xp: Any) -> Built:
    """The same gradients, after an import that registers a rule for its own operation alone."""
    return _three_products(xp)


for _name in FRAMEWORKS:
    _replaces, _adds = f"{PACKS}.replaces_{_name}", f"{PACKS}.adds_{_name}"
    on_each(THREAD, "import-replaces-rule", "import-interference", (_name,), after_import=_replaces, checks=())(
        replacing
    )
    on_each(THREAD, "import-adds-rule", None, (_name,), after_import=_adds, checks=())(adding)
