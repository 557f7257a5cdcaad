"""A caller's turn, made ready to be said on a link. That blocks, so it is done before the call."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ihbench_async.audio.channel import Channel
from ihbench_async.audio.clip import BYTES_PER_SAMPLE, AudioFormat, as_wav, convert, pcm_audio
from ihbench_async.audio.loudness import voiced_part
from ihbench_async.audio.playout import FRAMES_PER_SECOND, frame_bytes
from ihbench_async.errors import Rejected

HELLO = "Hello, is anyone there?"  # a recogniser may drop a lone word

_IDLE_S = 4


@dataclass(frozen=True)
class Line:
    """Whole frames, from the first voiced one to the last, so that both ends are known."""

    sent: bytes = field(repr=False)
    recorded: bytes = field(repr=False)  # the clean voice, at the agent's rate
    idle: bytes = field(repr=False)  # the channel's noise, sent in a loop until the line is said


@dataclass(frozen=True)
class LineMaker:
    caller_rate: int
    agent_rate: int
    channel: Channel | None

    def __call__(self, content: bytes) -> Line:
        wanted = AudioFormat("pcm16", self.caller_rate)
        rate = max(self.caller_rate, self.agent_rate)
        samples = np.frombuffer(convert(content, AudioFormat("pcm16", rate)).data, "<i2")
        voiced = samples[voiced_part(samples, rate)]
        if not (frames := round(len(voiced) * FRAMES_PER_SECOND / rate)):
            raise Rejected("one of the caller's clips holds no speech")
        voice = as_wav(pcm_audio(voiced.tobytes(), rate)).data
        if self.channel:
            carried = self.channel.carry(voice, wanted, _IDLE_S).data
            split = _IDLE_S * self.caller_rate * BYTES_PER_SAMPLE
            idle, sent = carried[:split], carried[split:]
        else:
            idle, sent = bytes(frame_bytes(self.caller_rate)), convert(voice, wanted).data
        recorded = convert(voice, AudioFormat("pcm16", self.agent_rate)).data
        return Line(
            _fitted(sent, frames, self.caller_rate),
            _fitted(recorded, frames, self.agent_rate),
            idle,
        )

    def hello(self) -> Line:
        return self(Path(__file__).with_name("hello.ogg").read_bytes())


def _fitted(pcm: bytes, frames: int, rate: int) -> bytes:
    size = frames * frame_bytes(rate)
    return pcm[:size].ljust(size, b"\0")
