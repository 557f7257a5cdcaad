"""The second stage: has each stored reply judged, and stores the result."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio
from anyio.abc import ObjectReceiveStream

from ihbench_async.concurrency import Halted
from ihbench_async.engine.calls import Call, CallSpec, PaidCalls
from ihbench_async.judging.judge import Judge
from ihbench_async.judging.questions import Kind, Question, Questions, verdict_estimate
from ihbench_async.judging.signals import reply_signals, words
from ihbench_async.planning.plan import Task, sample_fields
from ihbench_async.store.journal import Entry, Verdicts, verdict_given
from ihbench_async.store.resume import StoredRun, marked_for
from ihbench_async.store.rows import Key, ResponseRow

Answered = tuple[Task, ResponseRow]


@dataclass
class JudgeStage:
    judge: Judge
    questions: Questions
    calls: PaidCalls
    stored: StoredRun
    verdicts: Verdicts
    unjudged: set[Key]

    async def run(self, replies: ObjectReceiveStream[Answered]) -> None:
        async def work() -> None:
            async for task, reply in replies:
                with self.calls.boundary(task.key, "rq"):
                    await self._score(task, reply)

        async with anyio.create_task_group() as workers:
            for _ in range(min(self.calls.limiter.slots, len(self.unjudged))):
                workers.start_soon(work)

    async def _score(self, task: Task, reply: ResponseRow) -> None:
        kinds, file = self.questions.kinds, self.calls.file
        async with anyio.create_task_group() as asking:
            for kind in kinds:
                if not (self.verdicts.find(reply, kind) or self.calls.limiter.halt.reason):
                    asking.start_soon(self._get_verdict, kind, task, reply)
        found = [entry for kind in kinds if (entry := self.verdicts.find(reply, kind))]
        if len(found) < len(kinds):
            if earlier := self.stored.rows.get(task.key):
                file.add_row(task.key, marked_for(earlier, reply))
        elif file.add_row(task.key, row := self._result_row(task, reply, found)):
            self.unjudged.discard(task.key)
            self.calls.progress.count_row(row)
            self.verdicts.forget(reply, kinds)

    async def _get_verdict(self, kind: Kind, task: Task, reply: ResponseRow) -> None:
        def store(call: Call) -> None:
            entry = verdict_entry(reply, kind, question, call)
            self.calls.file.add_to_journal(entry)
            self.verdicts.add(entry)

        with suppress(Halted), self.calls.boundary(task.key, kind, f"{kind.upper()} judge: "):
            question = self.questions.about(kind, task.sample, task.epoch, reply.response or "")
            guess = verdict_estimate(self.calls.limiter.config, question)
            spec = CallSpec(task.key, kind, guess, partial(self.judge.ask, question), store)
            await self.calls.make(spec, task.sample.conversation_id)

    def _result_row(self, task: Task, reply: ResponseRow, entries: list[Entry]) -> dict[str, Any]:
        dataset, text = self.questions.dataset, reply.response or ""
        conversation = dataset.conversation_of(task.sample)
        return {
            **sample_fields(task),
            **{name: value for entry in entries for name, value in entry["verdict"].items()},
            **reply_signals(conversation, task.sample, text),
            "response_words": len(words(text)),
            **(
                {"rq_only": True}
                if self.questions.rq_only
                else {"baseline_words": len(words(dataset.baseline(*task) or ""))}
            ),
            "domain": conversation.domain,
            "ending": reply.ending,
            **_if_given(answered_by=reply.answered_by, prompt_cut=reply.prompt_cut),
            "response_digest": reply.digest,
            "simulated": any(
                [conversation.simulated, reply.simulated, *(e["simulated"] for e in entries)]
            ),
            "toy_judge": self.judge.toy,
        }


def verdict_entry(reply: ResponseRow, kind: str, question: Question, call: Call) -> Entry:
    """Raises `Unusable` if the judge's answer is no verdict."""
    answer = call.reply
    about = _if_given(judged_by=answer.answered_by, prompt_cut=call.prompt_cut)
    verdict = question.verdict(answer) | {f"{kind}_{k}": v for k, v in about.items()}
    entry = verdict_given(reply, kind, verdict, call.id, answer.usage)
    return entry | {"raw": answer.text, "simulated": answer.simulated}


def _if_given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
