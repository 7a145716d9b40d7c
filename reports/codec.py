"""Dataclasses to strict JSON values and back, led by their fields, so that a new field needs no code here."""

import math
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

# Strict JSON has no such numbers. These spellings are the ones that JavaScript's Number and Python's float both read.
NONFINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
JSON_NAMES = {str: "a string", int: "an integer", bool: "true or false", list: "a list", dict: "an object"}
SHOWN_LENGTH = 40  # of a wrong value, in a message

Decoder = Callable[[Any], Any]


class Mismatch(ValueError):
    """A value that does not fit its field. `place` is the path to it, such as `.findings[0].kind`."""

    def __init__(self, problem: str, place: str = "") -> None:
        super().__init__(problem)
        self.place = place


def encode(value: Any) -> Any:
    """The value, made only of what strict JSON holds."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): encode(item) for key, item in value.items()}
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        number = float(value)
        return number if math.isfinite(number) else "NaN" if math.isnan(number) else f"{'-' * (number < 0)}Infinity"
    if is_dataclass(value):
        return {field.name: encode(getattr(value, field.name)) for field in fields(value)}
    return str(value)


def decode(hint: Any, value: Any, place: str = "") -> Any:
    """The value as the hinted type. Unknown keys are ignored, and absent ones take their defaults."""
    return _at(place, _decoder(hint), value)


def _at(step: str | int, decoder: Decoder, value: Any) -> Any:
    try:
        return decoder(value)
    except Mismatch as error:
        error.place = (f"[{step}]" if isinstance(step, int) else f".{step}" if step else "") + error.place
        raise


@cache
def _decoder(hint: Any) -> Decoder:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        present = _decoder(next(argument for argument in arguments if argument is not NoneType))
        return lambda value: None if value is None else present(value)
    if origin is Literal:
        return lambda value: value if value in arguments else _refuse(f"one of {', '.join(arguments)}", value)
    if origin is tuple:
        return _tuple_decoder(arguments)
    if origin in (Mapping, dict):
        entry = _decoder(arguments[1])
        return lambda value: {key: _at(key, entry, item) for key, item in _exactly(dict, value).items()}
    if is_dataclass(hint):
        return _dataclass_decoder(hint)
    if hint is float:
        return _number
    return (lambda value: _exactly(hint, value)) if hint in JSON_NAMES else (lambda value: value)


def _tuple_decoder(arguments: tuple[Any, ...]) -> Decoder:
    decoders = [_decoder(argument) for argument in arguments if argument is not Ellipsis]

    def decode_tuple(value: Any) -> tuple[Any, ...]:
        items = _exactly(list, value)
        if Ellipsis not in arguments and len(items) != len(decoders):
            _refuse(f"a list of {len(decoders)}", value)
        return tuple(_at(index, decoders[index % len(decoders)], item) for index, item in enumerate(items))

    return decode_tuple


def _dataclass_decoder(cls: Any) -> Decoder:
    hints = get_type_hints(cls)
    decoders = {field.name: _decoder(hints[field.name]) for field in fields(cls)}
    required = [field.name for field in fields(cls) if field.default is field.default_factory is MISSING]

    def decode_dataclass(value: Any) -> Any:
        given = {name: item for name, item in _exactly(dict, value).items() if name in decoders and item is not None}
        if absent := [name for name in required if name not in given]:
            raise Mismatch(f'"{absent[0]}" is missing')
        return cls(**{name: _at(name, decoders[name], item) for name, item in given.items()})

    return decode_dataclass


def _number(value: Any) -> float:
    if isinstance(value, str) and value in NONFINITE:
        return NONFINITE[value]
    try:
        return float(value) if type(value) in (int, float) else _refuse("a number", value)
    except OverflowError:
        return _refuse("a number that fits a float", value)


def _exactly(cls: type, value: Any) -> Any:
    return value if type(value) is cls else _refuse(JSON_NAMES[cls], value)


def _refuse(wanted: str, value: Any) -> Any:
    shown = JSON_NAMES[type(value)] if type(value) in (list, dict) else repr(value)[:SHOWN_LENGTH]
    raise Mismatch(f"expected {wanted}, but found {shown}")
