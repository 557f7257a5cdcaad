"""Asks a model to choose between words, and reads the answer from its token probabilities."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ihbench_async.backends.local.queue import Job
from ihbench_async.backends.local.text_model import TextModel
from ihbench_async.backends.local.worker import Runner
from ihbench_async.clients.replies import Request
from ihbench_async.errors import Rejected
from ihbench_async.usage import Usage


@dataclass(frozen=True)
class Choice:
    request: Request
    lead_in: str  # put in the model's mouth, so that an option is what comes next
    options: tuple[str, ...]


@dataclass(frozen=True)
class Chosen:
    probabilities: list[float]  # among the options
    usage: Usage


ChoiceJob = Job[Choice, Chosen]


class Chooser(Runner[Choice, Chosen]):
    def __init__(self, family: TextModel) -> None:
        from ihbench_async.backends.local.reader import Reader

        family.load_parts()
        self._family = family
        self._reader = Reader(family)

    def prepare(self, job: ChoiceJob) -> None:
        choice = job.request
        job.state = self._family.prompt(choice.request).followed_by(self._tokens(choice.lead_in))
        self._reader.check_fits(job.state)

    def group(self, jobs: Sequence[ChoiceJob]) -> list[list[ChoiceJob]]:
        return self._reader.group(jobs, lambda job: job.state, room=0)

    def run(self, jobs: Sequence[ChoiceJob]) -> None:
        import torch

        for long in (False, True):
            if rows := [job for job in jobs if self._reader.is_long(len(job.state)) == long]:
                with torch.inference_mode():
                    logits = self._reader.start([job.state for job in rows], rows)
                for job, scores, reused in zip(rows, logits, self._reader.reused, strict=True):
                    probabilities = scores[self._option_tokens(job.request)].softmax(dim=0)
                    usage = Usage(input_tokens=len(job.state), cached_tokens=reused)
                    job.settle(Chosen(probabilities.tolist(), usage))

    def release(self) -> None:
        self._reader.clear()

    def _tokens(self, text: str) -> list[int]:
        return list(self._family.tokenizer.encode(text, add_special_tokens=False))

    def _option_tokens(self, choice: Choice) -> list[int]:
        at = len(self._tokens(choice.lead_in))
        first = [self._tokens(f"{choice.lead_in} {option}")[at] for option in choice.options]
        if len(set(first)) < len(first):
            raise Rejected(f"to this model, {' and '.join(choice.options)} begin with one token")
        return first
