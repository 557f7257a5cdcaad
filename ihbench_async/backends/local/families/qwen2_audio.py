"""Qwen2-Audio."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ihbench_async.backends.local.audio_model import AudioModel
from ihbench_async.backends.local.clips import Samples

if TYPE_CHECKING:
    from torch import Tensor


class Qwen2Audio(AudioModel):
    name = "Qwen2-Audio"
    id_pattern = r"qwen2[-_]audio"
    model_types = ("qwen2_audio",)
    model_class = "Qwen2AudioForConditionalGeneration"
    window_s = 30
    end_of_turn = "<|im_end|>"
    runs_past_context = True  # deep samples exceed its 8,192 tokens, and `generate` goes on too

    def load_parts(self) -> None:
        import transformers

        super().load_parts()
        processor_class: Any = transformers.Qwen2AudioProcessor  # it has a template to fall back on
        self.template = processor_class(self.extractor, self.tokenizer, self.template).chat_template

    def encode(self, samples: Samples) -> Tensor:
        from transformers.masking_utils import create_bidirectional_mask

        features = self.features(samples, padding="max_length", return_attention_mask=True)
        tower = self.model.model.audio_tower
        frames = features.attention_mask[:, ::2]  # the encoder's convolutions halve them
        mask = create_bidirectional_mask(
            config=tower.config,
            inputs_embeds=frames[..., None].to(self.model.dtype),
            attention_mask=frames,
        )
        states = tower(features.input_features, attention_mask=mask).last_hidden_state
        vectors: Tensor = self.model.model.multi_modal_projector(states)
        return vectors[0, : int(frames.sum()) // 2]


FAMILY = Qwen2Audio
