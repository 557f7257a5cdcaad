"""Speech recognition in front of a text model, as most deployed voice agents are built."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, nullcontext
from dataclasses import replace
from functools import partial

import anyio

from ihbench_async.audio.clip import Audio
from ihbench_async.backends.base import (
    Backend,
    Capabilities,
    RunServices,
    capabilities_of,
    open_session,
    running,
)
from ihbench_async.backends.registry import backend_class, create_backend, recogniser_for
from ihbench_async.clients.replies import Reply, Request, Turn
from ihbench_async.concurrency import gather
from ihbench_async.config.settings import ModelConfig, TranscriberConfig
from ihbench_async.errors import Fatal, ProviderError, Rejected, UsageError
from ihbench_async.files.digest import digest
from ihbench_async.limits.ledger import billed_usage
from ihbench_async.limits.outage import Work
from ihbench_async.speech.recognition import with_transcriber_key
from ihbench_async.usage import Usage


class Cascade(Backend):
    """Keys other than `transcriber` describe the text model."""

    audio_tokens_per_second = 0  # the text model is billed for none
    _capabilities = Capabilities(
        default_top_p=None,
        takes_several_urls=True,
        reply_has_deadline=False,  # each of the two parts has its own
        options=(
            "transcriber",
            "text_backend",
            "prefix_cache",
            "max_batch_tokens",
            "tools",
            "stream",
        ),
        reads_client_kwargs=True,  # the text model says if it doesn't
    )

    def __init__(self, config: ModelConfig) -> None:
        transcriber, text_backend = _parts(config)
        self._text = create_backend(_for_text_model(config, text_backend), needs_key=False)
        defaults = {key: getattr(self._text.config, key) for key in ("top_p", "max_workers")}
        if ":" in text_backend:
            defaults["text_backend"] = self._text.config.backend  # the digest of the user's file
        super().__init__(config.model_copy(update=defaults))
        takes_tool_turns = capabilities_of(self._text).takes_tool_turns
        self._capabilities = replace(self._capabilities, takes_tool_turns=takes_tool_turns)
        self._recogniser = recogniser_for(self.config, transcriber)
        self.audio_format = self._recogniser.audio_format

    @classmethod
    def _with_keys(cls, config: ModelConfig) -> ModelConfig:
        transcriber, text_backend = _parts(config)
        keyed = with_transcriber_key(config.name, transcriber)
        if ":" not in text_backend:
            config = backend_class(text_backend)._with_keys(config)
        return config.model_copy(update={"transcriber": keyed})

    @property
    def base_url(self) -> str:
        return self._text.base_url

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        self._being_heard: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._run = self._services or RunServices()
        self._limiter = self._recogniser.limiter(self._run.limiters)
        async with self._recogniser.open() as self._transcribe, running(self._text, self._run):
            yield

    async def reply(self, request: Request) -> Reply:
        *history, last = await self._as_text(request.turns)
        async with aclosing(await open_session(self._text, request.instructions)) as session:
            await session.add(history)
            await session.say(last, None)
            requested_at = anyio.current_time()
            reply = await session.reply(request.sample_id, request.conversation_id)
            took_s = anyio.current_time() - requested_at
        audio = request.turns[-1].audio
        heard_in_s = self._run.notes.get(f"seconds:{digest(audio.data)}") if audio else None
        # The text model's own timings leave out the recogniser, which the caller waits for too.
        return replace(
            reply,
            caller_transcript=last.text if audio else None,
            first_token_s=None,
            last_token_s=None,
            _stage_s={
                "transcription_s": float(heard_in_s) if heard_in_s else None,
                "text_first_token_s": reply.first_token_s,
                "text_reply_s": reply.last_token_s or took_s,
            },
        )

    async def _as_text(self, turns: tuple[Turn, ...]) -> list[Turn]:
        anew = turns[-1] if self._run.transcribes_anew else None
        written = await gather(partial(self._written, turn, turn is anew) for turn in turns)
        # The transcriber has had its own retries. What befell it is no news of the text model.
        if reason := self._limiter.halt.reason:
            raise Fatal(reason)
        for each in written:
            if not isinstance(each, Turn):
                raise Rejected(f"transcriber: {each}", usage=Usage())
        return [each for each in written if isinstance(each, Turn)]

    async def _written(self, turn: Turn, anew: bool) -> Turn:
        if (audio := turn.audio) is None:
            return turn
        clip, notes = digest(audio.data), self._run.notes
        key = f"transcript:{clip}"
        async with nullcontext() if anew else self._being_heard[key]:
            if anew or key not in notes:
                attempt = partial(self._limiter.call, Usage(), partial(self._hear, audio))
                reply = await self._limiter.retrying(attempt, Work("transcript", key, key))
                for name, text in ((key, reply.text), (f"seconds:{clip}", str(reply.last_token_s))):
                    notes[name] = text
                    self._run.save_note(name, text)
        return Turn(role="user", text=notes[key])

    async def _hear(self, audio: Audio) -> Reply:
        if dollars := (_parts(self.config)[0].price_per_minute or 0) * audio.seconds / 60:
            self._run.pay("transcript", dollars)
        started = anyio.current_time()
        try:
            text = await self._transcribe(audio)
        except ProviderError as error:
            if dollars and billed_usage(error) == Usage():
                self._run.pay("transcript", -dollars)
            raise
        return Reply(text, last_token_s=anyio.current_time() - started)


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
    unset |= {"channel": None, "noise": None, "noise_snr_db": None, "packet_loss": 0}
    return config.model_copy(
        update=unset | {"backend": text_backend, "text_only": True, "session": "sample"}
    )


BACKEND = Cascade
