"""Guesses at a call's tokens. Quotas and the cost cap correct them from reported usage."""

from __future__ import annotations

from ihbench_async.config.settings import JudgeConfig, ModelConfig
from ihbench_async.judging.questions import Question
from ihbench_async.usage import CHARACTERS_PER_TOKEN, Usage

TYPICAL_REPLY_TOKENS = 100
_SPOKEN_REPLY_TOKENS = 500
_VERDICT_TOKENS = 300
_THINKING_TOKENS = 1000


def reply_estimate(config: ModelConfig, characters: int, audio_tokens: float) -> Usage:
    spoken = _SPOKEN_REPLY_TOKENS if config.reply_modality == "audio" else 0
    thinking = _THINKING_TOKENS if config.reasoning_effort or config.thinking_budget else 0
    return Usage(
        input_tokens=characters // CHARACTERS_PER_TOKEN + round(audio_tokens),
        input_audio_tokens=round(audio_tokens),
        output_tokens=TYPICAL_REPLY_TOKENS + spoken + thinking,
        output_audio_tokens=spoken,
    )


def verdict_estimate(config: JudgeConfig, question: Question) -> Usage:
    characters = sum(len(message["content"]) for message in question.messages)
    thinking = _THINKING_TOKENS if config.reasoning_effort else 0
    return Usage(
        input_tokens=characters // CHARACTERS_PER_TOKEN, output_tokens=_VERDICT_TOKENS + thinking
    )
