"""The little that the programs need from torch and from jax."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

Array = Any  # the framework's own
Function = Callable[..., Array]
# A rule has reverse mode only, both modes, or a forward rule that is written apart from its reverse one.
Modes = Literal["reverse", "both", "separate"]


class Rule(NamedTuple):
    """An entrywise function with hand-written derivatives."""

    value: Function
    slope: Function
    push: Function  # applied to the tangent, before it is multiplied by the slope
    pull: Function  # applied to the cotangent, after it is multiplied by the slope
    modes: Modes


class Framework(ABC):
    xp: Any  # the array functions
    nn: Any  # the activations
    ad: Any  # `vjp` and `jvp`

    @abstractmethod
    def cast(self, values: Any, dtype: Any) -> Array:
        """The values as an array of this type."""

    @abstractmethod
    def detach(self, array: Array) -> Array:
        """The array with its gradient stopped."""

    @abstractmethod
    def convolve(self, rows: Array, kernel: Array) -> Array:
        """Each row correlated with a kernel of three entries, at the same length."""

    @abstractmethod
    def custom(self, rule: Rule) -> Function:
        """The function that the framework differentiates by this rule."""

    @contextmanager
    def float64(self) -> Iterator[None]:
        """A context in which float64 arrays can be made."""
        yield


class Torch(Framework):
    def __init__(self) -> None:
        import torch

        self.xp, self.nn, self.ad = torch, torch.nn.functional, torch.func

    def cast(self, values: Any, dtype: Any) -> Array:
        return self.xp.as_tensor(values).to(dtype)

    def detach(self, array: Array) -> Array:
        return array.detach()

    def convolve(self, rows: Array, kernel: Array) -> Array:
        return self.xp.conv1d(rows[:, None], kernel[None, None], padding=1)[:, 0]

    def custom(self, rule: Rule) -> Function:
        class Reverse(self.xp.autograd.Function):  # type: ignore[name-defined]
            generate_vmap_rule = True

            @staticmethod
            def forward(x: Array) -> Array:
                return rule.value(x)

            @staticmethod
            def setup_context(context: Any, inputs: tuple[Array], output: Array) -> None:
                context.save_for_backward(*inputs)
                context.save_for_forward(*inputs)

            @staticmethod
            def backward(context: Any, cotangent: Array) -> Array:
                return rule.pull(cotangent * rule.slope(*context.saved_tensors))

        class Both(Reverse):
            @staticmethod
            def jvp(context: Any, tangent: Array) -> Array:
                return rule.push(tangent) * rule.slope(*context.saved_tensors)

        return Reverse.apply if rule.modes == "reverse" else Both.apply


class Jax(Framework):
    def __init__(self) -> None:
        import jax

        self.xp, self.nn, self.ad = jax.numpy, jax.nn, jax

    def cast(self, values: Any, dtype: Any) -> Array:
        return self.xp.asarray(values, dtype)

    def detach(self, array: Array) -> Array:
        return self.ad.lax.stop_gradient(array)

    def convolve(self, rows: Array, kernel: Array) -> Array:
        return self.ad.lax.conv(rows[:, None], kernel[None, None], (1,), "SAME")[:, 0]

    def custom(self, rule: Rule) -> Function:
        if rule.modes == "reverse":
            function = self.ad.custom_vjp(rule.value)
            function.defvjp(lambda x: (rule.value(x), x), lambda x, cotangent: (rule.pull(cotangent * rule.slope(x)),))
            return function

        def push(tangent: Array) -> Array:
            if rule.modes == "both":
                return rule.push(tangent)
            # jax transposes the forward rule unless it is given another.
            linear_call = self.ad.custom_derivatives.linear_call
            return linear_call(lambda _, t: rule.push(t), lambda _, cotangent: rule.pull(cotangent), (), tangent)

        function = self.ad.custom_jvp(rule.value)
        function.defjvp(lambda xs, tangents: (rule.value(*xs), push(*tangents) * rule.slope(*xs)))
        return function

    @contextmanager
    def float64(self) -> Iterator[None]:
        before = self.ad.config.jax_enable_x64
        self.ad.config.update("jax_enable_x64", True)
        try:
            yield
        finally:
            self.ad.config.update("jax_enable_x64", before)


FRAMEWORKS: dict[str, Callable[[], Framework]] = {"torch": Torch, "jax": Jax}
