"""What a speech recogniser is, and the usual one: an OpenAI-compatible endpoint."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from ihbench_async.audio.clip import Audio, AudioFormat, as_wav
from ihbench_async.clients.failures import http_failure
from ihbench_async.clients.http import endpoint_url, open_http, post, request_headers
from ihbench_async.concurrency import deadline
from ihbench_async.config.loading import with_key
from ihbench_async.config.settings import EndpointConfig, ModelConfig, TranscriberConfig
from ihbench_async.errors import (
    Unusable,
)
from ihbench_async.files.text import parse_json
from ihbench_async.limits.boundary import refuse_echo
from ihbench_async.limits.limiter import Limiter, Limiters

Transcribe = Callable[[Audio], Awaitable[str]]


class Recogniser:
    audio_format: AudioFormat

    def __init__(self, config: ModelConfig, transcriber: TranscriberConfig, slots: int) -> None:
        """It has its own address and key, and the patience of the model that it serves."""
        self.url = transcriber.base_url or "local://transcriber"
        self._slots = transcriber.max_concurrent or slots
        own = {"name": "transcriber", "model": transcriber.model, "api_key": transcriber.api_key}
        unset = dict.fromkeys(("auth", "tokens_per_minute", "prices"))
        quota = {"requests_per_minute": transcriber.requests_per_minute}
        self.config = config.model_copy(update=own | unset | quota | {"headers": {}})

    def limiter(self, limiters: Limiters) -> Limiter:
        return limiters.open(self.config, url=self.url, model=self.config.model, slots=self._slots)

    def open(self) -> AbstractAsyncContextManager[Transcribe]:
        raise NotImplementedError


def with_transcriber_key(name: str, transcriber: TranscriberConfig) -> TranscriberConfig:
    endpoint = EndpointConfig(name=name, model=transcriber.model, api_key=transcriber.api_key)
    return transcriber.model_copy(update={"api_key": with_key(endpoint, None).api_key})


class TranscriptionEndpoint(Recogniser):
    audio_format = AudioFormat("wav")

    def __init__(self, config: ModelConfig, transcriber: TranscriberConfig) -> None:
        super().__init__(config, transcriber, config.max_workers)
        self._form = transcriber.model_dump(
            include={"model", "language", "prompt"}, exclude_none=True
        )

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Transcribe]:
        async with open_http(self.url) as self._http:
            yield self._transcribe

    async def _transcribe(self, audio: Audio) -> str:
        with deadline(self.config.timeout_s, "waiting for the transcript"):
            response = await post(
                self._http,
                endpoint_url(self.url, "audio/transcriptions"),
                data=self._form,
                files={"file": ("clip.wav", as_wav(audio).data, "audio/wav")},
                headers=request_headers(self.config, self.url),
            )
        if response.status_code != 200:
            raise http_failure(response.status_code, response.content, response.headers)
        try:
            text: str = parse_json(response.content)["text"].strip()
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise Unusable(f"the response is not a transcript: {error!r}") from None
        refuse_echo(text, self.config.secrets)
        return text
