"""What the caller has heard so far, in a call that is still going on."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import anyio.to_thread
import numpy as np
import soundfile

from ihbench_async.analysis.heard import HeardCall, HeardTurn
from ihbench_async.analysis.timings import turns_of
from ihbench_async.audio.loudness import FRAMES_PER_S, joined, runs, voiced_frames
from ihbench_async.audio.voice_activity import Span
from ihbench_async.concurrency import gather
from ihbench_async.engine.live.transcript_stage import CallTranscript, Transcriber
from ihbench_async.store.recording import AGENT, read_events
from ihbench_async.store.rows import CutInRow, Key

_MARGIN_S = 2  # for the noise floor
_UNCLEAR = "(something that you could not make out)"


@dataclass
class Hearing:
    """It finds a turn's edges as the review will, which then has no need to transcribe it again."""

    recording: Path
    transcriber: Transcriber | None
    _speech: list[Span] = field(default_factory=list)
    _until_s: float = 0

    async def turns(self, now_s: float, key: Key) -> list[HeardTurn]:
        """Each has its text. The agent must have fallen quiet, and the recording been saved."""
        call = await anyio.to_thread.run_sync(self._listen, now_s)
        turns = call.up_to(CutInRow.model_construct(cut_at_s=now_s), is_backchannel=False)[:-1]
        transcript, heard = CallTranscript(self.recording, call, self.transcriber), []
        texts = await gather(partial(transcript.text_of, turn, key) for turn in turns)
        for turn, text in zip(turns, texts, strict=True):
            if isinstance(text, Exception):
                raise text
            heard.append(replace(turn, text=_UNCLEAR if text is None else text))
        return [turn for turn in heard if turn.text]

    def _listen(self, now_s: float) -> HeardCall:
        start_s = max(0, int(self._until_s) - _MARGIN_S)
        with soundfile.SoundFile(self.recording) as file:
            rate = file.samplerate
            file.seek(start_s * rate)
            samples = file.read(round((now_s - start_s) * rate), "int16")[:, AGENT]
        for frames in runs(joined(voiced_frames(samples.astype(np.float32), rate))):
            begin_s, end_s = (start_s + frame / FRAMES_PER_S for frame in frames)
            if end_s > self._until_s:
                self._speech.append(Span(max(begin_s, self._until_s), end_s))
        self._until_s = now_s
        next_line = {"event": "caller", "at_s": now_s, "end_s": now_s}
        return HeardCall([*read_events(self.recording), next_line], turns_of(self._speech))
