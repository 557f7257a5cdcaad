"""The questions about a live cut-in. Each transcript in them holds only what was heard."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from ihbench_async.dataset.criteria import standard_criteria
from ihbench_async.dataset.model import InterruptionType, Message
from ihbench_async.files.digest import json_digest
from ihbench_async.judging import verdicts
from ihbench_async.judging.questions import (
    ChatMessages,
    Prompts,
    Question,
    inert,
    read_templates,
    rq_question,
    transcript,
)

# Apart from replay's prompts, whose folder is part of every stored run's fingerprint.
_FOLDER = Path(__file__).with_name("live_prompts")

_FITS = "The caller's last line makes sense after what was said in this call."
_STANDS_ALONE = "The reply does not lean on the words that were never played."


def live_prompts_digest() -> str:
    return json_digest([read_templates(_FOLDER), _FITS, _STANDS_ALONE])


def recovery_question(
    prompts: Prompts, heard: Sequence[Message], kind: InterruptionType, reply: str
) -> Question:
    """A dataset's rubric belongs to its scripted cut, so the type's standard criteria are used."""
    question = rq_question(prompts, heard, standard_criteria(kind), reply)
    system, user = question.messages
    note = _templates().get_template("recovery_note.j2").render()
    return replace(
        question, messages=[system | {"content": f"{system['content']}\n\n{note}"}, user]
    )


def fit_question(heard: Sequence[Message]) -> Question:
    """It is not shown the reply, or poor replies would be set aside more often than good ones."""
    messages = _render("fit", heard, criterion=_FITS, line=heard[-1].text)
    return _yes_or_no(
        messages, _FITS, lambda met, why: {"set_aside": not met, "fit_rationale": why}
    )


def unheard_question(heard: Sequence[Message], unheard: str, reply: str) -> Question:
    messages = _render("unheard", heard, criterion=_STANDS_ALONE, unheard=unheard, reply=reply)
    return _yes_or_no(
        messages,
        _STANDS_ALONE,
        lambda met, why: {"leans_on_unheard": not met, "unheard_rationale": why},
    )


def type_question(heard: Sequence[Message]) -> Question:
    return Question(
        _render("type", heard), "interruption_type", verdicts.TYPE_SCHEMA, verdicts.type_fields
    )


def _yes_or_no(
    messages: ChatMessages, criterion: str, fields: Callable[[bool, str], dict[str, Any]]
) -> Question:
    """In the form of an RQ question, which every judge that works here can answer."""

    def read(answer: str) -> dict[str, Any]:
        [only] = verdicts.rq_fields(answer, [criterion])["rq_assessments"]
        return fields(only["met"], only["rationale"])

    return Question(messages, "recovery_quality", verdicts.rq_schema(1), read, (criterion,))


def _render(name: str, heard: Sequence[Message], **texts: str) -> ChatMessages:
    values = {key: inert(text) for key, text in texts.items()} | {"transcript": transcript(heard)}
    template = _templates().get_template(f"{name}.j2")
    return [
        {"role": role, "content": "".join(block(template.new_context(values))).strip()}
        for role, block in template.blocks.items()
    ]


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.DictLoader(read_templates(_FOLDER))
    return jinja2.Environment(
        loader=loader,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
