"""Voices the caller: spoken form, synthesis, and the check by speech recognition."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import anyio.to_thread
import soundfile

from ihbench_async.audio.clip import AudioFormat, convert, decode
from ihbench_async.authoring.answers import SpokenForm
from ihbench_async.authoring.journal import Draft
from ihbench_async.authoring.normalising import number_groups, numbers_of, words_of
from ihbench_async.authoring.story import Round, up_to_last_sample
from ihbench_async.authoring.writer import Unmendable, Writer
from ihbench_async.clients.replies import Reply
from ihbench_async.concurrency import deadline
from ihbench_async.errors import StorageError, Unusable
from ihbench_async.files.digest import json_digest
from ihbench_async.files.writing import write_atomically
from ihbench_async.limits.limiter import Limiter
from ihbench_async.speech.recognition import Transcribe
from ihbench_async.speech.synthesis import Synthesiser

CLIP_FORMAT = AudioFormat("wav", 16_000)

# The programs say a text the same way every time, so each new take is a little slower.
_SPEEDS = (1.0, 0.9, 0.8)
_LEAST_LIKENESS = 0.8
_LONGEST_HEARD_FILLER_WORDS = 6
_FEWEST_CODE_DIGITS = 3  # shorter ones may be said another way, as with 14:10 or 03/04
_NOT_SAYABLE = re.compile(r"[\d$€£¥%&@#/+=_°]")
_ABBREVIATION = re.compile(r"\b[A-Z]{2,}\b|\b(Dr|St|Ave|Apt|etc)\.")


@dataclass(frozen=True)
class Listener:
    transcribe: Transcribe
    audio_format: AudioFormat
    limiter: Limiter
    model: str


@dataclass(frozen=True)
class Recorder:
    synthesiser: Synthesiser
    limiter: Limiter
    listener: Listener | None
    takes: Path  # a folder for clips that are not yet part of the dataset

    def voice_of(self, number: int) -> str:
        voices = self.synthesiser.config.voices
        return voices[number % len(voices)]

    async def record(
        self, writer: Writer, rounds: Sequence[Round], voice: str
    ) -> list[tuple[Round, Path]]:
        """The conversation ends before the first turn that can't be voiced."""
        voiced, clips = [], []
        for turn, round in enumerate(rounds, 1):
            try:
                round = replace(round, spoken=await _spoken_form(writer, round.caller))
                clips.append(await self._good_take(writer.draft, round, voice))
            except Unmendable as fault:
                writer.draft.losses.append(f"from turn {turn} on: {fault}")
                break
            voiced.append(round)
        return list(zip(up_to_last_sample(voiced), clips, strict=False))

    async def _good_take(self, draft: Draft, round: Round, voice: str) -> Path:
        faults: list[str] = []
        for speed in _SPEEDS:
            clip = await self._take(draft, round.spoken or "", voice, speed)
            heard = await _transcript(self.listener, draft, clip) if self.listener else None
            if heard is None or sounds_like(heard, round):
                draft.repairs += faults
                return clip
            faults.append(f"speech: {round.caller!r} was heard as {heard!r}")
        raise Unmendable(faults[-1])

    async def _take(self, draft: Draft, text: str, voice: str, speed: float) -> Path:
        name = json_digest([draft.number, self.synthesiser.config.model, text, voice, speed])
        path = self.takes / draft.id / f"{name}.wav"

        async def speak() -> Reply:
            with deadline(self.synthesiser.config.timeout_s, "waiting for the speech"):
                content = await self.synthesiser.speak(text, voice, speed)
            try:
                await anyio.to_thread.run_sync(_store, content, path)
            except StorageError as error:
                draft.journal.calls.file.on_trouble(str(error))
                raise
            return Reply(name, simulated=self.synthesiser.simulated)

        await draft.answer("speech", name, self.limiter, speak, still_holds=lambda _: path.exists())
        return path


def _store(content: bytes, path: Path) -> None:
    try:
        write_atomically(path, convert(content, CLIP_FORMAT).data)
    except soundfile.LibsndfileError as error:
        raise Unusable(f"the speech is not readable as audio: {error.error_string}") from None


async def _spoken_form(writer: Writer, text: str) -> str:
    if not (_NOT_SAYABLE.search(text) or _ABBREVIATION.search(text)):
        return text

    def check(form: SpokenForm) -> None:
        if _NOT_SAYABLE.search(form.spoken):
            raise ValueError("it still has digits or symbols")
        plain = [word for word in text.split() if word.islower() and word.isalpha()]
        kept = sum(word in form.spoken.casefold() for word in plain)
        if kept < _LEAST_LIKENESS * len(plain):
            raise ValueError("the other words must stay as they are")
        said = "".join(numbers_of(form.spoken))
        for code in (group for groups in number_groups(text) for group in groups):
            if len(code) >= _FEWEST_CODE_DIGITS and code not in said:
                raise ValueError(f"{code} must be said with the same digits")

    return (await writer.ask("spoken_form", SpokenForm, check=check, text=text)).spoken


async def _transcript(listener: Listener, draft: Draft, clip: Path) -> str:
    async def hear() -> Reply:
        audio = await anyio.to_thread.run_sync(decode, clip, listener.audio_format)
        return Reply(await listener.transcribe(audio))

    heard = await draft.answer("transcript", [listener.model, clip.stem], listener.limiter, hear)
    return str(heard["answer"])


def sounds_like(heard: str, round: Round) -> bool:
    """Against both forms, as a recogniser may write a date or an abbreviation either way."""
    if round.interruption == "filler":  # no two recognisers spell "mm-hm" alike
        return 0 < len(heard.split()) <= _LONGEST_HEARD_FILLER_WORDS
    forms = [form for form in (round.caller, round.spoken) if form]
    return any(_same_numbers(heard, form) for form in forms) and any(
        _likeness(heard, form) >= _LEAST_LIKENESS for form in forms
    )


def _likeness(*texts: str) -> float:
    one, other = ("".join(words_of(text)) for text in texts)
    return difflib.SequenceMatcher(None, one, other, autojunk=False).ratio()


def _same_numbers(*texts: str) -> bool:
    """Every digit counts, but a lone one may come or go: "two" and "four" sound like words."""
    ours, theirs = map(numbers_of, texts)
    if len("".join(ours)) != len("".join(theirs)):
        ours, theirs = ([each for each in side if len(each) > 1] for side in (ours, theirs))
    return "".join(ours) == "".join(theirs)
