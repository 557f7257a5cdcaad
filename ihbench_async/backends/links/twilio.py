"""Twilio Media Streams. We play Twilio's part: the webhook's caller, and the socket's client."""

from __future__ import annotations

import base64
import hmac
import itertools
import secrets
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit
from xml.etree import ElementTree

import orjson
import pybase64

from ihbench_async.audio.g711 import TELEPHONE_RATE, from_mu_law, to_mu_law
from ihbench_async.backends.link import AgentAudio, AgentFault, CallSetup, Flush, LinkEvent, Mark
from ihbench_async.backends.realtime.socket_link import SocketLink
from ihbench_async.clients.failures import http_failure
from ihbench_async.clients.http import open_http, post, with_extra_body
from ihbench_async.concurrency import deadline
from ihbench_async.config.live import CallConfig
from ihbench_async.errors import Fatal, Rejected
from ihbench_async.files.text import parse_json

_ACCOUNT = "AC" + "0" * 32
_CALLER, _CALLED = "+12025550100", "+12025550199"  # 555-01xx is kept free for fiction
_WEBHOOK_TIMEOUT_S = 15  # Twilio's own
_MEDIA = (
    b'{"event":"media","sequenceNumber":"%d","media":{"track":"inbound","chunk":"%d",'
    b'"timestamp":"%d","payload":"%b"},"streamSid":"%b"}'
)


class TwilioLink(SocketLink):
    caller_rate = agent_rate = TELEPHONE_RATE

    def __init__(self, config: CallConfig) -> None:
        super().__init__(config)
        self.config = config
        self._ids = {"accountSid": _ACCOUNT, "callSid": f"CA{secrets.token_hex(16)}"}
        self._stream = f"MZ{secrets.token_hex(16)}"
        self._sequence = itertools.count(1)
        self._chunks = 0
        self._last_frame = self._payload = b""

    async def connect(self, setup: CallSetup) -> None:
        url, parameters = self.config.base_url[0], dict[str, str]()
        if url.startswith("http"):
            url, parameters = await self._ask_webhook(url)
        await self.open(url, self._headers(url, {}), url)
        start = {
            **self._ids,
            "streamSid": self._stream,
            "tracks": ["inbound"],
            "mediaFormat": {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1},
            "customParameters": parameters | self.config.custom_parameters,
        }
        self.send_now(orjson.dumps({"event": "connected", "protocol": "Call", "version": "1.0.0"}))
        self._send_event("start", start)

    async def _ask_webhook(self, url: str) -> tuple[str, dict[str, str]]:
        call = {
            "AccountSid": _ACCOUNT,
            "CallSid": self._ids["callSid"],
            **dict.fromkeys(("From", "Caller"), _CALLER),
            **dict.fromkeys(("To", "Called"), _CALLED),
            "CallStatus": "ringing",
            "Direction": "inbound",
            "ApiVersion": "2010-04-01",
        }
        form = {k: str(v) for k, v in with_extra_body(call, self.config.extra_body).items()}
        self._ids["accountSid"] = form.get("AccountSid", _ACCOUNT)
        with deadline(min(_WEBHOOK_TIMEOUT_S, self.config.timeout_s), "waiting for the webhook"):
            async with open_http(url) as client:
                answer = await post(client, url, data=form, headers=self._headers(url, form))
        if not answer.is_success:
            error = http_failure(answer.status_code, answer.content, answer.headers)
            if isinstance(error, Fatal | Rejected):
                raise Fatal(
                    f"the webhook refused the call with HTTP {answer.status_code}; check "
                    "`base_url`, and if it checks Twilio's signature, give the auth token as "
                    "`api_key`. For a socket, begin the address with ws:// or wss://"
                )
            raise error
        return _stream_in(answer.content)

    def _headers(self, url: str, form: Mapping[str, str]) -> dict[str, str]:
        # A webhook may name any socket, and the config's headers may hold a key.
        is_own_host = urlsplit(url).hostname == urlsplit(self.config.base_url[0]).hostname
        headers = self.config.extra_headers if is_own_host else {}
        if not self.config.key:
            return headers
        signed = url + "".join(name + form[name] for name in sorted(form))
        signature = hmac.digest(self.config.key.encode(), signed.encode(), "sha1")
        return {"X-Twilio-Signature": base64.b64encode(signature).decode()} | headers

    def _events_in(self, frame: bytes, *, is_text: bool) -> Sequence[LinkEvent]:
        try:
            message = parse_json(frame)
            kind = message.get("event")
            if kind == "media":
                sound = pybase64.b64decode(message["media"]["payload"])
            elif kind == "mark":
                return [Mark(str(message["mark"]["name"]))]
            else:
                return [Flush()] if kind == "clear" else []
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise AgentFault(
                f"the bot sent a message that is not in Twilio's format: {frame[:60]!r}"
            ) from error
        if sound.startswith(b"RIFF"):
            raise AgentFault("the bot sent a WAV file; Twilio takes bare 8 kHz mu-law")
        return [AgentAudio(from_mu_law(sound))]

    def send_audio(self, pcm: bytes) -> bool:
        if self.is_behind:
            return False
        if pcm != self._last_frame:  # most are silence
            self._last_frame, self._payload = pcm, pybase64.b64encode(to_mu_law(pcm))
        at_ms, self._chunks = 20 * self._chunks, self._chunks + 1
        fields = (next(self._sequence), self._chunks, at_ms, self._payload, self._stream.encode())
        self.send_now(_MEDIA % fields, is_traced=False)
        return True

    def mark_reached(self, name: str) -> None:
        self._send_event("mark", {"name": name})

    async def aclose(self) -> None:
        if self._is_open:
            self._send_event("stop", self._ids)
        await super().aclose()

    def _send_event(self, kind: str, body: Mapping[str, Any]) -> None:
        about = {"sequenceNumber": str(next(self._sequence)), "streamSid": self._stream}
        self.send_now(orjson.dumps({"event": kind, kind: body, **about}))


def _stream_in(twiml: bytes) -> tuple[str, dict[str, str]]:
    try:
        response = ElementTree.fromstring(twiml.strip())
    except ElementTree.ParseError as error:
        raise Fatal(f"the webhook's answer is not TwiML ({error}): {twiml[:80]!r}") from error
    stream = response.find("Connect/Stream")
    if stream is None or not (url := stream.get("url", "").strip()).startswith(("ws:", "wss:")):
        verbs = ", ".join(f"<{verb.tag}>" for verb in response) or "nothing"
        raise Fatal(
            'the webhook\'s TwiML has no <Connect><Stream url="wss://...">, which two-way audio '
            f"needs; it has {verbs}"
        )
    return url, {each.get("name", ""): each.get("value", "") for each in stream.iter("Parameter")}
