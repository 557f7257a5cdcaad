"""Gemini's generateContent, through google-genai."""

from __future__ import annotations

import json
import warnings
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import httpx2

from ihbench_async.backends.base import Backend, Capabilities
from ihbench_async.clients import gemini as gemini_format
from ihbench_async.clients.failures import http_failure
from ihbench_async.clients.http import connection_failures, open_http
from ihbench_async.clients.replies import (
    SIMULATOR_HEADER,
    Answer,
    JsonSchema,
    Reply,
    ReplyMessage,
    Request,
    Turn,
    own_reply,
)
from ihbench_async.clients.request_form import asking_for_json
from ihbench_async.clients.tools import tool_call, with_tools
from ihbench_async.config.settings import ModelConfig
from ihbench_async.errors import MissingExtra, Rejected, Transient

try:
    from google import genai
    from google.genai import errors, types
except ImportError as error:
    raise MissingExtra("gemini") from error

# The SDK warns of each finish reason that is newer than it is.
warnings.filterwarnings("ignore", message=r".* is not a valid (FinishReason|BlockedReason)")


class Gemini(Backend):
    default_base_url = gemini_format.GEMINI_URL
    key_variable = "GEMINI_API_KEY"
    audio_tokens_per_second = gemini_format.AUDIO_TOKENS_PER_SECOND
    _capabilities = Capabilities(options=("tools",))

    def __init__(self, config: ModelConfig) -> None:
        gemini_format.check_settings(config)
        super().__init__(config)

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        url, version = gemini_format.split_version(self.base_url)
        # Given no client, the SDK would switch to aiohttp, where it retries behind our back.
        async with open_http(url) as http:
            options = types.HttpOptions(
                base_url=url,
                api_version=version,
                httpx_async_client=http,
                headers=self.config.extra_headers or None,
                extra_body=self.config.extra_body or None,
            )
            key = self.config.key or "EMPTY"
            with genai.Client(vertexai=False, api_key=key, http_options=options) as client:
                self._models = client.aio.models
                yield

    async def reply(self, request: Request) -> Reply:
        return await with_tools(partial(self._generate, json_settings=None), request)

    async def _reply_as_json(self, request: Request, schema: JsonSchema) -> Reply:
        mode = self.config.json_mode
        held: dict[str, Any] = {} if mode == "prompt" else {"responseMimeType": "application/json"}
        if mode in ("auto", "schema"):
            return await self._generate(request, held | {"responseJsonSchema": dict(schema)})
        return await self._generate(asking_for_json(request, schema), held)

    async def _generate(self, request: Request, json_settings: dict[str, Any] | None) -> Reply:
        settings = gemini_format.generation_config(self.config) | {
            **(gemini_format.tools_of(self.config) if json_settings is None else json_settings),
            "systemInstruction": request.instructions,
            "automaticFunctionCalling": {"disable": True},
        }
        try:
            with connection_failures(self.base_url):
                response = await self._models.generate_content(
                    model=self.config.served_model,
                    contents=[*_history(request.turns)],
                    config=types.GenerateContentConfig.model_validate(settings),
                )
        except errors.APIError as error:
            refusal = error.response
            assert isinstance(refusal, httpx2.Response)
            failure = http_failure(refusal.status_code, refusal.content, refusal.headers)
            if isinstance(failure, Rejected):
                raise gemini_format.thinking_refused(str(failure)) or failure from error
            raise failure from error
        except (errors.UnknownApiResponseError, json.JSONDecodeError) as error:
            raise Transient(f"the response is not Gemini's: {error!r}") from error
        http = response.sdk_http_response
        simulated = bool(http and SIMULATOR_HEADER in (http.headers or {}))
        reply = _reply(response, self.config, as_json=json_settings is not None)
        return replace(reply, simulated=simulated, answered_by=response.model_version)


def _history(turns: Sequence[Turn]) -> list[types.Content]:
    """A function call must come straight after a user's turn or a function's result."""
    history: list[types.Content] = []
    for turn in turns:
        first, *rest = _contents(turn)
        while turn.tool_calls and history and history[-1].role == "model":
            parts = [*(history.pop().parts or ()), *(first.parts or ())]
            first = types.Content(role="model", parts=parts)
        if turn.tool_calls and not history:
            history += _contents(Turn(role="user", text="[The call begins.]"))
        history += [first, *rest]
    return history


def _contents(turn: Turn) -> list[types.Content]:
    if turn.tool_calls:
        made, results = map(types.Content.model_validate, gemini_format.tool_turn(turn))
        if as_sent := turn._as_sent:
            ids = [part.function_call.id for part in as_sent.parts if part.function_call]
            for id, part in zip(ids, results.parts or (), strict=True):
                assert part.function_response
                part.function_response.id = id
        return [as_sent or made, results]
    clip = turn.audio and types.Blob(mime_type="audio/wav", data=turn.audio.data)
    part = types.Part(inline_data=clip) if clip else types.Part(text=turn.text)
    return [types.Content(role=gemini_format.ROLES[turn.role], parts=[part])]


def _reply(response: types.GenerateContentResponse, config: ModelConfig, *, as_json: bool) -> Reply:
    counts = response.usage_metadata
    usage = gemini_format.gemini_usage(
        counts and counts.model_dump(mode="json", by_alias=True, exclude_none=True)
    )
    if block := response.prompt_feedback and response.prompt_feedback.block_reason:
        return Reply("", ending="blocked", ending_detail=block.value, usage=usage)
    candidate = response.candidates[0] if response.candidates else types.Candidate()
    parts = (candidate.content.parts if candidate.content else None) or []
    texts = [part.text for part in parts if part.text is not None and not part.thought]
    media = [part.inline_data.mime_type or "audio" for part in parts if part.inline_data]
    unread = [*media, *("a thought" for part in parts if part.thought and part.text)]
    answer = Answer(
        messages=[ReplyMessage("".join(texts))] if texts else [],
        finish_reason=candidate.finish_reason and candidate.finish_reason.value,
        usage=usage,
        spoken_messages=int(any(kind.startswith("audio") for kind in media)),
        tool_calls=[tool_call(c.name, c.args, c.id) for part in parts if (c := part.function_call)],
        unread_output=next(iter(unread), None),
        is_json=as_json,
    )
    reply = own_reply(answer, config)
    return replace(reply, _as_sent=candidate.content) if reply.tool_calls else reply


BACKEND = Gemini
