"""What a speech recogniser is, and the usual one: an OpenAI-compatible endpoint."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import anyio
import orjson

from ihbench_async.audio.clip import Audio, AudioFormat, as_wav
from ihbench_async.clients.failures import http_failure
from ihbench_async.clients.http import http_client, post
from ihbench_async.concurrency import deadline
from ihbench_async.config.loading import with_key
from ihbench_async.config.settings import EndpointConfig, ModelConfig, TranscriberConfig
from ihbench_async.errors import (
    Fatal,
    KeyRefused,
    ProviderError,
    Transient,
)
from ihbench_async.limits.limiter import explain

Transcribe = Callable[[Audio], Awaitable[str]]


def _endpoint(name: str, transcriber: TranscriberConfig) -> EndpointConfig:
    return EndpointConfig(name=name, model=transcriber.model, api_key=transcriber.api_key)


class Recogniser:
    audio_format: AudioFormat

    def open(self) -> AbstractAsyncContextManager[Transcribe]:
        raise NotImplementedError


def with_transcriber_key(name: str, transcriber: TranscriberConfig) -> TranscriberConfig:
    key = with_key(_endpoint(name, transcriber), None).api_key
    return transcriber.model_copy(update={"api_key": key})


class TranscriptionEndpoint(Recogniser):
    audio_format = AudioFormat("wav")

    def __init__(self, config: ModelConfig, transcriber: TranscriberConfig) -> None:
        self._config = config
        self._endpoint = _endpoint(config.name, transcriber)
        self._url = f"{transcriber.base_url}/audio/transcriptions"
        self._form = transcriber.model_dump(include={"model", "language"}, exclude_none=True)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Transcribe]:
        self._slots = anyio.Semaphore(self._config.max_workers)
        async with http_client(self._endpoint, self._url) as self._http:
            yield self._transcribe

    async def _transcribe(self, audio: Audio) -> str:
        try:
            async with self._slots:
                with deadline(self._config.timeout_s, "waiting for the transcript"):
                    return await self._post(audio)
        except ProviderError as error:
            error.args = (f"transcriber: {explain(error, self._endpoint)}",)
            if isinstance(error, KeyRefused):  # which would stop all work on the text model's key
                raise Fatal(str(error)) from None
            raise

    async def _post(self, audio: Audio) -> str:
        file = ("clip.wav", as_wav(audio).data, "audio/wav")
        response = await post(self._http, self._url, data=self._form, files={"file": file})
        if response.status_code != 200:
            raise http_failure(response.status_code, response.content, response.headers)
        try:
            text: str = orjson.loads(response.content)["text"].strip()
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise Transient(f"the response is not a transcript: {error!r}") from None
        return text
