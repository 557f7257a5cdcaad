"""Speech recognition in front of a text model, as most deployed voice agents are built."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

import anyio

from ihbench_async.audio.clip import Audio
from ihbench_async.backends.base import Backend
from ihbench_async.backends.registry import backend_class, create_backend, recogniser_for
from ihbench_async.clients.replies import Reply, Request, Turn
from ihbench_async.config.settings import ModelConfig, TranscriberConfig
from ihbench_async.errors import Fatal, ProviderError, UsageError
from ihbench_async.files.digest import digest
from ihbench_async.speech.recognition import with_transcriber_key


class Cascade(Backend):
    """Keys other than `transcriber` describe the text model."""

    audio_tokens_per_second = 0  # the text model is billed for none
    _default_top_p = None
    _takes_several_urls = True
    _reply_has_deadline = False  # each of the two parts has its own
    _own_settings = ("transcriber", "text_backend", "prefix_cache", "max_batch_tokens")

    def __init__(self, config: ModelConfig) -> None:
        transcriber, text_backend = _parts(config)
        self._text = create_backend(_for_text_model(config, text_backend), needs_key=False)
        defaults = {key: getattr(self._text.config, key) for key in ("top_p", "max_workers")}
        super().__init__(config.model_copy(update=defaults))
        self._recogniser = recogniser_for(self.config, transcriber)
        self.audio_format = self._recogniser.audio_format

    @classmethod
    def _with_keys(cls, config: ModelConfig) -> ModelConfig:
        transcriber, text_backend = _parts(config)
        keyed = with_transcriber_key(config.name, transcriber)
        config = backend_class(text_backend)._with_keys(config)
        return config.model_copy(update={"transcriber": keyed})

    @property
    def base_url(self) -> str:
        return self._text.base_url

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        self._being_heard: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        async with self._recogniser.open() as self._transcribe, self._text.lifespan():
            yield

    async def reply(self, request: Request) -> Reply:
        *history, last = await self._as_text(request.turns)
        async with aclosing(await self._text._connect(request.instructions)) as session:
            await session.add(history)
            await session.say(last, None)
            reply = await session.reply()
        # The text model's own timings leave out the recogniser, which the caller waits for too.
        return replace(
            reply,
            caller_transcript=last.text if request.turns[-1].audio else None,
            first_token_s=None,
            last_token_s=None,
        )

    async def _as_text(self, turns: tuple[Turn, ...]) -> list[Turn]:
        written = list(turns)
        failures: list[ProviderError] = []

        async def hear(index: int, audio: Audio) -> None:
            try:
                written[index] = Turn(role="user", text=await self._transcript(audio))
            except ProviderError as failure:  # the other clips are paid for, so let them finish
                failures.append(failure)

        async with anyio.create_task_group() as hearing:
            for index, turn in enumerate(turns):
                if turn.audio:
                    hearing.start_soon(hear, index, turn.audio)
        if failures:
            raise max(failures, key=lambda failure: isinstance(failure, Fatal))
        return written

    async def _transcript(self, audio: Audio) -> str:
        key = f"transcript:{digest(audio.data)}"
        async with self._being_heard[key]:
            if key not in self._notes:
                self._note(key, await self._transcribe(audio))
        return self._notes[key]


def _parts(config: ModelConfig) -> tuple[TranscriberConfig, str]:
    if config.transcriber is None or config.text_backend is None:
        raise UsageError(
            f"{config.name}: the cascade backend needs `transcriber` and `text_backend`"
        )
    if config.text_backend == "cascade":
        raise UsageError(f"{config.name}: `text_backend` can't be another cascade")
    return config.transcriber, config.text_backend


def _for_text_model(config: ModelConfig, text_backend: str) -> ModelConfig:
    unset = dict.fromkeys(("transcriber", "text_backend", "reply_modality"))
    return config.model_copy(
        update=unset | {"backend": text_backend, "text_only": True, "session": "sample"}
    )


BACKEND = Cascade
