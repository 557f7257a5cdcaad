"""xAI's Grok voice API, a dialect of OpenAI's. Its models only speak."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ihbench_async.backends.openai_realtime import OpenAIRealtime
from ihbench_async.backends.realtime.backend import REALTIME
from ihbench_async.backends.realtime.openai_protocol import OpenAIProtocol
from ihbench_async.backends.realtime.openai_response import RATE
from ihbench_async.backends.realtime.protocol import Event


class XaiProtocol(OpenAIProtocol):
    item_events = frozenset({"conversation.item.added"})
    audio_in_items = False
    states_limits = False

    @property
    def lockstep(self) -> bool:  # type: ignore[override]
        """A committed clip must be in the history before the turn that follows it."""
        return self._config.history_modality == "audio"

    def _session(self, instructions: str) -> dict[str, Any]:
        pcm = {"format": {"type": "audio/pcm", "rate": RATE}}
        session = {
            "instructions": instructions,
            "turn_detection": self._detection,
            "audio": {"input": {"format": self._input_format}, "output": pcm},
            **self._tuning(),
        }
        return session | ({"voice": self._config.voice} if self._config.voice else {})

    def receive(self, message: dict[str, Any]) -> list[Event]:
        if message.get("type") == "response.done":  # the usage is beside the response
            done = message["response"]
            usage = done.get("usage") or message.get("usage")
            message = message | {"response": done | {"usage": usage}}
        return super().receive(message)


class XaiRealtime(OpenAIRealtime):
    default_base_url = "https://api.x.ai/v1"
    key_variable = "XAI_API_KEY"
    _capabilities = replace(
        REALTIME,
        session_modes=("sample",),
        reply_modalities=("audio",),
        default_history_modality="text",  # its history items can't hold audio
    )

    def wire_protocol(self, shared: bool) -> XaiProtocol:
        return XaiProtocol(self.config)


BACKEND = XaiRealtime
