"""Chooses each row's next token as `generate` would."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor

from ihbench_async.config.settings import ModelConfig

_TOP_K = 50  # transformers' own, for a checkpoint that names none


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
