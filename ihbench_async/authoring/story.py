"""The parts of a conversation while it is being made."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field

from ihbench_async.dataset.model import InterruptionType
from ihbench_async.files.schema import Schema

MOST_RQ_CRITERIA = 4


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return " ".join(text.split())


Line = Annotated[str, AfterValidator(_not_blank)]


class Part(Schema):
    """Something that a user or a model writes."""

    model_config = ConfigDict(extra="forbid")


class Domain(Part):
    name: Line
    description: str = ""


class Fact(Part):
    key: Line
    value: Line


class Stage(Part):
    name: Line
    description: Line
    skip_conditions: str = ""
    failure_handling: str = ""
    terminate_conditions: str = ""


class KnowledgeBase(Part):
    stages: list[Stage] = Field(min_length=1)
    guidelines: list[Line]
    facts: list[Fact]


class Intent(Part):
    """All that the caller's simulator knows, besides what it hears."""

    description: Line
    emotion: Line
    known_facts: list[Fact] = Field(max_length=8)
    hidden_facts: list[Fact] = Field(max_length=4)


class Rubric(Part):
    task_fulfillment: Line
    recovery_quality: list[Line] = Field(min_length=2, max_length=MOST_RQ_CRITERIA)


@dataclass(frozen=True)
class Scenario:
    """The assistant's side of a call."""

    domain: Domain
    goal: str
    knowledge: KnowledgeBase
    system_prompt: str


@dataclass(frozen=True, kw_only=True)
class Round:
    """An assistant's turn, and the caller's after it."""

    stage: Stage
    interruption: InterruptionType | None
    corrects: str | None  # a detail of an earlier caller's turn
    intended: str = ""  # the whole of what the assistant meant to say
    heard: str = ""
    caller: str = ""
    details: tuple[str, ...] = ()  # words of `caller` that could be corrected later
    rubric: Rubric | None = None
    spoken: str | None = None  # `caller`, as it was given to the voice

    @property
    def unheard(self) -> str:
        return self.intended.removeprefix(self.heard).strip()


def up_to_last_sample(rounds: Sequence[Round]) -> list[Round]:
    last = max((number for number, each in enumerate(rounds, 1) if each.rubric), default=0)
    return list(rounds[:last])
