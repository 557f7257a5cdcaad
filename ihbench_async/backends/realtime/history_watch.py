"""Watches for a server that keeps out-of-band replies in its history.

Such a server would show the model its own earlier replies, which no fresh socket would.
"""

from __future__ import annotations

from typing import Any

from ihbench_async.usage import Usage


class HistoryWatch:
    def __init__(self) -> None:
        self.replies_kept = False
        self.reply_items: set[Any] = set()
        self._first_tag: int | None = None
        self._input_tokens: int | None = None  # the fewest that a reply to this turn was billed

    def turn_added(self) -> None:
        self._input_tokens = None

    def requested(self, tag: int) -> None:
        if self._first_tag is None:
            self._first_tag = tag

    def response_created(self, response: dict[str, Any]) -> None:
        if response.get("conversation_id") or not response.get("metadata"):
            self.replies_kept = True

    def item_added(self, event: dict[str, Any]) -> None:
        if {event["item"].get("id"), event.get("previous_item_id")} & self.reply_items:
            self.replies_kept = True

    def response_done(self, usage: Usage | None) -> None:
        if usage and usage.input_tokens:
            self._input_tokens = min(usage.input_tokens, self._input_tokens or usage.input_tokens)
            # The same context was asked about twice, and has grown in between.
            self.replies_kept |= usage.input_tokens > self._input_tokens

    def tainted(self, tag: int) -> bool:
        """A session's first reply had no other to see."""
        return self.replies_kept and tag != self._first_tag
