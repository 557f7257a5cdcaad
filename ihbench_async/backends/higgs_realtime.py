"""Boson's Higgs Realtime API, a dialect of OpenAI's."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ihbench_async.audio.channel import G711
from ihbench_async.audio.clip import AudioFormat
from ihbench_async.backends.realtime.backend import REALTIME, RealtimeBackend
from ihbench_async.backends.realtime.openai_protocol import OpenAIProtocol
from ihbench_async.backends.realtime.openai_response import RATE
from ihbench_async.backends.realtime.protocol import Event
from ihbench_async.clients.http import endpoint_url
from ihbench_async.config.settings import ModelConfig
from ihbench_async.errors import KeyRefused, ProviderError, Transient

_NO_CREDIT = 4429
_SESSION_ENDS = ("session.idle_timeout", "session.max_duration_reached")


class HiggsProtocol(OpenAIProtocol):
    greets = False
    configured_event = "session.created"
    item_events = frozenset({"conversation.item.added"})
    assistant_part = "text"
    audio_in_items = False
    largest_append = 2**20
    lockstep = True
    states_limits = False

    def _session(self, instructions: str) -> dict[str, Any]:
        stated = {"format": self._input_format} if self._config.channel else {}
        return {
            "model": self._config.served_model,
            "instructions": instructions,
            "output_modalities": ["text"],
            "max_output_tokens": self._config.max_new_tokens,
            "audio": {"input": {"turn_detection": None, **stated}},
            **self._tools(),
        }

    def receive(self, message: dict[str, Any]) -> list[Event]:
        if message.get("type") in _SESSION_ENDS:
            raise Transient(f"the server ended the session ({message['type']})")
        return super().receive(message)

    def closed(self, code: int, reason: str) -> ProviderError:
        if code == _NO_CREDIT:
            return KeyRefused(
                f"the account has no credit left; check its billing (close code {code} {reason})"
            )
        return super().closed(code, reason)


class HiggsRealtime(RealtimeBackend):
    audio_format = AudioFormat("pcm16", RATE)
    default_base_url = "https://api.boson.ai/v1"
    key_variable = "BOSON_API_KEY"
    _capabilities = replace(REALTIME, session_modes=("sample",))

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        if config.channel:
            self.audio_format = G711

    def _url(self) -> str:
        return endpoint_url(self.base_url, "realtime")

    def wire_protocol(self, shared: bool) -> HiggsProtocol:
        return HiggsProtocol(self.config)


BACKEND = HiggsRealtime
