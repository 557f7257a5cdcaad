"""Tool calls in a conversation's history, each joined to the result that follows it."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import orjson
from pydantic import BeforeValidator, Field, model_validator

from ihbench_async.dataset.model import ToolCall
from ihbench_async.files.reading import with_plain_keys
from ihbench_async.files.schema import AnySpelling, Identifier, Schema


def _arguments(given: Any) -> Any:
    if isinstance(given, str):
        try:
            given = orjson.loads(given.strip() or "{}")
        except orjson.JSONDecodeError as error:
            raise ValueError(f"not valid JSON: {error.msg} at column {error.colno}") from None
    return {} if given is None else given


class LoggedCall(Schema):
    """In OpenAI's chat format, or plain, when it may hold its own result."""

    id: Identifier | None = None
    name: str = Field(min_length=1)
    arguments: Annotated[dict[str, Any], BeforeValidator(_arguments)] = Field(default_factory=dict)
    result: Any = None

    @model_validator(mode="before")
    @classmethod
    def _lift_function(cls, fields: Any) -> Any:
        if not isinstance(fields, Mapping):
            return fields
        fields = with_plain_keys(fields)
        function = fields.get("function")
        return fields | with_plain_keys(function) if isinstance(function, Mapping) else fields


class LoggedMessage(Schema):
    """The part of a message that is about tools."""

    role: Annotated[Literal["assistant", "user", "tool"], AnySpelling]
    tool_calls: list[LoggedCall] | None = None
    # Only on a `tool` message, whose `content` is the result.
    tool_call_id: Identifier | None = None
    tool_name: str | None = None
    tool_result: Any = None


def resolve_calls(
    history: Sequence[LoggedMessage], where: str, faults: list[str]
) -> dict[int, list[ToolCall]]:
    """The calls with their results, by the index of the message that made them."""
    results = _results(history, where, faults)
    calls: dict[int, list[ToolCall]] = {}
    taken = set()
    for index, message in enumerate(history):
        for position, call in enumerate(message.tool_calls or ()):
            if (index, position) not in results and "result" not in call.model_fields_set:
                faults.append(
                    f"{where}: conversation_history.{index}.tool_calls.{position}: the call to "
                    f"{call.name!r} has no result; give it a `result`, or put a `tool` message "
                    "right after it"
                )
            # Some servers number each turn's calls from 0, and an API refuses an id given twice.
            choices = (f"call_{index}_{number}" for number in itertools.count(position))
            id = next(id for id in itertools.chain([call.id], choices) if id and id not in taken)
            taken.add(id)
            result = results.get((index, position), call.result)
            calls.setdefault(index, []).append(
                ToolCall(name=call.name, arguments=call.arguments, result=result, id=id)
            )
    return calls


def _results(
    history: Sequence[LoggedMessage], where: str, faults: list[str]
) -> dict[tuple[int, int], Any]:
    """A result must come before anyone speaks again, or an earlier turn would know it too soon."""
    results = {}
    waiting: dict[tuple[int, int], LoggedCall] = {}
    for index, message in enumerate(history):
        if message.role != "tool":
            calls = enumerate(message.tool_calls or ())
            waiting = {(index, position): call for position, call in calls if call.result is None}
        elif place := _call_answered(message, waiting):
            results[place] = message.tool_result
            del waiting[place]
        else:
            named = message.tool_call_id or message.tool_name
            faults.append(
                f"{where}: conversation_history.{index}: this tool result has no call; the "
                f"message before it has no unanswered call{f' {named!r}' if named else ''}"
            )
    return results


def _call_answered(
    answer: LoggedMessage, waiting: Mapping[tuple[int, int], LoggedCall]
) -> tuple[int, int] | None:
    """By id where both sides have one; otherwise the first call, of that name if one is given."""
    id, name = answer.tool_call_id, answer.tool_name
    by_id = [place for place, call in waiting.items() if id and call.id == id]
    in_order = [
        place
        for place, call in waiting.items()
        if not (id and call.id) and name in (None, call.name)
    ]
    return next(iter(by_id + in_order), None)
