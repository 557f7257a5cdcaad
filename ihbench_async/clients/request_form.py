"""The form of a chat request, which steps down to one that the server takes.

Only the form ever changes: how JSON is asked for, and what a parameter is called. A refusal of
anything that could move a score stops the run.
"""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import orjson

from ihbench_async.clients.http import with_extra_body
from ihbench_async.clients.replies import JsonSchema, Reply, Request
from ihbench_async.config.settings import JsonMode, JudgeConfig, ModelConfig
from ihbench_async.errors import (
    Fatal,
    KeyRefused,
    ModelRefused,
    ProviderError,
    Rejected,
    Throttled,
    Unavailable,
    Unusable,
)

Settings = dict[str, Any]

_NAMES_THE_FORMAT = r"response.?format|json.?(object|mode)|schema|grammar|guided|structured"
_BOUNDS = ("minItems", "maxItems", "minLength", "maxLength", "minimum", "maximum")
_NAMES_A_BOUND = r"(min|max)(.?items|.?length|imum')"
_IS_REFUSED = (
    r"support|unknown|unrecogni|unexpected|extra.?(input|forbid)|not (allow|permit)|instead"
)
_SCORE_SETTINGS = ("temperature", "top_p", "reasoning_effort", "tools")


@dataclass(frozen=True)
class Step:
    cues: tuple[str, ...]  # a refusal that calls for it matches them all
    said: str


# In the order in which they are tried. Manifests hold the names.
STEPS = {
    "max_tokens": Step(
        ("max_completion_tokens", _IS_REFUSED),
        "refuses `max_completion_tokens`, so the same cap is sent as `max_tokens`",
    ),
    "max_completion_tokens": Step(
        ("max_tokens", "max_completion_tokens", "instead"),
        "refuses `max_tokens`, so the same cap is sent as `max_completion_tokens`",
    ),
    "no_modalities": Step(
        ("modalities", _IS_REFUSED), "refuses `modalities: [text]`, so that is left out"
    ),
    "no_stream_options": Step(
        ("stream_options",), "refuses `stream_options`, so it may report no usage"
    ),
    "no_schema_bounds": Step(
        (_NAMES_A_BOUND,), "refuses bounds in a JSON schema, so they are checked here instead"
    ),
    "json_object": Step(
        (f"{_NAMES_THE_FORMAT}|{_NAMES_A_BOUND}",),
        "refuses a JSON schema, so it is asked for a JSON object (`json_mode: object`)",
    ),
    "json_prompt": Step(
        (_NAMES_THE_FORMAT,),
        "refuses `response_format`, so only the prompt asks for JSON (`json_mode: prompt`)",
    ),
}


@dataclass(frozen=True)
class JsonShape:
    name: str
    schema: JsonSchema


class RequestForm:
    """One for each endpoint. A step holds for all later requests once the server has taken it."""

    def __init__(self, config: ModelConfig | JudgeConfig, steps: Iterable[str] = ()) -> None:
        self._config = config
        self._steps = frozenset(steps) & STEPS.keys()
        self._taken: set[str | None] = set()  # the shapes of requests that have been answered

    async def send(
        self,
        post: Callable[[Settings, Request], Awaitable[Reply]],
        settings: Settings,
        request: Request,
        shape: JsonShape | None = None,
    ) -> Reply:
        steps, name = self._steps, shape.name if shape else None
        while True:
            is_known_good = name in self._taken
            formed = self._formed(settings, request, shape, steps)
            try:
                reply = await post(*formed)
            except (KeyRefused, ModelRefused, Throttled, Unavailable, Unusable):
                raise
            except ProviderError as refusal:
                if is_known_good:
                    raise
                lower = (steps | {step} for step in _called_for(refusal))
                other = (s for s in lower if self._formed(settings, request, shape, s) != formed)
                if (found := next(other, None)) is None:
                    raise self._final(refusal, formed[0], name) from refusal.__cause__
                steps = found
            else:
                self._steps |= steps
                self._taken.add(name)
                return replace(reply, stepped_down=tuple(each for each in STEPS if each in steps))

    def _formed(
        self, settings: Settings, request: Request, shape: JsonShape | None, steps: frozenset[str]
    ) -> tuple[Settings, Request]:
        settings = dict(settings)
        for old, new in (
            ("max_tokens", "max_completion_tokens"),
            ("max_completion_tokens", "max_tokens"),
        ):
            if new in steps and old in settings:
                settings[new] = settings.pop(old)
                break
        if "no_modalities" in steps and settings.get("modalities") == ["text"]:
            del settings["modalities"]
        if "no_stream_options" in steps:
            settings.pop("stream_options", None)
        if shape:
            mode = self._json_mode(steps)
            if mode == "schema":
                schema = _unbounded(shape.schema) if "no_schema_bounds" in steps else shape.schema
                held = {"name": shape.name, "strict": True, "schema": schema}
                settings["response_format"] = {"type": "json_schema", "json_schema": held}
            else:
                request = asking_for_json(request, shape.schema)
            if mode == "object":
                settings["response_format"] = {"type": "json_object"}
        return with_extra_body(settings, self._config.extra_body), request

    def _json_mode(self, steps: frozenset[str]) -> JsonMode:
        if self._config.json_mode != "auto":
            return self._config.json_mode
        return (
            "prompt" if "json_prompt" in steps else "object" if "json_object" in steps else "schema"
        )

    def _final(self, refusal: ProviderError, sent: Settings, name: str | None) -> ProviderError:
        """A refused setting would be refused for every sample, so it stops the run."""
        said = str(refusal)
        if name in self._taken or not isinstance(refusal, Rejected | Fatal):
            return refusal
        named = [
            key
            for key in (*_SCORE_SETTINGS, *self._config.extra_body)
            if key in sent and re.search(rf"\b{re.escape(key)}\b", said.replace("topP", "top_p"))
        ]
        # An error that quotes the whole request names them all, and blames none.
        if named and len(named) <= 2 and "messages" not in said:
            return Fatal(
                f"the server refuses `{named[0]}`, which could move a score and so is not dropped "
                f"for you; change it, or leave it out with `extra_body: {{{named[0]}: null}}` "
                f"({said})"
            )
        if "response_format" in sent and re.search(_NAMES_THE_FORMAT, said, re.IGNORECASE):
            mode = self._config.json_mode
            return Fatal(f"the server refuses `json_mode: {mode}`; try another, or `auto` ({said})")
        return refusal


def _called_for(refusal: ProviderError) -> list[str]:
    said = str(refusal)
    return [
        name
        for name, step in STEPS.items()
        if all(re.search(cue, said, re.IGNORECASE) for cue in step.cues)
    ]


def asking_for_json(request: Request, schema: JsonSchema) -> Request:
    """A prompt that relies on the schema to name the fields is given the schema."""
    prompt = " ".join([request.instructions, *(turn.text for turn in request.turns[:1])])
    if "json" in prompt.lower() and all(word in prompt for word in _words_in(schema)):
        return request
    shown = f"Answer with one JSON object that fits this schema:\n{orjson.dumps(schema).decode()}"
    return replace(request, instructions=f"{request.instructions}\n\n{shown}")


def _words_in(schema: Any) -> list[str]:
    if isinstance(schema, list):
        return [word for each in schema for word in _words_in(each)]
    if not isinstance(schema, Mapping):
        return []
    own = [*schema.get("properties", ()), *schema.get("enum", ())]
    return [*(f'"{word}"' for word in own), *_words_in(list(schema.values()))]


def _unbounded(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_unbounded(each) for each in schema]
    if not isinstance(schema, Mapping):
        return schema
    return {
        key: _unbounded(value)
        for key, value in schema.items()
        if not (key in _BOUNDS and isinstance(value, int | float))
    }
