"""A bot on a plain socket: 16-bit PCM in binary messages, both ways."""

from aiohttp import WSMsgType

from ..audio import check_raw, pcm_at
from ..call_log import Protocol
from ..refusals import Refusal, integer, invalid
from .listener import Utterance
from .session import BotSession


class PcmSession(BotSession):
    protocol = Protocol.PCM

    def check_upgrade(self) -> None:
        super().check_upgrade()
        rate = self.request.query.get("sample_rate", "16000")
        self.output = pcm_at(
            integer(int(rate[:9]) if rate.isdecimal() else None, 8000, 48_000, "sample_rate")
        )

    async def open(self) -> None:
        self.running_agent()

    async def receive(self, raw: str | bytes) -> None:
        try:
            if isinstance(raw, str):
                raise invalid("Audio must be sent in binary messages, and nothing else is read.")
            self.running_agent().hear(check_raw(raw, self.output, "message"), self.output)
        except Refusal as refusal:
            self.turn_away(refusal)

    async def send_audio(self, audio: bytes, words: str) -> None:
        await self.send_raw(audio, WSMsgType.BINARY)

    async def flush(self, utterance: Utterance) -> None:
        await self.send({"type": "clear"})
