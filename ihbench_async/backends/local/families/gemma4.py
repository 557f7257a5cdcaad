"""Gemma 4, with an audio encoder or in the unified form that has none."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ihbench_async.backends.local.audio_model import AudioModel
from ihbench_async.backends.local.clips import Samples
from ihbench_async.backends.local.text_model import Heard, Message
from ihbench_async.clients.replies import Markers
from ihbench_async.errors import Fatal

if TYPE_CHECKING:
    from torch import Tensor


class Gemma4(AudioModel):
    name = "Gemma 4"
    id_pattern = r"gemma-?4(?![b\d])"
    model_types = ("gemma4", "gemma4_unified")
    model_class = "AutoModelForMultimodalLM"
    window_s = 30
    can_think = True
    markers = Markers("<|channel>", "<channel|>")  # it may think even with thinking off
    end_of_turn = "<turn|>"

    def load_parts(self) -> None:
        import transformers

        described = transformers.AutoConfig.from_pretrained(self.config.model)
        if not self.config.text_only and getattr(described, "audio_config", None) is None:
            raise Fatal("this size of Gemma 4 can't take audio; use the `cascade` backend")
        super().load_parts()

    def render(self, messages: list[Message]) -> str:
        if self.config.text_only:
            return super().render(messages)
        names = self.tokenizer
        framed = f"{names.boa_token}{names.audio_token}{names.eoa_token}"
        return super().render(messages).replace(names.audio_token, framed)

    def encode(self, samples: Samples) -> Tensor:
        features = self.features(samples)
        heard = self.model.model.get_audio_features(
            features.input_features, features.input_features_mask, return_dict=True
        )
        vectors: Tensor = heard.pooler_output
        return vectors[heard.attention_mask.to(vectors.device)]

    def forward(self, tokens: Tensor, heard: Heard, keep: int, **inputs: Any) -> tuple[Tensor, Any]:
        settings = self.decoder.config
        tokens = tokens.masked_fill(tokens == self.audio_token, settings.pad_token_id)
        if getattr(settings, "hidden_size_per_layer_input", None):
            inputs["per_layer_inputs"] = self.decoder.get_per_layer_inputs(tokens, None)
        logits, cache = super().forward(tokens, heard, keep, **inputs)
        cap = settings.final_logit_softcapping
        return (logits if cap is None else (logits / cap).tanh() * cap), cache


FAMILY = Gemma4
