"""One function under test: what every check starts from, and where it leaves its remarks."""

import random
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property

import numpy as np

from gradconform.core.binding import Binding
from gradconform.core.case import Case
from gradconform.core.errors import UsageError, summarise
from gradconform.core.options import DEFAULT_CHECKS
from gradconform.core.protocols.backend import Backend
from gradconform.core.results import Finding
from gradconform.core.sources.differences.line import Site, scatter
from gradconform.core.sources.differences.survey import Survey, whitened
from gradconform.core.sources.differences.verdict import Reverse
from gradconform.core.space import EPSILON, Vector
from gradconform.core.subject import Function
from gradconform.core.tolerance import Tolerance

NEAR = (2.0**-4, 2.0**-10, 2.0**-18)  # relative moves to another input, each tried if the one before is refused
SAME_FUNCTION = 0.05  # in float64 the values must stay this close, or it has become another function


class Trial:
    """Making one builds the case and makes the plain call, either of which may raise."""

    def __init__(self, case: Case, backend: Backend, seed: int, cleanup: ExitStack) -> None:
        self.case, self.backend, self.seed, self.options = case, backend, seed, case.options
        self.checked: list[str] = []
        self.not_checked: dict[str, str] = {}
        self.doubt = ""  # why the first reverse derivative is not confirmed
        self.halted = False
        self._cleanup = cleanup

        self.binding = self.build()
        self.point = self.binding.point
        self.first_point = self.point if case.first_at is None else self.binding.point_of(case.first_at)
        self.eager, self.eager_value = self.binding.function(self.first_point)
        if not self.eager.outputs.size:
            raise UsageError("nothing to differentiate: every floating output is empty")
        self.function = self._prepare(self.eager)
        self.tolerance = Tolerance.of(self.function.epsilon, self.options.accuracy)
        unchanged = self.function is self.eager and case.first_at is None
        self.value = self.eager_value if unchanged else self.function.value(self.point)
        self.cotangent = whitened(self.function.outputs, self.value, self.rng("cotangent"))
        # The first reverse pass fills these in.
        self.traced_value: Vector
        self.gradient: Vector

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream of its own for each purpose, so that no check's draws depend on which others ran."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode())])

    def build(self) -> Binding:
        """Call the case's builder, from the same random state each time if it can be built afresh."""
        if self.case.rebuilds:
            seed = self.seed % 2**32
            random.seed(seed)
            np.random.seed(seed)
            self.backend.seed(seed)
        binding = Binding(*self.case(self.backend.xp), self.backend, self.options)
        self._cleanup.callback(binding.release)
        return binding

    @contextmanager
    def attempt(self, probe: str) -> Iterator[None]:
        """Run a probe. If it raises, or calls `skip`, it is listed as not checked."""
        try:
            yield
        except UsageError:
            raise
        except Exception as error:
            self.skip(probe, summarise(error))
        finally:
            if probe not in self.not_checked and probe not in self.checked:
                self.checked.append(probe)

    def first_finding(self, probes: Mapping[str, Callable[["Trial"], Iterator[Finding]]]) -> list[Finding]:
        """Attempt each probe in turn, until one finds something."""
        for name, probe in probes.items():
            with self.attempt(name):
                if finding := next(probe(self), None):
                    return [finding]
        return []

    def skip(self, probe: str, reason: str) -> None:
        self.not_checked.setdefault(probe, reason)

    def halt(self, doubt: str) -> None:
        """End the trial as inconclusive, since no further check could be trusted."""
        self.doubt, self.halted = doubt, True

    def wants(self, group: str) -> bool:
        return group in (DEFAULT_CHECKS if self.options.checks is None else self.options.checks)

    @cached_property
    def forward_gap(self) -> str:
        """Why forward mode is not to be held against the function. `all_modes` asks for it regardless."""
        if self.options.all_modes:
            return ""
        return self.backend.reverse_only(self.eager.flat, self.eager.inputs.unpack(self.point))

    @cached_property
    def native_site(self) -> Site:
        """The point in the user's own precision."""
        return self._site(self.function, self.value, wide=False)

    @cached_property
    def site(self) -> Site:
        """Where differences are taken: in float64 if the function allows. Use it inside `measuring`."""
        if self.function.inputs.epsilon > EPSILON["float64"]:
            with self.attempt("float64 reference"), self.backend.float64():
                function, value = self.binding.function(self.point, wide=True)
                function = self._prepare(function)
                if _resembles(value, self.value, self.native_site.bulk):
                    self.measured_gradient = function.gradient(self.point, self.cotangent)
                    return self._site(function, function.value(self.point), wide=True).quickened()
                self.skip("float64 reference", "the function gives other values in float64")
        self.measured_gradient = self.gradient
        return self.native_site.quickened()

    @property
    def is_widened(self) -> bool:
        return self.site.function is not self.function

    @contextmanager
    def measuring(self) -> Iterator[Site]:
        with self.backend.float64() if self.is_widened else nullcontext():
            yield self.site

    @cached_property
    def survey(self) -> Survey:
        """The first-order differences, which reverse and forward mode share."""
        return Survey.thorough(self.site, self.cotangent, self.measured_gradient)

    @cached_property
    def reverse(self) -> Reverse:
        return Reverse(self.site, (self.cotangent, self.measured_gradient))

    @cached_property
    def neighbour(self) -> tuple[Vector, Vector]:
        """Another input that the function accepts, and its value there."""
        move = scatter(self.rng("neighbour"), len(self.point)) * self.native_site.sizes
        for distance in NEAR:
            for direction in (move, move * (self.point != 0)):
                point = self.function.inputs.rounded(self.point + distance * direction)
                value = self.function.value_or_nan(point)
                if np.isfinite(value)[np.isfinite(self.value)].all() and not np.array_equal(point, self.point):
                    return point, value
        raise ValueError("the function has no finite value at any nearby input")

    def _prepare(self, function: Function) -> Function:
        flat = self.backend.prepare(function.flat, function.inputs.unpack(self.first_point))
        return function if flat is function.flat else replace(function, flat=flat)

    def _site(self, function: Function, value: Vector, *, wide: bool) -> Site:
        truth = function
        if self.options.surrogate:
            try:
                truth, value = self.binding.function(self.point, wide=wide, instead=self.options.surrogate)
            except Exception as error:
                if wide:
                    raise ValueError(f"the surrogate refuses float64 ({summarise(error)})") from error
                raise UsageError(f"the surrogate raised {summarise(error)}") from error
            if [slot.shape for slot in truth.outputs.slots] != [slot.shape for slot in function.outputs.slots]:
                raise UsageError("the surrogate must return arrays of the same shapes as the function")
        tolerance = Tolerance.of(function.epsilon, self.options.accuracy, self.function.epsilon)
        return Site(function, truth, self.point, value, tolerance, self.rng("differences"))


def _resembles(wide: Vector, narrow: Vector, bulk: float) -> bool:
    finite = np.isfinite(narrow)
    if wide.shape != narrow.shape or not np.array_equal(np.isfinite(wide), finite):
        return False
    # Values that cancel to zero resemble each other only beside the inputs, or 1.
    allowed = SAME_FUNCTION * np.abs(wide[finite]).max(initial=0.0) + 8 * EPSILON["float32"] * max(bulk, 1.0)
    return bool((np.abs(wide - narrow)[finite] <= allowed).all())
