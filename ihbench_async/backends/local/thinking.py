"""Separates what a model says from what it thinks."""

from __future__ import annotations

from typing import NamedTuple

from ihbench_async.backends.base import Reply, ReplyMessage
from ihbench_async.usage import Usage


class Markers(NamedTuple):
    opening: str
    closing: str


THINK_TAGS = Markers("<think>", "</think>")


def spoken_reply(
    written: str, markers: Markers | None, *, cut_short: bool, usage: Usage | None = None
) -> Reply:
    """`written` starts with the opening marker if the prompt left a thought open."""
    detail = "length" if cut_short else None
    if markers:
        written, opened, _ = written.rpartition(markers.closing)[2].partition(markers.opening)
        detail = "unfinished thinking" if opened else detail
    text = written.strip()
    return Reply(
        text,
        ending="truncated" if detail else "completed",
        ending_detail=detail,
        usage=usage,
        messages=(ReplyMessage(text),),
    )
