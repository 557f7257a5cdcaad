"""A phone bot's side of Twilio Media Streams. The client plays Twilio, and is held to its docs."""

import asyncio
import re
from xml.etree.ElementTree import Element, SubElement, tostring

import pybase64
from aiohttp import web

from .. import openai_errors
from ..audio import PCMU, check_raw, decode_base64
from ..call_log import Protocol
from ..exchange import new_id, respond
from ..live_calls import Mark
from ..provider import Provider
from ..refusals import Json, Refusal, expect, fields, invalid, one_of, parse_object
from ..sockets import Hangup
from .listener import Utterance
from .session import BotSession, check_agent, overridden

_TICKET = "ticket"  # the custom parameter that ties a stream to its webhook request
_MOST_TICKETS = 10_000
_MEDIA_FORMAT = {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1}
_BODY_FIELDS = {
    "start": {"streamSid", "accountSid", "callSid", "tracks", "customParameters", "mediaFormat"},
    "media": {"track", "chunk", "timestamp", "payload"},
    "mark": {"name"},
    "dtmf": {"track", "digit"},
    "stop": {"accountSid", "callSid"},
}


class VoiceWebhook:
    """Answers an incoming call with TwiML that connects it to the agent's socket."""

    def __init__(self, provider: Provider, request: web.Request) -> None:
        self._provider = provider
        self._request = request

    async def serve(self) -> web.Response:
        request, forms = self._request, self._provider.webhook_forms
        try:
            form = await self._read_form()
        except Refusal as refusal:
            error = openai_errors.error(self._provider.note(refusal))
            return respond({"error": error}, openai_errors.status(refusal))
        ticket = new_id("call")
        forms[ticket] = form
        if len(forms) > _MOST_TICKETS:
            del forms[next(iter(forms))]
        scheme = "wss" if request.secure else "ws"
        url = f"{scheme}://{request.host}/twilio/{request.match_info['agent']}"
        twiml = Element("Response")
        stream = SubElement(SubElement(twiml, "Connect"), "Stream", url=url)
        # Twilio allows no query in a stream's URL, so the webhook's own goes on as parameters.
        for name, value in {**request.query, _TICKET: ticket}.items():
            SubElement(stream, "Parameter", name=name, value=value)
        body = tostring(twiml, encoding="utf-8", xml_declaration=True)
        return web.Response(body=body, content_type="text/xml")

    async def _read_form(self) -> dict[str, str]:
        check_agent(self._request.match_info["agent"])
        overridden(self._provider.settings, self._request.query)
        if self._request.content_type != "application/x-www-form-urlencoded":
            raise invalid("A webhook request must be a URL-encoded form.")
        form = {name: str(value) for name, value in (await self._request.post()).items()}
        for name in ("CallSid", "AccountSid", "From", "To"):
            expect(form.get(name), str, name)
        return form


class TwilioSession(BotSession):
    protocol = Protocol.TWILIO
    output = PCMU

    def __init__(self, provider: Provider, request: web.Request) -> None:
        super().__init__(provider, request)
        self._expected: tuple[str, ...] = ("connected",)
        self._start: Json = {}
        self._sequence = self._chunk = self._timestamp = 0
        self._unechoed: dict[str, Mark] = {}

    async def open(self) -> None:
        pass

    async def receive(self, raw: str | bytes) -> None:
        try:
            if not isinstance(raw, str):
                raise invalid("Messages must be sent in text frames.")
            self._handle(parse_object(raw))
        except Refusal as refusal:
            self.turn_away(refusal)

    async def send_audio(self, audio: bytes, words: str) -> None:
        await self._say("media", media={"payload": pybase64.b64encode_as_string(audio)})

    async def checkpoint(self, due_at: float) -> None:
        marks = self.running_agent().call.marks
        mark = Mark(f"mark-{len(marks) + 1}", asyncio.get_running_loop().time(), due_at)
        marks.append(mark)
        self._unechoed[mark.name] = mark
        await self._say("mark", mark={"name": mark.name})

    async def flush(self, utterance: Utterance) -> None:
        await self._say("clear")

    async def _say(self, event: str, **body: Json) -> None:
        await self.send({"event": event, "streamSid": self._start["streamSid"], **body})

    def _handle(self, message: Json) -> None:
        event = one_of(message.get("event"), self._expected, "event")
        if event == "connected":
            fields(message, {"event", "protocol", "version"}, "")
            one_of(message.get("protocol"), ("Call",), "protocol")
            one_of(message.get("version"), ("1.0.0",), "version")
            self._expected = ("start",)
            return
        fields(message, {"event", "sequenceNumber", "streamSid", event}, "")
        body = fields(message.get(event), _BODY_FIELDS[event], event)
        self._sequence += 1
        one_of(message.get("sequenceNumber"), (str(self._sequence),), "sequenceNumber")
        one_of(message.get("streamSid"), ((self._start or body).get("streamSid"),), "streamSid")
        getattr(self, f"_take_{event}")(body)

    def _take_start(self, start: Json) -> None:
        for name, prefix in (("streamSid", "MZ"), ("accountSid", "AC"), ("callSid", "CA")):
            sid = expect(start.get(name), str, f"start.{name}")
            if not re.fullmatch(prefix + "[0-9a-fA-F]{32}", sid):
                raise invalid(f"'start.{name}' must be {prefix} and 32 hexadecimal digits.")
        one_of(start.get("tracks"), (["inbound"],), "start.tracks")
        one_of(start.get("mediaFormat"), (_MEDIA_FORMAT,), "start.mediaFormat")
        parameters = expect(start.get("customParameters", {}), dict, "start.customParameters")
        for name, value in parameters.items():
            expect(value, str, f"start.customParameters.{name}")
        form = self.provider.webhook_forms.pop(parameters.get(_TICKET, ""), {})
        if form:
            one_of(start["callSid"], (form["CallSid"],), "start.callSid")
        self._start, self._expected = start, ("media", "mark", "dtmf", "stop")
        settings = overridden(self.provider.settings, {**self.request.query, **parameters})
        self.agent = self.start_agent(settings)
        self.agent.call.parameters, self.agent.call.form = parameters, form

    def _take_media(self, media: Json) -> None:
        self._chunk += 1
        one_of(media.get("track"), ("inbound",), "media.track")
        one_of(media.get("chunk"), (str(self._chunk),), "media.chunk")
        timestamp = expect(media.get("timestamp"), str, "media.timestamp")
        if not (timestamp.isdecimal() and len(timestamp) < 16) or int(timestamp) < self._timestamp:
            raise invalid("'media.timestamp' must count the milliseconds since the start.")
        self._timestamp = int(timestamp)
        audio = decode_base64(media.get("payload"), "media.payload")
        self.running_agent().hear(check_raw(audio, PCMU, "media.payload"), PCMU)

    def _take_mark(self, mark: Json) -> None:
        name = expect(mark.get("name"), str, "mark.name")
        if name != next(iter(self._unechoed), None):
            raise invalid(f"Marks are echoed once each, in order, and {name!r} is not the next.")
        self._unechoed.pop(name).echoed_at = asyncio.get_running_loop().time()

    def _take_dtmf(self, dtmf: Json) -> None:
        one_of(dtmf.get("track"), ("inbound_track",), "dtmf.track")
        one_of(dtmf.get("digit"), tuple("0123456789*#"), "dtmf.digit")

    def _take_stop(self, stop: Json) -> None:
        for name in ("accountSid", "callSid"):
            one_of(stop.get(name), (self._start[name],), f"stop.{name}")
        self.running_agent().call.got_stop = True
        raise Hangup(1000)
