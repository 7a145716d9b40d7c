"""A pullback takes no values to the host and does not go through an array entry by entry. Both stall a GPU."""

from collections import defaultdict
from collections.abc import Iterator

from gradconform.core.binding.door import guarded
from gradconform.core.binding.instructions import located
from gradconform.core.checks.sizes import at_sizes
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.limits import MOST_FINDINGS
from gradconform.core.protocols.meter import Instruction, Read

HOST_ADVICE = "Keep the value in an array, and branch with where(). A rule that must call out can leave this check off."
LOOP_ADVICE = "Use operations on whole arrays."

Reads = dict[Instruction, list[Read]]


def check(trial: Trial) -> Iterator[Finding]:
    smaller, reads = at_sizes(trial, _watch) if trial.options.sizes else (None, _watch(trial))
    by_line: dict[str | None, Finding] = {}
    to_host = [_to_host(place, made) for place, made in reads.items()]
    loops = [_entry_by_entry(place, made, smaller) for place, made in reads.items()]
    for found in filter(None, to_host + loops):
        by_line.setdefault(found.location, found)
    yield from list(by_line.values())[:MOST_FINDINGS]


def _watch(trial: Trial) -> Reads:
    function = trial.eager
    arrays, cotangents = function.inputs.unpack(trial.point), function.outputs.unpack(trial.cotangent)
    reads: Reads = defaultdict(list)
    for read in guarded(guarded(trial.backend.meter).reads, function.flat, arrays, cotangents):
        reads[read.place].append(read)
    return reads


def _to_host(place: Instruction, made: list[Read]) -> Finding | None:
    reads = [read for read in made if read.entry is None]
    if not reads:
        return None
    times = f" {len(reads):,} times" if len(reads) > 1 else ""
    message = f"The pullback reads values to the host{times}, by {reads[0].operation}."
    return Finding(kind="host-read", message=message, advice=HOST_ADVICE, **located(place.code.co_filename, place.line))


def _entry_by_entry(place: Instruction, made: list[Read], smaller: Reads | None) -> Finding | None:
    """With sizes, the loop must grow with them. Without, it must go through at least half of its array."""
    entries = len({read.entry for read in made})
    if smaller is None:
        is_loop = 2 * entries >= made[0].among and not place.unpacks
    else:
        is_loop = entries > len({read.entry for read in smaller.get(place, ())})
    if entries <= 2 or not is_loop:
        return None
    message = f"The pullback indexes {entries:,} of an array's {made[0].among:,} entries, one at a time."
    return Finding(kind="host-read", message=message, advice=LOOP_ADVICE, **located(place.code.co_filename, place.line))
