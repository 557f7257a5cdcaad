"""Outside clients for the simulator: the vendors' own SDKs, with their retries off."""

import base64
import io
import wave
from contextlib import asynccontextmanager

import openai
import orjson
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter

from ihbench_async.simulator import Settings, serve

CUT_OFF = "Your plan renews on the first of"
MANUAL = {
    "type": "realtime",
    "output_modalities": ["text"],
    "instructions": "Be brief.",
    "audio": {"input": {"turn_detection": None}},
}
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

    async def until(self, *kinds):
        while True:
            event = orjson.loads(await self.connection.recv_bytes())
            _EVENTS.validate_python(event)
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


@asynccontextmanager
async def realtime_session(**settings):
    """A simulator, and a session on it that has text output and no turn detection."""
    async with serve(Settings(**settings)) as sim, realtime(sim) as session:
        await session.configure()
        yield sim, session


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
