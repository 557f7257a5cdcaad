"""How long each conversation is, and which interruptions it is assigned."""

from __future__ import annotations

import math
import random
import re
from collections import Counter
from collections.abc import Mapping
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
INTERRUPTED_SHARE = 428 / 617  # of the benchmark's user turns
_EVENNESS = 0.5  # of a caller's leanings: lower gives each caller fewer types
_SLACK = 1.5  # a type that is this many samples behind the mix is e times as likely


@dataclass(frozen=True)
class Outline:
    """One conversation's length and interruptions. The planner decides when each one comes."""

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


def plan_outlines(count: int, mix: Mix, turns: tuple[int, int], seed: int) -> list[Outline]:
    """Asking for more conversations later leaves the earlier outlines as they were."""
    lengths, chance = random.Random(seed), random.Random(f"callers {seed}")
    dealt: Counter[InterruptionType] = Counter()
    outlines = []
    for number in range(count):
        length = lengths.randint(*turns)
        assigned = _callers_own(math.ceil(INTERRUPTED_SHARE * length - 0.5), mix, dealt, chance)
        dealt.update(assigned)
        length = max(length, 2) if "correction" in assigned else length
        outlines.append(Outline(number, length, tuple(assigned)))
    return outlines


def _callers_own(
    count: int, mix: Mix, dealt: Counter[InterruptionType], chance: random.Random
) -> list[InterruptionType]:
    """Each caller leans to two or three types, as in the benchmark.

    A type that the dataset is short of is more likely, so the whole keeps close to the mix. Free
    draws would often miss a rare type.
    """
    per_weight = (dealt.total() + count) / sum(mix.values())
    odds = [
        weight
        * chance.gammavariate(_EVENNESS, 1)
        * math.exp((weight * per_weight - dealt[kind]) / _SLACK)
        for kind, weight in mix.items()
    ]
    return chance.choices([*mix], odds, k=count)
