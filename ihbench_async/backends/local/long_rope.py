"""Keeps LongRoPE models, such as Phi-4, exact when prompts are read in parts or side by side.

Such a model encodes every position differently once a sequence passes a certain length. It decides
by the highest position in each forward pass, which in a batch may be another row's, and in the
first part of a long prompt is too low. So rows are kept apart by that length, a reply that crosses
it is read again, and the model is told which side it is on.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor


class LongRope(torch.nn.Module):
    def __init__(self, rotary: torch.nn.Module, short_length: int) -> None:
        super().__init__()
        self.rotary = rotary
        self.short_length = short_length
        self.long = False

    def forward(self, states: Tensor, position_ids: Tensor) -> tuple[Tensor, ...]:
        decisive = position_ids.new_full((len(position_ids), 1), self.short_length * self.long)
        angles = self.rotary(states, torch.cat([position_ids, decisive], dim=1))
        return tuple(each[:, :-1] for each in angles)


def rope_type(decoder: Any) -> str | None:
    return (getattr(decoder.config, "rope_parameters", None) or {}).get("rope_type")


def control_long_rope(decoder: Any) -> LongRope | None:
    if rope_type(decoder) != "longrope":
        return None
    short_length = decoder.config.rope_parameters["original_max_position_embeddings"]
    decoder.rotary_emb = control = LongRope(decoder.rotary_emb, short_length)
    return control
