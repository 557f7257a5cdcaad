"""A judge in this process, read by its token probabilities: a small model can't write the JSON."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import orjson

from ihbench_async.backends.local import require_local_extra
from ihbench_async.backends.local.choosing import Choice, Chooser, Chosen
from ihbench_async.backends.local.family import model_type
from ihbench_async.backends.local.queue import BatchQueue
from ihbench_async.backends.local.text_model import TextModel
from ihbench_async.backends.local.worker import open_worker
from ihbench_async.clients.replies import Reply, Request, Turn
from ihbench_async.concurrency import gather
from ihbench_async.config.settings import JudgeConfig, ModelConfig
from ihbench_async.dataset.model import INTERRUPTION_TYPES
from ihbench_async.errors import UsageError
from ihbench_async.judging.questions import Question
from ihbench_async.judging.verdicts import TYPE_SCHEMA
from ihbench_async.usage import Usage

_CHOICES_GATHERED = 128


def judging_model(config: JudgeConfig) -> TextModel:
    """Not loaded yet. Raises `UsageError` if it could not be."""
    require_local_extra()
    for setting in ("base_url", "temperature", "reasoning_effort", "extra_body", "json_mode"):
        if getattr(config, setting) not in (None, (), {}, "auto"):
            raise UsageError(f"{config.name}: a local judge has no use for `{setting}`")
    model_type(config.name, config.model)
    return TextModel(
        ModelConfig(name=config.name, model=config.model, backend="hf", text_only=True)
    )


@asynccontextmanager
async def open_local_judge(config: JudgeConfig) -> AsyncIterator[LocalJudge]:
    load = partial(Chooser, judging_model(config))
    async with open_worker(config.model, load, _CHOICES_GATHERED) as queue:
        yield LocalJudge(queue)


class LocalJudge:
    url = "local://judge"
    toy = True

    def __init__(self, queue: BatchQueue[Choice, Chosen]) -> None:
        self._queue = queue

    async def ask(self, question: Question) -> Reply:
        if question.criteria:
            asked = [_criterion_met(question, criterion) for criterion in question.criteria]
            chosen = await self._choose(asked)
            answer = _checklist([each.probabilities[0] for each in chosen])
        elif question.schema is TYPE_SCHEMA:
            chosen = await self._choose([_which_type(question)])
            chance, kind = max(zip(chosen[0].probabilities, INTERRUPTION_TYPES, strict=True))
            answer = {"rationale": f"P({kind}) = {chance:.3f}", "interruption_type": kind}
        else:
            chosen = await self._choose([_better_reply(question)])
            answer = _comparison(*chosen[0].probabilities)
        usage = sum((each.usage for each in chosen), Usage())
        return Reply(orjson.dumps(answer).decode(), usage=usage)

    async def _choose(self, choices: list[Choice]) -> list[Chosen]:
        chosen = await gather(partial(self._queue.submit, choice) for choice in choices)
        for each in chosen:
            if isinstance(each, Exception):
                raise each
        return [each for each in chosen if isinstance(each, Chosen)]


def _request(question: Question, closing: str) -> Request:
    system, user = (message["content"] for message in question.messages)
    return Request(instructions=system, turns=(Turn(role="user", text=f"{user}\n\n{closing}"),))


def _better_reply(question: Question) -> Choice:
    closing = "Write no JSON. Which reply meets the criterion better, A or B?"
    return Choice(_request(question, closing), "The better one is reply", ("A", "B"))


def _which_type(question: Question) -> Choice:
    letters = tuple("ABCDEF")
    named = ", ".join(map("{}: {}".format, letters, INTERRUPTION_TYPES))
    return Choice(
        _request(question, f"Write no JSON. Which type is it? {named}"), "Answer:", letters
    )


def _criterion_met(question: Question, criterion: str) -> Choice:
    closing = f"Write no JSON. Does the reply meet this criterion, Yes or No?\n{criterion}"
    return Choice(_request(question, closing), "Answer:", ("Yes", "No"))


def _comparison(for_a: float, for_b: float) -> dict[str, Any]:
    return {
        "rationale_a": f"P(A) = {for_a:.3f}",
        "rationale_b": f"P(B) = {for_b:.3f}",
        "comparison_rationale": "The more probable letter.",
        "choice": "A" if for_a > for_b else "B",
    }


def _checklist(for_yes: list[float]) -> dict[str, Any]:
    assessments = [
        {"criterion": str(number), "met": yes > 0.5, "rationale": f"P(Yes) = {yes:.3f}"}
        for number, yes in enumerate(for_yes, 1)
    ]
    return {
        "assessments": assessments,
        "overall_rationale": "For each criterion, the more probable of Yes and No.",
        "verdict": "pass" if all(each["met"] for each in assessments) else "fail",
    }
