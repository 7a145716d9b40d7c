"""What one rank knows about one optimiser step. It holds no live object, so that it can be sent to another rank."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gradconform.backends.torch.recording.nodes import Site
from gradconform.backends.torch.recording.program import Program
from gradconform.backends.torch.training.passes import Weighting
from gradconform.backends.torch.training.shards import Part
from gradconform.core.protocols.locator import Place


@dataclass(kw_only=True)
class Parameter:
    shape: tuple[int, ...]
    value: Part  # for one that no loss reads
    unclipped: Part | None = None  # the gradient on trial, if the optimiser got one
    given: Part | None = None  # the same as it was given, where several ranks must agree on that
    is_held: bool = True  # by an optimiser
    clip: Site | None = None
    change: Site | None = None  # the last other operation on its gradient
    hook: Place | None = None
    first_use: Place | None = None
    has_leftover: bool = False  # It had a gradient before the step's first backward pass.
    cleared: Place | None = None  # a backward pass of the step whose gradient it has lost
    escape: Site | None = None  # where something that depends on it has left torch


class Loss(NamedTuple):
    program: Program
    value: float
    place: Place | None
    weighting: Weighting
    loss_scale: float  # that of a `GradScaler`


class CustomRule(NamedTuple):
    name: str
    place: Place | None
    definition: Place | None
    module: str
    inputs: tuple[frozenset[str], ...]  # the parameters behind each of its tensors
    is_cut: bool


@dataclass(kw_only=True)
class Account:
    parameters: dict[str, Parameter] = field(default_factory=dict)
    losses: list[Loss] = field(default_factory=list)
    twin: list[Loss] = field(default_factory=list)  # what the losses are meant to be, if that has been said
    rules: list[CustomRule] = field(default_factory=list)
    step: Place | None = None
    optimizer: Place | None = None  # where it was made
    has_backward: bool = True  # whether any backward pass has run for the step
    holds_detaches: bool = True
    obstacle: str = ""  # why the step cannot be judged
    refusal: str = ""  # why it was not recorded
