"""Why a request is turned down, and the checks on its JSON. Each protocol words the refusal."""

from collections.abc import Collection
from enum import StrEnum, auto
from typing import Any, TypeVar

import orjson

Json = dict[str, Any]
T = TypeVar("T")

_TYPE_NAMES = {dict: "an object", list: "an array", str: "a string", bool: "a boolean"}


class Cause(StrEnum):
    INVALID = auto()
    BAD_KEY = auto()
    UNKNOWN_MODEL = auto()
    CONTEXT_OVERFLOW = auto()
    THROTTLED = auto()
    DAILY_CAP = auto()
    NO_CREDIT = auto()
    UNAVAILABLE = auto()


class Refusal(Exception):
    def __init__(
        self,
        cause: Cause,
        message: str,
        *,
        code: str | None = None,
        param: str | None = None,
        unit: str = "requests",
        wait_s: float | None = None,
    ) -> None:
        super().__init__(message)
        self.cause = cause
        self.message = message
        self.code = code
        self.param = param
        self.unit = unit  # what a quota ran out of: requests or tokens
        self.wait_s = wait_s


def invalid(message: str, param: str | None = None, code: str = "invalid_value") -> Refusal:
    return Refusal(Cause.INVALID, message, code=code, param=param)


def parse_object(raw: str | bytes) -> Json:
    try:
        value = orjson.loads(raw)
    except orjson.JSONDecodeError as error:
        raise invalid(f"The payload is not JSON: {error}.", code="invalid_json") from error
    return expect(value, dict, "payload")


def expect(value: object, kind: type[T], path: str) -> T:
    if value is None:
        raise invalid(f"Missing required parameter: '{path}'.", path, "missing_required_parameter")
    if not isinstance(value, kind):
        raise invalid(f"'{path}' must be {_TYPE_NAMES[kind]}.", path, "invalid_type")
    return value


def fields(value: object, known: Collection[str], path: str) -> Json:
    """Require an object that has no key outside `known`."""
    found: Json = expect(value, dict, path)
    for key in found:
        if key not in known:
            param = f"{path}.{key}" if path else key
            raise invalid(f"Unknown parameter: '{param}'.", param, "unknown_parameter")
    return found


def one_of(value: object, choices: tuple[T, ...], path: str) -> T:
    if value not in choices:
        supported = ", ".join(map(repr, choices))
        raise invalid(f"Invalid value {value!r} for '{path}'. Supported: {supported}.", path)
    return choices[choices.index(value)]


def integer(value: object, low: int, high: int, path: str) -> int:
    if type(value) is not int or not low <= value <= high:
        raise invalid(f"'{path}' must be an integer from {low} to {high}.", path)
    return value


def check_range(value: object, low: float, high: float, path: str) -> None:
    if value is not None and not (isinstance(value, int | float) and low <= value <= high):
        raise invalid(f"'{path}' must be a number from {low} to {high}.", path)
