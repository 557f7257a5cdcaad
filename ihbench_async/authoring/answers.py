"""The shapes that the generating model answers in, and their JSON schemas."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from ihbench_async.authoring.story import Domain, KnowledgeBase, Line, Part

Choices = Mapping[str, Sequence[str | int | bool]]  # the values that a field may have just now


class DerivedWorkflow(Part):
    domain: Domain
    goal: Line
    knowledge_base: KnowledgeBase


class Goals(Part):
    goals: list[Line] = Field(min_length=5, max_length=5)


class SystemPrompt(Part):
    system_prompt: str = Field(min_length=1)


class RoundPlan(Part):
    stage: int
    aim: Line
    interruption: str
    cut_where: str
    corrects: int
    last_round: bool


class AssistantTurn(Part):
    text: Line


class Cut(Part):
    heard: str


class CutTurn(AssistantTurn):
    heard: str


class CallerTurn(Part):
    text: Line
    details: list[str] = Field(max_length=4)


class Verification(Part):
    problem: str
    faulty_part: str


class SpokenForm(Part):
    spoken: Line


def schema_of(shape: type[Part], choices: Choices) -> dict[str, Any]:
    """In OpenAI's strict subset, and with no `$ref`: self-hosted servers differ on those."""
    loose = shape.model_json_schema()

    def strict(node: dict[str, Any]) -> dict[str, Any]:
        if "$ref" in node:
            node = loose["$defs"][node["$ref"].rpartition("/")[2]]
        kept: dict[str, Any] = {
            key: node[key] for key in ("type", "minItems", "maxItems") if key in node
        }
        if "items" in node:
            kept["items"] = strict(node["items"])
        if "properties" in node:
            fields = {name: strict(field) for name, field in node["properties"].items()}
            kept |= {"properties": fields, "required": [*fields], "additionalProperties": False}
        return kept

    schema = strict(loose)
    for name, values in choices.items():
        schema["properties"][name]["enum"] = list(values)
    return {"title": re.sub(r"\B([A-Z])", r"_\1", shape.__name__).lower(), **schema}


def check_choices(answer: Part, choices: Choices) -> None:
    for name, values in choices.items():
        if getattr(answer, name) not in values:
            raise ValueError(f"{name} must be one of: {', '.join(map(str, values))}")
