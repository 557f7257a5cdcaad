"""A session with a model, opened when it is needed and brought forward turn by turn."""

from __future__ import annotations

from contextlib import AsyncExitStack

import anyio

from ihbench_async.audio.pacer import Pacer
from ihbench_async.backends.base import Backend, Session
from ihbench_async.dataset.model import Sample
from ihbench_async.engine.delivery import Delivery
from ihbench_async.engine.script import Script, speaking_time
from ihbench_async.limits.gate import Gate


class Connection:
    def __init__(self, backend: Backend, script: Script, gate: Gate, delivery: Delivery) -> None:
        self._backend = backend
        self._script = script
        self._gate = gate
        self._delivery = delivery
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
            with self._gate.unpaid(self._ticket):
                return session, await self._deliver(session, sample, shared)
        except BaseException:
            await self.hang_up()  # it may hold part of a turn
            raise

    async def hang_up(self) -> None:
        self._session, self._delivered = None, 0
        await self._held.aclose()

    async def _dial(self, sample: Sample, shared: bool) -> Session:
        instructions = self._script.dataset.conversation_of(sample).system_message
        async with AsyncExitStack() as held:
            self._ticket = await held.enter_async_context(self._gate.socket())
            with self._gate.unpaid(self._ticket):
                started = anyio.current_time()
                session = await self._backend._connect(instructions, shared=shared)
                held.push_async_callback(session.aclose)
            self._delivery.count_turn(sample, anyio.current_time() - started, None)
            self._session, self._held = session, held.pop_all()
        return session

    async def _deliver(self, session: Session, sample: Sample, shared: bool) -> Pacer | None:
        started = anyio.current_time()
        config, end = self._backend.config, sample.message_index + 1
        live = self._script.first_live_message(sample) if shared else sample.message_index
        await session.add(await self._script.turns(sample, self._delivered, live))
        pacer = None if config.pace == "none" else Pacer(config.chunk_ms)
        for turn in await self._script.turns(sample, live, end):
            if turn.role == "user":
                await session.say(turn, pacer)
            else:
                await session.add([turn])
                if pacer:
                    await pacer.pause(speaking_time(turn.text))
        self._delivered = end
        self._delivery.count_turn(sample, anyio.current_time() - started, pacer)
        return pacer
