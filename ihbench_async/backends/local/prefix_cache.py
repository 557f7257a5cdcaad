"""Reads each distinct prefix once, within a batch and from one batch to the next."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ihbench_async.backends.local.prompt import Integers, Prompt, common_prefix
from ihbench_async.backends.local.shared_attention import Slots, View, use_shared_attention
from ihbench_async.backends.local.text_model import Heard, TextModel

_CHUNK = 512  # tokens read in one pass: bounds memory, and the time to notice a cancellation


class _Path(NamedTuple):
    """A prefix that has been read, and the slots that hold it."""

    keys: Integers
    slots: Tensor


class PrefixCache:
    def __init__(self, family: TextModel) -> None:
        use_shared_attention(family.decoder)
        self._family = family
        self.reused: list[int] = []  # for each prompt of the batch, tokens that were not read again
        self.clear()

    @staticmethod
    def order(prompt: Prompt) -> Any:
        """Puts prompts with a common prefix side by side."""
        return prompt.keys.tobytes()

    @staticmethod
    def tokens_held(prompts: Sequence[Prompt]) -> int:
        """For prompts in `order`."""
        shared = sum(common_prefix(a.keys, b.keys) for a, b in pairwise(prompts))
        return sum(map(len, prompts)) - shared

    def start(self, prompts: Sequence[Prompt], checkpoint: Callable[[], None]) -> Tensor:
        """Logits for each prompt's next token."""
        self._keep_only_prefixes_of(prompts)
        self.reused = []
        # The last token is left for the first step, which even a prompt seen before has to take.
        paths = [self._read(prompt, len(prompt) - 1, checkpoint) for prompt in prompts]
        self._visible = torch.zeros(len(prompts), len(self._slots), dtype=torch.bool)
        for row, path in enumerate(paths):
            self._visible[row, path.slots] = True
        self._positions = torch.tensor([len(path.keys) for path in paths])
        return self.step(range(len(prompts)), [int(prompt.tokens[-1]) for prompt in prompts])

    def step(self, going: Sequence[int], tokens: Sequence[int]) -> Tensor:
        """Adds a token to each of the last step's rows that is `going`, and drops the others."""
        rows = list(going)
        positions, own = self._positions[rows], torch.eye(len(rows), dtype=torch.bool)
        self._visible = torch.cat([self._visible[rows], own], dim=1)
        self._positions = positions + 1
        view = View(self._slots, self._visible)
        return self._forward(torch.tensor(tokens), positions, [], view, keep=len(rows))

    def clear(self) -> None:
        self._slots = Slots()
        self._paths: list[_Path] = []

    def _longest_match(self, keys: Integers) -> _Path:
        length, slots = 0, torch.zeros(0, dtype=torch.long)
        for path in self._paths:
            if (common := common_prefix(path.keys, keys)) > length:
                length, slots = common, path.slots
        return _Path(keys[:length], slots[:length])

    def _keep_only_prefixes_of(self, prompts: Sequence[Prompt]) -> None:
        """Work comes a conversation at a time, so what this batch can't use is done with."""
        matches = [self._longest_match(prompt.keys[:-1]) for prompt in prompts]
        kept = torch.unique(torch.cat([match.slots for match in matches]))
        self._slots.keep(kept)
        self._paths = [_Path(keys, torch.searchsorted(kept, slots)) for keys, slots in matches]

    def _read(self, prompt: Prompt, length: int, checkpoint: Callable[[], None]) -> _Path:
        slots = self._longest_match(prompt.keys[:length]).slots
        self.reused.append(len(slots))
        for start in range(len(slots), length, _CHUNK):
            checkpoint()
            end = min(start + _CHUNK, length)
            positions = torch.arange(start, end)
            slots = torch.cat([slots, torch.arange(end - start) + len(self._slots)])
            view = View(self._slots, torch.arange(end) <= positions[:, None], among=slots)
            heard = [(0, at, vectors) for at, vectors in prompt.vectors_in(start, end)]
            self._forward(
                torch.from_numpy(prompt.tokens[start:end]), positions, heard, view, keep=1
            )
        self._paths.append(_Path(prompt.keys[:length], slots))
        return self._paths[-1]

    def _forward(
        self, tokens: Tensor, positions: Tensor, heard: Heard, view: View, keep: int
    ) -> Tensor:
        device = self._family.model.device
        self._slots.add(positions)
        logits, _ = self._family.forward(
            tokens[None].to(device),
            heard,
            keep,
            position_ids=positions[None].to(device),
            attention_mask=view.visible[None, None],  # given one, the model builds none of its own
            use_cache=False,
            shared_view=view,
        )
        return logits[0]
