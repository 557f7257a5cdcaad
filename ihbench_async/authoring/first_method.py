"""Finishes a draft that version 0.1.0 began, as that version would have.

A journalled answer is found by its question, and each question holds the answers before it. So one
changed word in a prompt, or one answer that a rule now takes differently, would have the rest of
the draft bought again. Never change what is here or in `prompts/0.1.0/`. Before you change any
other prompt, copy it into that folder.
"""

from __future__ import annotations

import math
import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ihbench_async.authoring import leaks, rules
from ihbench_async.authoring.answers import CallerTurn, CutTurn
from ihbench_async.authoring.mix import INTERRUPTED_SHARE, Mix, Outline
from ihbench_async.authoring.rounds import RoundWriter, carried_over
from ihbench_async.authoring.story import Round, Rubric
from ihbench_async.dataset.model import InterruptionType

_TELLING_NUMBER = re.compile(r"(?!(19|20)\d\d$|10+$).*\d{3}")


def first_outline(number: int, mix: Mix, turns: tuple[int, int], seed: int) -> Outline:
    """Every caller had the dataset's mix."""
    chance, types = random.Random(seed), _types_in_proportion(mix)
    for _ in range(number + 1):
        length = chance.randint(*turns)
        assigned = [next(types) for _ in range(math.ceil(INTERRUPTED_SHARE * length - 0.5))]
    return Outline(number, max(length, 2) if "correction" in assigned else length, tuple(assigned))


def _types_in_proportion(mix: Mix) -> Iterator[InterruptionType]:
    assigned: Counter[InterruptionType] = Counter()
    while True:
        kind = max(mix, key=lambda each: mix[each] / (2 * assigned[each] + 1))
        assigned[kind] += 1
        yield kind


class FirstRoundWriter(RoundWriter):
    async def _with_assistant(self, round: Round, problem: str | None = None) -> Round:
        """One call wrote an interrupted turn and its cut."""
        if rest := carried_over(self.earlier):
            heard = rules.cut(rest) if round.interruption else rest
            return replace(round, intended=rest, heard=heard)
        if not round.interruption:
            return await super()._with_assistant(round, problem)
        turn = await self.writer.ask(
            "assistant_interrupted", CutTurn, check=_check_cuttable, **self._task(round, problem)
        )
        if (heard := rules.cut(turn.text, turn.heard, inside=True)) != turn.heard.strip():
            self.writer.draft.repairs.append("cut: moved to a word boundary in mid-sentence")
        return replace(round, intended=turn.text, heard=heard)

    def _check_caller(self, turn: CallerTurn, round: Round) -> None:
        """It went by spelling."""
        rules.check_caller(turn, round, words=rules.spelt_words)
        rounds = (f"{each.heard} {each.caller}" for each in self.earlier)
        known = " ".join([*leaks.brief_of(self.intent), *rounds, round.heard])
        leaks.check_no_stage_named(turn.text, self.scenario, known)
        unexplained = _telling_parts([turn.text]) - _telling_parts([known])
        for source, texts in (
            (leaks.UNHEARD, [each.unheard for each in (*self.earlier, round)]),
            (leaks.INSTRUCTIONS, leaks.instructions_of(self.scenario)),
        ):
            if leaked := unexplained & _telling_parts(texts):
                raise ValueError(f"leak: {' '.join(min(leaked))!r} is from {source}")

    def _check_rubric(self, rubric: Rubric) -> None:
        rules.check_criteria(rubric)

    def _completed(self, rubric: Rubric, round: Round) -> Rubric:
        return rubric

    def _parts_to_verify(self, round: Round) -> list[str]:
        return [part for part in super()._parts_to_verify(round) if part != "cut"]


def _check_cuttable(turn: CutTurn) -> None:
    rules.check_speech(turn.text)
    if not rules.places_to_cut(turn.text):
        raise ValueError("the turn is too short to be cut off in mid-sentence")


def _telling_parts(texts: Iterable[str]) -> set[tuple[str, ...]]:
    spelt = [rules.spelt_words(text) for text in texts]
    numbers = {(word,) for words in spelt for word in words if _TELLING_NUMBER.match(word)}
    return leaks.word_runs(spelt) | numbers
