"""OpenAI's audio routes. Speech is a tone, and transcription knows only our own recordings."""

import io
import time

import anyio.to_thread
import soundfile
from aiohttp import BodyPartReader, web

from .answers import Ending, Output
from .audio import speech_wav
from .call_log import Call
from .chat import Chat
from .context import Context, Turn, text_tokens
from .duplex.voice import read_clip
from .exchange import generate, respond
from .recogniser import RATE, recognise
from .refusals import Refusal, check_range, expect, fields, invalid, one_of

_FIELDS = {"model", "input", "voice", "instructions", "response_format", "speed", "stream_format"}
_LONGEST_INPUT = 4096
_FORM_FIELDS = {"file", "model", "language", "prompt", "response_format", "temperature"}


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


class Transcription(Chat):
    async def serve(self) -> web.Response:
        try:
            answer = self.provider.answer(await self._call(), Output())
        except Refusal as refusal:
            return self.refusal(self.provider.note(refusal))
        await generate(self.provider, self.request, answer)
        if answer.ending is Ending.BROKEN:
            return self.server_error()
        return respond({"text": answer.text}, headers=self.limit_headers())

    async def _call(self) -> Call:
        parts = fields(await self._read_form(), _FORM_FIELDS, "")
        self.check_key()
        if (file := parts.pop("file", None)) is None:
            raise invalid("The form has no 'file'.", "file")
        form = {name: value.decode(errors="replace") for name, value in parts.items()}
        self.provider.check_model(model := expect(form.pop("model", None), str, "model"))
        self.model = model
        one_of(form.get("response_format", "json"), ("json",), "response_format")
        turn = await anyio.to_thread.run_sync(_listen, file)
        return Call(
            protocol=self.protocol,
            model=model,
            kind="transcription",
            context=Context("", (turn,)),
            settings=form,
        )

    async def _read_form(self) -> dict[str, bytes]:
        if self.request.content_type != "multipart/form-data":
            raise invalid("A transcription request must be a multipart form.")
        parts = {}
        async for part in await self.request.multipart():
            if isinstance(part, BodyPartReader):
                parts[part.name or ""] = data = bytearray()
                while piece := await part.read_chunk(2**16):  # `read` stops at 1 MB
                    data += piece
                self.provider.call_log.counters.bytes_received += len(data)
        return {name: bytes(data) for name, data in parts.items()}


def _listen(file: bytes) -> Turn:
    try:
        audio = read_clip(io.BytesIO(file), RATE)
    except soundfile.SoundFileError as error:
        raise invalid("The audio file could not be decoded.", "file") from error
    return Turn("user", recognise(audio), audio_s=len(audio) / RATE)
