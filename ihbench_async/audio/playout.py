"""The caller's earpiece: what the agent sent, laid out in the time at which it is heard.

Servers send audio up to 11 s ahead, so when it arrives says little. It plays from its arrival, or
from the end of what came before it, and a flush drops whatever has not been played by then. Both
are placed by their own timestamps, so the 20 ms tick that takes the frames adds no error.
"""

from __future__ import annotations

from collections import Counter, deque
from typing import NamedTuple

from ihbench_async.audio.clip import BYTES_PER_SAMPLE

FRAMES_PER_SECOND = 50
FRAME_S = 1 / FRAMES_PER_SECOND


def frame_bytes(rate: int) -> int:
    return rate // FRAMES_PER_SECOND * BYTES_PER_SAMPLE


class CutShort(NamedTuple):
    item: str
    played_s: float
    dropped_s: float


class Playout:
    """Times are seconds into the call. Positions are bytes into it."""

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._frame = frame_bytes(rate)
        self._position = 0
        self._ahead = bytearray()  # from `_position` on
        self._marks: deque[tuple[int, str]] = deque()
        self._pieces: deque[tuple[str, int, int]] = deque()  # item, start, end
        self._item_bytes: Counter[str] = Counter()

    @property
    def queued_s(self) -> float:
        return self._seconds(len(self._ahead))

    def add(self, pcm: bytes, at_s: float, item: str | None = None) -> float:
        """Says when it will begin to play."""
        self._ahead += bytes(max(0, self._offset(at_s) - len(self._ahead)))
        start = self._position + len(self._ahead)
        self._ahead += pcm
        if item is not None:
            self._pieces.append((item, start, start + len(pcm)))
            self._item_bytes[item] += len(pcm)
        return self._seconds(start)

    def mark(self, name: str) -> None:
        self._marks.append((self._position + len(self._ahead), name))

    def flush(self, at_s: float) -> list[CutShort]:
        del self._ahead[self._offset(at_s) :]
        cut, dropped = self._position + len(self._ahead), Counter[str]()
        for item, start, end in self._pieces:
            dropped[item] += max(0, end - max(start, cut))
        self._pieces.clear()
        self._item_bytes.subtract(dropped)
        self._marks = deque((0, name) for _, name in self._marks)
        return [
            CutShort(item, self._seconds(self._item_bytes[item]), self._seconds(size))
            for item, size in dropped.items()
            if size
        ]

    def next_frame(self) -> bytes | None:
        """The 20 ms that have just passed, or None if nothing was there to play."""
        frame = bytes(self._ahead[: self._frame])
        del self._ahead[: self._frame]
        self._position += self._frame
        while self._pieces and self._pieces[0][2] <= self._position:
            self._pieces.popleft()
        return frame.ljust(self._frame, b"\0") if frame else None

    def reached_marks(self) -> list[str]:
        """Those whose audio has been played or dropped since the last time of asking."""
        reached = []
        while self._marks and self._marks[0][0] <= self._position:
            reached.append(self._marks.popleft()[1])
        return reached

    def _offset(self, at_s: float) -> int:
        return max(0, round(at_s * self._rate) * BYTES_PER_SAMPLE - self._position)

    def _seconds(self, size: int) -> float:
        return size / BYTES_PER_SAMPLE / self._rate
