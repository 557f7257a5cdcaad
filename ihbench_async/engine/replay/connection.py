"""A session with a model, opened when it is needed and brought forward turn by turn."""

from __future__ import annotations

from collections import defaultdict
from contextlib import AsyncExitStack

import anyio
import numpy as np

from ihbench_async.audio.pacing import Pacer
from ihbench_async.backends.base import Backend, Session, open_session
from ihbench_async.dataset.model import Sample
from ihbench_async.limits.limiter import Limiter
from ihbench_async.planning.context import ContextBuilder, speaking_time

_BIN_S = 0.0001
_BINS = 10_000


class StreamingStatistics:
    def __init__(self) -> None:
        self.pacing_s = 0.0
        self.setup_s = 0.0  # connecting, decoding and uploading
        self.session_s: defaultdict[str, float] = defaultdict(float)  # by conversation
        self._late_chunks = np.zeros(_BINS, np.int64)
        self._latest_s = 0.0

    def count_turn(self, sample: Sample, took_s: float, pacer: Pacer | None) -> None:
        paced_s = pacer.paced_s if pacer else 0
        self.pacing_s += paced_s
        self.setup_s += max(0, took_s - paced_s)
        self.session_s[sample.conversation_id] += took_s
        if pacer and pacer.late_s:
            late_s = np.asarray(pacer.late_s)
            np.add.at(self._late_chunks, (late_s / _BIN_S).clip(0, _BINS - 1).astype(int), 1)
            self._latest_s = max(self._latest_s, late_s.max())

    def count_reply(self, sample: Sample, session_s: float) -> None:
        self.session_s[sample.conversation_id] += session_s

    def chunk_late_s(self, share: float) -> float | None:
        """A percentile over every chunk, rounded up to a tenth of a millisecond."""
        below = self._late_chunks.cumsum()
        if not below[-1]:
            return None
        edge = int(np.searchsorted(below, share * below[-1])) + 1
        return float(self._latest_s if edge == _BINS else edge * _BIN_S)


class Connection:
    def __init__(
        self,
        backend: Backend,
        context: ContextBuilder,
        limiter: Limiter,
        streaming: StreamingStatistics,
    ) -> None:
        self._backend = backend
        self._context = context
        self._limiter = limiter
        self._streaming = streaming
        self._held = AsyncExitStack()
        self._session: Session | None = None
        self._ticket = 0
        self._delivered = 0  # messages that the session has

    async def bring_to(self, sample: Sample, *, shared: bool) -> tuple[Session, Pacer | None]:
        """A session whose context is the sample's; and the pacer, if a turn was just streamed."""
        if self._session is not None and not self._session.usable:
            await self.hang_up()
        session = self._session or await self._dial(sample, shared)
        if self._delivered > sample.message_index:
            return session, None
        try:
            with self._limiter.unpaid(self._ticket):
                return session, await self._deliver(session, sample, shared)
        except BaseException:
            await self.hang_up()  # it may hold part of a turn
            raise

    async def hang_up(self) -> None:
        self._session, self._delivered = None, 0
        await self._held.aclose()

    async def _dial(self, sample: Sample, shared: bool) -> Session:
        instructions = self._context.instructions(sample)
        async with AsyncExitStack() as held:
            self._ticket = await held.enter_async_context(self._limiter.socket())
            with self._limiter.unpaid(self._ticket):
                started = anyio.current_time()
                session = await open_session(self._backend, instructions, shared=shared)
                held.push_async_callback(session.aclose)
            self._streaming.count_turn(sample, anyio.current_time() - started, None)
            self._session, self._held = session, held.pop_all()
        return session

    async def _deliver(self, session: Session, sample: Sample, shared: bool) -> Pacer | None:
        started = anyio.current_time()
        config, end = self._backend.config, sample.message_index + 1
        live = self._context.first_live_message(sample) if shared else sample.message_index
        await session.add(await self._context.turns(sample, self._delivered, live))
        pacer = None if config.pace == "none" else Pacer(config.chunk_ms)
        for turn in await self._context.turns(sample, live, end):
            if turn.role == "user":
                await session.say(turn, pacer)
            else:
                await session.add([turn])
                if pacer:
                    await pacer.pause(speaking_time(turn.text))
        self._delivered = end
        self._streaming.count_turn(sample, anyio.current_time() - started, pacer)
        return pacer
