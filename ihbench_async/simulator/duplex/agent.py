"""A duplex agent: when it speaks, and what it does when the caller cuts in."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from operator import itemgetter
from typing import NoReturn

from ..audio import AudioFormat
from ..live_calls import CallerTurn, LiveCall
from ..settings import Settings
from ..sockets import Hangup
from .backchannels import known_backchannels
from .link import Link
from .listener import Listener, Utterance
from .memory import ask_llm
from .speaker import Speaker
from .voice import voice

DUPLEX_AGENTS = (
    *("yields", "skittish", "pauses", "deaf", "mute"),
    *("carries-on", "starts-over", "keeps-unheard", "forgets-heard"),
    *("never-speaks", "hangs-up", "floods", "wrong-format"),
)
PAUSE_S = 0.8
HANG_UP_S = 0.5  # into its second turn
_BACKCHANNEL_OVER_S = 0.3
_PLAYED_OUT_S = 0.1  # after which even a slow client has played a turn's last frame

Plan = tuple[float, Callable[[], Awaitable[None]]]


class Reaction(Enum):
    ANSWER = auto()
    NO_ANSWER = auto()
    TALK_ON = auto()


@dataclass(frozen=True, slots=True)
class NextTurn:
    at: float
    seconds: float
    from_s: float = 0.0  # in the recording


class DuplexAgent:
    """The link gives it the caller's audio with `hear`, and keeps `run` going in a task."""

    def __init__(self, call: LiveCall, link: Link, settings: Settings) -> None:
        self.call = call
        self._link = link
        self._settings = settings
        self._listener = Listener()
        own_voice = voice(link.output, settings.agent_noise_snr_db, call.agent == "wrong-format")
        self._speaker = Speaker(link, self._listener, own_voice, settings)
        paths = None if settings.backchannels is None else tuple(settings.backchannels)
        self._backchannels = known_backchannels(paths) if call.agent == "yields" else ()
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._reaction: Reaction | None = None  # to the utterance that is being heard
        self._next_turn: NextTurn | None = None
        self._hang_up_at = math.inf

    @property
    def is_speaking(self) -> bool:
        return self._speaker.is_busy

    def hear(self, audio: bytes, form: AudioFormat) -> None:
        listener = self._listener
        was_idle, is_first = listener.utterance is None, not listener.heard_s
        listener.hear(audio, form, self._loop.time())
        # Other frames only put plans off, which is noticed when they fall due.
        if is_first or (was_idle and listener.utterance):
            self._changed.set()

    def speak_in(self, delay_s: float) -> None:
        """Take a turn although the caller has not spoken."""
        self._next_turn = NextTurn(self._loop.time() + delay_s, self._settings.turn_s)
        self._changed.set()

    def cancel(self) -> None:
        """Stop because the client says so, which is no test of the agent's own hearing."""
        self.call.cancelled = True
        self._next_turn = None
        if self.is_speaking:
            self._speaker.stop(self._loop.time())
        self._changed.set()

    async def run(self) -> NoReturn:
        while True:
            due, step = min(self._plans(), key=itemgetter(0))
            if due <= self._loop.time():
                await step()
                continue
            self._changed.clear()
            timer = self._loop.call_at(min(due, self._loop.time() + 60), self._changed.set)
            try:
                await self._changed.wait()
            finally:
                timer.cancel()

    def _plans(self) -> Iterator[Plan]:
        """Each thing that it would do if the caller said no more, and when."""
        speaker, utterance = self._speaker, self._listener.utterance
        if utterance and self._reaction is None:
            yield self._plan_reaction(utterance)
        elif utterance and self._next_turn is None:
            yield self._plan_finish(utterance)
        if self._next_turn and not speaker.is_busy:
            yield self._next_turn.at - speaker.start_notice_s, partial(self._speak, self._next_turn)
        yield speaker.due, speaker.feed
        yield self._hang_up_at, self._hang_up

    def _plan_reaction(self, utterance: Utterance) -> Plan:
        at = self._listener.time_of(utterance.start_s) + self._settings.stop_s
        if (end_at := self._speaker.turn.end_at) <= at:
            return end_at + _PLAYED_OUT_S, partial(self._listen, utterance)
        return at - self._speaker.stop_notice_s, partial(self._react, utterance, at)

    def _plan_finish(self, utterance: Utterance) -> Plan:
        quiet_at, turn = self._listener.time_of(utterance.end_s), self._speaker.turn
        if self._reaction is Reaction.TALK_ON and turn.end_at > quiet_at + _BACKCHANNEL_OVER_S:
            return quiet_at + _BACKCHANNEL_OVER_S, partial(self._finish, utterance, None)
        if not turn.stopped:
            quiet_at = max(quiet_at, turn.end_at)
        at = quiet_at + self._settings.response_gap_s
        return at - self._speaker.start_notice_s, partial(self._finish, utterance, at)

    async def _listen(self, utterance: Utterance) -> None:
        self._reaction = Reaction.ANSWER
        await self._link.caller_started(utterance)

    async def _react(self, utterance: Utterance, at: float) -> None:
        agent, speaker = self.call.agent, self._speaker
        self._reaction = Reaction.ANSWER
        if agent == "deaf" or not self._link.interruptible:
            return
        if utterance in self._backchannels:
            self._reaction = Reaction.TALK_ON
            return
        turn, planned_end_at = speaker.turn, speaker.turn.end_at
        speaker.stop(at)
        if agent == "mute":
            self._reaction = Reaction.NO_ANSWER
        elif agent == "pauses":
            said_s, left_s = turn.end_at - turn.start_at, planned_end_at - turn.end_at
            self._next_turn = NextTurn(turn.end_at + PAUSE_S, left_s, said_s)
        if speaker.flushes:
            await self._link.flush(utterance)

    async def _finish(self, utterance: Utterance, answer_at: float | None) -> None:
        """The caller's turn is over. With no `answer_at`, it passes unremarked."""
        time_of = self._listener.time_of
        self.call.caller_turns.append(
            CallerTurn(time_of(utterance.start_s), time_of(utterance.end_s))
        )
        reaction, self._reaction, self._listener.utterance = self._reaction, None, None
        if answer_at is not None:
            if reaction is not Reaction.NO_ANSWER:
                self._next_turn = NextTurn(answer_at, self._settings.turn_s, self._answer_from_s())
                if self._settings.llm_url:
                    await ask_llm(self._settings.llm_url, self.call)
            await self._link.caller_finished(utterance)

    def _answer_from_s(self) -> float:
        turn = self._speaker.turn
        carries_on = turn.stopped and self.call.agent == "carries-on"
        return turn.from_s + turn.end_at - turn.start_at if carries_on else 0.0

    async def _speak(self, planned: NextTurn) -> None:
        agent, self._next_turn = self.call.agent, None
        if agent == "never-speaks":
            return
        if turn := await self._speaker.start(planned.at, planned.seconds, planned.from_s):
            self.call.turns.append(turn)
            if agent == "floods":
                await self._speaker.flood()
            if agent == "hangs-up" and len(self.call.turns) == 2:
                self._hang_up_at = turn.start_at + min(HANG_UP_S, planned.seconds / 2)

    async def _hang_up(self) -> None:
        raise Hangup(1000, "The agent hung up.")
