"""Tools in a Chat Completions request: their declarations, and the calls in its history."""

from collections.abc import Sequence
from dataclasses import replace

from .call_log import Protocol
from .context import Turn
from .refusals import Json, expect, fields, invalid, one_of
from .tools import Tool, ToolCall, check_declared, read_call, read_id, read_tool

MAX_TOOLS = 128
_MAX_ID_CHARS = {Protocol.CHAT: 40}
_FUNCTION_FIELDS = {"name", "description", "parameters", "strict"}


def read_tools(body: Json, protocol: Protocol) -> tuple[Tool, ...]:
    entries = expect(body.get("tools") or [], list, "tools")
    if len(entries) > MAX_TOOLS:
        raise invalid(f"'tools' may have {MAX_TOOLS} entries.", "tools", "array_above_max_length")
    tools = []
    for index, entry in enumerate(entries):
        path = f"tools[{index}]"
        one_of(expect(entry, dict, path).get("type"), ("function",), f"{path}.type")
        path += ".function"
        tools.append(read_tool(fields(entry.get("function"), _FUNCTION_FIELDS, path), path))
    for name in ("tool_choice", "parallel_tool_calls"):
        if protocol is Protocol.CHAT and body.get(name) is not None and not tools:
            raise invalid(f"'{name}' is allowed only together with 'tools'.", name)
    if isinstance(choice := body.get("tool_choice"), dict):
        chosen = expect(choice.get("function"), dict, "tool_choice.function")
        check_declared(chosen.get("name"), tools, "tool_choice")
    else:
        one_of(choice, (None, "auto", "none", "required"), "tool_choice")
    return tuple(tools)


def read_calls(message: Json, protocol: Protocol, path: str) -> tuple[ToolCall, ...]:
    if message.get("tool_calls") is None:
        return ()
    path += ".tool_calls"
    if not (entries := expect(message["tool_calls"], list, path)):
        raise invalid(f"'{path}' must not be empty.", path, "empty_array")
    return tuple(_call(entry, protocol, f"{path}[{n}]") for n, entry in enumerate(entries))


def check_results(turns: Sequence[Turn]) -> None:
    """Every call needs one result, and nothing else may come between the two."""
    waiting: list[str] = []
    for turn in (*turns, Turn("assistant")):
        if turn.role == "tool":
            if turn.call_id not in waiting:
                message = f"The tool message for '{turn.call_id}' answers no call just before it."
                raise invalid(message, "messages")
            waiting.remove(turn.call_id)
        elif waiting:
            raise invalid(f"No tool message answers the call '{waiting[0]}'.", "messages")
        else:
            waiting = [call.id for call in turn.tool_calls]


def _call(value: object, protocol: Protocol, path: str) -> ToolCall:
    entry = expect(value, dict, path)
    one_of(entry.get("type"), ("function",), f"{path}.type")
    call_id = read_id(entry.get("id"), _MAX_ID_CHARS.get(protocol), f"{path}.id")
    function = expect(entry.get("function"), dict, f"{path}.function")
    extra = expect(entry.get("extra_content") or {}, dict, f"{path}.extra_content")
    google = expect(extra.get("google") or {}, dict, f"{path}.extra_content.google")
    signature = expect(google.get("thought_signature") or "", str, f"{path}.thought_signature")
    return replace(read_call(function, call_id, f"{path}.function"), signature=signature)
