"""Gemini's Live API. Its models only speak, so the reply that is scored is a transcript."""

from __future__ import annotations

from dataclasses import replace

from ihbench_async.audio.clip import AudioFormat
from ihbench_async.backends.realtime.backend import REALTIME, RealtimeBackend
from ihbench_async.backends.realtime.gemini_protocol import INPUT_RATE, GeminiProtocol
from ihbench_async.clients import gemini as gemini_format

_SERVICE = "google.ai.generativelanguage.{}.GenerativeService.BidiGenerateContent"


class GeminiLive(RealtimeBackend):
    audio_format = AudioFormat("pcm16", INPUT_RATE)
    default_base_url = gemini_format.GEMINI_URL
    key_variable = "GEMINI_API_KEY"
    audio_tokens_per_second = gemini_format.AUDIO_TOKENS_PER_SECOND
    _capabilities = replace(REALTIME, session_modes=("sample",), reply_modalities=("audio",))

    def _url(self) -> str:
        root, version = gemini_format.split_version(self.base_url)
        return f"{root}/ws/{_SERVICE.format(version)}"

    def _headers(self) -> dict[str, str]:
        return {"x-goog-api-key": self.config.key or "EMPTY"}

    def _protocol(self, shared: bool) -> GeminiProtocol:
        return GeminiProtocol(self.config)


BACKEND = GeminiLive
