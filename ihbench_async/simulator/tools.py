"""Tools, calls to them, and the checks that every protocol makes of both."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from .refusals import Json, expect, invalid, one_of, parse_object

OPENAI_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
JSON_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_EXAMPLES: Json = {"number": 1, "integer": 1, "boolean": True, "null": None}


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str = ""
    parameters: Json = field(default_factory=dict)  # a JSON schema

    @property
    def text(self) -> str:
        """What the declaration adds to the prompt."""
        return self.name + self.description + compact(self.parameters)

    def call(self) -> "ToolCall":
        """A call with a stock value for each required parameter."""
        return ToolCall(self.name, _example(self.parameters | {"type": "object"}, self.name))


@dataclass(frozen=True, slots=True)
class ToolCall:
    name: str
    arguments: Json = field(default_factory=dict)
    id: str = field(default="", compare=False)  # the simulator gives one to an agent's call
    signature: str = field(default="", compare=False)  # Gemini's, as the client sent it back

    @property
    def text(self) -> str:
        return self.name + compact(self.arguments)


@dataclass(frozen=True, slots=True)
class ToolUse:
    """What an agent returns to say some words, or none, and then call tools."""

    text: str
    calls: tuple[ToolCall, ...]


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def read_name(value: object, path: str, pattern: re.Pattern[str] = OPENAI_NAME) -> str:
    if not pattern.fullmatch(name := expect(value, str, path)):
        raise invalid(f"'{path}' must match the pattern {pattern.pattern}.", path)
    return name


def read_tool(function: Json, path: str, names: re.Pattern[str] = OPENAI_NAME) -> Tool:
    name = read_name(function.get("name"), f"{path}.name", names)
    description = expect(function.get("description") or "", str, f"{path}.description")
    place = f"{path}.parameters"
    if parameters := expect(function.get("parameters") or {}, dict, place):
        one_of(parameters.get("type"), ("object",), f"{place}.type")
        _check_schema(parameters, place)
    return Tool(name, description, parameters)


def read_call(function: Json, call_id: str, path: str) -> ToolCall:
    """A call in OpenAI's form, whose arguments are JSON in a string."""
    name = read_name(function.get("name"), f"{path}.name")
    arguments = expect(function.get("arguments"), str, f"{path}.arguments")
    return ToolCall(name, parse_object(arguments or "{}"), call_id)


def read_id(value: object, longest: int | None, path: str) -> str:
    if not (given := expect(value, str, path)):
        raise invalid(f"'{path}' is empty.", path, "empty_string")
    if longest is not None and len(given) > longest:
        message = f"'{path}' is too long: it may have {longest} characters."
        raise invalid(message, path, "string_above_max_length")
    return given


def check_declared(name: object, tools: Iterable[Tool], path: str) -> None:
    if all(tool.name != name for tool in tools):
        raise invalid(f"'{path}' names {name!r}, which is not among the tools.", path)


def most_calls(settings: Json) -> int | None:
    """How many calls one answer may hold, under OpenAI's settings."""
    if settings.get("tool_choice") == "none":
        return 0
    return 1 if settings.get("parallel_tool_calls") is False else None


def _check_schema(value: object, path: str) -> None:
    if isinstance(value, bool):
        return
    schema = expect(value, dict, path)
    kinds = schema.get("type", [])
    for kind in kinds if isinstance(kinds, list) else [kinds]:
        one_of(kind, JSON_TYPES, f"{path}.type")
    for name in expect(schema.get("required", []), list, f"{path}.required"):
        expect(name, str, f"{path}.required")
    expect(schema.get("enum", []), list, f"{path}.enum")
    for name, child in expect(schema.get("properties", {}), dict, f"{path}.properties").items():
        _check_schema(child, f"{path}.properties.{name}")
    if "items" in schema:
        _check_schema(schema["items"], f"{path}.items")


def _example(schema: object, name: str) -> Any:
    schema = schema if isinstance(schema, dict) else {}
    kind = schema.get("type") or "string"
    kind = kind[0] if isinstance(kind, list) else kind
    if schema.get("enum"):
        return schema["enum"][0]
    if kind == "object":
        properties = schema.get("properties", {})
        return {key: _example(properties.get(key), key) for key in schema.get("required", [])}
    return [] if kind == "array" else _EXAMPLES.get(kind, f"some {name}")
