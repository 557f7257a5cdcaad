"""Feeds batches of prompts to a model, by the fastest path that is exact for it."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from torch import Tensor

from ihbench_async.backends.local.long_rope import control_long_rope
from ihbench_async.backends.local.padded_batch import PaddedBatch
from ihbench_async.backends.local.prefix_cache import PrefixCache
from ihbench_async.backends.local.prompt import Prompt
from ihbench_async.backends.local.queue import Job
from ihbench_async.backends.local.text_model import TextModel
from ihbench_async.backends.local.worker import Abandoned
from ihbench_async.errors import Rejected

log = logging.getLogger(__name__)

J = TypeVar("J")

_BATCH_TOKENS = 32_768


class Reader:
    def __init__(self, family: TextModel) -> None:
        config = family.config
        shares = config.prefix_cache is not False and family.can_share_prefixes
        if config.prefix_cache is not False and not shares:
            log.warning(
                "%s: reusing prefixes is not known to be safe for %s; using padded batches",
                config.name,
                family.model.config.model_type,
            )
        self._batch = PrefixCache(family) if shares else PaddedBatch(family)
        self._rope = control_long_rope(family.decoder)
        self._budget = config.max_batch_tokens or _BATCH_TOKENS
        self.context: int = getattr(family.decoder.config, "max_position_embeddings", sys.maxsize)
        self._runs_past_context = family.runs_past_context
        self._told_of_context = False
        self._name = config.name

    @property
    def reused(self) -> list[int]:
        return self._batch.reused

    def takes(self, length: int) -> bool:
        """Whether the model is given a sequence this long. Warns of the first past its context."""
        if length <= self.context:
            return True
        if self._runs_past_context and not self._told_of_context:
            self._told_of_context = True
            log.warning(
                "%s: going past the model's stated context of %d tokens; such replies may be worse",
                self._name,
                self.context,
            )
        return self._runs_past_context

    def check_fits(self, prompt: Prompt) -> None:
        if not self.takes(len(prompt)):
            raise Rejected(f"the prompt has {len(prompt)} tokens; the model takes {self.context}")

    def is_long(self, length: int) -> bool:
        """Sequences that differ in this can't be in one batch."""
        return self._rope is not None and length > self._rope.short_length

    def group(
        self, jobs: Sequence[J], prompt_of: Callable[[J], Prompt], room: int
    ) -> list[list[J]]:
        """Batches within the token budget, allowing `room` for each row's reply."""
        groups: list[list[J]] = []
        for job in sorted(jobs, key=lambda job: self._batch.order(prompt_of(job))):
            prompts = [prompt_of(each) for each in [*groups[-1], job]] if groups else []
            if prompts and self._batch.tokens_held(prompts) + room * len(prompts) <= self._budget:
                groups[-1].append(job)
            else:
                groups.append([job])
        return groups

    def start(self, prompts: Sequence[Prompt], jobs: Sequence[Job[Any, Any]]) -> Tensor:
        def checkpoint() -> None:
            if not any(job.wanted for job in jobs):
                raise Abandoned

        if self._rope is not None and self._rope.long != self.is_long(len(prompts[0])):
            self._rope.long = not self._rope.long
            self._batch.clear()
        return _sound(self._batch.start(prompts, checkpoint))

    def step(self, going: Sequence[int], tokens: Sequence[int]) -> Tensor:
        return _sound(self._batch.step(going, tokens))

    def clear(self) -> None:
        self._batch.clear()


def _sound(logits: Tensor) -> Tensor:
    """An overflow would otherwise be decoded into a reply, and scored."""
    if not logits.amax(dim=-1).isfinite().all():
        raise Rejected("the model's output is not finite; try a wider torch_dtype")
    return logits.float()
