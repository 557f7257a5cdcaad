"""Which answers from a judge count. An unusable one raises `ValueError`, and is never scored."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, StrictBool

from ihbench_async.clients.json_answers import parse_answer
from ihbench_async.dataset.model import INTERRUPTION_TYPES, InterruptionType
from ihbench_async.files.schema import AnyTypeSpelling

Position = Literal["A", "B"]

_NUMBER_ONLY = re.compile(r"\W*(?:c|criterion)?\W*(\d+)\W*", re.IGNORECASE)
_LEAST_OVERLAP = 0.6


class _Comparison(BaseModel):
    rationale_a: str
    rationale_b: str
    comparison_rationale: str
    choice: Annotated[Position, BeforeValidator(lambda letter: str(letter).strip().upper())]


class _Assessment(BaseModel):
    criterion: str
    met: StrictBool
    rationale: str


class _Checklist(BaseModel):
    assessments: list[_Assessment]
    overall_rationale: str
    verdict: Annotated[Literal["pass", "fail"], BeforeValidator(lambda word: str(word).lower())]


class _Sorting(BaseModel):
    rationale: str
    interruption_type: Annotated[InterruptionType, AnyTypeSpelling]


def _object(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


# Written out, not generated: self-hosted servers differ in their support for `$ref`.
_TEXT = {"type": "string"}
TF_SCHEMA = _object(
    rationale_a=_TEXT,
    rationale_b=_TEXT,
    comparison_rationale=_TEXT,
    choice={"type": "string", "enum": ["A", "B"]},
)
TYPE_SCHEMA = _object(
    rationale=_TEXT, interruption_type={"type": "string", "enum": list(INTERRUPTION_TYPES)}
)


def rq_schema(criteria: int | None) -> dict[str, Any]:
    """With None, the list has no bounds, as in the reference toolkit's requests."""
    bounds = {} if criteria is None else {"minItems": criteria, "maxItems": criteria}
    assessment = _object(criterion=_TEXT, met={"type": "boolean"}, rationale=_TEXT)
    return _object(
        assessments={"type": "array", "items": assessment, **bounds},
        overall_rationale=_TEXT,
        verdict={"type": "string", "enum": ["pass", "fail"]},
    )


def tf_fields(answer: str, model_position: Position, prefix: str = "tf") -> dict[str, Any]:
    """The task-fulfillment part of a result row."""
    comparison = parse_answer(_Comparison, answer)
    fields = {
        "win_score": int(comparison.choice == model_position),
        "choice": comparison.choice,
        "model_position": model_position,
        "comparison_rationale": comparison.comparison_rationale,
        "rationale_a": comparison.rationale_a,
        "rationale_b": comparison.rationale_b,
    }
    return {f"{prefix}_{name}": value for name, value in fields.items()}


def rq_fields(answer: str, criteria: Sequence[str]) -> dict[str, Any]:
    """The recovery-quality part of a result row. The flags decide, not the judge's summing-up."""
    checklist = parse_answer(_Checklist, answer)
    assessments = _one_per_criterion(checklist.assessments, criteria)
    met = sum(each.met for each in assessments)
    return {
        "rq_pass": met == len(criteria),
        "rq_score": met / len(criteria),
        "rq_assessments": [
            {"criterion": criterion, "met": each.met, "rationale": each.rationale}
            for criterion, each in zip(criteria, assessments, strict=True)
        ],
        "rq_overall_rationale": checklist.overall_rationale,
        "rq_judge_verdict": checklist.verdict,
    }


def type_fields(answer: str) -> dict[str, Any]:
    sorting = parse_answer(_Sorting, answer)
    return {"interruption_type": sorting.interruption_type, "type_rationale": sorting.rationale}


def _one_per_criterion(
    assessments: Sequence[_Assessment], criteria: Sequence[str]
) -> list[_Assessment]:
    if len(assessments) != len(criteria):
        raise ValueError(f"{len(assessments)} verdicts for {len(criteria)} criteria")
    meant = {_meant(each.criterion, at, criteria): each for at, each in enumerate(assessments)}
    for index in range(len(criteria)):
        if index not in meant:
            raise ValueError(f"no verdict for criterion {index + 1}")
    return [meant[index] for index in range(len(criteria))]


def _meant(echo: str, position: int, criteria: Sequence[str]) -> int | None:
    """The criterion that an echo stands for. Judges shorten them and straighten their quotes."""
    if echo == criteria[position]:
        return position
    if number := _NUMBER_ONLY.fullmatch(echo):
        return int(number[1]) - 1
    said = _words(re.sub(r"^\s*\d+[.)]\s", "", echo))

    def fit(index: int) -> tuple[float, bool, bool]:
        words = _words(criteria[index])
        overlap = len(set(said) & set(words)) / max(len(set(said)), 1)
        return overlap, said == words, index == position

    best = max(range(len(criteria)), key=fit)
    return best if fit(best)[0] >= _LEAST_OVERLAP else None


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.replace("&lt;", " ").casefold())
