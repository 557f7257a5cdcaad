"""The two questions that are asked about each reply."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from ihbench_async.config.choices import RunProtocol
from ihbench_async.dataset.model import Dataset, Message, Sample
from ihbench_async.judging import verdicts
from ihbench_async.judging.templates import ChatMessages, Prompts

Kind = Literal["tf", "rq", "tf_swapped"]


@dataclass(frozen=True)
class Question:
    messages: ChatMessages
    schema_name: str
    schema: dict[str, Any]
    read_answer: Callable[[str], dict[str, Any]]
    criteria: tuple[str, ...] = ()  # of a recovery-quality question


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

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return ("tf", "rq", "tf_swapped") if self.both_orders else ("tf", "rq")

    def about(self, kind: Kind, sample: Sample, epoch: int, reply: str) -> Question:
        history = self.dataset.conversation_of(sample).messages[: sample.message_index + 1]
        if kind != "rq":
            return self._task_fulfillment(history, sample, epoch, reply, kind)
        return Question(
            self.prompts.recovery_quality(history, sample.rq_criteria, reply),
            "recovery_quality",
            verdicts.rq_schema(len(sample.rq_criteria)),
            lambda answer: verdicts.rq_fields(answer, sample.rq_criteria),
            sample.rq_criteria,
        )

    def _task_fulfillment(
        self, history: tuple[Message, ...], sample: Sample, epoch: int, reply: str, kind: Kind
    ) -> Question:
        baseline = self.dataset.baseline(sample, epoch)
        assert baseline is not None, "baselines are checked before a run starts"
        position = model_position(sample.id, epoch, self.protocol)
        if kind == "tf_swapped":
            position = "B" if position == "A" else "A"
        reply_a, reply_b = (reply, baseline) if position == "A" else (baseline, reply)
        return Question(
            self.prompts.task_fulfillment(history, sample.tf_criterion, reply_a, reply_b),
            "task_fulfillment",
            verdicts.TF_SCHEMA,
            lambda answer: verdicts.tf_fields(answer, position, prefix=kind),
        )
