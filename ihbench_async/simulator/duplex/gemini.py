"""A duplex agent behind Gemini Live, when the model names one and activity detection is on."""

import pybase64
from aiohttp import web

from ..answers import Answer
from ..audio import OUTPUT_RATE, pcm_at
from ..context import Turn
from ..gemini.live import LiveSession, model_audio, read_audio
from ..provider import Provider
from ..refusals import Json, Refusal
from .listener import Utterance
from .session import DuplexSession


class DuplexLive(LiveSession, DuplexSession):
    output = pcm_at(OUTPUT_RATE)
    has_turns = True

    def __init__(self, provider: Provider, request: web.Request) -> None:
        super().__init__(provider, request)
        self._answer: Answer | None = None  # until its turn is complete

    @property
    def _is_duplex(self) -> bool:
        return self.names_duplex_agent and self._detects_activity

    def _set_up(self, setup: Json) -> None:
        super()._set_up(setup)
        handling = setup.get("realtimeInputConfig", {}).get("activityHandling")
        self.interruptible = handling != "NO_INTERRUPTION"

    def _take_input(self, message: Json) -> None:
        blob = message.pop("audio", None) if self._is_duplex else None
        super()._take_input(message)
        if blob is not None:
            self.running_agent().hear(*read_audio(blob))

    def _take_content(self, content: Json) -> None:
        if self.agent and self.agent.is_speaking:  # any content interrupts the model
            self.spawn(self._content(interrupted=True))
            self.agent.cancel()
        super()._take_content(content)

    def _ask(self) -> None:
        if self._is_duplex:
            self.running_agent().speak_in(0)
        else:
            super()._ask()

    async def begin_turn(self, words: str, seconds: float) -> bool:
        try:
            self._answer = self.provider.spoken_turn(self._call(), words, seconds)
        except Refusal as refusal:
            self.turn_away(refusal)
        self._turns.append(Turn("assistant", words))
        return True

    async def send_audio(self, audio: bytes, words: str) -> None:
        transcript = self._transcript(words) if words else {}
        await self._content(**model_audio(pybase64.b64encode_as_string(audio)), **transcript)

    async def turn_sent(self) -> None:
        await self._content(generationComplete=True)

    async def flush(self, utterance: Utterance) -> None:
        await self._content(interrupted=True)

    async def end_turn(self, stopped: bool) -> None:
        if self._answer:
            self._answer.call.outcome = "cancelled" if stopped else "completed"
            self._unreported, self._answer = [self._answer], None
            await self._end_turn({"turnComplete": True})

    async def caller_finished(self, utterance: Utterance) -> None:
        await super().caller_finished(utterance)
        self._turns.append(Turn("user", audio_s=utterance.end_s - utterance.start_s))
