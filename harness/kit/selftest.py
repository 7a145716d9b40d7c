"""Running the probes of the self-test."""

from typing import Any

from gradconform.core.binding.state import preserved
from gradconform.core.contract.errors import Unsupported, UsageError, summarise
from gradconform.core.protocols.backend import Backend
from gradconform.kit import arrays, containers, derivatives, portable
from gradconform.kit.probe import Broken, Probe
from gradconform.run.registry import load_backend

# Every other probe relies on the first group, so after a fault there they would only echo it.
STAGES = (arrays.PROBES, (*derivatives.PROBES, *portable.PROBES))


def self_test(backend: str | Backend, model: Any = None) -> dict[str, str]:
    """Test whether a backend follows the protocol, by running it on small problems with known answers.

    Args:
        backend: A registered name, an import string (`module:Class`) or an instance.
        model: A model of the framework that has weights. If you give one, `expand` is tested on it.

    Returns:
        The optional features that the backend lacks, each with its reason.

    Raises:
        AssertionError: The backend breaks the protocol. The message lists each fault.
        UsageError: The backend cannot be loaded.
    """
    __tracebackhide__ = True
    adapter = load_backend(backend) if isinstance(backend, str) else backend
    if not isinstance(adapter, Backend):
        raise UsageError(f"self_test takes a backend's name or an instance of Backend, not {adapter!r}")
    lacking: dict[str, str] = {}
    faults = _misnamed(adapter, backend)
    for probes in (*STAGES, *[[containers.model_probe(model)]] * (model is not None)):
        if not faults:
            faults = [f"{probe.name}: {fault}" for probe in probes if (fault := _run(probe, adapter, lacking))]
    if faults:
        raise AssertionError("\n  ".join([f"{type(adapter).__name__} breaks the backend protocol:", *faults]))
    return lacking


def _misnamed(adapter: Backend, asked_for: str | Backend) -> list[str]:
    name = getattr(adapter, "name", None)
    if not (isinstance(name, str) and name):
        return ["name: it must be FRAMEWORK or FRAMEWORK-MODE"]
    if isinstance(asked_for, str) and ":" not in asked_for and name != asked_for:
        return [f"name: it is {name!r}, but the entry point is {asked_for!r}"]
    return []


def _run(probe: Probe, adapter: Backend, lacking: dict[str, str]) -> str:
    """The probe's fault, or an empty string."""
    try:
        with preserved(adapter), adapter.float64():
            probe.run(adapter)
    except Broken as broken:
        return str(broken)
    except Exception as error:  # noqa: BLE001  # the adapter is on trial, and so is whatever it returns
        if not (isinstance(error, Unsupported) or adapter.is_gap(error)):
            return f"raised {summarise(error)}" + " (raise Unsupported for a missing feature)" * probe.optional
        if not probe.optional:
            return f"this feature is required, but it is reported as unsupported: {summarise(error)}"
        if probe.is_feature:
            lacking[probe.name] = summarise(error)
    return ""
