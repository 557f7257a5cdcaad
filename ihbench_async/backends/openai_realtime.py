"""OpenAI's Realtime API, and Azure's form of it."""

from __future__ import annotations

import logging
from dataclasses import replace

from ihbench_async.audio.channel import G711
from ihbench_async.audio.clip import AudioFormat
from ihbench_async.backends.realtime.backend import REALTIME, RealtimeBackend
from ihbench_async.backends.realtime.openai_protocol import OpenAIProtocol
from ihbench_async.backends.realtime.openai_response import RATE
from ihbench_async.clients.http import OPENAI_URL, endpoint_url
from ihbench_async.config.settings import ModelConfig

log = logging.getLogger(__name__)


class OpenAIRealtime(RealtimeBackend):
    audio_format = AudioFormat("pcm16", RATE)
    default_base_url = OPENAI_URL
    key_variable = "OPENAI_API_KEY"
    _capabilities = replace(
        REALTIME, session_modes=("conversation", "sample"), reply_modalities=("text", "audio")
    )

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        if config.channel:
            self.audio_format = G711
        if config.temperature != 1 or config.top_p is not None:
            log.warning("%s: this API has no temperature or top_p; neither is sent", config.name)

    def _url(self) -> str:
        return endpoint_url(self.base_url, "realtime", model=self.config.served_model)

    def wire_protocol(self, shared: bool) -> OpenAIProtocol:
        return OpenAIProtocol(self.config, out_of_band=shared)


BACKEND = OpenAIRealtime
