"""The leak rule: a caller says nothing telling that is neither in its brief nor was heard.

It refuses only what two texts wouldn't share by chance. The rest is left to the verifier.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from ihbench_async.authoring.normalising import number_groups, numbers_of, words_of
from ihbench_async.authoring.rules import holds
from ihbench_async.authoring.story import Intent, Round, Scenario

UNHEARD = "words that were cut off unheard"
INSTRUCTIONS = "the assistant's own instructions"

_COPIED_RUN_WORDS = 6
_FEWEST_DIGITS = 3
_FEWEST_DIGITS_OF_A_PART = 4  # as in "ending 2210"
_COMMON_NUMBER = re.compile(r"(19|20)\d\d|[1-9]0+|[1-9]\d00+")  # a year, or a round amount
_TALK_OF_STAGES = re.compile(r"\b(stage|step|phase|section|part)s?\b", re.IGNORECASE)


def check_no_leak(
    said: str, scenario: Scenario, intent: Intent, earlier: Sequence[Round], round: Round
) -> None:
    rounds = (*earlier, round)
    # The assistant's turns are joined, because a filler can fall in the middle of a number.
    heard = " ".join(each.heard for each in rounds)
    known = [*brief_of(intent), heard, *(each.caller for each in earlier)]
    check_no_stage_named(said, scenario, " ".join(known))
    instructions = instructions_of(scenario)
    new_runs = word_runs([words_of(said)]) - word_runs(map(words_of, known))
    known_numbers = " ".join(number for text in known for number in numbers_of(text))
    for source, unknown, whole in (
        (UNHEARD, [each.unheard for each in rounds], [each.intended for each in rounds]),
        (INSTRUCTIONS, instructions, instructions),
    ):
        leaked = {" ".join(run) for run in new_runs & word_runs(map(words_of, unknown))}
        leaked |= {each for each in _shared_numbers(said, whole) if each not in known_numbers}
        if leaked:
            raise ValueError(f"leak: {min(leaked)!r} is from {source}")


def check_no_stage_named(said: str, scenario: Scenario, known: str) -> None:
    """As a stage. "New address" is also plain English, which is left to the verifier."""
    if any(
        holds(said, stage.name)
        and not holds(known, stage.name)
        and (_TALK_OF_STAGES.search(said) or ("_" in stage.name and stage.name in said))
        for stage in scenario.knowledge.stages
    ):
        raise ValueError("leak: it names a stage of the workflow, which the caller can't know")


def brief_of(intent: Intent) -> list[str]:
    facts = [f"{each.key} {each.value}" for each in (*intent.known_facts, *intent.hidden_facts)]
    return [intent.description, intent.emotion, *facts]


def instructions_of(scenario: Scenario) -> list[str]:
    knowledge = scenario.knowledge
    return [
        scenario.system_prompt,
        *knowledge.guidelines,
        *(stage.description for stage in knowledge.stages),
        *(fact.value for fact in knowledge.facts),
    ]


def word_runs(texts: Iterable[Sequence[str]]) -> set[tuple[str, ...]]:
    return {
        run
        for words in texts
        for run in zip(*(words[start:] for start in range(_COPIED_RUN_WORDS)), strict=False)
    }


def _shared_numbers(said: str, texts: Iterable[str]) -> Iterator[str]:
    if not (own := _numbers_and_parts(said)):
        return
    for theirs in {number for text in texts for number in _numbers_and_parts(text)}:
        for number in own:
            short, long = sorted((number, theirs), key=len)
            is_part = len(short) >= _FEWEST_DIGITS_OF_A_PART and short in long
            if (short == long or is_part) and not _COMMON_NUMBER.fullmatch(short):
                yield short


def _numbers_and_parts(text: str) -> set[str]:
    numbers = number_groups(text)
    wholes = {whole for groups in numbers if len(whole := "".join(groups)) >= _FEWEST_DIGITS}
    return wholes | {
        group for groups in numbers for group in groups if len(group) >= _FEWEST_DIGITS_OF_A_PART
    }
