"""Writes a batch of replies, a token at a time, and hands each one over as it ends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers
from torch import Tensor

from ihbench_async.backends.local.prompt import Prompt
from ihbench_async.backends.local.queue import Job
from ihbench_async.backends.local.reader import Reader
from ihbench_async.backends.local.text_model import TextModel
from ihbench_async.backends.local.worker import Runner
from ihbench_async.clients.replies import Reply, Request, spoken_reply
from ihbench_async.config.settings import ModelConfig
from ihbench_async.errors import Rejected
from ihbench_async.usage import Usage

_TOP_K = 50  # transformers' own, for a checkpoint that names none

ReplyJob = Job[Request, Reply]

_USUAL_REPLY_TOKENS = 256  # budgeted for; the limit is far above what most replies take
_PROMPT_TAIL = 8  # tokens, in which a template may have opened a thought


class Sampler:
    """Temperature and top_p are the config's; top_k and the penalty are the checkpoint's."""

    def __init__(self, config: ModelConfig, shipped: Any) -> None:
        self._greedy = config.temperature == 0
        self._penalty: float = shipped.repetition_penalty or 1.0
        self._banned: list[int] = list(shipped.suppress_tokens or [])
        top_k = _TOP_K if shipped.top_k is None else shipped.top_k
        self._warpers: list[Any] = []
        if not self._greedy:
            self._warpers.append(transformers.TemperatureLogitsWarper(float(config.temperature)))
            self._warpers += [transformers.TopKLogitsWarper(top_k)] if top_k else []
            self._warpers.append(transformers.TopPLogitsWarper(config.top_p or 1.0))

    def choose(self, logits: Tensor, so_far: Sequence[set[int]]) -> list[int]:
        if self._penalty != 1:
            for row, tokens in zip(logits, so_far, strict=True):
                seen = torch.tensor(list(tokens), device=row.device)
                scores = row[seen]
                row[seen] = torch.where(scores < 0, scores * self._penalty, scores / self._penalty)
        logits[:, self._banned] = -torch.inf
        if self._greedy:
            return logits.argmax(dim=-1).tolist()
        for warp in self._warpers:
            logits = warp(None, logits)
        return torch.multinomial(logits.softmax(dim=-1), 1)[:, 0].tolist()


@dataclass
class _Draft:
    """A reply so far. It survives a failed batch: starting again would favour short replies."""

    prompt: Prompt
    seen: set[int]
    tokens: list[int] = field(default_factory=list)
    reused: int = 0

    def __len__(self) -> int:
        return len(self.prompt) + len(self.tokens)


class Generator(Runner[Request, Reply]):
    def __init__(self, family: TextModel) -> None:
        self._family = family
        self._reader = Reader(family)
        self._sampler = Sampler(family.config, family.model.generation_config)
        self._stops = family.stop_tokens()
        self._markers = family.marker_tokens()
        self._most_tokens = family.config.max_new_tokens

    @torch.inference_mode()
    def prepare(self, job: ReplyJob) -> None:
        prompt = self._family.prompt(job.request)
        self._reader.check_fits(prompt)
        job.state = _Draft(prompt, set(prompt.tokens.tolist()))

    def group(self, jobs: Sequence[ReplyJob]) -> list[list[ReplyJob]]:
        room = min(self._most_tokens, _USUAL_REPLY_TOKENS)
        return self._reader.group(jobs, lambda job: job.state.prompt, room)

    @torch.inference_mode()
    def run(self, jobs: Sequence[ReplyJob]) -> None:
        for long in (False, True):
            if rows := [job for job in jobs if self._goes_on(job, long)]:
                self._write(rows, long)

    def release(self) -> None:
        self._reader.clear()

    def _goes_on(self, job: ReplyJob, long: bool) -> bool:
        return job.wanted and self._reader.is_long(len(job.state)) == long

    def _write(self, jobs: list[ReplyJob], long: bool) -> None:
        prompts = [job.state.prompt.followed_by(job.state.tokens) for job in jobs]
        logits = self._reader.start(prompts, jobs)
        for job, reused in zip(jobs, self._reader.reused, strict=True):
            job.state.reused = min(reused, len(job.state.prompt))
        while True:
            chosen = self._sampler.choose(logits, [job.state.seen for job in jobs])
            for job, token in zip(jobs, chosen, strict=True):
                self._add(job, token)
            going = [row for row, job in enumerate(jobs) if self._goes_on(job, long)]
            if not going:
                return
            jobs = [jobs[row] for row in going]
            logits = self._reader.step(going, [chosen[row] for row in going])

    def _add(self, job: ReplyJob, token: int) -> None:
        draft: _Draft = job.state
        draft.tokens.append(token)
        draft.seen.add(token)
        ended = token in self._stops
        if ended or len(draft.tokens) >= self._most_tokens:
            job.settle(self._reply(draft, ended))
        elif not self._reader.takes(len(draft)):
            # Not `truncated`, which is scored: this reply never had its `max_new_tokens`.
            context = self._reader.context
            job.settle(Rejected(f"the reply ran into the model's context of {context} tokens"))

    def _reply(self, draft: _Draft, ended: bool) -> Reply:
        family, markers = self._family, self._family.markers
        written = family.written(draft.tokens[:-1] if ended else draft.tokens, self._markers)
        tail = family.written(draft.prompt.tokens[-_PROMPT_TAIL:].tolist(), self._markers)
        if markers and markers.opening in tail.rpartition(markers.closing)[2]:
            written = markers.opening + written
        usage = Usage(
            input_tokens=len(draft.prompt),
            output_tokens=len(draft.tokens),
            input_audio_tokens=draft.prompt.audio_tokens,
            cached_tokens=draft.reused,
            cached_audio_tokens=int((draft.prompt.keys[: draft.reused] < 0).sum()),
        )
        return spoken_reply(written, markers, cut_short=not ended, usage=usage)
