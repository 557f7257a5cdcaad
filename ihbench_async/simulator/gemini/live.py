"""A Gemini Live session. Whatever it refuses, it refuses by closing the socket."""

import asyncio
from typing import NoReturn

from aiohttp import WSMsgType, web

from ..answers import PREAMBLE, Answer, Ending, Output, pieces
from ..audio import OUTPUT_RATE, AudioFormat, check_raw, speech_base64
from ..call_log import Call, Protocol
from ..context import Context, Turn
from ..faults import Fault
from ..provider import Provider, Timetable
from ..quirks import Quirk
from ..refusals import Cause, Json, Refusal, expect, fields, invalid, one_of, parse_object
from ..sockets import Hangup, Session
from ..streams import AudioBuffer
from ..tools import Tool, ToolCall
from . import functions, wire

_SETUP_FIELDS = {
    "model",
    "generationConfig",
    "systemInstruction",
    "tools",
    "realtimeInputConfig",
    "historyConfig",
    "inputAudioTranscription",
    "outputAudioTranscription",
    "sessionResumption",
    "contextWindowCompression",
    "proactivity",
}
_INPUT_FIELDS = {"activityStart", "audio", "text", "activityEnd", "audioStreamEnd"}
_THINKING_LEVELS = {
    "gemini-3.8-live": (),
    "gemini-3.8-live-extended-thinking": ("low", "medium", "high"),
}
_CLOSE_CODES = {
    Cause.UNKNOWN_MODEL: 1008,
    Cause.THROTTLED: 1011,
    Cause.DAILY_CAP: 1011,
    Cause.NO_CREDIT: 1011,
}
_TURN_COMPLETE_REASONS = {
    Ending.BLOCKED: "PROHIBITED_INPUT_CONTENT",
    Ending.FILTERED: "GENERATED_CONTENT_SAFETY",
}
_ABORTED = "The operation was aborted."


class LiveSession(Session):
    protocol = Protocol.LIVE

    def __init__(self, provider: Provider, request: web.Request) -> None:
        super().__init__(provider, request)
        self._setup: Json = {}
        self._instructions = ""
        self._tools: tuple[Tool, ...] = ()
        self._waiting: list[ToolCall] = []  # for their responses
        self._unreported: list[Answer] = []  # the rounds that the next usage covers
        self._output = Output()
        self._detects_activity = True
        self._takes_history = False
        self._reading_history = False
        self._rejects = False
        self._turns: list[Turn] = []
        self._activity: AudioBuffer | None = None
        self._activity_text = ""
        self._speaking = asyncio.Lock()

    def upgrade_error(self, refusal: Refusal) -> Json:
        return {"error": wire.error(refusal)}

    async def open(self) -> None:
        pass

    async def expire(self) -> NoReturn:
        await self._say({"goAway": {"timeLeft": "0s"}})
        raise Hangup(1008, _ABORTED)

    async def receive(self, raw: str | bytes) -> None:
        try:
            await self._handle(wire.camel_cased(parse_object(raw)))
        except Refusal as refusal:
            self.turn_away(refusal)

    def turn_away(self, refusal: Refusal) -> NoReturn:
        self.provider.note(refusal)
        if refusal.cause is Cause.UNAVAILABLE:
            raise Hangup(1008, _ABORTED) from refusal
        code = _CLOSE_CODES.get(refusal.cause, 1007)
        raise Hangup(code, wire.error(refusal)["message"]) from refusal

    async def _handle(self, message: Json) -> None:
        expected = ("clientContent", "realtimeInput", "toolResponse") if self.model else ("setup",)
        if len(message) != 1 or not message.keys() <= set(expected):
            raise invalid(f"Invalid argument: expected a message with {' or '.join(expected)}.")
        if "realtimeInput" in message:
            self._take_input(expect(message["realtimeInput"], dict, "realtimeInput"))
        elif "toolResponse" in message:
            self._take_results(
                fields(message["toolResponse"], {"functionResponses"}, "toolResponse")
            )
        elif "clientContent" in message:
            known = {"turns", "turnComplete"}
            self._take_content(fields(message["clientContent"], known, "clientContent"))
        else:
            self._set_up(fields(message["setup"], _SETUP_FIELDS, "setup"))
            await self._say({"setupComplete": {}})

    def _set_up(self, setup: Json) -> None:
        self.provider.check_key(wire.api_key(self.request))
        name = expect(setup.get("model"), str, "setup.model")
        model = name.removeprefix("models/") if name.startswith("models/") else ""
        self.provider.check_model(model)
        self.provider.check_account(model)
        config = setup.get("generationConfig", {})
        self._output = wire.read_generation(config, model, spoken=True)
        if config.get("responseModalities", ["AUDIO"]) != ["AUDIO"]:
            raise invalid("Invalid argument: this model can't serve a non-audio request.")
        if level := config.get("thinkingConfig", {}).get("thinkingLevel"):
            levels = _THINKING_LEVELS.get(model, ("minimal", "low", "medium", "high"))
            one_of(str(level).lower(), levels, "thinkingLevel")
        realtime = expect(setup.get("realtimeInputConfig", {}), dict, "realtimeInputConfig")
        detection = expect(realtime.get("automaticActivityDetection", {}), dict, "detection")
        self._detects_activity = not detection.get("disabled")
        flag = "initialHistoryInClientContent"
        history = fields(setup.get("historyConfig", {}), {flag}, "historyConfig")
        self._takes_history = self._reading_history = bool(history.get(flag))
        self._instructions = wire.read_instructions(setup.pop("systemInstruction", None))
        self._tools = functions.read_tools(setup.get("tools", []), live=True)
        self.model, self._setup = model, setup

    def _take_content(self, content: Json) -> None:
        entries = expect(content.get("turns", []), list, "clientContent.turns")
        turns = [wire.read_turn(turn, f"turns[{n}]", live=True) for n, turn in enumerate(entries)]
        if not self._takes_history and any(turn.role == "assistant" for turn in turns):
            raise invalid("Request contains an invalid argument.")
        if any(turn.role == "user" for turn in turns):
            self.note_upload()
        self._turns += map(self.provider.held, turns)
        if content.get("turnComplete"):
            if self._reading_history:
                self._reading_history = False
            else:
                self._ask()

    def _take_results(self, message: Json) -> None:
        path = "toolResponse.functionResponses"
        if not (responses := expect(message.get("functionResponses"), list, path)):
            raise invalid(f"'{path}' must not be empty.")
        for index, entry in enumerate(responses):
            name, result = wire.read_response(entry, f"{path}[{index}]")
            del self._waiting[functions.answered(name, result, self._waiting)]
            self._turns.append(result)
        if not self._waiting:
            if self.provider.has(Quirk.TOOL_CALL_ENDS_TURN):
                self.spawn(self._end_tool_turn())
            self._ask()

    def _take_input(self, message: Json) -> None:
        fields(message, _INPUT_FIELDS, "realtimeInput")
        if self._reading_history:
            raise invalid("Invalid argument: the history has not ended with turnComplete.")
        if self._detects_activity and ("activityStart" in message or "activityEnd" in message):
            raise invalid("Invalid argument: activity marks need automatic detection off.")
        if not self._detects_activity and "audioStreamEnd" in message:
            raise invalid("Invalid argument: audioStreamEnd needs automatic detection on.")
        opens = "activityStart" in message or (self._detects_activity and "audio" in message)
        if opens and self._activity is None:
            self.note_upload()
            self._activity = AudioBuffer(keep=self.provider.settings.keep_audio)
        if "audio" in message:
            self._take_audio(message["audio"])
        if "text" in message:
            self._activity_text += expect(message["text"], str, "realtimeInput.text")
            if self._activity is None:
                self._end_activity(AudioBuffer())
        if "activityEnd" in message:
            if self._activity is None:
                raise invalid("Invalid argument: activityEnd came without activityStart.")
            if not self._activity.seconds:
                raise invalid("Precondition check failed.")  # its only word on an empty activity
            self._end_activity(self._activity)

    def _take_audio(self, blob: object) -> None:
        samples, form = read_audio(blob)
        if self._activity is None:
            raise invalid("Invalid argument: audio came before activityStart.")
        self._activity.append(samples, form)
        if self._detects_activity and self._activity.speech_ended(samples, form):
            self._end_activity(self._activity)

    def _end_activity(self, buffer: AudioBuffer) -> None:
        self.provider.call_log.add_stream(buffer)
        self._turns.append(buffer.turn().with_text(self._activity_text))
        self._activity, self._activity_text = None, ""
        self._ask()

    def _call(self) -> Call:
        return Call(
            protocol=self.protocol,
            model=self.model,
            context=Context(self._instructions, tuple(self._turns), self._tools),
            settings=self._setup,
            socket=self.number,
        )

    def _ask(self) -> None:
        self.note_request()
        forced = Fault.RESPONSE_REJECTED if self._rejects else None
        answer = self.provider.answer(self._call(), self._output, forced)
        self._rejects = answer.fault is Fault.RESPONSE_REJECTED
        self._waiting = list(answer.tool_calls)
        if answer.text or answer.tool_calls:
            self._turns.append(Turn("assistant", answer.text, tool_calls=answer.tool_calls))
        self.spawn(self._reply(answer))

    async def _reply(self, answer: Answer) -> None:
        async with self._speaking:
            if answer.fault is Fault.SESSION_EXPIRED:
                await self.expire()
            if answer.fault is Fault.GO_AWAY:
                await self._say({"goAway": {"timeLeft": "50s"}})
            with self.provider.generating(answer) as timetable:
                await self._generate(answer, timetable)
            self._unreported.append(answer)
            if answer.tool_calls:  # the turn stays open for the results
                await self._late_transcript(answer)
                asked = [
                    {"id": call.id, "name": call.name, "args": call.arguments}
                    for call in answer.tool_calls
                ]
                await self._say({"toolCall": {"functionCalls": asked}})
            else:
                await self._conclude(answer)

    async def _end_tool_turn(self) -> None:
        async with self._speaking:
            await self._content(generationComplete=True)
            await self._end_turn({"turnComplete": True})

    async def _generate(self, answer: Answer, timetable: Timetable) -> None:
        await timetable.reach(0)
        if answer.text and wire.shows_thoughts(self._setup.get("generationConfig", {})):
            await self._content(modelTurn={"role": "model", "parts": [wire.THOUGHT]})
        if answer.fault is Fault.PREAMBLE:
            await self._content(**_speech(PREAMBLE), **self._transcript(PREAMBLE + " "))
            await self._content(generationComplete=True)
            await self._content(turnComplete=True, interactionStatus="IN_PROGRESS")
        deltas = pieces(answer.text)
        for index, delta in enumerate(deltas):
            await timetable.reach(index / len(deltas))
            is_late = answer.fault is Fault.LATE_TRANSCRIPT and index == len(deltas) - 1
            await self._content(**_speech(delta), **({} if is_late else self._transcript(delta)))
        if answer.fault in (Fault.DROP_REPLY, Fault.SERVER_ERROR):
            dropped = answer.fault is Fault.DROP_REPLY
            raise Hangup(None if dropped else 1011, "Internal error encountered.")
        await timetable.reach(1)

    async def _conclude(self, answer: Answer) -> None:
        if answer.fault is Fault.INTERRUPTED:
            await self._content(interrupted=True)
        elif answer.text:
            await self._content(generationComplete=True)
            await asyncio.sleep(self.provider.settings.turn_complete_s)
        await self._late_transcript(answer)
        end: Json = {"turnComplete": True}
        if answer.fault is Fault.PREAMBLE:
            end["interactionStatus"] = "IDLE"
        if answer.fault is Fault.RESPONSE_REJECTED:
            end["turnCompleteReason"] = "RESPONSE_REJECTED"
        elif answer.ending in _TURN_COMPLETE_REASONS:
            end["turnCompleteReason"] = _TURN_COMPLETE_REASONS[answer.ending]
        await self._end_turn(end)

    async def _end_turn(self, end: Json) -> None:
        answers, self._unreported = self._unreported, []
        await self._say({"serverContent": end, "usageMetadata": wire.usage(answers, "response")})

    async def _late_transcript(self, answer: Answer) -> None:
        if answer.fault is Fault.LATE_TRANSCRIPT and answer.text:
            await self._content(**self._transcript(pieces(answer.text)[-1]))

    def _transcript(self, text: str) -> Json:
        wanted = "outputAudioTranscription" in self._setup
        return {"outputTranscription": {"text": text}} if wanted else {}

    async def _content(self, **content: object) -> None:
        await self._say({"serverContent": content})

    async def _say(self, message: Json) -> None:
        await self.send(message, WSMsgType.BINARY)


def read_audio(blob: object) -> tuple[bytes, AudioFormat]:
    mime_type, samples = wire.read_blob(blob, "realtimeInput.audio")
    if (form := wire.pcm_format(mime_type)) is None:
        raise invalid(f"Invalid argument: realtime audio must be audio/pcm, not {mime_type}.")
    return check_raw(samples, form, "realtimeInput.audio"), form


def _speech(text: str) -> Json:
    return model_audio(speech_base64(text))


def model_audio(encoded: str) -> Json:
    blob = {"mimeType": f"audio/pcm;rate={OUTPUT_RATE}", "data": encoded}
    return {"modelTurn": {"role": "model", "parts": [{"inlineData": blob}]}}
