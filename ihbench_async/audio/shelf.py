"""Decoded clips, kept for as long as their conversation is being worked on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import anyio
import anyio.to_thread

from ihbench_async.audio.clip import Audio, AudioFormat
from ihbench_async.audio.decode import decode
from ihbench_async.audio.inspection import ClipFile


@dataclass
class _Place:
    lock: anyio.Lock = field(default_factory=lambda: anyio.Lock(fast_acquire=True))
    audio: Audio | None = None


class ClipShelf:
    """Decodes each clip once, off the event loop, however many replies need it."""

    def __init__(self, files: Mapping[tuple[str, int], ClipFile], wanted: AudioFormat) -> None:
        self._files = files
        self._wanted = wanted
        self._places: defaultdict[str, defaultdict[int, _Place]] = defaultdict(
            lambda: defaultdict(_Place)
        )
        # More threads would only compete with the event loop for the interpreter.
        self._threads = anyio.CapacityLimiter(1)

    async def get(self, conversation_id: str, message_index: int) -> Audio:
        place = self._places[conversation_id][message_index]
        async with place.lock:
            if place.audio is None:
                path = self._files[conversation_id, message_index].path
                place.audio = await anyio.to_thread.run_sync(
                    decode, path, self._wanted, limiter=self._threads
                )
            return place.audio

    def release(self, conversation_id: str) -> None:
        self._places.pop(conversation_id, None)
