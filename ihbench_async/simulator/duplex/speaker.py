"""Sends an agent's audio so that the client plays it, and falls quiet, at given times."""

import asyncio
import math

from ..live_calls import AgentTurn
from ..settings import Settings
from .link import Link
from .listener import Listener
from .voice import FRAME_S, Voice, words

_LEAD_S = 0.002  # about what a timer and the way to the client take
_AHEAD_S = 0.08  # the least that real-time delivery keeps in the client's queue
_CHUNK_FRAMES = 2
_BURST_FRAMES = 24  # also the distance between checkpoints
_MOST_QUEUED_S = _AHEAD_S + _CHUNK_FRAMES * FRAME_S
_FLOOD_FRAMES = 50  # sent in the time of one


class Speaker:
    def __init__(self, link: Link, listener: Listener, voice: Voice, settings: Settings) -> None:
        self._link = link
        self._listener = listener
        self._speech = voice.speech
        self._noise = None if link.has_turns else voice.noise
        self._transcript = words if settings.transcripts else lambda start, frames: ""
        self._bursts = settings.delivery == "burst"
        self.flushes = settings.delivery != "realtime-no-flush"
        # How long beforehand it must know of a start or a stop.
        self.start_notice_s = _MOST_QUEUED_S if self._noise else _LEAD_S
        self.stop_notice_s = _LEAD_S if self.flushes else _MOST_QUEUED_S
        self.turn = AgentTurn(-math.inf, -math.inf)  # the latest
        self.is_busy = False
        self._now = asyncio.get_running_loop().time
        self._next_at = -math.inf  # when the client will play the next frame that is sent
        self._first = self._place = self._last = 0  # the turn's frames in the recording
        self._noise_place = 0

    @property
    def due(self) -> float:
        """When `feed` next has work to do."""
        if self._place < self._last:
            return -math.inf if self._bursts else self._next_at - _AHEAD_S
        # The noise waits for the caller's first frame, which shows that its clock is running.
        has_noise = self._noise and self._listener.heard_s
        noise_due = self._next_at - _AHEAD_S if has_noise else math.inf
        return min(noise_due, self.turn.end_at if self.is_busy else math.inf)

    async def start(self, at: float, seconds: float, from_s: float = 0.0) -> AgentTurn | None:
        first, frames = round(from_s / FRAME_S), max(1, round(seconds / FRAME_S))
        transcript, meant = self._transcript(first, frames).strip(), words(first, frames).split()
        if not await self._link.begin_turn(transcript, frames * FRAME_S):
            return None
        if self._noise and self._listener.heard_s:
            self._catch_up()
            await self._send_noise(round((at - self._next_at) / FRAME_S))
        else:
            self._next_at = max(at, self._now())
        self._first, self._place, self._last = first, first, first + frames
        end_at = self._next_at + frames * FRAME_S
        self.turn = AgentTurn(self._next_at, end_at, from_s=from_s, words=meant, heard=meant)
        self.is_busy = True
        return self.turn

    def stop(self, at: float) -> None:
        """End the turn at this time. If it `flushes`, a flush must be sent next."""
        if self.flushes:
            self._next_at = self.turn.end_at = max(at, self._now())
            self._last = self._place
        elif self._place < self._last:
            more = max(0, round((at - self._next_at) / FRAME_S))
            self._last = min(self._last, self._place + more)
            self.turn.end_at = self._next_at + (self._last - self._place) * FRAME_S
        self.turn.stopped = True
        played = round((self.turn.end_at - self.turn.start_at) / FRAME_S)
        self.turn.heard = words(self._first, played).split()

    async def feed(self) -> None:
        self._catch_up()
        if self._place < self._last:
            await self._send_speech()
        elif self.is_busy and self.turn.end_at <= self._now():
            self.is_busy = False
            await self._link.end_turn(self.turn.stopped)
        else:
            await self._send_noise(_CHUNK_FRAMES)

    async def flood(self) -> None:
        while True:
            await self._link.send_audio(self._speech.read(self._place, _FLOOD_FRAMES), "")
            self._place += _FLOOD_FRAMES
            await asyncio.sleep(FRAME_S)

    def _catch_up(self) -> None:
        """If the client has run out of audio, all that follows is played later."""
        if self._next_at < (now := self._now()):
            self._next_at = now
            if self._place < self._last:
                self.turn.end_at = self._next_at + (self._last - self._place) * FRAME_S

    async def _send_speech(self) -> None:
        place = self._place
        frames = min(_BURST_FRAMES if self._bursts else _CHUNK_FRAMES, self._last - place)
        self._place += frames
        self._next_at += frames * FRAME_S
        audio = self._speech.read(place, frames)
        await self._link.send_audio(audio, self._transcript(place, frames))
        is_last = self._place == self._last
        if is_last or (self._place - self._first) % _BURST_FRAMES == 0:
            await self._link.checkpoint(self._next_at)
        if is_last and not self.turn.stopped:
            await self._link.turn_sent()

    async def _send_noise(self, frames: int) -> None:
        if self._noise and frames > 0:
            audio = self._noise.read(self._noise_place, frames)
            self._noise_place += frames
            self._next_at += frames * FRAME_S
            await self._link.send_audio(audio, "")
