"""The second stage: has each stored reply judged, and stores the result."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio
from anyio.abc import ObjectReceiveStream

from ihbench_async.concurrency import Halted
from ihbench_async.config.settings import JudgeConfig
from ihbench_async.engine.progress import StageProgress
from ihbench_async.errors import Fatal, ProviderError
from ihbench_async.judging.judge import Judge
from ihbench_async.judging.questions import Kind, Question, Questions, verdict_estimate
from ihbench_async.judging.signals import reply_signals, words
from ihbench_async.limits.limiter import Limiter
from ihbench_async.planning.plan import Task, sample_fields
from ihbench_async.store.journal import Entry, Verdicts, failed_attempt, verdict_given
from ihbench_async.store.rows import ResponseRow
from ihbench_async.store.run_file import RunFile

Answered = tuple[Task, ResponseRow]


@dataclass
class JudgeStage:
    config: JudgeConfig
    judge: Judge
    questions: Questions
    limiter: Limiter
    file: RunFile
    verdicts: Verdicts
    progress: StageProgress

    async def run(self, replies: ObjectReceiveStream[Answered]) -> None:
        async def work() -> None:
            async for task, reply in replies:
                await self._score(task, reply)

        async with anyio.create_task_group() as workers:
            for _ in range(min(self.config.max_concurrent, self.progress.planned)):
                workers.start_soon(work)

    async def _score(self, task: Task, reply: ResponseRow) -> None:
        async with anyio.create_task_group() as calls:
            for kind in self.questions.kinds:
                if self.verdicts.find(reply, kind) is None and self.limiter.halt.reason is None:
                    calls.start_soon(self._get_verdict, kind, task, reply)
        found = [self.verdicts.find(reply, kind) for kind in self.questions.kinds]
        if None in found:
            return
        row = self._result_row(task, reply, [entry for entry in found if entry])
        if self.file.add_row(row):
            self.progress.count_row(row)
        for kind in self.questions.kinds:
            self.verdicts.forget(reply, kind)

    def _result_row(self, task: Task, reply: ResponseRow, entries: list[Entry]) -> dict[str, Any]:
        dataset, text = self.questions.dataset, reply.response or ""
        conversation = dataset.conversation_of(task.sample)
        return {
            **sample_fields(task),
            **{name: value for entry in entries for name, value in entry["verdict"].items()},
            **reply_signals(conversation, task.sample, text),
            "response_words": len(words(text)),
            "baseline_words": len(words(dataset.baseline(*task) or "")),
            "domain": conversation.domain,
            "ending": reply.ending,
            "response_digest": reply.digest,
            "simulated": any(
                [conversation.simulated, reply.simulated, *(e["simulated"] for e in entries)]
            ),
            "toy_judge": self.judge.toy,
        }

    async def _get_verdict(self, kind: Kind, task: Task, reply: ResponseRow) -> None:
        question = self.questions.about(kind, task.sample, task.epoch, reply.response or "")
        attempt = partial(self._attempt, kind, question, reply)
        try:
            with suppress(Halted, Fatal):  # reported once, as the reason for stopping
                await self.limiter.retrying(attempt, self.progress.count_retry)
        except ProviderError as error:
            self.progress.missing[task.key] = f"{kind.upper()} judge: {error}"

    async def _attempt(self, kind: Kind, question: Question, reply: ResponseRow) -> None:
        estimate = verdict_estimate(self.config, question)
        try:
            verdict = (await self.limiter.call(estimate, partial(self.judge.ask, question))).result
        except ProviderError as error:
            self._journal(failed_attempt(reply.key, kind, error))
            raise
        self._journal(
            verdict_given(
                reply,
                kind,
                verdict.fields,
                raw=verdict.raw,
                usage=verdict.usage,
                simulated=verdict.simulated,
            )
        )

    def _journal(self, entry: Entry) -> None:
        self.file.add_to_journal(entry)
        self.verdicts.add(entry)
        self.progress.count_calls([entry])
