"""One job's way through the pipeline: its files, and its two stages joined by a stream."""

from __future__ import annotations

import logging
from contextlib import ExitStack, closing

import anyio

from ihbench_async.analysis.scores import summarize_results
from ihbench_async.engine.inference import Inference
from ihbench_async.engine.judging import Answered, Judging
from ihbench_async.engine.outcome import Missing, Outcome
from ihbench_async.engine.plan import Task
from ihbench_async.engine.preflight import ReadyJob, ReadyJudge, ReadyModel
from ihbench_async.engine.progress import JobProgress, StageProgress
from ihbench_async.judging.judge import Judge
from ihbench_async.limits.gate import Gate, Gates
from ihbench_async.store.journal import Verdicts, note_taken, notes
from ihbench_async.store.results import read_results
from ihbench_async.store.rows import ResponseRow, key_of, response_id
from ihbench_async.store.run_file import RunFile, Stored

log = logging.getLogger(__name__)


class Lane:
    def __init__(self, ready: ReadyJob, gates: Gates, files: ExitStack) -> None:
        self._ready = ready
        self._gates = gates
        self._files = files
        self._answered = set(ready.replies)
        # With room for every reply, a slow judge can't hold up a paced stream.
        self._send, self._receive = anyio.create_memory_object_stream[Answered](len(ready.tasks))
        files.enter_context(self._send)
        files.enter_context(self._receive)
        self.inference: Inference | None = None
        self.judging: Judging | None = None

    def open_inference(self, model: ReadyModel, epochs: int) -> None:
        ready, backend, config = self._ready, model.backend, model.backend.config
        # Ids have a suffix once there is a second epoch, so stored ones may have to change.
        suffixed = epochs > 1 or any(epoch for _, epoch in ready.replies)
        rows = {key_of(row.fields): row.fields for row in model.stored.rows}
        kept = [
            rows[key] | {"sample_id": response_id(key, suffixed=suffixed)} for key in ready.replies
        ]
        gate = self._gates.open(
            config, url=backend.base_url, model=config.served_model, slots=config.max_workers
        )
        progress = StageProgress(len(ready.tasks), config.prices, gate.halt)
        progress.count_calls([*kept, *model.stored.journal])
        for task in ready.tasks:
            if task.key in ready.replies:
                progress.count_row(rows[task.key])
        file = self._open(model.stored, kept, progress)
        backend._notes |= notes(model.stored.journal)
        backend._on_note = lambda key, text: file.add_to_journal(note_taken(key, text))
        self.inference = Inference(
            backend, model.script, gate, file, progress, suffixed, self._pass_on
        )

    def open_judging(self, stored: Stored, ready: ReadyJudge, judge: Judge, gate: Gate) -> None:
        current = self._ready.current_results
        progress = StageProgress(len(self._ready.tasks), ready.config.prices, gate.halt)
        progress.count_calls(stored.journal)
        for task in self._ready.tasks:
            if task.key in current:
                progress.count_row(current[task.key])
        file = self._open(stored, list(current.values()), progress)
        verdicts = Verdicts(stored.journal)
        self.judging = Judging(ready.config, judge, ready.questions, gate, file, verdicts, progress)

    def _open(
        self, stored: Stored, rows: list[dict[str, object]], progress: StageProgress
    ) -> RunFile:
        progress.resumed = progress.done
        return self._files.enter_context(closing(RunFile(stored, rows, self._gates.halt.set)))

    @property
    def stages(self) -> list[Inference | Judging]:
        return [stage for stage in (self.inference, self.judging) if stage]

    @property
    def progress(self) -> JobProgress:
        return JobProgress(
            self._ready.job.name,
            self.inference.progress if self.inference else None,
            self.judging.progress if self.judging else None,
        )

    async def run(self) -> None:
        async with anyio.create_task_group() as stages:
            if self.judging:
                stages.start_soon(self.judging.run, self._receive)
            with self._send:
                for task in self._ready.unjudged():
                    if task.key in self._ready.replies:
                        self._pass_on(task, self._ready.replies[task.key])
                if self.inference and (unanswered := self._ready.unanswered()):
                    await self.inference.run(unanswered)

    def _pass_on(self, task: Task, reply: ResponseRow) -> None:
        self._answered.add(task.key)
        if self.judging:
            self._send.send_nowait((task, reply))

    def outcome(self) -> Outcome:
        job, tasks = self._ready.job, self._ready.tasks
        results = read_results(job.results) if job.results else None
        done = self._answered if results is None else {row.key for row in results.rows}
        missing = tuple(self._missing(task) for task in tasks if task.key not in done)
        if beyond := len(done - {task.key for task in tasks}):
            log.warning("%s: %d rows from a larger earlier plan are kept too", job.name, beyond)
        halts = {stage.gate.halt.reason: None for stage in self.stages if missing}
        return Outcome(
            name=job.name,
            responses=job.responses,
            results=job.results,
            planned=len(tasks),
            missing=missing,
            stopped=tuple(reason for reason in halts if reason),
            summary=summarize_results(results) if results else None,
            model_spending=self.inference.progress.spending if self.inference else None,
            judge_spending=self.judging.progress.spending if self.judging else None,
            simulated=any(stage.progress.simulated for stage in self.stages),
        )

    def _missing(self, task: Task) -> Missing:
        reasons = [stage.progress.missing.get(task.key) for stage in self.stages]
        if self.inference is None and task.key not in self._answered:
            reasons.append(f"{self._ready.job.responses} has no reply")
        reason = next(filter(None, reasons), None)
        return Missing(sample_id=task.sample.id, epoch=task.epoch, reason=reason)
