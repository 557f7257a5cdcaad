"""Tells from a request whether it is for the agent, the judge or the author."""

import re
from contextlib import suppress

from . import author
from .context import Context
from .refusals import Json, Refusal, expect, invalid, parse_object

_VERDICT_TAGS = {"tf": "reply_a", "rq": "criteria"}


def task_for(schema: object, context: Context) -> tuple[str, Json]:
    """The kind of call, and the schema of its answer if the request or its prompt holds one."""
    if schema is not None:
        held = expect(schema, dict, "schema")
        return _by_schema(held), held
    if context.turns and context.turns[0].role == "user" and not context.audio_tokens:
        with suppress(Refusal):
            shown = parse_object(context.instructions.rstrip().rpartition("\n")[2])
            return _by_schema(shown), shown
        return _by_tags(context) or _by_fields(context.instructions), {}
    return "agent", {}


def _by_schema(schema: Json) -> str:
    """A step of authoring is known by its title, and a verdict by the properties it must have."""
    if (title := schema.get("title")) in [*author.STEPS]:
        return str(title)
    properties = expect(schema.get("properties"), dict, "schema.properties")
    if "choice" in properties:
        return "tf"
    if "assessments" in properties:
        return "rq"
    if "interruption_type" in properties:
        return "type"
    raise invalid("The simulated judge needs a schema with 'choice' or 'assessments'.", "schema")


def _by_tags(context: Context) -> str | None:
    tags = set(re.findall(r"(?m)^<(\w+)>$", context.last("user").text))
    if tags == {"conversation"} and '"interruption_type"' in context.instructions:
        return "type"
    fitting = (kind for kind, tag in _VERDICT_TAGS.items() if {"conversation", tag} <= tags)
    return next(fitting, None)


def _by_fields(instructions: str) -> str:
    _, asks, rest = instructions.rpartition("one JSON object")
    quoted = set(re.findall(r'"(\w+)"', rest)) if asks else set()
    fitting = [step for step, names in author.FIELDS.items() if names <= quoted]
    # One step's fields may be among another's. On a tie, the outer step is listed first.
    return max(fitting, key=lambda step: len(author.FIELDS[step]), default="agent")
