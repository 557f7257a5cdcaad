"""The structure that code enforces, whatever the model writes. A breach raises `ValueError`.

A message goes back to the simulator that was at fault, so it quotes only that simulator's words.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence

from ihbench_async.authoring.answers import CallerTurn
from ihbench_async.authoring.story import Intent, Round, Rubric, Scenario

_FEWEST_WORDS = 3  # on each side of a cut
_SENTENCE_END = re.compile(r"[.!?…][\"'”’)]*$")
_NOT_SPEECH = re.compile(r"[\[\]{}<>*]|^(assistant|agent|caller|user):", re.IGNORECASE)
_LONGEST_FILLER_WORDS = 4
_LONGEST_CALLER_WORDS = 120
_COPIED_RUN_WORDS = 6
_TELLING_NUMBER = re.compile(r"(?!(19|20)\d\d$|10+$).*\d{3}")  # anyone may say a year, or 100
_TALK_OF_STAGES = re.compile(r"\b(stage|step|phase|section|part)s?\b", re.IGNORECASE)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=\d)(\.00\b|[,.](?=\d))", "", text.casefold()))


def _holds(text: str, phrase: str) -> bool:
    wanted = " ".join(_words(phrase))
    return bool(wanted) and f" {wanted} " in f" {' '.join(_words(text))} "


def check_speech(text: str) -> None:
    if _NOT_SPEECH.search(text) or not _words(text):
        raise ValueError("it must be plain speech: no markup, placeholder or stage direction")


def places_to_cut(text: str) -> list[int]:
    """How many words may be heard: the cut is on a word boundary, inside a sentence."""
    words = text.split()
    inside = range(_FEWEST_WORDS, len(words) - _FEWEST_WORDS + 1)
    return [count for count in inside if not _SENTENCE_END.search(words[count - 1])]


def check_cuttable(text: str) -> None:
    check_speech(text)
    if not places_to_cut(text):
        raise ValueError("the turn is too short to be cut off in mid-sentence")


def cut(text: str, proposed: str = "") -> str:
    """What is heard of `text`: `proposed` if that is a sound cut, or else the nearest one."""
    words, places = text.split(), places_to_cut(text)
    pairs = zip(words, proposed.rstrip(" -–—….").split(), strict=False)
    agreed = len(list(itertools.takewhile(lambda pair: _words(pair[0]) == _words(pair[1]), pairs)))
    aim = agreed if _FEWEST_WORDS <= agreed < len(words) else len(words) // 2
    return " ".join(words[: min(places, key=lambda count: abs(count - aim))])


def stated_details(turn: CallerTurn) -> tuple[str, ...]:
    """Those that are really in the turn. Only these can be corrected later."""
    return tuple(" ".join(each.split()) for each in turn.details if _holds(turn.text, each))


def check_caller(turn: CallerTurn, round: Round) -> None:
    check_speech(turn.text)
    length = len(turn.text.split())
    if length > _LONGEST_CALLER_WORDS:
        raise ValueError(f"a caller's turn has at most {_LONGEST_CALLER_WORDS} words")
    if round.interruption == "filler" and (length > _LONGEST_FILLER_WORDS or "?" in turn.text):
        raise ValueError(f"a filler has at most {_LONGEST_FILLER_WORDS} words, and asks nothing")
    if round.corrects and all(_words(d) == _words(round.corrects) for d in stated_details(turn)):
        raise ValueError("a correction must say a new value, and list it under details")


def _names_a_stage(text: str, scenario: Scenario, known: str) -> bool:
    """As a stage. "New address" is also plain English, which is left to the verifier."""
    return any(
        _holds(text, stage.name)
        and not _holds(known, stage.name)
        and (_TALK_OF_STAGES.search(text) or ("_" in stage.name and stage.name in text))
        for stage in scenario.knowledge.stages
    )


def check_no_leak(
    said: str, scenario: Scenario, intent: Intent, earlier: Sequence[Round], round: Round
) -> None:
    known = " ".join([_brief(intent), *(f"{r.heard} {r.caller}" for r in earlier), round.heard])
    if _names_a_stage(said, scenario, known):
        raise ValueError("leak: it names a stage of the workflow, which the caller can't know")
    knowledge = scenario.knowledge
    secrets = {
        "words that were cut off unheard": [each.unheard for each in (*earlier, round)],
        "the assistant's own instructions": [
            scenario.system_prompt,
            *knowledge.guidelines,
            *(stage.description for stage in knowledge.stages),
            *(fact.value for fact in knowledge.facts),
        ],
    }
    unexplained = _telling_parts([said]) - _telling_parts([known])
    for source, texts in secrets.items():
        if leaked := unexplained & _telling_parts(texts):
            raise ValueError(f"leak: {' '.join(min(leaked))!r} is from {source}")


def _brief(intent: Intent) -> str:
    facts = [f"{each.key} {each.value}" for each in (*intent.known_facts, *intent.hidden_facts)]
    return " ".join([intent.description, intent.emotion, *facts])


def _telling_parts(texts: Iterable[str]) -> set[tuple[str, ...]]:
    """Runs of words, and numbers, that two texts wouldn't share by chance."""
    parts: set[tuple[str, ...]] = set()
    for words in map(_words, texts):
        parts.update(zip(*(words[start:] for start in range(_COPIED_RUN_WORDS)), strict=False))
        parts.update((word,) for word in words if _TELLING_NUMBER.match(word))
    return parts


def check_rubric(rubric: Rubric) -> None:
    criteria = [tuple(_words(each)) for each in (rubric.task_fulfillment, *rubric.recovery_quality)]
    if len(set(criteria)) < len(criteria):
        raise ValueError("two criteria are the same")
    if min(map(len, criteria)) < _FEWEST_WORDS:
        raise ValueError("each criterion must be a sentence that a judge can check")
