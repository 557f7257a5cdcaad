"""Attention over one store of keys and values that all the rows of a batch share.

A padded batch holds a copy of the system prompt for each row, and reads them all for every new
token. Here each token is stored once, in a slot; the batch is a single sequence; and a mask says
which slots each row may see.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_NAME = "ihbench_shared_sdpa"
_SPARE_SLOTS = 1024


class Slots:
    """Each layer's keys and values, shaped (heads, slots, head size), and each slot's position."""

    def __init__(self) -> None:
        self.positions = torch.zeros(0, dtype=torch.long)
        self._stores: dict[tuple[int, str], Tensor] = {}

    def __len__(self) -> int:
        return len(self.positions)

    def add(self, positions: Tensor) -> None:
        """Makes slots, which the next forward pass fills."""
        self.positions = torch.cat([self.positions, positions])

    def keep(self, slots: Tensor) -> None:
        """Drops all the others, and numbers these from 0."""
        self.positions = self.positions[slots]
        for store in self._stores.values():
            store[:, : len(slots)] = store[:, slots.to(store.device)]

    def fill(self, name: tuple[int, str], new: Tensor) -> Tensor:
        """Writes the newest slots of one store, and returns all of its slots."""
        start, end = len(self) - new.shape[1], len(self)
        store = self._stores.get(name, new[:, :0])
        if store.shape[1] < end:
            grown = new.new_empty(len(new), end + max(_SPARE_SLOTS, end // 8), new.shape[2])
            grown[:, :start] = store[:, :start]
            store = self._stores[name] = grown
        store[:, start:end] = new
        return store[:, :end]


@dataclass
class View:
    """What the tokens of one forward pass may see."""

    slots: Slots
    visible: Tensor  # a row for each token, and a column for each slot in `among`
    among: Tensor | None = None  # all slots, unless given
    _masks: dict[Any, Tensor] = field(default_factory=dict)

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, window: int | None, scale: Any
    ) -> Tensor:
        _, heads, tokens, size = query.shape
        keys = self.slots.fill((layer, "keys"), key[0])
        values = self.slots.fill((layer, "values"), value[0])
        if self.among is not None:
            among = self.among.to(keys.device)
            keys, values = keys.index_select(1, among), values.index_select(1, among)
        # Heads that share keys become further rows, so that the keys need not be repeated.
        stacked = query.reshape(1, len(keys), -1, size)
        mask = self._mask(window, heads // len(keys), query)
        attended = torch.nn.functional.scaled_dot_product_attention(
            stacked, keys[None], values[None], attn_mask=mask, scale=scale
        )
        return attended.reshape(1, heads, tokens, -1).transpose(1, 2).contiguous()

    def _mask(self, window: int | None, repeats: int, like: Tensor) -> Tensor:
        kind = (window, repeats, like.device, like.dtype)
        if kind not in self._masks:
            visible, positions = self.visible, self.slots.positions
            if window is not None:
                seen = positions if self.among is None else positions[self.among]
                visible = visible & (seen > positions[-len(visible) :, None] - window)
            hidden = ~visible.to(like.device)
            additive = like.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
            self._masks[kind] = additive.repeat(repeats, 1)[None, None]
        return self._masks[kind]


def use_shared_attention(decoder: Any) -> None:
    """From now on it takes a `shared_view` argument. Without one, it works as before."""
    AttentionInterface.register(_NAME, _attention)
    AttentionMaskInterface.register(_NAME, sdpa_mask)
    decoder.set_attn_implementation({"": _NAME})


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, *mask: Any, **options: Any
) -> tuple[Tensor, None]:
    view: View | None = options.pop("shared_view", None)
    if view is None:
        return sdpa_attention_forward(module, query, key, value, *mask, **options)
    window, scale = options.get("sliding_window"), options.get("scaling")
    return view.attend(module.layer_idx, query, key, value, window, scale), None
