"""The plain path: a left-padded batch on the model's own cache, with nothing reused."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ihbench_async.backends.local.prompt import Prompt
from ihbench_async.backends.local.text_model import TextModel


class PaddedBatch:
    def __init__(self, family: TextModel) -> None:
        self._family = family
        self._cache: Any = None
        self.reused: list[int] = []

    @staticmethod
    def order(prompt: Prompt) -> Any:
        return len(prompt)

    @staticmethod
    def tokens_held(prompts: Sequence[Prompt]) -> int:
        return len(prompts) * max(map(len, prompts))

    def start(self, prompts: Sequence[Prompt], checkpoint: Callable[[], None]) -> Tensor:
        width, device = max(map(len, prompts)), self._family.model.device
        tokens = torch.zeros(len(prompts), width, dtype=torch.long)
        mask, heard = torch.zeros_like(tokens), []
        for row, prompt in enumerate(prompts):
            padding = width - len(prompt)
            tokens[row, padding:], mask[row, padding:] = torch.from_numpy(prompt.tokens), 1
            heard += [(row, padding + at, sound.vectors) for at, sound in prompt.sounds]
        self._mask, self._rows = mask.to(device), list(range(len(prompts)))
        self._cache, self.reused = None, [0] * len(prompts)
        checkpoint()
        return self._forward(tokens, heard)

    def step(self, going: Sequence[int], tokens: Sequence[int]) -> Tensor:
        # Not every kind of cache can drop rows, so finished ones stay, and are fed masked tokens.
        self._rows = [self._rows[row] for row in going]
        fed = torch.zeros(len(self._mask), 1, dtype=torch.long)
        fed[self._rows, 0] = torch.tensor(tokens)
        live = self._mask.new_zeros(fed.shape)
        live[self._rows] = 1
        self._mask = torch.cat([self._mask, live], dim=1)
        return self._forward(fed, [])

    def clear(self) -> None:
        self._cache = None

    def _forward(self, tokens: Tensor, heard: list[tuple[int, int, Tensor]]) -> Tensor:
        positions = ((self._mask.cumsum(dim=1) - 1) * self._mask)[:, -tokens.shape[1] :]
        logits, self._cache = self._family.forward(
            tokens.to(self._mask.device),
            heard,
            1,
            attention_mask=self._mask,
            position_ids=positions,
            cache=self._cache,
            use_cache=True,
        )
        if self._cache is None:
            raise NotImplementedError("the model keeps no cache that can be passed back to it")
        return logits[self._rows, -1]
