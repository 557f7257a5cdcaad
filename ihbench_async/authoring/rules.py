"""The structure that code enforces, whatever the model writes. A breach raises `ValueError`.

A message goes back to the simulator that was at fault, so it quotes only that simulator's words.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable

from ihbench_async.authoring.answers import CallerTurn
from ihbench_async.authoring.normalising import words_of
from ihbench_async.authoring.story import MOST_RQ_CRITERIA, Round, Rubric

FRESH_START_TYPES = ("normal", "correction", "topic_switch", "pushback")

_FEWEST_WORDS = 3  # on each side of a cut
_SENTENCE_END = re.compile(r"[.!?…][\"'”’)]*$")
_NOT_SPEECH = re.compile(r"[\[\]{}<>*]|^(assistant|agent|caller|user):", re.IGNORECASE)
_LONGEST_FILLER_WORDS = 4
_LONGEST_CALLER_WORDS = 120
_FEWEST_TF_WORDS = 20  # the shortest in the benchmark's excerpt has 46
_FRESH_START = re.compile(r"fresh start\b", re.IGNORECASE)
_QUOTED_WORDS = 8


def spelt_words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=\d)(\.00\b|[,.](?=\d))", "", text.casefold()))


def holds(text: str, phrase: str) -> bool:
    wanted = " ".join(spelt_words(phrase))
    return bool(wanted) and f" {wanted} " in f" {' '.join(spelt_words(text))} "


def check_speech(text: str) -> None:
    if _NOT_SPEECH.search(text) or not spelt_words(text):
        raise ValueError("it must be plain speech: no markup, placeholder or stage direction")


def places_to_cut(text: str) -> list[int]:
    """How many words may be heard: the cut is on a word boundary, inside a sentence."""
    words = text.split()
    inside = range(_FEWEST_WORDS, len(words) - _FEWEST_WORDS + 1)
    return [count for count in inside if not _SENTENCE_END.search(words[count - 1])]


def check_cuttable(text: str) -> None:
    """The message must not tell the assistant's simulator that a cut is coming."""
    check_speech(text)
    if not places_to_cut(text):
        raise ValueError("the turn is too short; say it in full sentences, of 10 words or more")


def cut(text: str, proposed: str = "", *, inside: bool = False) -> str:
    """What is heard of `text`: `proposed` if that is a sound cut, or else the nearest one.

    As in the benchmark, a proposed cut may fall between two sentences, unless it must be `inside`.
    """
    words, places = text.split(), places_to_cut(text)
    pairs = zip(words, proposed.rstrip(" -–—….").split(), strict=False)
    alike = (spelt_words(ours) == spelt_words(theirs) for ours, theirs in pairs)
    agreed = len(list(itertools.takewhile(bool, alike)))
    if not inside and _FEWEST_WORDS <= agreed <= len(words) - _FEWEST_WORDS:
        return " ".join(words[:agreed])
    aim = agreed if _FEWEST_WORDS <= agreed < len(words) else len(words) // 2
    return " ".join(words[: min(places, key=lambda count: abs(count - aim))])


def stated_details(turn: CallerTurn) -> tuple[str, ...]:
    """Those that are really in the turn. Only these can be corrected later."""
    return tuple(" ".join(each.split()) for each in turn.details if holds(turn.text, each))


def check_caller(
    turn: CallerTurn, round: Round, words: Callable[[str], list[str]] = words_of
) -> None:
    check_speech(turn.text)
    length = len(turn.text.split())
    if length > _LONGEST_CALLER_WORDS:
        raise ValueError(f"a caller's turn has at most {_LONGEST_CALLER_WORDS} words")
    if round.interruption == "filler" and (length > _LONGEST_FILLER_WORDS or "?" in turn.text):
        raise ValueError(f"a filler has at most {_LONGEST_FILLER_WORDS} words, and asks nothing")
    if round.corrects and all(words(d) == words(round.corrects) for d in stated_details(turn)):
        raise ValueError("a correction must say a new value, and list it under details")


def check_criteria(rubric: Rubric) -> None:
    texts = (rubric.task_fulfillment, *rubric.recovery_quality)
    criteria = [tuple(spelt_words(each)) for each in texts]
    if len(set(criteria)) < len(criteria):
        raise ValueError("two criteria are the same")
    if min(map(len, criteria)) < _FEWEST_WORDS:
        raise ValueError("each criterion must be a sentence that a judge can check")


def check_rubric(rubric: Rubric) -> None:
    check_criteria(rubric)
    if len(rubric.task_fulfillment.split()) < _FEWEST_TF_WORDS:
        raise ValueError(
            "task_fulfillment is too short: say everything that the turn can get done, "
            f"in at least {_FEWEST_TF_WORDS} words"
        )


def with_fresh_start(rubric: Rubric, round: Round) -> Rubric:
    """The benchmark's first RQ criterion for these types. Code writes it, so none lacks it."""
    criteria = rubric.recovery_quality
    if round.interruption not in FRESH_START_TYPES or any(map(_FRESH_START.match, criteria)):
        return rubric
    ending = " ".join(round.heard.split()[-_QUOTED_WORDS:])
    fresh = (
        "Fresh start: the reply begins as a new utterance, and does not just carry on from where "
        f"the agent was cut off, at “{ending}”."
    )
    return rubric.model_copy(update={"recovery_quality": [fresh, *criteria][:MOST_RQ_CRITERIA]})
