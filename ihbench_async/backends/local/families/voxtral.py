"""Voxtral."""

from __future__ import annotations

from itertools import groupby
from typing import TYPE_CHECKING, Any

from ihbench_async.audio.clip import as_wav, pcm_audio
from ihbench_async.backends.local.audio_model import AudioModel
from ihbench_async.backends.local.clips import Samples
from ihbench_async.backends.local.text_model import Message
from ihbench_async.clients.replies import Request

if TYPE_CHECKING:
    from torch import Tensor

# The tokenizer wants audio where a template wants a placeholder. Any will do to mark the place.
_SILENCE = as_wav(pcm_audio(bytes(3200), 16_000)).base64.decode()


class Voxtral(AudioModel):
    name = "Voxtral"
    id_pattern = r"voxtral(?!.*(realtime|tts))"
    model_types = ("voxtral",)
    model_class = "VoxtralForConditionalGeneration"
    needs = ("mistral_common",)
    how_to_install = "run: pip install 'mistral-common[audio]'"

    def messages(self, request: Request) -> list[Message]:
        """Its tokenizer refuses a system turn beside audio, so that text leads the first user's."""
        system, *turns = super().messages(request)
        if not any(turn.audio for turn in request.turns):
            return [system, *turns]
        first = next(turn for turn in turns if turn["role"] == "user")
        said = first["content"]
        parts = [{"type": "text", "text": said}] if isinstance(said, str) else said
        first["content"] = [{"type": "text", "text": request.instructions}, *parts]
        return turns

    def audio_part(self) -> dict[str, Any]:
        return {"type": "audio", "base64": _SILENCE}

    def tokenize(self, messages: list[Message]) -> list[int]:
        tokens = self.tokenizer.apply_chat_template(messages, return_dict=True)["input_ids"]
        return [
            each
            for token, run in groupby(tokens)
            for each in ([token] if token == self.audio_token else run)
        ]

    def encode(self, samples: Samples) -> Tensor:
        extractor = self.extractor
        features = self.features(
            samples, padding=True, truncation=False, pad_to_multiple_of=extractor.n_samples
        )
        windows = features.input_features.reshape(
            extractor.feature_size, -1, extractor.nb_max_frames
        )
        vectors: Tensor = self.model.model.get_audio_features(windows.transpose(0, 1)).pooler_output
        return vectors


FAMILY = Voxtral
