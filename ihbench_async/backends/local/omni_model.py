"""What the Qwen Omni families have in common. Only the thinker is loaded, which writes text."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from ihbench_async.backends.local.audio_model import AudioModel
from ihbench_async.backends.local.clips import Samples

if TYPE_CHECKING:
    from torch import Tensor


class OmniThinker(AudioModel):
    padding: ClassVar[str]
    window_s = 300
    end_of_turn = "<|im_end|>"

    def encode(self, samples: Samples) -> Tensor:
        fits = len(samples) <= self.extractor.n_samples
        padding = self.padding if fits else "longest"
        features = self.features(
            samples, padding=padding, truncation=False, return_attention_mask=True
        )
        heard = self.model.get_audio_features(features.input_features, features.attention_mask)
        vectors: Tensor = heard.last_hidden_state
        return vectors
