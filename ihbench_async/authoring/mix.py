"""How long each conversation is, and which interruptions it is dealt."""

from __future__ import annotations

import math
import random
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import cast

from ihbench_async.dataset.model import INTERRUPTION_TYPES, InterruptionType
from ihbench_async.errors import UsageError, did_you_mean
from ihbench_async.files.reading import plain_word

Mix = Mapping[InterruptionType, float]

PAPER_MIX: Mix = {
    "normal": 81,
    "impatient": 84,
    "correction": 25,
    "topic_switch": 73,
    "filler": 60,
    "pushback": 105,
}
_INTERRUPTED_SHARE = 428 / 617  # of the benchmark's user turns


@dataclass(frozen=True)
class Hand:
    """One conversation's lot. The planner decides when each interruption is played."""

    number: int  # from 0
    turns: int
    interruptions: tuple[InterruptionType, ...]

    @property
    def id(self) -> str:
        return f"call-{self.number + 1:03}"


def parse_mix(text: str | None) -> Mix:
    """`filler=2,pushback=1`. A type that is left out is never used."""
    if text is None:
        return PAPER_MIX
    mix: dict[InterruptionType, float] = {}
    for part in text.split(","):
        if not (pair := re.fullmatch(r"([^=]+)=\s*(\d+\.?\d*|\.\d+)\s*", part)):
            raise UsageError(f"--mix: expected TYPE=WEIGHT, as in filler=2, and not {part!r}")
        if (kind := plain_word(pair[1])) not in INTERRUPTION_TYPES:
            hint = did_you_mean(kind, INTERRUPTION_TYPES)
            raise UsageError(f"--mix: unknown type {kind!r}; {hint}")
        if kind in mix:
            raise UsageError(f"--mix: {kind} is given twice")
        mix[cast(InterruptionType, kind)] = float(pair[2])
    if not any(mix.values()):
        raise UsageError("--mix: some weight must be above 0")
    return {kind: weight for kind, weight in sorted(mix.items()) if weight}


def deal(count: int, mix: Mix, turns: tuple[int, int], seed: int) -> list[Hand]:
    """Asking for more conversations later leaves the earlier hands as they were."""
    chance, deck = random.Random(seed), _deck(mix)
    hands = []
    for number in range(count):
        length = chance.randint(*turns)
        dealt = [next(deck) for _ in range(math.ceil(_INTERRUPTED_SHARE * length - 0.5))]
        length = max(length, 2) if "correction" in dealt else length
        hands.append(Hand(number, length, tuple(dealt)))
    return hands


def _deck(mix: Mix) -> Iterator[InterruptionType]:
    """In proportion at every length (Sainte-Laguë). Random draws could miss a rare type."""
    dealt: Counter[InterruptionType] = Counter()
    while True:
        kind = max(mix, key=lambda each: mix[each] / (2 * dealt[each] + 1))
        dealt[kind] += 1
        yield kind
