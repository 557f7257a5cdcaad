"""An audio model in transformers: a text decoder, with encoded clips among its embeddings.

The stock processors are not used. They would encode every clip again for every reply, cut long
clips without a word, and for three families need torchvision even when there is only audio.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from ihbench_async.backends.local.clips import EncodedClips, Samples
from ihbench_async.backends.local.machine import load_weights
from ihbench_async.backends.local.prompt import Prompt, Sound, prompt_with
from ihbench_async.backends.local.text_model import Heard, TextModel
from ihbench_async.clients.replies import Markers, Request, Turn
from ihbench_async.files.digest import digest

if TYPE_CHECKING:
    from torch import Tensor


class AudioModel(TextModel):
    """A subclass names its class in transformers, and writes `encode`."""

    model_class: ClassVar[str]
    can_think = False
    markers: ClassVar[Markers | None] = None

    extractor: Any

    @property
    def source(self) -> dict[str, str]:
        """Further arguments for every `from_pretrained`."""
        return {}

    def load_parts(self) -> None:
        import transformers

        library: Any = transformers
        model, source = self.config.model, self.source
        self.tokenizer = library.AutoTokenizer.from_pretrained(model, **source)
        self.extractor = library.AutoFeatureExtractor.from_pretrained(model, **source)
        stored, _ = library.ProcessorMixin.get_processor_dict(model, **source)
        self.template = stored.get("chat_template")
        self.model = load_weights(getattr(library, self.model_class), self.config, **source)

    @property
    def decoder(self) -> Any:
        return self.model.model.language_model

    @property
    def can_share_prefixes(self) -> bool:
        return True

    @property
    def audio_token(self) -> int:
        return int(self.model.config.audio_token_id)

    def encode(self, samples: Samples) -> Tensor:
        """One piece of a clip, as a vector for each of its tokens."""
        raise NotImplementedError

    def features(self, samples: Samples, **options: Any) -> Any:
        extracted = self.extractor(
            [samples], sampling_rate=self.sample_rate, return_tensors="pt", **options
        )
        return extracted.to(self.model.device, dtype=self.model.dtype)

    @cached_property
    def _clips(self) -> EncodedClips[Sound]:
        def sound(samples: Samples) -> Sound:
            key = -1 - (int(digest(samples.tobytes()), 16) >> 1)
            return Sound(self.encode(samples).cpu(), key)

        return EncodedClips(sound, self.window_s)

    def prompt(self, request: Request) -> Prompt:
        clips = [turn.audio for turn in request.turns if turn.audio]
        sounds = [sound for clip in clips for sound in self._clips.get(clip)]
        return prompt_with(self.tokenize(self.messages(request)), self.audio_token, sounds)

    def content(self, turn: Turn) -> Any:
        if turn.audio is None:
            return turn.text
        return [self.audio_part() for _ in self._clips.get(turn.audio)]

    def audio_part(self) -> dict[str, Any]:
        return {"type": "audio", "audio": ""}  # templates look for one key or the other

    def forward(self, tokens: Tensor, heard: Heard, keep: int, **inputs: Any) -> tuple[Tensor, Any]:
        embedded = self.decoder.get_input_embeddings()(tokens)
        for row, column, vectors in heard:
            embedded[row, column : column + len(vectors)] = vectors.to(embedded)
        output = self.decoder(inputs_embeds=embedded, **inputs)
        return self.model.lm_head(output.last_hidden_state[:, -keep:]), output.get("cache")
