"""OpenAI's Chat Completions, with audio."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from ihbench_async.backends.base import Backend, Capabilities
from ihbench_async.clients.chat import chat_options, open_chat_client
from ihbench_async.clients.http import OPENAI_URL
from ihbench_async.clients.replies import JsonSchema, Modality, Reply, Request
from ihbench_async.clients.request_form import JsonShape
from ihbench_async.clients.tools import with_tools
from ihbench_async.config.settings import ModelConfig


class OpenAIChat(Backend):
    default_base_url = OPENAI_URL
    key_variable = "OPENAI_API_KEY"
    _capabilities = Capabilities(reply_modalities=("text", "audio"), options=("tools", "stream"))

    @classmethod
    def _default_reply_modality(cls, config: ModelConfig) -> Modality:
        # Audio models refuse a request that has no audio either way.
        return "audio" if config.text_only and "audio" in config.model else "text"

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        async with open_chat_client(self.config) as self._client:
            yield

    async def reply(self, request: Request) -> Reply:
        settings = self._settings() | chat_options(self.config)
        return await with_tools(partial(self._client.complete, settings), request)

    async def _reply_as_json(self, request: Request, schema: JsonSchema) -> Reply:
        shape = JsonShape(schema["title"], schema)
        return await self._client.complete(self._settings(), request, shape)

    def _settings(self) -> dict[str, Any]:
        config = self.config
        settings: dict[str, Any] = {
            "model": config.served_model,
            "temperature": config.temperature,
            "max_completion_tokens": config.max_new_tokens,
        }
        if config.top_p != 1:  # reasoning models refuse the key
            settings["top_p"] = config.top_p
        if config.reasoning_effort:
            settings["reasoning_effort"] = config.reasoning_effort
        if config.reply_modality == "audio":
            settings["modalities"] = ["text", "audio"]
            settings["audio"] = {"voice": config.voice or "alloy", "format": "pcm16"}
        elif not config.text_only:
            settings["modalities"] = ["text"]
        return settings


BACKEND = OpenAIChat
