"""Where Azure and Higgs depart from OpenAI's Realtime protocol."""

from typing import ClassVar, NoReturn

from aiohttp import web

from ..answers import Answer
from ..call_log import Call, Protocol
from ..exchange import bearer
from ..faults import Fault
from ..provider import Provider
from ..refusals import Cause, Json, Refusal, expect, fields, invalid, one_of
from ..sockets import Hangup
from . import options
from .items import PartTypes
from .session import RealtimeSession

_HIGGS_SESSION_FIELDS = {
    "type",
    "model",
    "output_modalities",
    "instructions",
    "max_output_tokens",
    "audio",
    "tools",
    "tool_choice",
}
_HIGGS_CLOSE_CODES = {
    Cause.THROTTLED: 1013,
    Cause.UNAVAILABLE: 1013,
    Cause.NO_CREDIT: 4429,
    Cause.DAILY_CAP: 4429,
}


class AzureSession(RealtimeSession):
    protocol = Protocol.AZURE

    def check_upgrade(self) -> None:
        if "api-version" in self.request.query:
            raise invalid("This route takes no api-version.", "api-version")
        self.provider.check_key(self.request.headers.get("api-key") or bearer(self.request))
        self.provider.check_model(self.model)

    def check_access(self) -> None:
        self.provider.check_account(self.model)

    def upgrade_error(self, refusal: Refusal) -> Json:
        code = "DeploymentNotFound" if refusal.cause is Cause.UNKNOWN_MODEL else None
        return {"error": {"code": code or self.error(refusal)["code"], "message": refusal.message}}

    def error(self, refusal: Refusal) -> Json:
        error = super().error(refusal)
        if refusal.cause in (Cause.THROTTLED, Cause.DAILY_CAP):
            error |= {"type": "invalid_request_error", "code": "inference_rate_limit_exceeded"}
        return error


class HiggsSession(RealtimeSession):
    """The client speaks first, items hold no audio, and every response is in band."""

    protocol = Protocol.HIGGS
    max_append_chars = 2**20
    max_call_id_chars = None
    response_fields: ClassVar[set[str]] = {"output_modalities", "instructions", "max_output_tokens"}
    part_types: ClassVar[PartTypes] = {"user": ("input_text",), "assistant": ("text",)}

    def __init__(self, provider: Provider, request: web.Request) -> None:
        super().__init__(provider, request)
        self.model = ""
        self.renamed = {"conversation.item.done": None}

    def check_access(self) -> None:
        self.provider.check_key(bearer(self.request))

    async def greet(self) -> None:
        pass

    async def handle(self, event: Json) -> None:
        if not self.model and event.get("type") != "session.update":
            raise invalid("The first event must be session.update.", "type")
        await super().handle(event)

    async def update(self, event: Json) -> None:
        update = fields(event.get("session"), _HIGGS_SESSION_FIELDS, "session")
        if self.model:
            self.apply(update)
            await self.emit("session.updated", session=self.shown_session())
            return
        model = expect(update.get("model"), str, "session.model")
        self.provider.check_model(model)
        self.provider.check_account(model)
        self.apply(update)
        self.model = self.options["model"] = model
        await self.emit("session.created", session=self.shown_session())

    def apply(self, update: Json) -> None:
        form = options.updated(self.options, update)["audio"]["input"]["format"]
        one_of(form["type"], ("audio/pcm", "audio/pcmu"), "session.audio.input.format.type")
        super().apply(update)

    def fails_response(self, refusal: Refusal, call: Call) -> bool:
        return False

    async def refuse(self, refusal: Refusal, event_id: object) -> None:
        if refusal.cause in _HIGGS_CLOSE_CODES:
            raise Hangup(_HIGGS_CLOSE_CODES[refusal.cause], refusal.message)
        if refusal.cause is Cause.UNKNOWN_MODEL:
            await self.turn_away(refusal)
        await super().refuse(refusal, event_id)

    async def turn_away(self, refusal: Refusal) -> NoReturn:
        if refusal.cause is Cause.BAD_KEY:
            raise Hangup(3000, refusal.message)
        await super().turn_away(refusal)

    async def expire(self) -> NoReturn:
        await self.emit("session.max_duration_reached")
        raise Hangup(1000)

    async def before_response(self, answer: Answer) -> None:
        await super().before_response(answer)
        if answer.fault is Fault.IDLE_TIMEOUT:
            await self.emit("session.idle_timeout")
            raise Hangup(1000)
        if answer.fault is Fault.VOICE_TASK_ONGOING:
            raise invalid("Speech is still being generated.", code="voice_output_task_ongoing")
        if answer.fault is Fault.NOISE:
            await self.send_raw(b"keepalive")
            await self.emit("session.heartbeat")
