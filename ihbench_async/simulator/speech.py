"""OpenAI's speech route. It answers with a tone, as long as the text."""

import time

from aiohttp import web

from .audio import speech_wav
from .chat import Chat
from .context import text_tokens
from .refusals import Refusal, check_range, expect, fields, invalid, one_of

_FIELDS = {"model", "input", "voice", "instructions", "response_format", "speed", "stream_format"}
_LONGEST_INPUT = 4096


class Speech(Chat):
    async def serve(self) -> web.Response:
        try:
            text = await self._text()
        except Refusal as refusal:
            return self.refusal(self.provider.note(refusal))
        return web.Response(body=speech_wav(text), content_type="audio/wav")

    async def _text(self) -> str:
        body = fields(await self.read_body(), _FIELDS, "")
        self.check_key()
        self.provider.check_model(model := expect(body.get("model"), str, "model"))
        self.model = model
        expect(body.get("voice"), str, "voice")
        one_of(body.get("response_format"), ("wav",), "response_format")
        check_range(body.get("speed"), 0.25, 4, "speed")
        if not 0 < len(text := expect(body.get("input"), str, "input")) <= _LONGEST_INPUT:
            raise invalid(f"'input' must have 1 to {_LONGEST_INPUT} characters.", "input")
        self.provider.quota(model).charge(text_tokens(text), time.monotonic())
        return text
