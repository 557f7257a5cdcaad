"""The Gemini Live protocol, without I/O. A session gives one reply."""

from __future__ import annotations

import base64
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import orjson
import pybase64

from ihbench_async.audio.clip import BYTES_PER_SAMPLE, pcm_audio
from ihbench_async.backends.realtime.protocol import (
    Ended,
    Event,
    Frames,
    Generated,
    Output,
    ToolsAnswered,
    WireProtocol,
)
from ihbench_async.clients import gemini as gemini_format
from ihbench_async.clients.failures import failure
from ihbench_async.clients.http import with_extra_body
from ihbench_async.clients.replies import Answer, Reply, ReplyMessage, Turn, own_reply
from ihbench_async.clients.tools import MOST_TOOL_ROUNDS, too_many_rounds, tool_call
from ihbench_async.config.settings import ModelConfig
from ihbench_async.dataset.model import ToolCall
from ihbench_async.errors import (
    Fatal,
    KeyRefused,
    ModelRefused,
    ProviderError,
    Rejected,
    Unusable,
)
from ihbench_async.usage import Usage

INPUT_RATE = 16_000
_OUTPUT_RATE = 24_000
_MIME_TYPE = f"audio/pcm;rate={INPUT_RATE}"  # audio/wav in the history is dropped silently
_UNPACED_CHUNK = INPUT_RATE * BYTES_PER_SAMPLE
_LINGER_MARGIN_S = 5
_ANSWER_AFTER_TOOL_S = 20

_ACTIVITY_START = b'{"realtimeInput":{"activityStart":{}}}'
_ACTIVITY_END = b'{"realtimeInput":{"activityEnd":{}}}'
_SPEECH = b'{"realtimeInput":{"audio":{"mimeType":"%b","data":"%%b"}}}' % _MIME_TYPE.encode()


class GeminiProtocol(WireProtocol):
    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        self._awaiting_setup = False
        self._set_up = False
        self._history: list[dict[str, Any]] = []
        self._tag: int | None = None
        self._asks_for_reply = _ACTIVITY_END
        self._messages: list[list[str]] = [[]]
        self._audio = bytearray()
        self._audio_bytes = 0
        self._spoken: set[int] = set()  # the messages that need a transcript
        self._tool_rounds: list[Sequence[ToolCall]] = []
        self._awaits_answer = False  # a tool's result has gone out, and no sound has come since
        self._earlier_usage: Usage | None = None  # of turns that only called a tool
        self._usage: Usage | None = None
        self._generated = False

    @property
    def settled(self) -> bool:
        return not self._awaiting_setup

    def configure(self, instructions: str) -> Frames:
        self._awaiting_setup = True
        config = self._config
        generation = gemini_format.generation_config(config) | {"responseModalities": ["AUDIO"]}
        if config.voice:
            voice = {"prebuiltVoiceConfig": {"voiceName": config.voice}}
            generation["speechConfig"] = {"voiceConfig": voice}
        # Left on in a replay, it takes forceful speech for a barge-in, and the model says nothing.
        detection = {"disabled": True} if self.turn_detection is None else self.turn_detection
        setup = {
            "model": f"models/{config.served_model.removeprefix('models/')}",
            "generationConfig": generation,
            "systemInstruction": {"parts": [{"text": instructions}]},
            "outputAudioTranscription": {},
            "realtimeInputConfig": {"automaticActivityDetection": detection},
            "historyConfig": {"initialHistoryInClientContent": True},
            **gemini_format.tools_of(config, live=True),
        }
        return [orjson.dumps({"setup": with_extra_body(setup, config.extra_body)})]

    def add(self, turn: Turn) -> Frames:
        part: dict[str, Any] = {"text": gemini_format.tool_turn_as_text(turn)}
        if turn.audio:
            data = orjson.Fragment(b'"%b"' % turn.audio.base64)
            part = {"inlineData": {"mimeType": _MIME_TYPE, "data": data}}
        self._history.append({"role": gemini_format.ROLES[turn.role], "parts": [part]})
        return []

    def begin_speech(self) -> Frames:
        return [self.take_turns(), _ACTIVITY_START]

    def take_turns(self) -> bytes:
        """The first such message is the history, and starts no reply. A second one does."""
        turns, self._history = self._history, []
        return orjson.dumps({"clientContent": {"turns": turns, "turnComplete": True}})

    def say(self, turn: Turn) -> Frames:
        if turn.audio is None:  # the server hangs up on activity marks with no audio between them
            history = self.take_turns()
            self.add(turn)
            self._asks_for_reply = self.take_turns()
            return [history]
        pcm = turn.audio.data
        chunks = (pcm[at : at + _UNPACED_CHUNK] for at in range(0, len(pcm), _UNPACED_CHUNK))
        return [*self.begin_speech(), *map(self.speech, chunks)]

    def speech(self, pcm: bytes) -> bytes:
        return _SPEECH % pybase64.b64encode(pcm)

    def end_speech(self) -> Frames:
        return []  # ending the activity is what asks for the reply, so it waits for the quota

    def request(self, tag: int) -> Frames:
        self._tag = tag
        return [self._asks_for_reply]

    def receive(self, message: dict[str, Any]) -> list[Event]:
        if "setupComplete" in message:
            self._awaiting_setup, self._set_up = False, True
        if "error" in message:
            raise failure(message)
        if usage := message.get("usageMetadata"):
            counted, earlier = gemini_format.gemini_usage(usage), self._earlier_usage
            self._usage = counted + earlier if counted and earlier else counted
        if calls := (message.get("toolCall") or {}).get("functionCalls"):
            return self._answer_tools(calls)
        content = message.get("serverContent")
        if not content:
            return []
        if self._tag is None:
            if content.get("modelTurn"):
                raise Unusable("the model began to reply before the caller had finished")
            return []
        return [*self._collect(content, self._tag), *self._follow(content, self._tag)]

    def _answer_tools(self, calls: list[dict[str, Any]]) -> list[Event]:
        if self._tag is None:
            raise Unusable("the model called a tool before the caller had finished")
        made = [tool_call(each.get("name"), each.get("args"), each.get("id")) for each in calls]
        answer = Answer(messages=[], finish_reason="stop", usage=self._usage, tool_calls=made)
        try:
            self._tool_rounds.append(answered := own_reply(answer, self._config).tool_calls)
            if len(self._tool_rounds) > MOST_TOOL_ROUNDS:
                raise Rejected(too_many_rounds(made[0]))
        except ProviderError as fault:
            tag, self._tag = self._tag, None
            return [Ended(tag, fault)]
        self._awaits_answer, self._generated = True, False
        results = [gemini_format.function_response(each, with_id=True) for each in answered]
        frame = orjson.dumps({"toolResponse": {"functionResponses": results}})
        return [ToolsAnswered(self._tag, [frame])]

    def _collect(self, content: dict[str, Any], tag: int) -> list[Event]:
        parts = (content.get("modelTurn") or {}).get("parts") or []
        sounds = [part["inlineData"]["data"] for part in parts if "inlineData" in part]
        if any(sounds) and self._awaits_answer:
            self._awaits_answer = self._generated = False
            self._messages.append([])
        if any(sounds) or any(part.get("text") and not part.get("thought") for part in parts):
            self._spoken.add(len(self._messages))
        for sound in sounds:
            self._audio_bytes += len(sound) * 3 // 4
            if self._config.save_audio:
                self._audio += base64.urlsafe_b64decode(sound)
        if words := (content.get("outputTranscription") or {}).get("text"):
            self._messages[-1].append(words)
        if not (sounds or words):
            return []
        return [Output(tag)]

    def _follow(self, content: dict[str, Any], tag: int) -> list[Event]:
        if content.get("interrupted"):
            raise Unusable("the server cut the reply short", usage=self._usage)
        if content.get("turnComplete"):
            if self._awaits_answer and not content.get("turnCompleteReason"):
                # Some models end a turn at the call, and answer in the next.
                self._earlier_usage, self._generated = self._usage, True
                return [Generated(tag, _ANSWER_AFTER_TOOL_S)]
            if content.get("interactionStatus") != "IN_PROGRESS":
                return self._end(content.get("turnCompleteReason"))
            self._generated = False  # that was a filler, and the answer is still to come
            self._messages.append([])
        elif content.get("generationComplete") and not self._awaits_answer:
            # The rest of the transcript, and the usage, can take as long as the playback would.
            self._generated = True
            playback_s = self._audio_bytes / BYTES_PER_SAMPLE / _OUTPUT_RATE
            return [Generated(tag, playback_s + _LINGER_MARGIN_S)]
        return []

    def stop_lingering(self) -> list[Event]:
        return self._end(None) if self._generated else []

    def _end(self, reason: str | None) -> list[Event]:
        tag, self._tag = self._tag, None
        return [] if tag is None else [Ended(tag, self._outcome(reason))]

    def _outcome(self, reason: str | None) -> Reply | ProviderError:
        texts = ("".join(pieces).strip() for pieces in self._messages)
        answer = Answer(
            messages=[ReplyMessage(text, "audio") for text in texts if text],
            finish_reason=reason or "stop",  # the end of the turn is itself the statement
            usage=self._usage,
            spoken_messages=len(self._spoken),
        )
        try:
            reply = own_reply(answer, self._config)
        except ProviderError as fault:
            return fault
        return replace(
            reply,
            ending="truncated"
            if reply.ending == "completed" and self._hit_the_cap()
            else reply.ending,
            tool_calls=tuple(call for calls in self._tool_rounds for call in calls),
            audio=pcm_audio(bytes(self._audio), _OUTPUT_RATE) if self._audio else None,
        )

    def _hit_the_cap(self) -> bool:
        """This API gives no reason for it, so only the count shows it."""
        cap = gemini_format.generation_config(self._config).get("maxOutputTokens")
        return bool(cap and self._usage and self._usage.output_tokens >= cap)

    def closed(self, code: int, reason: str) -> ProviderError:
        said = f"the server closed the socket with code {code}: {reason}"
        if re.search("api.key", reason, re.IGNORECASE):
            return KeyRefused(f"the API key was refused ({said})")
        if re.search("quota|resource.*exhausted|credits", reason, re.IGNORECASE):
            return failure({"message": said, "status": "RESOURCE_EXHAUSTED"})
        if code == 1008 and re.search("not found|not supported", reason):
            return ModelRefused(f"unknown model; check `model` ({said})")
        if code == 1007 and not self._set_up:
            return gemini_format.thinking_refused(said) or Fatal(
                f"the server refused the session's settings ({said})"
            )
        return Rejected(said) if code == 1007 else super().closed(code, reason)
