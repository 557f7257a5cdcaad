"""Phi-4-multimodal, with its speech adapter."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ihbench_async.backends.local.audio_model import AudioModel
from ihbench_async.backends.local.clips import Samples
from ihbench_async.backends.local.text_model import Message

if TYPE_CHECKING:
    from torch import Tensor

_OFFICIAL = "microsoft/phi-4-multimodal-instruct"
# Its main branch is laid out for the maker's own code, which current transformers can't run.
_IN_TRANSFORMERS_FORMAT = "refs/pr/70"


class Phi4Multimodal(AudioModel):
    name = "Phi-4-multimodal"
    id_pattern = r"phi-?4[-_]multimodal"
    model_types = ("phi4_multimodal",)
    model_class = "Phi4MultimodalForCausalLM"
    end_of_turn = "<|end|>"
    needs = ("peft",)
    how_to_install = "run: pip install peft"

    @property
    def source(self) -> dict[str, str]:
        official = self.config.model.lower() == _OFFICIAL
        return {"revision": _IN_TRANSFORMERS_FORMAT} if official else {}

    def load_parts(self) -> None:
        super().load_parts()
        if not self.config.text_only:  # the maker's code, too, uses the adapter only with audio
            self.model.load_adapter(self._adapter_folder(), adapter_name="speech")
            self.model.set_adapter("speech")
            self.model.eval()

    def _adapter_folder(self) -> str:
        from huggingface_hub import snapshot_download

        folder = self.config.model
        if not Path(folder).is_dir():
            revision = self.source.get("revision")
            folder = snapshot_download(folder, revision=revision, allow_patterns="speech-lora/*")
        return str(Path(folder, "speech-lora"))

    @property
    def decoder(self) -> Any:
        return self.model.model

    @property
    def audio_token(self) -> int:
        return int(self.model.config.audio_config.audio_token_id)

    def render(self, messages: list[Message]) -> str:
        clip = self.tokenizer.convert_ids_to_tokens(self.audio_token)
        turns = ""
        for message in messages:
            content = message["content"]
            text = content if isinstance(content, str) else clip * len(content)
            turns += f"<|{message['role']}|>{text}<|end|>"
        return f"{turns}<|assistant|>"

    def encode(self, samples: Samples) -> Tensor:
        import torch

        features = self.features(samples)
        shape = (1, int(features.audio_embed_sizes[0]))
        tokens = torch.full(shape, self.audio_token, device=self.model.device)
        vectors: Tensor = self.decoder.embed_tokens_extend.audio_embed(
            tokens, self.decoder.embed_tokens(tokens), **features
        )
        return vectors[0]


FAMILY = Phi4Multimodal
