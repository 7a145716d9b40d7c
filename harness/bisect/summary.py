"""A search's answer, as text and as JSON data."""

from typing import Any

from gradconform.bisect.bisection import Answer, Probe
from gradconform.bisect.search import Side

LISTED_CANDIDATES = 20  # a screenful; the JSON file has them all


def describe(answer: Answer) -> str:
    """The boundary, its cause, and the results on its two sides, unless they pass."""
    boundary = answer.boundary
    sides = [answer.verdict(boundary.last_old), answer.verdict(boundary.first_new)]
    sections = [
        _boundary_lines(answer),
        _cause_lines(answer),
        [*answer.history.notes(boundary), *_caveats(answer)],
        *(verdict.detail.splitlines() for verdict in sides if verdict.status != "pass"),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def as_json(answer: Answer) -> dict[str, Any]:
    """The answer and every probe behind it."""
    history, boundary, cause = answer.history, answer.boundary, answer.cause
    return {
        "case": answer.verdict(history.old).case,
        "old": history.old,
        "new": history.new,
        "last_old": boundary.last_old,
        "first_new": boundary.first_new,
        "exact": boundary.exact,
        "candidates": list(boundary.candidates),
        "skipped": answer.skipped,
        "fault": answer.fault.name,
        "change": _change(answer),
        "cause": {
            "kind": cause.kind,
            "dependencies": list(cause.dependencies),
            "changed": {name: {"old": old, "new": new} for name, (old, new) in cause.changed.items()},
        },
        "notes": [*history.notes(boundary), *_caveats(answer)],
        "probes": [_probe_json(probe, answer.fault.side(probe.verdict)) for probe in answer.probes],
    }


def _probe_json(probe: Probe, side: Side | None) -> dict[str, Any]:
    verdict = probe.verdict
    return {
        "version": probe.version,
        "held": dict(probe.held),
        "side": side.value if side else None,
        "status": verdict.status,
        "kinds": list(verdict.kinds),
        "reason": verdict.reason,
        "detail": verdict.detail,
        "packages": dict(verdict.packages),
        "as_of": verdict.as_of,
        "cached": probe.seconds is None,
    }


def _boundary_lines(answer: Answer) -> list[str]:
    history, boundary = answer.history, answer.boundary
    old, new = history.label(boundary.last_old), history.label(boundary.first_new)
    verb = "goes away" if answer.fault.faulty_side is Side.OLD else "appears"
    if answer.verdict(boundary.last_old).raises and (kinds := answer.verdict(boundary.first_new).kinds):
        verb = f"is replaced by {kinds[0]}"
    where = f"at {new}" if boundary.exact else f"somewhere in the range after {old}, up to {new}"
    lines = [f"{answer.verdict(history.old).case}: {answer.fault.name} {verb} {where}"]
    for role, version in (("last old ", boundary.last_old), ("first new", boundary.first_new)):
        lines.append(f"  {role}  {history.title(version)}: {answer.verdict(version).diagnosis}")
    if not boundary.exact:
        unjudged = boundary.candidates[:-1]
        lines.append("Some versions could not be judged, so the change may also be in:")
        lines += [f"  {history.title(version)}" for version in unjudged[:LISTED_CANDIDATES]]
        if len(unjudged) > LISTED_CANDIDATES:
            lines.append(f"  and {len(unjudged) - LISTED_CANDIDATES} more")
    return lines


def _cause_lines(answer: Answer) -> list[str]:
    cause, name = answer.cause, answer.history.name
    if not cause.changed:
        return [f"The cause is in {name}: no other package changed."]
    named = ", ".join(cause.dependencies)
    if cause.kind == "package":
        verdict = f"The cause is in {name}: the change remains with the other packages held fixed."
    elif cause.kind == "undetermined":
        verdict = f"The cause is in {name} or in {named}: neither runs with the other held fixed."
    elif len(cause.dependencies) == 1:
        verdict = f"The cause is a dependency, {named}, and not {name} itself."
    else:
        verdict = f"The cause is among the dependencies {named}, and not in {name} itself."
    width = max(map(len, cause.changed))
    rows = [f"  {name:<{width}}  {old or 'absent'} -> {new or 'absent'}" for name, (old, new) in cause.changed.items()]
    return [verdict, "Other packages that changed:", *rows]


def _caveats(answer: Answer) -> list[str]:
    """Where a side of the boundary differs from its end, there is a second change, which the user may be after."""
    history, boundary = answer.history, answer.boundary
    caveats = []
    for earlier, later in ((history.old, boundary.last_old), (boundary.first_new, history.new)):
        first, second = answer.verdict(earlier), answer.verdict(later)
        if first.diagnosis != second.diagnosis:
            change = f"The diagnosis also changes from {first.diagnosis} to {second.diagnosis}"
        elif first.raises and first.exception != second.exception:
            change = f"The exception also changes from {first.exception} to {second.exception}"
        else:
            continue
        caveats.append(f"{change}; find where with --old {history.short(earlier)} --new {history.short(later)}")
    return caveats


def _change(answer: Answer) -> str:
    """An exception that is replaced by a finding is no fix, nor the reverse a regression: it may have hidden that."""
    old, new = answer.verdict(answer.boundary.last_old), answer.verdict(answer.boundary.first_new)
    if (old.raises and new.status != "pass") or (new.raises and old.status != "pass"):
        return "other"
    return "fix" if answer.fault.faulty_side is Side.OLD else "regression"
