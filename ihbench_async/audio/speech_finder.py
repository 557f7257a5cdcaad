"""Finds speech in a process of its own, at low priority, so that no live call's clock waits for it.

A thread would not do: it would hold the interpreter's lock whenever the system paused it.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson
import soundfile

from ihbench_async.audio.voice_activity import Span, VoiceActivityModel, find_speech
from ihbench_async.errors import IHBenchError, UsageError

_NICENESS = 5
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class SpeechFinder:
    """Every method blocks. With no `model`, it goes by loudness alone."""

    def __init__(self, model: Path | None) -> None:
        self._lock = threading.Lock()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *([model] if model else [])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ONE_THREAD,
        )
        try:
            self._answer()
        except IHBenchError:
            self.close()
            raise

    def give_way(self) -> None:
        """Run only on a core that nothing else wants, where the system can arrange that.

        A nice process still makes its core look busy, so that others crowd together on the rest.
        """
        if sys.platform == "linux":
            with suppress(OSError):
                os.sched_setscheduler(self._process.pid, os.SCHED_IDLE, os.sched_param(0))

    def find(self, recording: Path, channel: int) -> tuple[list[Span], float]:
        """The speech in one channel, and the recording's length in seconds."""
        assert self._process.stdin is not None
        with self._lock:
            with suppress(OSError, ValueError):  # it has ended, as the lack of an answer will show
                self._process.stdin.write(orjson.dumps([list(bytes(recording)), channel]) + b"\n")
                self._process.stdin.flush()
            spans, seconds = self._answer()["found"]
        return [Span(*span) for span in spans], seconds

    def _answer(self) -> Any:
        assert self._process.stdout is not None
        if not (line := self._process.stdout.readline()):
            raise IHBenchError("the process that finds speech has ended")
        if "error" in (answer := orjson.loads(line)):
            raise UsageError(answer["error"])
        return answer

    def close(self) -> None:
        self._process.kill()
        with self._lock, suppress(OSError), self._process:
            pass


def _serve(model_path: str | None = None) -> None:
    def answer(**fields: Any) -> None:
        sys.stdout.buffer.write(orjson.dumps(fields) + b"\n")
        sys.stdout.buffer.flush()

    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)  # calls that finish after Ctrl-C are still timed
    try:
        model = VoiceActivityModel(Path(model_path)) if model_path else None
    except UsageError as error:
        return answer(error=str(error))
    answer()
    if sys.platform != "win32":
        os.nice(_NICENESS)
    for line in sys.stdin.buffer:
        name, channel = orjson.loads(line)
        recording = Path(os.fsdecode(bytes(name)))
        try:
            spans = find_speech(recording, channel, model)
            answer(found=[[list(span) for span in spans], soundfile.info(recording).duration])
        except UsageError as error:
            answer(error=str(error))
    return None


if __name__ == "__main__":
    with suppress(BrokenPipeError):  # the run was killed
        _serve(*sys.argv[1:])
