"""The adaptive caller's model and voice: their checks, their record, and what they should cost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ihbench_async.backends.base import Backend
from ihbench_async.backends.registry import create_backend
from ihbench_async.config.settings import NO_TOKENS, ModelConfig, SpeechConfig
from ihbench_async.errors import UsageError
from ihbench_async.planning.context import reply_estimate
from ihbench_async.planning.dials import Dial
from ihbench_async.planning.forecast import Forecast
from ihbench_async.speech.synthesis import Synthesiser, synthesiser_for
from ihbench_async.usage import Usage

_LINE_S = 4
_PROMPT_CHARACTERS, _TURN_CHARACTERS = 2000, 300
_BRIEF_IN_LINES = 3  # what a brief costs


@dataclass(frozen=True, kw_only=True)
class CallerPlan:
    model: ModelConfig
    tts: str
    voices: Sequence[str]
    prompts_digest: str
    on_file: str  # what a workflow says of the agent's records; a dataset has the caller's lines

    @property
    def runs_here(self) -> bool:
        """espeak-ng does too, but in a few milliseconds, and in a process of its own."""
        return self.model.backend == "hf" or self.tts == "piper"


@dataclass(frozen=True)
class CheckedCaller:
    plan: CallerPlan
    backend: Backend
    synthesiser: Synthesiser

    @property
    def speech(self) -> SpeechConfig:
        config = self.synthesiser.config
        is_priced = config.price_per_minute is not None or self.plan.tts in ("espeak-ng", "piper")
        return config.model_copy(update={"prices": NO_TOKENS}) if is_priced else config

    def recorded(self) -> dict[str, Any]:
        """By its model, so that the same caller may move to another address."""
        config = self.backend.config
        left_out = config.operational | {"base_url", "endpoint_name"}
        return {key: value for key, value in config.recorded().items() if key not in left_out} | {
            "tts": self.speech.model,
            "voices": [Path(voice).name for voice in self.speech.voices],
            "prompts": self.plan.prompts_digest,
        }

    def forecasts(self, dials: Sequence[Dial]) -> list[Forecast]:
        """With no repair. A backchannel is voiced, but no model writes it."""
        config, briefs = self.backend.config, len({dial.conversation.id for dial in dials})
        written = [
            reply_estimate(config, _PROMPT_CHARACTERS + _TURN_CHARACTERS * 2 * number, 0)
            for dial in dials
            for number, sample in enumerate(dial.cut_ins)
            for _ in range(1 if sample.interruption_type == "filler" else 2)
        ]
        of_briefs = [reply_estimate(config, _PROMPT_CHARACTERS, 0)] * _BRIEF_IN_LINES * briefs
        clips = sum(dial.turns for dial in dials)
        dollars = (self.speech.price_per_minute or 0) * clips * _LINE_S / 60
        return [
            Forecast(config, len(written) + briefs, 0, sum(written + of_briefs, Usage())),
            Forecast(self.speech, clips, clips * _LINE_S, Usage(), cost_by_minute=dollars),
        ]


def check_caller(plan: CallerPlan, *, needs_keys: bool) -> CheckedCaller:
    backend = create_backend(plan.model, needs_key=needs_keys)
    if type(backend).reply is Backend.reply:
        raise UsageError(
            f"{plan.model.name}: a realtime model can't write the caller's lines; give a text model"
        )
    if (synthesiser := synthesiser_for(plan.tts, plan.voices, needs_key=needs_keys)) is None:
        raise UsageError("a live call is spoken, so it can't go with --tts none")
    return CheckedCaller(plan, backend, synthesiser)
