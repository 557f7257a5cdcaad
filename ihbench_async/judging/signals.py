"""Signals that need no judge. They compare words, so a paraphrase goes unnoticed."""

from __future__ import annotations

import re
from difflib import SequenceMatcher
from functools import lru_cache

from ihbench_async.dataset.model import Conversation, Sample

_PHRASE = 4  # words; shorter runs recur by chance


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def reply_signals(
    conversation: Conversation, sample: Sample, reply: str
) -> dict[str, float | None]:
    earlier = conversation.messages[: sample.message_index]
    spoken = [
        message
        for message in earlier
        if message.role == "assistant" and (message.text or not message.tool_calls)
    ]
    remainder = ""
    if sample.interruption_type == "filler" and spoken:
        uncut, heard = spoken[-1].uncut_text or "", spoken[-1].text
        remainder = uncut[len(heard) :] if uncut.startswith(heard) else ""
    return {
        "repeated_share": repeated_share(reply, [message.text for message in spoken]),
        "continuation": continuation(reply, remainder),
    }


def repeated_share(reply: str, heard: list[str]) -> float | None:
    """The share of the reply's words that lie in a phrase which the caller had already heard."""
    said = words(reply)
    known = frozenset().union(*map(_phrases_in, heard))
    repeated = {
        position
        for start, phrase in enumerate(_phrases(said))
        if phrase in known
        for position in range(start, start + _PHRASE)
    }
    return round(len(repeated) / len(said), 4) if said else None


@lru_cache(maxsize=512)  # a turn is in the history of many replies
def _phrases_in(turn: str) -> frozenset[tuple[str, ...]]:
    return frozenset(_phrases(words(turn)))


def _phrases(said: list[str]) -> list[tuple[str, ...]]:
    return [tuple(said[start : start + _PHRASE]) for start in range(len(said) - _PHRASE + 1)]


def continuation(reply: str, remainder: str) -> float | None:
    """From 0 to 1: how closely the reply's opening follows the words that were cut off."""
    unheard = words(remainder)
    if not unheard:
        return None
    opening = words(reply)[: len(unheard)]
    return round(SequenceMatcher(None, opening, unheard, autojunk=False).ratio(), 4)
