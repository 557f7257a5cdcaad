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

from ihbench_async.dataset.criteria import standard_criteria
from ihbench_async.dataset.model import Conversation, InterruptionType, Message, Sample
from ihbench_async.dataset.tool_turns import LoggedMessage, resolve_calls
from ihbench_async.files.reading import Record, plain_word, with_plain_keys
from ihbench_async.files.schema import AnyTypeSpelling, Identifier, Schema, parse

_Criterion = Annotated[str, StringConstraints(pattern=r"\S")]
_MESSAGE_INDEX = AliasChoices("interrupting_user_message_index", "message_index")
_LONGEST_NAME_BYTES = 200
_STANDARD = "standard"

log = logging.getLogger(__name__)


class _InterruptionSpec(Schema):
    interruption_type: Annotated[InterruptionType, AnyTypeSpelling]
    truncated_assistant_utterance: str | None = None


def _is_standard(value: Any) -> bool:
    return isinstance(value, str) and plain_word(value) == _STANDARD


def _listed_criteria(given: Any) -> Any:
    if isinstance(given, str) and not _is_standard(given):
        raise ValueError(f'expected "{_STANDARD}", or criteria in a list')
    if isinstance(given, str | list):
        return {"criteria": [given] if isinstance(given, str) else given}
    return given


def _misspelt(key: str, fields: Mapping[str, Any]) -> str | None:
    """Unknown keys are passed over, so a slip in one that is optional would go unseen."""
    near = [] if key in fields else difflib.get_close_matches(key, fields, n=1, cutoff=0.75)
    return f"{near[0]}: unknown key; did you mean {key!r}?" if near else None


class _TaskFulfillment(Schema):
    criterion: _Criterion


class _RecoveryQuality(Schema):
    criteria: list[_Criterion] = Field(min_length=1)


class _Criteria(Schema):
    task_fulfillment: _TaskFulfillment | None = None
    recovery_quality: Annotated[_RecoveryQuality, BeforeValidator(_listed_criteria)]

    @model_validator(mode="before")
    @classmethod
    def _lift_nested_rubric(cls, fields: Any) -> Any:
        if not isinstance(fields, Mapping):
            return fields
        fields = with_plain_keys(fields)
        nested = fields.get("rubric")
        if isinstance(nested, Mapping):
            fields |= with_plain_keys(nested)
        elif nested is not None:
            fields.setdefault("recovery_quality", nested)
        if slip := _misspelt("task_fulfillment", fields):
            raise ValueError(slip)
        return fields


class _Rubric(_Criteria):
    message_index: NonNegativeInt = Field(validation_alias=_MESSAGE_INDEX)


def _whole_rubric(given: Any) -> Any:
    """A rubric that is a word or a list is its RQ criteria."""
    return {"recovery_quality": _listed_criteria(given)} if isinstance(given, str | list) else given


def _text_of_parts(content: Any) -> Any:
    """Chat logs may hold a list of parts in place of text."""
    parts = content if isinstance(content, list) else []
    if parts and all(isinstance(each, dict) and each.get("type") == "text" for each in parts):
        texts = [each.get("text") for each in parts]
        return "\n".join(texts) if all(isinstance(text, str) for text in texts) else content
    return content


class _Message(LoggedMessage):
    content: Annotated[str, BeforeValidator(_text_of_parts)]
    original_content: str | None = None
    interruption_spec: _InterruptionSpec | None = None
    rubric: Annotated[_Criteria | None, BeforeValidator(_whole_rubric)] = None

    @model_validator(mode="before")
    @classmethod
    def _tools_need_no_words(cls, fields: Any) -> Any:
        if not isinstance(fields, Mapping):
            return fields
        fields = with_plain_keys(fields)
        role = plain_word(str(fields.get("role")))
        if role in ("system", "developer"):
            raise ValueError("the system prompt belongs in the conversation's `system_message`")
        if fields.get("tool_calls") and role in ("user", "tool"):
            raise ValueError("only the assistant can have `tool_calls`")
        if role == "tool" and "content" in fields:
            result = _text_of_parts(fields["content"])
            return fields | {"content": "", "tool_result": result, "tool_name": fields.get("name")}
        if fields.get("tool_calls") and fields.get("content") is None:
            return fields | {"content": ""}
        return fields


def _listed_rubrics(given: Any) -> Any:
    if isinstance(given, str) and not _is_standard(given):
        raise ValueError(f'expected "{_STANDARD}", or a list of rubrics')
    return None if isinstance(given, str) else given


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
    rubrics: Annotated[list[_Rubric] | None, BeforeValidator(_listed_rubrics)] = None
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
        messages = _messages(parsed.conversation_history, record.where, faults)
        samples = _samples(parsed.id, messages, _rubrics(parsed, messages, record, faults))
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


def _messages(history: list[_Message], where: str, faults: list[str]) -> tuple[Message, ...]:
    calls = resolve_calls(history, where, faults)
    messages: list[Message] = []
    spoke_last = None
    for index, entry in enumerate(history):
        spec = entry.interruption_spec if entry.role == "user" else None
        heard = spec.truncated_assistant_utterance if spec else None
        if heard is not None and spoke_last is not None and history[spoke_last].role == "assistant":
            cut = messages[spoke_last]
            messages[spoke_last] = replace(cut, text=heard, uncut_text=cut.uncut_text or cut.text)
        if entry.role != "tool":
            spoke_last = index
        messages.append(
            Message(
                role=entry.role,
                text=entry.content,
                uncut_text=entry.original_content,
                interruption_type=spec.interruption_type if spec else None,
                tool_calls=tuple(calls.get(index, ())),
            )
        )
    return tuple(messages)


def _rubrics(
    parsed: _Conversation, messages: tuple[Message, ...], record: Record, faults: list[str]
) -> dict[int, _Criteria]:
    """By message index: those on messages, those in the list, and then the standard ones."""
    interruptions = [index for index, each in enumerate(messages) if each.interruption_type]
    on_messages = {i: m.rubric for i, m in enumerate(parsed.conversation_history) if m.rubric}
    for_all = _is_standard(record.fields.get("rubrics"))
    found = [
        f"conversation_history.{index}: it has a rubric, so it must be a user turn with an "
        "`interruption_spec.interruption_type`"
        for index in on_messages
        if index not in interruptions
    ]
    rubrics = {index: on_messages[index] for index in interruptions if index in on_messages}
    for position, rubric in enumerate(parsed.rubrics or ()):
        index = rubric.message_index
        if index not in interruptions:
            found.append(f"rubrics.{position}: message {index} is not an interrupting user turn")
        elif rubrics.setdefault(index, rubric) is not rubric:
            found.append(f"rubrics.{position}: message {index} already has a rubric")
    if for_all:
        standard = _Criteria(recovery_quality=_RecoveryQuality(criteria=[_STANDARD]))
        rubrics = dict.fromkeys(interruptions, standard) | rubrics
        if not interruptions:
            found.append("rubrics: no user turn has an `interruption_spec`, so there is no sample")
    if for_all or on_messages:
        found += _misspelt_in_user_turns(messages, record)
    if slip := _misspelt("rubrics", record.fields):
        found.append(slip)
    elif "rubrics" not in record.fields and not on_messages:
        log.warning("%s: this conversation has no `rubrics`, so no samples", record.where)
    faults += [f"{record.where}: {fault}" for fault in found]
    return rubrics


def _misspelt_in_user_turns(messages: tuple[Message, ...], record: Record) -> list[str]:
    """With no list of rubrics to check them against, such a slip would only lose a sample."""
    return [
        f"conversation_history.{index}.{slip}"
        for index, fields in enumerate(record.fields["conversation_history"])
        for key in ("rubric", "interruption_spec")
        if messages[index].role == "user" and (slip := _misspelt(key, with_plain_keys(fields)))
    ]


def _samples(
    id: str, messages: tuple[Message, ...], rubrics: Mapping[int, _Criteria]
) -> tuple[Sample, ...]:
    return tuple(
        Sample(
            conversation_id=id,
            message_index=index,
            interruption_type=kind,
            depth=sum(earlier.role == "user" for earlier in messages[:index]),
            tf_criterion=rubric.task_fulfillment.criterion if rubric.task_fulfillment else None,
            rq_criteria=tuple(
                criterion
                for given in rubric.recovery_quality.criteria
                for criterion in (standard_criteria(kind) if _is_standard(given) else [given])
            ),
        )
        for index, message in enumerate(messages)
        if (kind := message.interruption_type) and (rubric := rubrics.get(index))
    )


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
