"""Conversation and baseline records, in the JSONL layout, checked and turned into the model."""

from __future__ import annotations

import difflib
import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import (
    AliasChoices,
    BeforeValidator,
    Field,
    NonNegativeInt,
    StringConstraints,
    field_validator,
    model_validator,
)

from ihbench_async.dataset.model import Conversation, InterruptionType, Message, Role, Sample
from ihbench_async.files.reading import Record, with_plain_keys
from ihbench_async.files.schema import AnySpelling, AnyTypeSpelling, Identifier, Schema, parse

_Criterion = Annotated[str, StringConstraints(pattern=r"\S")]
_MESSAGE_INDEX = AliasChoices("interrupting_user_message_index", "message_index")
_LONGEST_NAME_BYTES = 200

log = logging.getLogger(__name__)


class _InterruptionSpec(Schema):
    interruption_type: Annotated[InterruptionType, AnyTypeSpelling]
    truncated_assistant_utterance: str | None = None


class _Message(Schema):
    role: Annotated[Role, AnySpelling]
    content: str
    original_content: str | None = None
    interruption_spec: _InterruptionSpec | None = None


class _TaskFulfillment(Schema):
    criterion: _Criterion


class _RecoveryQuality(Schema):
    criteria: list[_Criterion] = Field(min_length=1)


class _Rubric(Schema):
    message_index: NonNegativeInt = Field(validation_alias=_MESSAGE_INDEX)
    task_fulfillment: _TaskFulfillment
    recovery_quality: _RecoveryQuality

    @model_validator(mode="before")
    @classmethod
    def _lift_nested_rubric(cls, fields: Any) -> Any:
        if not isinstance(fields, Mapping):
            return fields
        fields = with_plain_keys(fields)
        nested = fields.get("rubric")
        return fields | with_plain_keys(nested) if isinstance(nested, Mapping) else fields


def _domain_name(domain: Any) -> Any:
    if isinstance(domain, Mapping):
        fields = with_plain_keys(domain)
        return fields.get("name") or fields.get("id") or ""
    return domain or ""


class _Conversation(Schema):
    id: Identifier
    domain: Annotated[str, BeforeValidator(_domain_name)] = ""
    goal: str | None = None
    system_message: str
    conversation_history: list[_Message]
    rubrics: list[_Rubric] | None = None
    simulated: bool | None = None

    @field_validator("id")
    @classmethod
    def _stays_inside_the_audio_folder(cls, id: str) -> str:
        if id.strip(". ") == "" or re.search(r"[/\\\x00-\x1f]|^[A-Za-z]:", id):
            raise ValueError(f"{id!r} can't be a folder's name, which its audio needs")
        if len(id.encode()) > _LONGEST_NAME_BYTES:
            raise ValueError(f"longer than the limit of {_LONGEST_NAME_BYTES} bytes")
        return id


class _Baseline(Schema):
    response: str
    epoch: NonNegativeInt | None = None
    sample_id: Identifier | None = None
    conversation_id: Identifier | None = None
    message_index: NonNegativeInt | None = Field(default=None, validation_alias=_MESSAGE_INDEX)

    @model_validator(mode="after")
    def _names_its_sample(self) -> _Baseline:
        if self.sample_id is None and None in (self.conversation_id, self.message_index):
            raise ValueError("sample_id: missing")
        return self


def parse_conversations(records: Iterable[Record], faults: list[str]) -> tuple[Conversation, ...]:
    conversations: list[Conversation] = []
    first_seen: dict[str, str] = {}
    for record in records:
        parsed = parse(_Conversation, record, faults)
        id = str(record.fields.get("id", record.where))
        if repeated := id in first_seen:
            faults.append(f"{record.where}: id: {id!r} is also at {first_seen[id]}")
        first_seen.setdefault(id, record.where)
        if parsed is None:
            continue
        messages = _messages(parsed.conversation_history)
        samples = _samples(parsed, messages, record.where, faults)
        if "rubrics" not in record.fields:
            _note_no_rubrics(record, faults)
        if repeated:
            continue
        conversations.append(
            Conversation(
                id=parsed.id,
                domain=parsed.domain,
                goal=parsed.goal or "",
                system_message=parsed.system_message,
                messages=messages[: samples[-1].message_index + 1] if samples else (),
                samples=samples,
                simulated=bool(parsed.simulated),
                where=record.where,
            )
        )
    return tuple(conversations)


def _note_no_rubrics(record: Record, faults: list[str]) -> None:
    if near := difflib.get_close_matches("rubrics", record.fields, n=1, cutoff=0.75):
        faults.append(f"{record.where}: {near[0]}: unknown key; did you mean 'rubrics'?")
    else:
        log.warning("%s: this conversation has no `rubrics`, so no samples", record.where)


def _messages(history: list[_Message]) -> tuple[Message, ...]:
    messages: list[Message] = []
    for entry in history:
        spec = entry.interruption_spec if entry.role == "user" else None
        heard = spec.truncated_assistant_utterance if spec else None
        if heard is not None and messages and messages[-1].role == "assistant":
            cut = messages[-1]
            messages[-1] = replace(cut, text=heard, uncut_text=cut.uncut_text or cut.text)
        messages.append(
            Message(
                role=entry.role,
                text=entry.content,
                uncut_text=entry.original_content,
                interruption_type=spec.interruption_type if spec else None,
            )
        )
    return tuple(messages)


def _samples(
    parsed: _Conversation, messages: tuple[Message, ...], where: str, faults: list[str]
) -> tuple[Sample, ...]:
    samples: dict[int, Sample] = {}
    for position, rubric in enumerate(parsed.rubrics or ()):
        index = rubric.message_index
        kind = messages[index].interruption_type if index < len(messages) else None
        if kind is None or index in samples:
            problem = "already has a rubric" if kind else "is not an interrupting user turn"
            faults.append(f"{where}: rubrics.{position}: message {index} {problem}")
            continue
        samples[index] = Sample(
            conversation_id=parsed.id,
            message_index=index,
            interruption_type=kind,
            depth=sum(message.role == "user" for message in messages[:index]),
            tf_criterion=rubric.task_fulfillment.criterion,
            rq_criteria=tuple(rubric.recovery_quality.criteria),
        )
    return tuple(samples[index] for index in sorted(samples))


def parse_baselines(records: Iterable[Record], faults: list[str]) -> dict[str, str]:
    """Replies by sample id, which keeps its epoch suffix if the file has one."""
    baselines: dict[str, str] = {}
    for record in records:
        if (row := parse(_Baseline, record, faults)) is None:
            continue
        sample_id = row.sample_id or f"{row.conversation_id}_{row.message_index}"
        if row.epoch and not re.search(r"_epoch\d+$", sample_id):
            sample_id += f"_epoch{row.epoch}"
        if baselines.setdefault(sample_id, row.response) != row.response:
            faults.append(f"{record.where}: a second, different baseline reply for {sample_id}")
    return baselines
