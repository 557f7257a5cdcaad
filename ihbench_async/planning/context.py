"""The turns that a model is given. Nothing else of the dataset reaches a backend."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ihbench_async.audio.cache import ClipCache, ClipFile
from ihbench_async.audio.channel import channel_of
from ihbench_async.audio.clip import convert
from ihbench_async.backends.base import Backend, instructions_for
from ihbench_async.clients.replies import Turn
from ihbench_async.config.settings import ModelConfig
from ihbench_async.dataset.model import ClipId, Conversation, Dataset, Sample
from ihbench_async.usage import CHARACTERS_PER_TOKEN, TYPICAL_THINKING_TOKENS, Usage

TYPICAL_REPLY_TOKENS = 100
_SPOKEN_REPLY_TOKENS = 500

_ASSISTANT_WORDS_PER_SECOND = 150 / 60


def reply_estimate(config: ModelConfig, characters: int, audio_tokens: float) -> Usage:
    spoken = _SPOKEN_REPLY_TOKENS if config.reply_modality == "audio" else 0
    thinking = TYPICAL_THINKING_TOKENS if config.reasoning_effort or config.thinking_budget else 0
    return Usage(
        input_tokens=characters // CHARACTERS_PER_TOKEN + round(audio_tokens),
        input_audio_tokens=round(audio_tokens),
        output_tokens=TYPICAL_REPLY_TOKENS + spoken + thinking,
        output_audio_tokens=spoken,
    )


def speaking_time(text: str) -> float:
    return len(text.split()) / _ASSISTANT_WORDS_PER_SECOND


class ContextBuilder:
    def __init__(
        self, dataset: Dataset, clips: Mapping[ClipId, ClipFile], backend: Backend
    ) -> None:
        self.dataset = dataset
        self._clips = clips
        self.config = backend.config
        self._tool_characters = sum(len(each.model_dump_json()) for each in self.config.tools or ())
        self._audio_tokens_per_second = backend.audio_tokens_per_second
        self.channel = channel_of(self.config)
        decode = self.channel.carry if self.channel else convert
        self._cache = ClipCache(clips, lambda content: decode(content, backend.audio_format))

    def instructions(self, sample: Sample) -> str:
        return instructions_for(self.config, self.dataset.conversation_of(sample).system_message)

    async def turns(self, sample: Sample, start: int, end: int) -> list[Turn]:
        """Messages `start` to `end` (not included) of the sample's context."""
        conversation = self.dataset.conversation_of(sample)
        turns = []
        for index, message in enumerate(conversation.messages[start:end], start):
            if self._is_spoken(conversation, sample, index):
                audio = await self._cache.get(conversation.id, index)
                turns.append(Turn(role="user", audio=audio))
            elif message.role != "tool" and (
                message.text or message.tool_calls or message.role == "user"
            ):
                # A log's ids may not suit this provider. Nine letters and digits suit them all.
                calls = tuple(
                    replace(call, id=f"c{index:05}{number:03}")
                    for number, call in enumerate(message.tool_calls)
                )
                turns.append(Turn(role=message.role, text=message.text, tool_calls=calls))
        return turns

    def release(self, conversation_id: str) -> None:
        self._cache.release(conversation_id)

    def first_live_message(self, sample: Sample) -> int:
        """Where the call starts to unfold in real time; what lies before goes in at once."""
        if self.config.pace != "conversation":
            return sample.message_index
        indexes = [each.message_index for each in self.dataset.conversation_of(sample).samples]
        return max((index + 1 for index in indexes if index < sample.message_index), default=0)

    def paced_seconds(self, sample: Sample) -> float:
        if self.config.pace == "none":
            return 0
        start = self.first_live_message(sample)
        live = self.dataset.conversation_of(sample).messages[start : sample.message_index]
        pauses = sum(speaking_time(each.text) for each in live if each.role == "assistant")
        return self.audio_seconds(sample, start) + pauses

    def audio_seconds(self, sample: Sample, start: int = 0) -> float:
        conversation = self.dataset.conversation_of(sample)
        return sum(
            self._clips[conversation.id, index].seconds
            for index in range(start, sample.message_index + 1)
            if self._is_spoken(conversation, sample, index)
        )

    def recognition_cost(self, samples: Iterable[Sample]) -> float:
        """Of a cascade's transcriber, which hears each clip once."""
        price = self.config.transcriber and self.config.transcriber.price_per_minute
        seconds = {
            (sample.conversation_id, index): self._clips[sample.conversation_id, index].seconds
            for sample in (samples if price else ())
            for index in range(sample.message_index + 1)
            if self._is_spoken(self.dataset.conversation_of(sample), sample, index)
        }
        return (price or 0) * sum(seconds.values()) / 60

    def estimate(self, sample: Sample) -> Usage:
        conversation = self.dataset.conversation_of(sample)
        characters = (
            len(self.instructions(sample))
            + self._tool_characters
            + sum(
                len(conversation.messages[index].text)
                for index in range(sample.message_index + 1)
                if not self._is_spoken(conversation, sample, index)
            )
        )
        audio_tokens = self.audio_seconds(sample) * self._audio_tokens_per_second
        return reply_estimate(self.config, characters, audio_tokens)

    def _is_spoken(self, conversation: Conversation, sample: Sample, index: int) -> bool:
        config = self.config
        if config.text_only or conversation.messages[index].role != "user":
            return False
        return config.history_modality == "audio" or index == sample.message_index
