"""Gemini's function declarations, and the order that calls and responses must keep."""

from collections.abc import Sequence

from ..context import Turn
from ..refusals import Json, expect, fields, invalid, one_of
from ..tools import JSON_TYPES, Tool, ToolCall, check_declared, read_tool
from .wire import FUNCTION_NAME, Content, camel

_TOOL_FIELDS = frozenset(
    """
    codeExecution computerUse fileSearch functionDeclarations googleMaps googleSearch
    googleSearchRetrieval mcpServers urlContext
    """.split()  # noqa: SIM905
)
_DECLARATION_FIELDS = frozenset(
    """
    behavior description name parameters parametersJsonSchema response responseJsonSchema
    """.split()  # noqa: SIM905
)
_SCHEMA_FIELDS = frozenset(
    """
    anyOf default description enum example format items maxItems maxLength maxProperties maximum
    minItems minLength minProperties minimum nullable pattern properties propertyOrdering required
    title type
    """.split()  # noqa: SIM905
)


def read_tools(value: object, *, live: bool = False) -> tuple[Tool, ...]:
    tools: list[Tool] = []
    for index, entry in enumerate(expect(value, list, "tools")):
        group = fields(entry, _TOOL_FIELDS, f"tools[{index}]")
        path = f"tools[{index}].functionDeclarations"
        for n, declared in enumerate(expect(group.get("functionDeclarations", []), list, path)):
            tool = _declaration(declared, f"{path}[{n}]", live)
            if any(other.name == tool.name for other in tools):
                raise invalid(f"The function '{tool.name}' is declared twice.")
            tools.append(tool)
    return tuple(tools)


def most_calls(tool_config: object, tools: Sequence[Tool]) -> int | None:
    path = "toolConfig.functionCallingConfig"
    config = expect(tool_config, dict, "toolConfig").get("functionCallingConfig")
    if config is None:
        return None
    if not tools:
        raise invalid(f"'{path}' needs function declarations.")
    fields(config, {"mode", "allowedFunctionNames"}, path)
    for name in expect(config.get("allowedFunctionNames", []), list, path):
        check_declared(name, tools, f"{path}.allowedFunctionNames")
    modes = ("AUTO", "ANY", "NONE", "VALIDATED")
    return 0 if one_of(str(config.get("mode", "AUTO")).upper(), modes, path) == "NONE" else None


def history(contents: Sequence[Content]) -> tuple[Turn, ...]:
    """The turns of a request, in which each function response has a turn of its own."""
    turns: list[Turn] = []
    waiting: list[ToolCall] = []
    for content in contents:
        for name, result in content.responses:
            del waiting[answered(name, result, waiting)]
            turns.append(result)
        _check_none_left(waiting)
        if content.turn:
            waiting = list(content.turn.tool_calls)
            if waiting and (not turns or turns[-1].role == "assistant"):
                raise invalid("A function call must directly follow a user turn or a response.")
            turns.append(content.turn)
    _check_none_left(waiting)
    return tuple(turns)


def answered(name: str, result: Turn, waiting: Sequence[ToolCall]) -> int:
    """The place, among the open calls, of the one that a response is for."""
    for index, call in enumerate(waiting):
        if call.name == name and call.id in ("", result.call_id):
            return index
    raise invalid(f"The response for '{name}' with id '{result.call_id}' answers no open call.")


def _check_none_left(waiting: Sequence[ToolCall]) -> None:
    if waiting:
        raise invalid("The turn after function calls must hold one response for each of them.")


def _declaration(value: object, path: str, live: bool) -> Tool:
    declared = fields(value, _DECLARATION_FIELDS, path)
    if "parameters" in declared and "parametersJsonSchema" in declared:
        raise invalid(f"'{path}' may have parameters or parametersJsonSchema, not both.")
    if "parameters" in declared:
        parameters = _json_schema(declared["parameters"], f"{path}.parameters")
    else:
        # Live takes a JSON schema without complaint, and never shows it to the model.
        parameters = {} if live else declared.get("parametersJsonSchema", {})
    return read_tool(declared | {"parameters": parameters}, path, FUNCTION_NAME)


def _json_schema(value: object, path: str) -> Json:
    """Check a schema in Gemini's subset of OpenAPI, and spell it as JSON Schema does."""
    given = expect(value, dict, path)
    schema = {camel(key): entry for key, entry in given.items() if entry is not None}
    fields(schema, _SCHEMA_FIELDS, path)
    if "type" in schema:
        kind = expect(schema["type"], str, f"{path}.type").lower()
        schema["type"] = one_of(kind, JSON_TYPES, f"{path}.type")
    for choice in expect(schema.get("enum", []), list, f"{path}.enum"):
        expect(choice, str, f"{path}.enum")
    if schema.get("type") == "array":
        schema["items"] = _json_schema(schema.get("items"), f"{path}.items")
    if "anyOf" in schema:
        place = f"{path}.anyOf"
        schema["anyOf"] = [_json_schema(one, place) for one in expect(schema["anyOf"], list, place)]
    if "properties" in schema:
        schema["properties"] = {
            name: _json_schema(child, f"{path}.properties.{name}")
            for name, child in expect(schema["properties"], dict, f"{path}.properties").items()
        }
    for name in expect(schema.get("required", []), list, f"{path}.required"):
        if expect(name, str, f"{path}.required") not in schema.get("properties", {}):
            raise invalid(f"'{path}.required' names '{name}', which is not a property.")
    return schema
