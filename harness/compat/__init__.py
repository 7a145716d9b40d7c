"""The frameworks' own gradient checkers, with gradconform's verdicts. docs/existing-tests.md is the manual.

Importing this imports no framework.
"""

from gradconform.compat.decision import allowing
from gradconform.compat.for_autograd import check_grads as autograd_check_grads
from gradconform.compat.for_jax import check_grads
from gradconform.compat.for_torch import gradcheck, gradgradcheck

__all__ = ["allowing", "autograd_check_grads", "check_grads", "gradcheck", "gradgradcheck"]
