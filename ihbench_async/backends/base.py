"""The class to build a backend on, and the sessions that the engine holds with one."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import ClassVar, Protocol

from ihbench_async.audio.clip import AudioFormat
from ihbench_async.audio.pacing import Pacer
from ihbench_async.clients.replies import (
    JsonSchema,
    Modality,
    Reply,
    Request,
    Turn,
    as_reply,
)
from ihbench_async.concurrency import deadline
from ihbench_async.config.choices import Pace, SessionMode
from ihbench_async.config.loading import with_key
from ihbench_async.config.settings import ModelConfig
from ihbench_async.errors import Transient


class RepliesKept(Transient):
    """The server keeps out-of-band replies in its history, so a session can't be shared."""


class Session(Protocol):
    """A call in progress. Replies are not added to it."""

    @property
    def usable(self) -> bool: ...

    async def add(self, turns: Sequence[Turn]) -> None:
        """Put history in place at once."""

    async def say(self, turn: Turn, pacer: Pacer | None) -> None:
        """Deliver a caller's turn: as it is spoken, or with no pacer, at once."""

    async def reply(self) -> Reply: ...

    async def aclose(self) -> None: ...


class Backend:
    """Subclass this and write `reply`. The engine does pacing, quotas, retries and deadlines."""

    audio_format: AudioFormat = AudioFormat("wav")
    default_base_url: ClassVar[str] = ""
    key_variable: ClassVar[str | None] = None
    audio_tokens_per_second: ClassVar[float] = 10

    _default_pace: ClassVar[Pace] = "none"
    _default_top_p: ClassVar[float | None] = 0.9
    _default_max_workers: ClassVar[int | None] = None
    _takes_several_urls: ClassVar[bool] = False
    _reply_has_deadline: ClassVar[bool] = True
    _own_settings: ClassVar[tuple[str, ...]] = ()  # of those that only some backends read
    # In these two, the first is the default.
    _session_modes: ClassVar[tuple[SessionMode, ...]] = ("sample", "conversation")
    _reply_modalities: ClassVar[tuple[Modality, ...]] = ("text",)

    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        # Work that is worth keeping across resumes, such as transcripts. A run journals these.
        self._notes: dict[str, str] = {}
        self._on_note: Callable[[str, str], object] = lambda key, text: None

    def _note(self, key: str, text: str) -> None:
        self._notes[key] = text
        self._on_note(key, text)

    @property
    def base_url(self) -> str:
        return self.config.base_url[0] if self.config.base_url else self.default_base_url

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        """Entered before the first request and left after the last: the place for clients."""
        yield

    async def reply(self, request: Request) -> Reply:
        raise NotImplementedError(f"{type(self).__name__} must define reply()")

    async def _reply_as_json(self, request: Request, schema: JsonSchema) -> Reply:
        """Where a provider can't be held to the schema, the prompt alone must do."""
        return await self.reply(request)

    @classmethod
    def _default_reply_modality(cls, config: ModelConfig) -> Modality:
        return cls._reply_modalities[0]

    @classmethod
    def _with_keys(cls, config: ModelConfig) -> ModelConfig:
        return with_key(config, cls.key_variable)

    async def _connect(self, instructions: str, *, shared: bool = False) -> Session:
        """A `shared` session is asked for several replies."""
        return _GatheredSession(self, instructions)


class _GatheredSession:
    """Gathers turns for a backend that takes a whole request at a time."""

    usable = True

    def __init__(self, backend: Backend, instructions: str) -> None:
        self._backend = backend
        self._instructions = instructions
        self._turns: list[Turn] = []

    async def add(self, turns: Sequence[Turn]) -> None:
        self._turns += turns

    async def say(self, turn: Turn, pacer: Pacer | None) -> None:
        if pacer and turn.audio:
            await pacer.wait_out(turn.audio)
        self._turns.append(turn)

    async def reply(self) -> Reply:
        request = Request(instructions=self._instructions, turns=tuple(self._turns))
        if not self._backend._reply_has_deadline:
            return as_reply(await self._backend.reply(request))
        with deadline(self._backend.config.timeout_s, "waiting for the reply"):
            return as_reply(await self._backend.reply(request))

    async def aclose(self) -> None:
        self._turns.clear()
