"""The run file: a run as strict JSON. docs/formats.md describes it."""

import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.results import Result
from gradconform.reports.codec import Mismatch, decode, encode
from gradconform.reports.files import MEBIBYTE, read_limited
from gradconform.reports.outcomes import UNEXPECTED, Outcome
from gradconform.reports.output import Kind
from gradconform.reports.run import Record, Run

SCHEMA = 1
MAX_BYTES = 256 * MEBIBYTE  # some 200,000 results, and a few gigabytes once loaded
RECORD_TEXTS = ("expectation", "note", "path", "test", "script", "printed")
RESULTS_START = ' "results": ['


def render(run: Run) -> str:
    """The text of a run file, with one result on each line so that two files can be compared by eye."""
    head = {"schema": SCHEMA, **encode(replace(run, records=(), earlier=()))}
    for key in ("records", "earlier", "name", "accepted", "unfinished"):
        del head[key]
    lines = [f' "{key}": {json.dumps(value, allow_nan=False)},' for key, value in head.items()]
    lines += [' "earlier": [', ",\n".join(map(line, run.earlier)), " ],"] if run.earlier else []
    return "\n".join(["{", *lines, RESULTS_START, ",\n".join(map(line, run.records))]) + ending(run)


def line(record: Record) -> str:
    """A result's line in the file."""
    return f"  {json.dumps(encode_record(record), allow_nan=False)}"


def ending(run: Run) -> str:
    """What follows the last result."""
    return f'\n ],\n "unfinished": {run.unfinished}\n}}\n'


def read_run(path: str | os.PathLike[str]) -> Run:
    """The run that a file holds. Raises UsageError, naming the file and the place, if it is not a sound one."""
    path = Path(path)
    document = _parse(path)
    if not isinstance(document, dict) or not {"schema", "results"} & document.keys():
        raise UsageError(f'{path} is not a gradconform run file: it has no "schema" and "results" at its top level')
    schema = document.get("schema")
    if type(schema) is int and schema > SCHEMA:
        raise UsageError(f'{path}: "schema" is {schema}, and this gradconform reads only {SCHEMA}: use a newer one')
    if type(schema) is not int or schema != SCHEMA:
        raise UsageError(f'{path} is not a gradconform run file: its "schema" is not the integer {SCHEMA}')
    try:
        run = decode(Run, document | {"records": None, "earlier": None, "name": path.stem, "accepted": None})
        if wrong := [shard for shard in run.shards if not 1 <= shard[0] <= shard[1] == run.shards[0][1]]:
            raise Mismatch(f"{list(wrong[0])} is not [I, N], with I from 1 to N and the same N for all", "shards")
        for name, value in run.settings.items():
            if any(isinstance(one, list | dict) for one in (value if isinstance(value, list) else [value])):
                raise Mismatch("expected a number, a string or a list of them", f"settings.{name}")
        run = replace(run, shards=tuple(sorted(set(run.shards))))
        earlier = Run(records=_records(document.get("earlier", []), "earlier"))
        return replace(run, records=_records(document.get("results"), "results")).replacing(earlier)
    except Mismatch as error:
        raise UsageError(f"{path}: {error.place.lstrip('.')}: {error}") from error


KIND = Kind("a run file", rf'\A\s*{{\s*"schema": {SCHEMA},\s*"environment"', read_run)


def encode_record(record: Record) -> dict[str, Any]:
    """One entry of "results": the result's fields and the record's, side by side."""
    own = encode(record)
    return {"case": record.result.case, "backend": record.result.backend} | own.pop("result") | own


def decode_record(item: dict[str, Any], place: str = "") -> Record:
    """The inverse of `encode_record`. It needs only the case, the backend, the status and each finding's kind."""
    for name in ("case", "backend"):
        if not item.get(name):
            raise Mismatch(f'"{name}" is missing', place)
    if isinstance(findings := item.get("findings"), list):
        item = item | {"findings": [{"message": ""} | one if isinstance(one, dict) else one for one in findings]}
    result = decode(Result, item, place)
    outcome = decode(Outcome, item.get("outcome", Record.of(result).outcome), f"{place}.outcome")
    unexpected = decode(bool, item.get("unexpected", outcome in UNEXPECTED), f"{place}.unexpected")
    texts = {name: decode(str, item[name], f"{place}.{name}") for name in RECORD_TEXTS if item.get(name)}
    return Record(result=result, outcome=outcome, unexpected=unexpected, **texts)


def _records(items: Any, key: str) -> tuple[Record, ...]:
    items = decode(tuple[dict[str, Any], ...], items, key)
    return tuple(decode_record(item, f"{key}[{at}]") for at, item in enumerate(items))


def _parse(path: Path) -> Any:
    data = read_limited(path, MAX_BYTES)
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        if (document := _salvage(error.doc)) is not None:
            return document
        cut = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
        problem = "the JSON ends early, so the file is truncated" if cut else f"not valid JSON ({error.msg})"
        raise UsageError(f"{path}: line {error.lineno}, column {error.colno}: {problem}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not a gradconform run file: byte {error.start} is not text") from error
    except (RecursionError, ValueError) as error:
        raise UsageError(f"{path} is not a gradconform run file: {error}") from error


def _salvage(text: str) -> Any:
    """The whole lines of a file whose run was killed in the middle of a write, or None for any other file."""
    head, found, rest = text.partition(f"\n{RESULTS_START}\n")
    document: Any = None
    with suppress(ValueError, RecursionError):
        if found and (start := json.loads(f"{head}{RESULTS_START}]}}")).get("running") is True:
            document = start
            for entry in rest.split("\n"):
                document["results"].append(json.loads(entry.removesuffix(",")))
    return document
