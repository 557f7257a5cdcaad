"""How the caller takes turns: when it waits, when it speaks, and when it cuts in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ihbench_async.analysis.timings import MUTE_S
from ihbench_async.audio.voice_activity import Span
from ihbench_async.backends.link import AgentFault
from ihbench_async.concurrency import Halt
from ihbench_async.engine.live.lines import HELLO, Line
from ihbench_async.engine.live.phone import HungUp, Phone
from ihbench_async.planning.dials import cut_point_s

_GREETING_S = 5.0
_TURN_OVER_S = 1.5
_STILL_TALKING_S = 2.0  # after the caller's end: the agent began early, and has not given way
_LONGEST_TURN_S = 180
_GOODBYE_S = 0.3


@dataclass(frozen=True, kw_only=True)
class CutIn:
    """What the timing of a finished cut-in needs, beside its recording."""

    cut_at_s: float
    caller_end_s: float
    until_s: float
    turn_start_s: float | None
    reply_start_s: float | None
    was_missed: bool
    flush_s: float | None
    silent_cuts_s: list[float]
    clock_late_s: float


class Caller:
    """A halt ends any wait but those within a cut-in, which is paid for and nearly done."""

    def __init__(self, phone: Phone, halt: Halt, seed: str) -> None:
        self.phone = phone
        self._halt = halt
        self._seed = seed
        self._turn_start_s: float | None = None  # of the agent's answer, if it gave one
        self._silent_cuts_s: list[float] = []
        self._lines_said = 0

    async def wait_for_greeting(self, hello: Line) -> None:
        phone = self.phone
        phone.get_ready(hello)
        with self._halt.watch():
            await phone.until(lambda: phone.is_voiced or phone.now_s >= _GREETING_S)
        self._turn_start_s = phone.onset_s
        if self._turn_start_s is None:
            await self.take_turn(hello, {"text": HELLO})
        if self._turn_start_s is None:
            raise self._silence("the agent never spoke, not even after the caller's hello")

    async def let_agent_finish(self) -> None:
        with self._halt.watch():
            await self._turn_over()

    async def take_turn(self, line: Line, about: dict[str, Any]) -> float | None:
        """Says how long the answer took to begin, if there was one."""
        self.phone.get_ready(line)
        with self._halt.watch():
            await self._turn_over()
            await self._await_answer(said := await self._say(line, about))
        return None if self._turn_start_s is None else self._turn_start_s - said.end_s

    async def cut_in(self, line: Line, about: dict[str, Any], point_s: float) -> CutIn:
        """Returns once the reply is over."""
        phone, turn_start_s = self.phone, self._turn_start_s
        phone.get_ready(line)
        cut_s = (turn_start_s or 0) + point_s
        with self._halt.watch():
            await phone.until(
                lambda: (phone.is_voiced and phone.now_s >= cut_s) or phone.quiet_s >= _TURN_OVER_S
            )
        was_missed, phone.latest_tick_s = not phone.is_voiced, 0
        said = await self._say(line, about | {"cut_in": not was_missed})
        if was_missed:
            await self._await_answer(said)
            if turn_start_s is None and self._turn_start_s is None:
                raise self._silence("the agent did not answer two turns in a row")
        else:
            # One that talks on may yet stop, and then answer.
            await phone.until(lambda: self._began_after(said) or phone.now_s >= said.end_s + MUTE_S)
            self._turn_start_s = phone.onset_s if self._began_after(said) else None
        late_s, reply_start_s = phone.latest_tick_s, self._turn_start_s
        await self._hear_reply_out()
        flush_s = next((at_s for at_s in phone.flushes_s if at_s >= said.start_s), None)
        silent_cuts_s, self._silent_cuts_s = self._silent_cuts_s, []
        return CutIn(
            cut_at_s=round(said.start_s, 3),
            caller_end_s=round(said.end_s, 3),
            until_s=round(phone.now_s, 3),
            turn_start_s=turn_start_s,
            reply_start_s=reply_start_s,
            was_missed=was_missed,
            flush_s=None if was_missed or flush_s is None else round(flush_s - said.start_s, 3),
            silent_cuts_s=silent_cuts_s,
            clock_late_s=round(late_s, 4),
        )

    async def _hear_reply_out(self) -> None:
        phone = self.phone
        try:
            await self._turn_over()
        except HungUp:
            # To hang up after a goodbye is no fault of the reply.
            if self._turn_start_s is None or phone.quiet_s < _GOODBYE_S or phone.queued_s:
                raise
        self._turn_start_s = None

    async def _say(self, line: Line, about: dict[str, Any]) -> Span:
        said = await self.phone.say(line)
        self.phone.recorder.note("caller", said.start_s, end_s=said.end_s, **about)
        self._lines_said += 1
        return said

    def _began_after(self, said: Span) -> bool:
        return (self.phone.onset_s or 0) >= said.end_s

    async def _await_answer(self, said: Span) -> None:
        phone = self.phone
        await phone.until(
            lambda: (
                self._began_after(said)
                or (phone.is_voiced and phone.now_s >= said.end_s + _STILL_TALKING_S)
                or phone.now_s >= said.end_s + MUTE_S
            )
        )
        has_spoken = phone.voiced_until_s > said.end_s
        self._turn_start_s = max(phone.onset_s or 0, said.end_s) if has_spoken else None

    async def _turn_over(self) -> None:
        """Waits out a turn that nobody cuts, and notes a point at which it might have been cut."""
        phone, since_s = self.phone, self.phone.now_s
        if phone.onset_s is None:
            return
        await phone.until(
            lambda: phone.quiet_s >= _TURN_OVER_S or phone.now_s > since_s + _LONGEST_TURN_S
        )
        if phone.quiet_s < _TURN_OVER_S:
            raise AgentFault(f"the agent made sound for {_LONGEST_TURN_S} s without a pause")
        if self._turn_start_s is not None:
            point_s = cut_point_s(self._seed, self._lines_said)
            self._silent_cuts_s.append(round(self._turn_start_s + point_s, 3))
            self._turn_start_s = None

    def _silence(self, what: str) -> AgentFault:
        sent = "its audio was silent" if self.phone.got_audio else "it sent no audio"
        return AgentFault(what if self.phone.onset_s is not None else f"{what}; {sent}")
