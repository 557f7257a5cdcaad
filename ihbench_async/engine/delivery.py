"""How the turns got to the model: the time that took, and how late the chunks were."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from ihbench_async.audio.pacer import Pacer
from ihbench_async.dataset.model import Sample

_BIN_S = 0.0001
_BINS = 10_000


class Delivery:
    def __init__(self) -> None:
        self.pacing_s = 0.0
        self.setup_s = 0.0  # connecting, decoding and uploading
        self.session_s: defaultdict[str, float] = defaultdict(float)  # by conversation
        self._late_chunks = np.zeros(_BINS, np.int64)
        self._latest_s = 0.0

    def count_turn(self, sample: Sample, took_s: float, pacer: Pacer | None) -> None:
        paced_s = pacer.paced_s if pacer else 0
        self.pacing_s += paced_s
        self.setup_s += max(0, took_s - paced_s)
        self.session_s[sample.conversation_id] += took_s
        if pacer and pacer.late_s:
            late_s = np.asarray(pacer.late_s)
            np.add.at(self._late_chunks, (late_s / _BIN_S).clip(0, _BINS - 1).astype(int), 1)
            self._latest_s = max(self._latest_s, late_s.max())

    def count_reply(self, sample: Sample, session_s: float) -> None:
        self.session_s[sample.conversation_id] += session_s

    def chunk_late_s(self, share: float) -> float | None:
        """A percentile over every chunk, rounded up to a tenth of a millisecond."""
        below = self._late_chunks.cumsum()
        if not below[-1]:
            return None
        edge = int(np.searchsorted(below, share * below[-1])) + 1
        return float(self._latest_s if edge == _BINS else edge * _BIN_S)
