"""Voices the caller's lines: a paid, retried call for each, which ends with a line ready to say."""

from __future__ import annotations

from dataclasses import dataclass

import anyio.to_thread
import soundfile

from ihbench_async.audio.clip import AudioFormat, convert
from ihbench_async.clients.replies import Reply
from ihbench_async.concurrency import deadline
from ihbench_async.engine.calls import CallSpec, PaidCalls
from ihbench_async.engine.live.lines import Line, LineMaker
from ihbench_async.errors import ProviderError, Unusable
from ihbench_async.files.digest import json_digest
from ihbench_async.limits.ledger import billed_usage
from ihbench_async.planning.context import speaking_time
from ihbench_async.planning.plan import Task
from ihbench_async.speech.synthesis import Synthesiser
from ihbench_async.usage import Usage


@dataclass(frozen=True)
class Voice:
    synthesiser: Synthesiser
    calls: PaidCalls
    make_line: LineMaker

    async def line(self, text: str, task: Task) -> Line:
        config, id = self.synthesiser.config, task.sample.conversation_id
        voice = config.voices[int(json_digest(id), 16) % len(config.voices)]
        lines: list[Line] = []

        def pay(seconds: float) -> None:
            if dollars := (config.price_per_minute or 0) * seconds / 60:
                self.calls.pay("speech", dollars, task.key)

        async def speak() -> Reply:
            pay(guess_s := speaking_time(text))  # first, so that a kill leaves nothing unpaid
            try:
                with deadline(config.timeout_s, "waiting for the speech"):
                    content = await self.synthesiser.speak(text, voice, 1.0)
            except ProviderError as error:
                pay(-guess_s if billed_usage(error) == Usage() else 0)
                raise
            pay(await anyio.to_thread.run_sync(self._seconds, content) - guess_s)
            lines.append(await anyio.to_thread.run_sync(self.make_line, content))
            self.calls.progress.simulated |= self.synthesiser.simulated
            return Reply("")

        await self.calls.make(CallSpec(task.key, "speech", None, speak, lambda call: None), id)
        return lines[-1]

    def _seconds(self, content: bytes) -> float:
        try:
            return convert(content, AudioFormat("pcm16", self.make_line.caller_rate)).seconds
        except soundfile.LibsndfileError as error:
            raise Unusable(f"the speech is not readable as audio: {error.error_string}") from None
