"""Outside clients for the simulator: the vendors' own SDKs, with their retries off."""

import base64
import io
import ssl
import wave
from contextlib import asynccontextmanager

import openai
import orjson
import trustme
from google import genai
from google.genai import types
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter

from ihbench_async.simulator import Settings, ToolCall, ToolUse, serve

CUT_OFF = "Your plan renews on the first of"
MANUAL = {
    "type": "realtime",
    "output_modalities": ["text"],
    "instructions": "Be brief.",
    "audio": {"input": {"turn_detection": None}},
}
PARAMETERS = {
    "type": "object",
    "properties": {"booking_id": {"type": "string"}, "seats": {"type": "integer"}},
    "required": ["booking_id"],
}
FIND = {"name": "find_booking", "description": "Finds a booking.", "parameters": PARAMETERS}
ARGUMENTS = {"booking_id": "some booking_id"}
BEFORE, AFTER = "Let me look that up.", "Here is what I found: Row 7."
AUTHORITY = trustme.CA()
_DIALECTS = {
    "openai": ("/v1", MANUAL),
    "azure": ("/openai/v1", MANUAL),
    "higgs": ("/higgs/v1", MANUAL | {"model": "m"}),
    "xai": ("/xai/v1", {}),
}
VENDORS = list(_DIALECTS)
_EVENTS = TypeAdapter(RealtimeServerEvent)


def pcm(seconds, rate=24_000):
    size = 2 * round(seconds * rate)
    return (bytes(range(256)) * (size // 256 + 1))[:size]


def wav(seconds, rate=16_000):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        writer.writeframes(pcm(seconds, rate))
    return file.getvalue()


def b64(data):
    return base64.b64encode(data).decode()


def message(role, kind, **part):
    return {"type": "message", "role": role, "content": [{"type": kind, **part}]}


def openai_client(sim, prefix="/v1", key="key"):
    return openai.AsyncOpenAI(
        api_key=key,
        base_url=sim.url + prefix,
        websocket_base_url=sim.url.replace("http", "ws") + prefix,
        max_retries=0,
        # Plain HTTP needs no certificates, and loading them is most of a test's time.
        http_client=openai.DefaultAsyncHttpxClient(verify=False, trust_env=False),
    )


class Realtime:
    """The SDK's connection, with every event checked against the SDK's types."""

    def __init__(self, connection):
        self.connection = connection
        self.seen = []

    async def send(self, kind, **body):
        await self.connection.send({"type": kind, **body})

    def check(self, event):
        _EVENTS.validate_python(event)

    async def until(self, *kinds):
        while True:
            event = orjson.loads(await self.connection.recv_bytes())
            self.check(event)
            self.seen.append(event)
            if event["type"] in kinds:
                return event
            assert event["type"] != "error", event

    async def error(self):
        return (await self.until("error"))["error"]

    async def configure(self, **changes):
        await self.send("session.update", session=MANUAL | changes)
        return (await self.until("session.updated"))["session"]

    async def add(self, item):
        await self.send("conversation.item.create", item=item)
        return await self.until("conversation.item.done")

    async def seed(self):
        await self.add(message("assistant", "output_text", text=CUT_OFF))
        return await self.add(message("user", "input_audio", audio=b64(pcm(2))))

    async def done(self):
        return (await self.until("response.done"))["response"]

    async def ask(self, **response):
        await self.send("response.create", response=response)
        return await self.done()

    def of_type(self, kind):
        return [event for event in self.seen if event["type"] == kind]


@asynccontextmanager
async def realtime(sim, model="sim-resumes", prefix="/v1", key="key", **options):
    async with (
        openai_client(sim, prefix, key) as client,
        client.realtime.connect(
            model=model, websocket_connection_options={"proxy": None}, max_retries=0, **options
        ) as connection,
    ):
        yield Realtime(connection)


class Dialect(Realtime):
    """A session with any of the vendors, whose events need not fit OpenAI's types."""

    def __init__(self, connection, vendor):
        super().__init__(connection)
        self._base = _DIALECTS[vendor][1]

    def check(self, event):
        if self._base is MANUAL:
            super().check(event)

    async def update(self, **changes):
        await self.send("session.update", session=self._base | changes)

    async def create(self, item):
        await self.send("conversation.item.create", item=item)


@asynccontextmanager
async def dialect(sim, vendor):
    async with realtime(sim, "m", _DIALECTS[vendor][0]) as session:
        yield Dialect(session.connection, vendor)


@asynccontextmanager
async def realtime_session(**settings):
    """A simulator, and a session on it that has text output and no turn detection."""
    async with serve(Settings(**settings)) as sim, realtime(sim) as session:
        await session.configure()
        yield sim, session


@asynccontextmanager
async def gemini(key="key", **settings):
    """The SDK insists on wss for Live, so the simulator gets a certificate."""
    server_side = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    AUTHORITY.issue_cert("127.0.0.1").configure_cert(server_side)
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    AUTHORITY.configure_trust(trust)
    async with serve(Settings(**settings), ssl_context=server_side) as sim:
        options = types.HttpOptions(
            base_url=sim.url,
            client_args={"verify": trust},
            async_client_args={"ssl": trust, "verify": trust, "proxy": None},
        )
        with genai.Client(api_key=key, http_options=options) as client:
            async with client.aio as asynchronous:
                yield sim, asynchronous


def two_calls(context):
    """An agent that calls in parallel, with no words first."""
    calls = (ToolCall("find_booking", {"booking_id": "A"}), ToolCall("find_booking", {"seats": 2}))
    return " ".join(context.results) or ToolUse("", calls)


def text_of(response):
    parts = [part for item in response["output"] for part in item["content"]]
    return " ".join(part.get("text") or part["transcript"] for part in parts)


def judge_prompt(**sections):
    conversation = (
        f"assistant: {CUT_OFF} <INTERRUPTED />\n\nuser: <INTERRUPTION>mm-hm</INTERRUPTION>"
    )
    sections = {"conversation": conversation, **sections}
    return "\n\n".join(f"<{tag}>\n{text}\n</{tag}>" for tag, text in sections.items())


def schema_with(name):
    schema = {"type": "object", "properties": {name: {}}}
    return {"type": "json_schema", "json_schema": {"name": "verdict", "schema": schema}}
