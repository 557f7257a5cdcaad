"""The second stage: finds the speech in each finished call, and stores a row for each cut-in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import anyio.to_thread
from anyio.abc import ObjectReceiveStream

from ihbench_async.analysis.timings import silent_cut_stops, time_cut_in, turns_of
from ihbench_async.audio.speech_finder import SpeechFinder
from ihbench_async.audio.voice_activity import Span
from ihbench_async.engine.calls import PaidCalls
from ihbench_async.errors import IHBenchError, Rejected, UsageError
from ihbench_async.store.journal import Entry, cut_in_void
from ihbench_async.store.recording import AGENT

_NOT_IN_A_ROW = ("was_missed", "silent_cuts_s", "turn_start_s", "reply_start_s")
_ROUNDING_S = 0.001


@dataclass
class TimingStage:
    calls: PaidCalls
    finder: SpeechFinder
    model_name: str | None
    on_timed: Callable[[list[dict[str, Any]], list[Span]], None] | None = None

    async def run(self, ended_calls: ObjectReceiveStream[list[Entry]]) -> None:
        async for cut_ins in ended_calls:
            path = self.calls.file.path.parent / cut_ins[0]["recording"]
            try:
                speech, seconds = await anyio.to_thread.run_sync(
                    self.finder.find, path, AGENT, abandon_on_cancel=True
                )
            except UsageError as error:
                self._void(cut_ins, str(error))
            except IHBenchError as error:  # the recordings are sound, and are timed on a resume
                self.calls.limiter.halt.set(str(error))
                return
            else:
                self._store(cut_ins, speech, seconds)

    def _store(self, cut_ins: Sequence[Entry], speech: list[Span], seconds: float) -> None:
        if not speech:
            self._void(cut_ins, "the agent made sounds, but none of them is speech")
            return
        turns, rows = turns_of(speech), []
        for each in cut_ins:
            if each["until_s"] > seconds + _ROUNDING_S:
                self._void([each], "the end of the recording is lost")
            elif self.calls.file.add_row(_key(each), row := self._row(each, turns)):
                rows.append(row)
        if self.on_timed:
            self.on_timed(rows, speech)

    def _row(self, cut_in: Entry, turns: list[Span]) -> dict[str, Any]:
        caller = Span(cut_in["cut_at_s"], cut_in["caller_end_s"])
        return {
            **{name: value for name, value in cut_in.items() if name not in _NOT_IN_A_ROW},
            **time_cut_in(turns, caller, cut_in["until_s"], was_missed=cut_in["was_missed"]),
            "silent_cut_stops_s": silent_cut_stops(turns, cut_in["silent_cuts_s"]),
            "voice_activity": self.model_name,
            "unheard_words_kept": None,
            "heard_words_lost": None,
        }

    def _void(self, cut_ins: Sequence[Entry], reason: str) -> None:
        for each in cut_ins:
            self.calls.file.add_to_journal(cut_in_void(_key(each), each["recording"]))
            self.calls.leave_missing(_key(each), "call", Rejected(reason))
            self.calls.progress.done -= 1


def _key(cut_in: Entry) -> tuple[str, int]:
    return cut_in["sample_id"], cut_in["epoch"]
