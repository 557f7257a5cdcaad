"""What Gemini's two APIs have in common."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any

from ihbench_async.clients.replies import Turn
from ihbench_async.clients.tools import declarations, json_text
from ihbench_async.config.settings import ModelConfig
from ihbench_async.dataset.model import ToolCall
from ihbench_async.errors import Fatal, UsageError
from ihbench_async.usage import Usage, readable_usage

GEMINI_URL = "https://generativelanguage.googleapis.com"
AUDIO_TOKENS_PER_SECOND = 32
ROLES = {"user": "user", "assistant": "model"}

_OPENAPI_KEYS = (
    "description",
    "required",
    "nullable",
    "minimum",
    "maximum",
    "pattern",
    "minItems",
    "maxItems",
)
_DEEPEST_SCHEMA = 64


def split_version(base_url: str) -> tuple[str, str]:
    """A base URL may end in the API's version, or leave it out."""
    versioned = re.fullmatch(r"(.*)/(v\d\w*)", base_url)
    return (versioned[1], versioned[2]) if versioned else (base_url, "v1beta")


def check_settings(config: ModelConfig) -> None:
    if config.thinking_budget is not None and config.reasoning_effort:
        raise UsageError(
            f"{config.name}: Gemini refuses `thinking_budget` together with `reasoning_effort`; "
            "keep one. Newer models take only `reasoning_effort`."
        )
    if any("?" in url for url in config.base_url):
        raise UsageError(f"{config.name}: Gemini's `base_url` takes no query")


def thinking_refused(said: str) -> Fatal | None:
    """A budget and a level don't mean the same, so one is never sent for the other."""
    if not re.search("thinking|budget", said, re.IGNORECASE):
        return None
    return Fatal(
        "the model refuses its thinking setting: older models take `thinking_budget`, and newer "
        f"ones only a level, given as `reasoning_effort` ({said})"
    )


def generation_config(config: ModelConfig) -> dict[str, Any]:
    budget = config.thinking_budget
    thinking = {
        "thinkingBudget": budget,
        "thinkingLevel": config.reasoning_effort and config.reasoning_effort.upper(),
        "includeThoughts": config.include_thoughts,
    }
    # Thinking counts against the cap. With no budget of its own, it could eat any reply.
    unbounded_thinking = budget == -1 or (budget is None and config.reasoning_effort)
    settings = {
        "temperature": config.temperature,
        "topP": config.top_p,
        "maxOutputTokens": None if unbounded_thinking else config.max_new_tokens + (budget or 0),
        "thinkingConfig": _without_nulls(thinking) or None,
    }
    return _without_nulls(settings)


def _without_nulls(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def gemini_usage(metadata: Any) -> Usage | None:
    return readable_usage(_usage, metadata)


def _usage(metadata: Mapping[str, Any]) -> Usage:
    def audio(details: str) -> int:
        counts = metadata.get(details) or []
        return sum(each.get("tokenCount", 0) for each in counts if each.get("modality") == "AUDIO")

    thoughts = metadata.get("thoughtsTokenCount", 0)
    said = metadata.get("candidatesTokenCount", 0) + metadata.get("responseTokenCount", 0)
    return Usage(
        input_tokens=metadata.get("promptTokenCount", 0),
        output_tokens=said + thoughts,
        input_audio_tokens=audio("promptTokensDetails"),
        output_audio_tokens=audio("responseTokensDetails"),
        cached_tokens=metadata.get("cachedContentTokenCount", 0),
        cached_audio_tokens=audio("cacheTokensDetails"),
        reasoning_tokens=thoughts,
    )


def tools_of(config: ModelConfig, *, live: bool = False) -> dict[str, Any]:
    """Live ignores a JSON schema without a word, so it is given Gemini's own kind."""
    functions = declarations(config)
    for each in functions:
        schema = each.pop("parameters")
        if not live:
            each["parametersJsonSchema"] = schema
        elif schema.get("properties"):
            each["parameters"] = _as_openapi(schema, schema, config.name)
    return {"tools": [{"functionDeclarations": functions}]} if functions else {}


def _as_openapi(schema: Any, root: Mapping[str, Any], name: str, depth: int = 0) -> dict[str, Any]:
    def inner(each: Any) -> dict[str, Any]:
        return _as_openapi(each, root, name, depth + 1)

    if depth > _DEEPEST_SCHEMA:
        raise UsageError(
            f"{name}: tools: Gemini Live can't take parameters that refer to themselves"
        )
    schema = dict(schema) if isinstance(schema, Mapping) else {}
    if reference := schema.pop("$ref", None):
        try:
            return inner(reduce(getitem, str(reference).split("/")[1:], root) | schema)
        except (LookupError, TypeError):
            raise UsageError(f"{name}: tools: the parameters have no {reference}") from None
    stated = schema.get("type", "object" if "properties" in schema else "string")
    choices = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
    choices = choices or [
        {"type": each} for each in ([stated] if isinstance(stated, str) else stated)
    ]
    real = [each for each in choices if each != {"type": "null"}] or [{"type": "string"}]
    kept = {key: schema[key] for key in _OPENAPI_KEYS if key in schema}
    kept |= {"nullable": True} if len(real) < len(choices) else {}
    rest = {key: v for key, v in schema.items() if key not in ("anyOf", "oneOf", "allOf", "type")}
    if len(real) > 1:
        return kept | {"anyOf": [inner(each) for each in real]}
    if real != [{"type": stated}]:
        return inner(rest | real[0]) | kept
    kept["type"] = stated.upper()
    values = [schema["const"]] if "const" in schema else schema.get("enum", [])
    if values and stated == "string":
        kept["enum"] = [str(each) for each in values if each is not None]
    elif values:  # its lists of choices hold only text
        kept["description"] = f"{kept.get('description', '')} One of {json_text(values)}.".strip()
    if stated == "array":
        kept["items"] = inner(schema.get("items"))
    if "properties" in schema:
        kept["properties"] = {key: inner(each) for key, each in schema["properties"].items()}
    return kept


def function_response(call: ToolCall, *, with_id: bool) -> dict[str, Any]:
    """A result must be an object."""
    result = call.result if isinstance(call.result, Mapping) else {"output": call.result}
    return {"name": call.name, "response": result} | ({"id": call.id} if with_id else {})


def tool_turn(turn: Turn) -> list[dict[str, Any]]:
    """The model's words and calls, and then the results, which count as the user's."""
    made = [{"functionCall": {"name": c.name, "args": c.arguments}} for c in turn.tool_calls]
    results = [{"functionResponse": function_response(c, with_id=False)} for c in turn.tool_calls]
    said = [{"text": turn.text}] if turn.text else []
    return [{"role": "model", "parts": [*said, *made]}, {"role": "user", "parts": results}]


def tool_turn_as_text(turn: Turn) -> str:
    """Live takes no function parts in a history."""
    notes = (
        f"[Called {each.name}({json_text(each.arguments)}), which gave: {json_text(each.result)}]"
        for each in turn.tool_calls
    )
    return "\n".join(filter(None, [turn.text, *notes]))
