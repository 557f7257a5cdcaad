"""Gemini's generateContent, through google-genai."""

from __future__ import annotations

import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2

from ihbench_async.backends.base import Backend
from ihbench_async.clients import gemini as gemini_format
from ihbench_async.clients.failures import http_failure
from ihbench_async.clients.http import read_within_limit
from ihbench_async.clients.replies import (
    SIMULATOR_HEADER,
    Ending,
    JsonSchema,
    Reply,
    ReplyMessage,
    Request,
    Turn,
)
from ihbench_async.config.settings import is_loopback
from ihbench_async.errors import MissingExtra, Transient, Unreachable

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

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        url, version = gemini_format.split_version(self.base_url)
        # Given no client, the SDK would switch to aiohttp, where it retries behind our back.
        async with httpx2.AsyncClient(
            timeout=None,
            event_hooks={"response": [read_within_limit]},
            limits=httpx2.Limits(max_connections=None),
            trust_env=not is_loopback(url),
        ) as http:
            options = types.HttpOptions(base_url=url, api_version=version, httpx_async_client=http)
            key = self.config.key or "EMPTY"
            with genai.Client(vertexai=False, api_key=key, http_options=options) as client:
                self._models = client.aio.models
                yield

    async def reply(self, request: Request) -> Reply:
        return await self._generate(request, {})

    async def _reply_as_json(self, request: Request, schema: JsonSchema) -> Reply:
        held = {"responseMimeType": "application/json", "responseJsonSchema": dict(schema)}
        return await self._generate(request, held)

    async def _generate(self, request: Request, extra: dict[str, Any]) -> Reply:
        settings = gemini_format.generation_config(self.config) | {
            **extra,
            "systemInstruction": request.instructions,
            "automaticFunctionCalling": {"disable": True},
        }
        try:
            response = await self._models.generate_content(
                model=self.config.served_model,
                contents=[_content(turn) for turn in request.turns],
                config=types.GenerateContentConfig.model_validate(settings),
            )
        except errors.APIError as error:
            refusal = error.response
            assert isinstance(refusal, httpx2.Response)
            raise http_failure(refusal.status_code, refusal.content, refusal.headers) from error
        except (httpx2.HTTPError, errors.UnknownApiResponseError) as error:
            kind = Unreachable if isinstance(error, httpx2.ConnectError) else Transient
            raise kind(f"no answer from {self.base_url}: {error!r}") from error
        return _reply(response)


def _content(turn: Turn) -> types.Content:
    clip = turn.audio and types.Blob(mime_type="audio/wav", data=turn.audio.data)
    part = types.Part(inline_data=clip) if clip else types.Part(text=turn.text)
    return types.Content(role=gemini_format.ROLES[turn.role], parts=[part])


def _reply(response: types.GenerateContentResponse) -> Reply:
    usage = None
    if metadata := response.usage_metadata:
        counts = metadata.model_dump(mode="json", by_alias=True, exclude_none=True)
        usage = gemini_format.gemini_usage(counts)
    candidate = response.candidates[0] if response.candidates else types.Candidate()
    parts = (candidate.content.parts if candidate.content else None) or []
    text = "".join(part.text for part in parts if part.text and not part.thought)
    block = response.prompt_feedback.block_reason if response.prompt_feedback else None
    cause = block or candidate.finish_reason
    reason = cause.value if cause else "no reason"
    if (ending := "blocked" if block else _ending(reason)) is None:
        raise Transient(f"generation ended with {reason}", usage=usage)
    http = response.sdk_http_response
    return Reply(
        text,
        ending=ending,
        ending_detail=None if reason == "STOP" else reason,
        usage=usage,
        messages=(ReplyMessage(text),),
        simulated=bool(http and SIMULATOR_HEADER in (http.headers or {})),
    )


def _ending(reason: str) -> Ending | None:
    """None where the reason doesn't show that the ending was the model's own."""
    if reason == "STOP":
        return "completed"
    if reason == "MAX_TOKENS":
        return "truncated"
    return "blocked" if reason == "LANGUAGE" or gemini_format.SAFETY_REASON.search(reason) else None


BACKEND = Gemini
