"""Speech recognisers: a local Whisper, or an OpenAI-compatible transcription endpoint."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import anyio
import orjson

from ihbench_async.audio.clip import Audio, AudioFormat
from ihbench_async.audio.decode import as_wav
from ihbench_async.backends.failures import http_failure
from ihbench_async.backends.local import require_local_extra
from ihbench_async.backends.local.family import model_type
from ihbench_async.backends.local.machine import check_placement
from ihbench_async.backends.local.worker import Runner, open_worker
from ihbench_async.backends.plain_http import http_client, post
from ihbench_async.config.loading import with_key
from ihbench_async.config.settings import (
    EndpointConfig,
    ModelConfig,
    TranscriberConfig,
)
from ihbench_async.errors import (
    Fatal,
    KeyRefused,
    ProviderError,
    Transient,
    UsageError,
)
from ihbench_async.limits.deadline import deadline
from ihbench_async.limits.gate import explain

Transcribe = Callable[[Audio], Awaitable[str]]

_CLIPS_GATHERED = 64


def _endpoint(name: str, transcriber: TranscriberConfig) -> EndpointConfig:
    return EndpointConfig(name=name, model=transcriber.model, api_key=transcriber.api_key)


class Recogniser:
    audio_format: AudioFormat

    def open(self) -> AbstractAsyncContextManager[Transcribe]:
        raise NotImplementedError


def recogniser_for(config: ModelConfig, transcriber: TranscriberConfig) -> Recogniser:
    return (TranscriptionEndpoint if transcriber.base_url else LocalWhisper)(config, transcriber)


def with_transcriber_key(name: str, transcriber: TranscriberConfig) -> TranscriberConfig:
    key = with_key(_endpoint(name, transcriber), None).api_key
    return transcriber.model_copy(update={"api_key": key})


class LocalWhisper(Recogniser):
    audio_format = AudioFormat("pcm16", 16_000)

    def __init__(self, config: ModelConfig, transcriber: TranscriberConfig) -> None:
        require_local_extra()
        check_placement(config)
        if transcriber.api_key:
            raise UsageError(f"{config.name}: the transcriber has an api_key, but no base_url")
        if model_type(config.name, transcriber.model) != "whisper":
            raise UsageError(f"{config.name}: the transcriber {transcriber.model} is not a Whisper")
        self._config = config.model_copy(update={"model": transcriber.model})
        self._language = transcriber.language

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Transcribe]:
        async with open_worker(self._config.model, self._load, _CLIPS_GATHERED) as queue:
            yield queue.submit

    def _load(self) -> Runner[Audio, str]:
        from ihbench_async.backends.local.whisper import Whisper

        return Whisper(self._config, self._language)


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
