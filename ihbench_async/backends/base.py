"""The class to build a backend on, and the sessions that the engine holds with one."""

from __future__ import annotations

import logging
import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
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
from ihbench_async.errors import IHBenchError, Unusable
from ihbench_async.limits.boundary import users_traceback
from ihbench_async.limits.limiter import Limiters
from ihbench_async.limits.quota import RateLimits

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a backend can do, and its defaults. Of the modes and modalities, that is the first."""

    session_modes: tuple[SessionMode, ...] = ("sample", "conversation")
    reply_modalities: tuple[Modality, ...] = ("text",)
    default_pace: Pace = "none"
    default_history_modality: Modality = "audio"
    default_top_p: float | None = 0.9
    default_max_workers: int | None = None
    streams: bool = False  # turns go out before the request, which is then small
    takes_several_urls: bool = False
    reply_has_deadline: bool = True
    takes_tool_turns: bool = True  # in a dataset's history
    reads_client_kwargs: bool = False
    options: tuple[str, ...] = ()  # those of `ModelConfig.backend_options` that it reads


@dataclass(frozen=True)
class RunServices:
    """What a run lends to a backend that makes calls of its own."""

    limiters: Limiters = field(default_factory=Limiters)
    notes: dict[str, str] = field(default_factory=dict)  # work kept across resumes
    save_note: Callable[[str, str], object] = lambda key, text: None
    pay: Callable[[str, float], object] = lambda call, dollars: None  # a refund is negative
    learn_limits: Callable[[RateLimits], object] = lambda limits: None
    transcribes_anew: bool = False  # the last turn, for every reply, as in a real call


class RepliesKept(Unusable):
    """The server keeps out-of-band replies in its history, so a session can't be shared."""


class Session(Protocol):
    """A call in progress. Replies are not added to it."""

    @property
    def usable(self) -> bool: ...

    async def add(self, turns: Sequence[Turn]) -> None:
        """Put history in place at once."""

    async def say(self, turn: Turn, pacer: Pacer | None) -> None:
        """Deliver a caller's turn: as it is spoken, or with no pacer, at once."""

    async def reply(self, sample_id: str = "", conversation_id: str = "") -> Reply: ...

    async def aclose(self) -> None: ...


class Backend:
    """Subclass this and write `reply`. The engine does pacing, quotas, retries and deadlines."""

    audio_format: AudioFormat = AudioFormat("wav")
    default_base_url: ClassVar[str] = ""
    key_variable: ClassVar[str | None] = None
    audio_tokens_per_second: ClassVar[float] = 10

    # A user's subclass may use any plain name, so ours have an underscore. Other packages go
    # through the functions below the class.
    _capabilities: Capabilities = Capabilities(reads_client_kwargs=True, options=("tools",))
    _services: RunServices | None = None
    _bugs_shown: frozenset[tuple[str, ...]] = frozenset()

    def __init__(self, config: ModelConfig) -> None:
        self.config = config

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
        return cls._capabilities.reply_modalities[0]

    @classmethod
    def _with_keys(cls, config: ModelConfig) -> ModelConfig:
        return with_key(config, cls.key_variable)

    async def _open_session(self, instructions: str, shared: bool) -> Session:
        return _GatheredSession(self, instructions)


def capabilities_of(backend: Backend) -> Capabilities:
    return backend._capabilities


def show_bug(backend: Backend, bug: BaseException | None) -> None:
    """The traceback of an exception in a user's own backend, once for each place."""
    config = backend.config
    is_ours = not config._own_backend and type(backend).__module__.startswith(__package__)
    if is_ours or bug is None or isinstance(bug, IHBenchError):
        return
    shown = users_traceback(bug)
    places = tuple(line for line in shown.splitlines() if line.lstrip().startswith("File "))
    if places and places not in backend._bugs_shown:
        backend._bugs_shown |= {places}
        log.warning("%s raised an error:\n%s", config.name, config.secrets.redact(shown))


def running(backend: Backend, services: RunServices) -> AbstractAsyncContextManager[None]:
    backend._services = services
    return backend.lifespan()


def instructions_for(config: ModelConfig, of_dataset: str) -> str:
    prompt = of_dataset if config.system_prompt is None else config.system_prompt
    suffix = config.system_prompt_suffix
    return f"{prompt.rstrip()}\n\n{suffix}".lstrip("\n") if suffix else prompt


async def open_session(backend: Backend, instructions: str, *, shared: bool = False) -> Session:
    """A `shared` session is asked for several replies."""
    return await backend._open_session(instructions, shared)


async def ask(backend: Backend, request: Request, schema: JsonSchema | None = None) -> Reply:
    """One whole request, within its deadline. With a schema, the reply is to be JSON."""
    limit_s = backend.config.timeout_s if backend._capabilities.reply_has_deadline else math.inf
    with deadline(limit_s, "waiting for the reply"):
        try:
            if schema is None:
                return as_reply(await backend.reply(request))
            return as_reply(await backend._reply_as_json(request, schema))
        except Exception as error:
            show_bug(backend, error)
            raise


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

    async def reply(self, sample_id: str = "", conversation_id: str = "") -> Reply:
        request = Request(
            instructions=self._instructions,
            turns=tuple(self._turns),
            sample_id=sample_id,
            conversation_id=conversation_id,
        )
        return await ask(self._backend, request)

    async def aclose(self) -> None:
        self._turns.clear()
