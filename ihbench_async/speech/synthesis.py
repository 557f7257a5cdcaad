"""Speech synthesis: an OpenAI-compatible endpoint, or espeak-ng or piper as outside programs."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import anyio
import httpx2

from ihbench_async.audio.clip import as_wav
from ihbench_async.clients.chat import chat_reply
from ihbench_async.clients.failures import http_failure
from ihbench_async.clients.http import (
    OPENAI_URL,
    check_network_settings,
    endpoint_url,
    open_http,
    post,
    request_headers,
    with_extra_body,
)
from ihbench_async.clients.replies import SIMULATOR_HEADER
from ihbench_async.config.loading import load_config, with_key
from ihbench_async.config.settings import SpeechConfig
from ihbench_async.errors import Fatal, Unusable, UsageError

_READER = "gpt-audio-1.5"
_SPEAKS_IN_CHAT = re.compile(r"gpt-audio")
_READ_ALOUD = (
    "You are a voice actor who plays a caller on the telephone. The user's message is your line. "
    "Say it {manner}, word for word. Never answer it, and add nothing."
)
_LEAST_LIKENESS = 0.9
_ESPEAK_VOICES = ("en-us", "en-us+f3", "en-gb", "en-gb+f4", "en-us+m3", "en-gb-scotland+f2")
_ESPEAK_WORDS_PER_MINUTE = 165
_HUM = re.compile(r"\b(m+[- ]?h+m+|mm+|hm+)\b", re.IGNORECASE)  # the programs would spell it out


class Synthesiser:
    url = "local://speech"

    def __init__(self, config: SpeechConfig) -> None:
        self.config = config
        self.simulated = False

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        yield

    async def speak(self, text: str, voice: str, speed: float) -> bytes:
        """An audio file's content."""
        raise NotImplementedError


def synthesiser_for(
    name: str, voices: Sequence[str], *, needs_key: bool = True
) -> Synthesiser | None:
    """Raises `UsageError` for whatever would keep it from starting."""
    if name == "none":
        return None
    if name == "espeak-ng":
        return _Espeak(name, voices or _ESPEAK_VOICES)
    if name == "piper":
        if absent := [voice for voice in voices or ["--voice"] if not Path(voice).is_file()]:
            raise UsageError(f"{absent[0]}: piper needs the path of a voice's .onnx file")
        return _Piper(name, voices)
    source: str | dict[str, str] = name
    if name == "openai" or "://" in name:
        source = {"name": "speech"} | ({"base_url": name} if "://" in name else {"model": _READER})
    elif not Path(name).is_file():
        raise UsageError(
            f"--tts {name}: expected espeak-ng, piper, none, openai, a URL or a config file"
        )
    config = load_config(SpeechConfig, source, {"voices": voices or None})
    if config.prices or len(config.base_url) > 1:
        raise UsageError(f"{config.name}: a speech endpoint takes one base_url, and no prices")
    check_network_settings(*config.base_url or [OPENAI_URL])
    kind = _Reader if _SPEAKS_IN_CHAT.search(config.model) else _Endpoint
    return kind(with_key(config, "OPENAI_API_KEY") if needs_key else config)


class _Endpoint(Synthesiser):
    def __init__(self, config: SpeechConfig) -> None:
        super().__init__(config)
        self.url = config.base_url[0] if config.base_url else OPENAI_URL

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        async with open_http(self.url) as self._http:
            yield

    async def speak(self, text: str, voice: str, speed: float) -> bytes:
        body = {"input": text, "voice": voice, "speed": speed, "response_format": "wav"}
        response = await self._post("audio/speech", body)
        if response.status_code != 200:
            raise http_failure(response.status_code, response.content, response.headers)
        return response.content

    async def _post(self, route: str, body: dict[str, Any]) -> httpx2.Response:
        response = await post(
            self._http,
            endpoint_url(self.url, route),
            json=with_extra_body({"model": self.config.model, **body}, self.config.extra_body),
            headers=request_headers(self.config, self.url),
        )
        self.simulated |= SIMULATOR_HEADER in response.headers
        return response


class _Reader(_Endpoint):
    """A chat model that speaks. It may answer its line instead, so its transcript is checked."""

    async def speak(self, text: str, voice: str, speed: float) -> bytes:
        manner = "briskly" if speed > 1.05 else "slowly" if speed < 0.95 else "naturally"
        body = {
            "modalities": ["text", "audio"],
            "audio": {"voice": voice, "format": "pcm16"},
            "messages": [
                {"role": "system", "content": _READ_ALOUD.format(manner=manner)},
                {"role": "user", "content": text},
            ],
        }
        reply = chat_reply(await self._post("chat/completions", body), self.config)
        if reply.audio is None or reply.ending != "completed":
            raise Unusable(f"no whole clip came back ({reply.ending})")
        given, said = (re.sub(r"[\W_]", "", each.casefold()) for each in (text, reply.text))
        if SequenceMatcher(None, given, said, autojunk=False).ratio() < _LEAST_LIKENESS:
            raise Unusable(f"given the line {text!r}, the model said {reply.text!r}")
        return as_wav(reply.audio).data


class _Program(Synthesiser):
    """Both are under the GPL, so they are run and never imported."""

    def __init__(self, name: str, voices: Sequence[str]) -> None:
        if shutil.which(name) is None:
            raise UsageError(f"--tts {name}: no such program on the PATH; {self.how_to_install}")
        slots = os.cpu_count() or 1
        super().__init__(
            SpeechConfig(name=name, model=name, voices=tuple(voices), max_concurrent=slots)
        )

    how_to_install: str

    def _arguments(self, voice: str, speed: float, output: Path) -> list[str]:
        raise NotImplementedError

    async def speak(self, text: str, voice: str, speed: float) -> bytes:
        # The text isn't piped: a program that exits at once would break the pipe, and hide why.
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as line:
            line.write(_HUM.sub("uh-huh", text).encode())
            line.seek(0)
            output = Path(folder, "clip.wav")
            done = await anyio.run_process(
                [self.config.name, *self._arguments(voice, speed, output)],
                stdin=line,
                check=False,
                start_new_session=True,  # a Ctrl-C must not look like its failure
            )
            if done.returncode or not output.exists():
                said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                raise Fatal(f"it failed with the voice {voice!r}: {said}")
            return output.read_bytes()


class _Espeak(_Program):
    how_to_install = "install it with `apt install espeak-ng` or `brew install espeak-ng`"

    def _arguments(self, voice: str, speed: float, output: Path) -> list[str]:
        rate = round(_ESPEAK_WORDS_PER_MINUTE * speed)
        return ["--stdin", "-b", "1", "-v", voice, "-s", str(rate), "-w", str(output)]


class _Piper(_Program):
    how_to_install = "install it with `pipx install piper-tts`"

    def _arguments(self, voice: str, speed: float, output: Path) -> list[str]:
        return [
            "--model",
            voice,
            "--length_scale",
            f"{1 / speed:.2f}",
            "--output_file",
            str(output),
        ]
