"""The two questions that are asked about each reply, in our prompts or the user's own."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import jinja2
import jinja2.sandbox

from ihbench_async.clients.replies import Reply, Request, Turn
from ihbench_async.config.choices import RunProtocol
from ihbench_async.config.settings import EndpointConfig
from ihbench_async.dataset.model import Dataset, Message, Sample
from ihbench_async.errors import Unusable, UsageError
from ihbench_async.files.digest import json_digest
from ihbench_async.files.reading import read_text
from ihbench_async.judging import verdicts
from ihbench_async.judging.toolkit_prompts import read_toolkit_prompts
from ihbench_async.usage import CHARACTERS_PER_TOKEN, TYPICAL_THINKING_TOKENS, Usage

_OURS = Path(__file__).with_name("prompts")
_NAMES = ("tf_system.j2", "tf_user.j2", "rq_system.j2", "rq_user.j2")

ChatMessages = list[dict[str, str]]

Kind = Literal["tf", "rq", "tf_swapped"]
_VERDICT_TOKENS = 300
TYPICAL_VERDICT = Usage(input_tokens=2000, output_tokens=_VERDICT_TOKENS + TYPICAL_THINKING_TOKENS)
_QUOTED_CHARACTERS = 200


class Prompts:
    """Ours, a folder of the user's templates, or their copy of the toolkit's `judge.py`."""

    def __init__(self, source: Path | None = None) -> None:
        if source and not source.exists():
            raise UsageError(f"{source}: no such file or folder of judge prompts")
        self.are_toolkits = bool(source and not source.is_dir())
        wording = _FormatStrings(source) if source and self.are_toolkits else _Jinja(source)
        self.digest = wording.digest
        self.task_fulfillment = wording.task_fulfillment
        self.recovery_quality = wording.recovery_quality


class _NumberedLines(list[str]):
    """A template may loop over it. Printed whole, it is not a Python list but `1. text` lines."""

    def __str__(self) -> str:
        return "\n".join(f"{number}. {text}" for number, text in enumerate(self, 1))


class _FormatStrings:
    """Filled in as the toolkit does it: nothing is escaped, tidied or trimmed."""

    def __init__(self, path: Path) -> None:
        self._texts = read_toolkit_prompts(path)
        self.digest = json_digest(self._texts)

    def task_fulfillment(
        self, history: Sequence[Message], criterion: str, reply_a: str, reply_b: str
    ) -> ChatMessages:
        return self._render("TF", history, criterion=criterion, option_a=reply_a, option_b=reply_b)

    def recovery_quality(
        self, history: Sequence[Message], criteria: Sequence[str], reply: str
    ) -> ChatMessages:
        return self._render("RQ", history, criteria=str(_NumberedLines(criteria)), response=reply)

    def _render(self, kind: str, history: Sequence[Message], **slots: str) -> ChatMessages:
        slots["conversation_history"] = transcript(history, escape=str)
        return [
            {"role": "system", "content": self._texts[f"{kind}_SYSTEM"]},
            {"role": "user", "content": self._texts[f"{kind}_USER"].format(**slots)},
        ]


class _Jinja:
    def __init__(self, folder: Path | None) -> None:
        sources = read_templates(_OURS)
        if folder is not None:
            if absent := [name for name in _NAMES if not (folder / name).is_file()]:
                raise UsageError(f"{folder}: judge prompts are missing: {', '.join(absent)}")
            sources = read_templates(folder)
        self.digest = json_digest(sources)
        self._templates = jinja2.sandbox.SandboxedEnvironment(
            loader=jinja2.DictLoader(sources), undefined=jinja2.StrictUndefined
        )
        self._templates.trim_blocks = True
        self._templates.keep_trailing_newline = True
        self._templates.auto_reload = False
        self._folder = folder or _OURS
        self._try_out()

    def task_fulfillment(
        self, history: Sequence[Message], criterion: str, reply_a: str, reply_b: str
    ) -> ChatMessages:
        return self._render(
            "tf",
            transcript=transcript(history),
            criterion=inert(criterion),
            reply_a=inert(reply_a),
            reply_b=inert(reply_b),
        )

    def recovery_quality(
        self, history: Sequence[Message], criteria: Sequence[str], reply: str
    ) -> ChatMessages:
        return self._render(
            "rq",
            transcript=transcript(history),
            criteria=_NumberedLines(inert(" ".join(each.split())) for each in criteria),
            reply=inert(reply),
        )

    def _render(self, kind: str, **values: Any) -> ChatMessages:
        return [
            {"role": role, "content": self._fill(f"{kind}_{role}.j2", values)}
            for role in ("system", "user")
        ]

    def _fill(self, name: str, values: dict[str, Any]) -> str:
        try:
            return self._templates.get_template(name).render(values).strip()
        except jinja2.TemplateSyntaxError as error:
            place = f"{self._folder / (error.name or name)}:{error.lineno}"
            raise UsageError(f"{place}: {error}") from error
        except Exception as error:  # a template can raise whatever Python can
            raise UsageError(f"{self._folder / name}: can't be filled in: {error}") from error

    def _try_out(self) -> None:
        """A template that fails, or leaves a reply out, must not get as far as a paid call."""
        history = [Message(role="user", text="@transcript@")]
        tf = str(self.task_fulfillment(history, "@criterion@", "@reply_a@", "@reply_b@"))
        rq = str(self.recovery_quality(history, ["@criteria@"], "@reply@"))
        unused = [
            f"the {kind} prompts never use `{name}`"
            for kind, shown, names in (
                ("tf", tf, ("transcript", "criterion", "reply_a", "reply_b")),
                ("rq", rq, ("transcript", "criteria", "reply")),
            )
            for name in names
            if f"@{name}@" not in shown
        ]
        if unused:
            raise UsageError(f"{self._folder}: {'; '.join(unused)}")


def read_templates(folder: Path) -> dict[str, str]:
    return {path.name: read_text(path).replace("\r\n", "\n") for path in folder.glob("*.j2")}


def inert(text: str) -> str:
    """With no `<` left, text can neither close its own tag nor open another."""
    return text.replace("<", "&lt;")


def transcript(history: Sequence[Message], escape: Callable[[str], str] = inert) -> str:
    """The call as the caller heard it, with the cuts marked."""
    turns = []
    history = [m for m in history if m.text or not (m.tool_calls or m.role == "tool")]
    for message, following in zip(history, [*history[1:], None], strict=True):
        text = escape(message.text)
        if message.interruption_type:
            text = f"<INTERRUPTION>{text}</INTERRUPTION>"
        elif message.role == "assistant" and following and following.interruption_type:
            text += " <INTERRUPTED />"
        turns.append(f"{message.role}: {text}")
    return "\n\n".join(turns)


@dataclass(frozen=True)
class Question:
    messages: ChatMessages
    schema_name: str
    schema: dict[str, Any]
    read_answer: Callable[[str], dict[str, Any]]
    criteria: tuple[str, ...] = ()  # of a recovery-quality question

    @property
    def request(self) -> Request:
        system, user = (message["content"] for message in self.messages)
        return Request(instructions=system, turns=(Turn(role="user", text=user),))

    def verdict(self, answer: Reply) -> dict[str, Any]:
        """This question's part of a result row."""
        try:
            if answer.ending != "completed":
                raise ValueError(f"the answer was {answer.ending}")
            return self.read_answer(answer.text)
        except ValueError as fault:
            quoted = answer.text[:_QUOTED_CHARACTERS]
            raise Unusable(f"unusable verdict ({fault}): {quoted!r}", usage=answer.usage) from None


def model_position(sample_id: str, epoch: int, protocol: RunProtocol) -> verdicts.Position:
    """Epoch 0 has the paper's order. Later epochs alternate, so that position bias cancels."""
    first = random.Random(sample_id).randrange(2) == 0
    if protocol != "paper" and epoch % 2:
        first = not first
    return "A" if first else "B"


@dataclass(frozen=True)
class Questions:
    dataset: Dataset
    prompts: Prompts
    protocol: RunProtocol
    both_orders: bool = False
    rq_only: bool = False

    @property
    def kinds(self) -> tuple[Kind, ...]:
        if self.rq_only:
            return ("rq",)
        return ("tf", "rq", "tf_swapped") if self.both_orders else ("tf", "rq")

    def with_both_orders(self, asked: bool) -> Questions:
        return replace(self, both_orders=self.both_orders or asked)

    def about(self, kind: Kind, sample: Sample, epoch: int, reply: str) -> Question:
        history = self.dataset.conversation_of(sample).messages[: sample.message_index + 1]
        if kind == "rq":
            return rq_question(self.prompts, history, sample.rq_criteria, reply)
        baseline = self.dataset.baseline(sample, epoch)
        assert baseline is not None, "baselines are checked before a run starts"
        assert sample.tf_criterion is not None, "and so are the criteria"
        position = model_position(sample.id, epoch, self.protocol)
        if kind == "tf_swapped":
            position = "B" if position == "A" else "A"
        return tf_question(
            self.prompts, history, sample.tf_criterion, reply, baseline, position, kind
        )


def tf_question(
    prompts: Prompts,
    history: Sequence[Message],
    criterion: str,
    reply: str,
    baseline: str,
    position: verdicts.Position,
    kind: Kind = "tf",
) -> Question:
    reply_a, reply_b = (reply, baseline) if position == "A" else (baseline, reply)
    return Question(
        prompts.task_fulfillment(history, criterion, reply_a, reply_b),
        "task_fulfillment",
        verdicts.TF_SCHEMA,
        lambda answer: verdicts.tf_fields(answer, position, prefix=kind),
    )


def rq_question(
    prompts: Prompts, history: Sequence[Message], criteria: tuple[str, ...], reply: str
) -> Question:
    return Question(
        prompts.recovery_quality(history, criteria, reply),
        "recovery_quality",
        verdicts.rq_schema(None if prompts.are_toolkits else len(criteria)),
        lambda answer: verdicts.rq_fields(answer, criteria),
        criteria,
    )


def verdict_estimate(config: EndpointConfig, question: Question) -> Usage:
    characters = sum(len(message["content"]) for message in question.messages)
    thinking = TYPICAL_THINKING_TOKENS if config.reasoning_effort else 0
    return Usage(
        input_tokens=characters // CHARACTERS_PER_TOKEN, output_tokens=_VERDICT_TOKENS + thinking
    )
