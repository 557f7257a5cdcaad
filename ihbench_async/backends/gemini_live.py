"""Gemini's Live API. Its models only speak, so the reply that is scored is a transcript."""

from __future__ import annotations

from dataclasses import replace

from ihbench_async.audio.clip import AudioFormat
from ihbench_async.backends.realtime.backend import REALTIME, RealtimeBackend
from ihbench_async.backends.realtime.gemini_protocol import INPUT_RATE, GeminiProtocol
from ihbench_async.clients import gemini as gemini_format
from ihbench_async.clients.http import request_headers
from ihbench_async.config.settings import ModelConfig

_SERVICE = "google.ai.generativelanguage.{}.GenerativeService.BidiGenerateContent"


class GeminiLive(RealtimeBackend):
    audio_format = AudioFormat("pcm16", INPUT_RATE)
    default_base_url = gemini_format.GEMINI_URL
    key_variable = "GEMINI_API_KEY"
    audio_tokens_per_second = gemini_format.AUDIO_TOKENS_PER_SECOND
    _capabilities = replace(REALTIME, session_modes=("sample",), reply_modalities=("audio",))

    def __init__(self, config: ModelConfig) -> None:
        gemini_format.check_settings(config)
        gemini_format.tools_of(config, live=True)  # refuses now what can't be sent
        super().__init__(config)

    def _url(self) -> str:
        root, version = gemini_format.split_version(self.base_url)
        return f"{root}/ws/{_SERVICE.format(version)}"

    def _headers(self) -> dict[str, str]:
        return request_headers(self.config, self.base_url, key_header="x-goog-api-key")

    def wire_protocol(self, shared: bool) -> GeminiProtocol:
        return GeminiProtocol(self.config)


BACKEND = GeminiLive
