"""The caller's phone. Every 20 ms it sends a frame, plays one, and records both.

A tick deals with the 20 ms that have just passed, as a microphone does. So a frame's place in the
recording is the time at which it was said or heard, and a late tick moves nothing in it.
"""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio

from ihbench_async.analysis.timings import QUIET_S
from ihbench_async.audio.clip import BYTES_PER_SAMPLE
from ihbench_async.audio.loudness import EnergyDetector
from ihbench_async.audio.pacing import Ticks, chunk_timer
from ihbench_async.audio.playout import FRAME_S, Playout, frame_bytes
from ihbench_async.audio.voice_activity import Span
from ihbench_async.backends.link import (
    AgentAudio,
    AgentFault,
    AgentText,
    Flush,
    Link,
    LinkEvent,
    Mark,
)
from ihbench_async.concurrency import Notifier
from ihbench_async.engine.live.lines import Line
from ihbench_async.errors import Rejected
from ihbench_async.files.sizes import LONGEST_REPLY_CHARACTERS
from ihbench_async.files.text import whole_characters
from ihbench_async.store.recording import Recorder

_MOST_QUEUED_S = 180
_MOST_MESSAGES_AT_ONCE, _MOST_MESSAGES_PER_S = 20_000, 1000
_LONGEST_MARK = 200
_RETRY_S = 0.001
_LONGEST_BLOCK_S = 10
_FEWEST_VOICED_FRAMES = 2  # one alone is a click
_LATE_BIN_S = 1e-4
_AFTER_SENDS_S = 1e-6
_GRID_S = 0.005  # calls that tick together share a wake-up, which costs more than a tick


class HungUp(AgentFault):
    pass


class Lateness:
    """How late ticks were, in memory that doesn't grow with their number."""

    def __init__(self) -> None:
        self._bins: Counter[int] = Counter()

    def add(self, late_s: float) -> None:
        self._bins[int(late_s / _LATE_BIN_S)] += 1

    def percentile(self, share: float) -> float | None:
        left = share * self._bins.total()
        for place, count in sorted(self._bins.items()):
            if (left := left - count) <= 0:
                return (place + 1) * _LATE_BIN_S
        return None


@dataclass
class _Item:
    """A turn that the agent has named, and its own transcript of it."""

    start_s: float | None = None
    end_s: float = 0
    sent_s: float = 0
    played_s: float | None = None  # before the first flush that cut it
    pieces: list[str] = field(default_factory=list)
    is_whole: bool = False


class Phone:
    def __init__(self, link: Link, recorder: Recorder, lateness: Lateness) -> None:
        self.recorder = recorder
        self.now_s = 0.0
        self.is_voiced = False  # the agent, in the frame just played
        self.voiced_until_s = -QUIET_S
        self.onset_s: float | None = None  # of its latest speech after a quiet
        self.flushes_s: list[float] = []
        self.latest_tick_s = 0.0  # the worst lateness since this was last set
        self.got_audio = False
        self.link = link
        self._lateness = lateness
        self._playout = Playout(link.agent_rate)
        self._detector = EnergyDetector(link.agent_rate)
        self._time = asyncio.get_running_loop().time
        self.started_at = self._time() // _GRID_S * _GRID_S
        self._frames_sent = self._voiced_frames = self._messages = self._characters = 0
        self._sent_size, self._heard_size = map(frame_bytes, (link.caller_rate, link.agent_rate))
        self._idle, self._silence = bytes(self._sent_size), bytes(self._heard_size)
        self._line: Line | None = None
        self._line_started = 0
        self._half_sample = b""
        self._items: dict[str, _Item] = {}
        self._unsaved_items: set[str] = set()
        self._awaited: Callable[[], object] | None = None
        self._caller_is_waking = False
        self._changed = Notifier()
        self._failure: Exception | None = None

    @property
    def quiet_s(self) -> float:
        return self.now_s - self.voiced_until_s

    @property
    def queued_s(self) -> float:
        return self._playout.queued_s

    async def run(self, *talks: Callable[[], Awaitable[None]]) -> None:
        """Holds the line open until the first of `talks` returns, and raises what it raises."""
        failures: list[Exception] = []

        async def talk_to_the_end(talk: Callable[[], Awaitable[None]]) -> None:
            try:
                await talk()
            except Exception as error:
                failures.append(error)  # the task group would wrap it
            tasks.cancel_scope.cancel()

        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._keep_time)
                tasks.start_soon(self._listen)
                for talk in talks:
                    tasks.start_soon(talk_to_the_end, talk)
        finally:
            self.save()
        if failures:
            raise failures[0]

    async def until(self, condition: Callable[[], object]) -> None:
        """Looks at the condition on every tick. Raises if the call breaks first.

        It still holds on return: even after a stall, no further tick comes before the caller acts.
        """
        self._awaited = None if condition() else condition
        try:
            await self._changed.wait_until(lambda: self._awaited is None or self._failure)
            if self._awaited is not None and self._failure:
                raise self._failure
        finally:
            self._awaited, self._caller_is_waking = None, False

    def get_ready(self, line: Line) -> None:
        self._idle = line.idle

    async def say(self, line: Line) -> Span:
        self._line, self._line_started = line, self._frames_sent
        start_s = self._frames_sent * FRAME_S
        await self.until(lambda: self._line is None)
        return Span(start_s, start_s + len(line.sent) // self._sent_size * FRAME_S)

    def save(self) -> None:
        for name in sorted(self._unsaved_items):
            if (item := self._items[name]).start_s is not None:
                text = self.link.config.secrets.redact(whole_characters("".join(item.pieces)))
                played_s = item.sent_s if item.played_s is None else item.played_s
                about = {"end_s": item.end_s, "sent_s": item.sent_s, "played_s": played_s}
                self.recorder.note(
                    "agent_turn", item.start_s, item=name, **about, whole=item.is_whole, text=text
                )
        self._unsaved_items.clear()
        self.recorder.save()

    def _fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        self._changed.notify()

    async def _keep_time(self) -> None:
        try:
            await chunk_timer().play(self._ticks())
        except Exception as error:
            self._fail(error)

    def _ticks(self) -> Ticks:
        link, limit_s = self.link, self.link.config.max_call_s
        while self._failure is None:
            due = self.started_at + (self._frames_sent + 1) * FRAME_S
            yield due
            while self._caller_is_waking:
                yield self._time() + _RETRY_S
            sent, recorded = self._callers_frame()
            self._frames_sent += 1
            while link.send_audio(sent) is False:
                if self._time() > due + _LONGEST_BLOCK_S:
                    raise AgentFault(f"the agent took none of our audio for {_LONGEST_BLOCK_S} s")
                yield self._time() + _RETRY_S
            self._lateness.add(late_s := self._time() - due)
            self.latest_tick_s = max(self.latest_tick_s, late_s)
            yield due + _AFTER_SENDS_S  # so every call that is due sends before any does the rest
            self.now_s = self._frames_sent * FRAME_S
            self.recorder.add(recorded, self._play())
            if self.now_s > limit_s:
                raise Rejected(f"the call reached its limit of {limit_s:g} s; raise `max_call_s`")
            if self._awaited and self._awaited():
                self._awaited, self._caller_is_waking = None, True
                self._changed.notify()

    def _callers_frame(self) -> tuple[bytes, bytes]:
        size, line = self._sent_size, self._line
        if line is None:
            return _frame(
                self._idle, self._frames_sent % (len(self._idle) // size), size
            ), self._silence
        number = self._frames_sent - self._line_started
        if (number + 1) * size >= len(line.sent):
            self._line = None
        return _frame(line.sent, number, size), _frame(line.recorded, number, self._heard_size)

    def _play(self) -> bytes:
        frame = self._playout.next_frame()
        for name in self._playout.reached_marks():
            self.link.mark_reached(name)
            self.recorder.note("mark", self.now_s, name=whole_characters(name[:_LONGEST_MARK]))
        if frame is None:
            self._detector.hear_nothing()
        is_voiced = frame is not None and self._detector.hear(frame)
        self._voiced_frames = self._voiced_frames + 1 if is_voiced else 0
        self.is_voiced = self._voiced_frames >= _FEWEST_VOICED_FRAMES
        if self.is_voiced:
            if self.quiet_s >= QUIET_S:
                self.onset_s = self.now_s - self._voiced_frames * FRAME_S
            self.voiced_until_s = self.now_s
        if self._detector.is_garbled:
            raise AgentFault(
                "the agent's audio is in the wrong format: it plays as loud noise. Twilio takes "
                "8 kHz mu-law, and the other links take 16-bit little-endian samples"
            )
        return frame or self._silence

    async def _listen(self) -> None:
        timer = chunk_timer()
        try:
            while True:
                events = await self.link.receive()
                self._messages += 1
                if self._messages > _MOST_MESSAGES_AT_ONCE + _MOST_MESSAGES_PER_S * self.now_s:
                    raise AgentFault(f"the agent flooded the call with {self._messages:,} messages")
                for event in events:
                    self._take(event)
                timer.catch_up()
        except EOFError as error:
            how = f" ({error})" if str(error) else ""
            self._fail(HungUp(f"the agent hung up{how}"))
        except Exception as error:
            self._fail(error)

    def _take(self, event: LinkEvent) -> None:
        at_s = event.at - self.started_at
        if isinstance(event, AgentAudio):
            self._queue(event, at_s)
        elif isinstance(event, Mark):
            self._playout.mark(event.name)
        elif isinstance(event, Flush):
            self.flushes_s.append(at_s)
            self.recorder.note("flush", at_s, dropped_s=max(0.0, self.now_s + self.queued_s - at_s))
            self._half_sample = b""
            for name, played_s, _ in self._playout.flush(at_s):
                item = self._item(name)
                item.end_s = at_s
                item.played_s = played_s if item.played_s is None else item.played_s
                self.link.truncate(name, played_s)
        elif isinstance(event, AgentText):
            self._characters += len(event.text)
            if self._characters > LONGEST_REPLY_CHARACTERS:
                raise AgentFault("the agent flooded the call with text")
            self._item(event.item).pieces.append(event.text)
            self._item(event.item).is_whole |= event.is_last

    def _queue(self, audio: AgentAudio, at_s: float) -> None:
        pcm = self._half_sample + audio.pcm  # a stream may be split anywhere
        whole = len(pcm) - len(pcm) % BYTES_PER_SAMPLE
        self._half_sample, self.got_audio = pcm[whole:], True
        start_s = self._playout.add(pcm[:whole], at_s, audio.item)
        if self.queued_s > _MOST_QUEUED_S:
            raise AgentFault(
                f"the agent flooded the call: over {_MOST_QUEUED_S} s of audio were waiting to play"
            )
        if audio.item is not None:
            item = self._item(audio.item)
            item.start_s = start_s if item.start_s is None else item.start_s
            item.end_s = self.now_s + self.queued_s
            item.sent_s += whole / BYTES_PER_SAMPLE / self.link.agent_rate

    def _item(self, name: str) -> _Item:
        self._unsaved_items.add(name)
        return self._items.get(name) or self._items.setdefault(name, _Item())


def _frame(pcm: bytes, number: int, size: int) -> bytes:
    return pcm[number * size : (number + 1) * size]
