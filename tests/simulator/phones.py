"""A bare phone for each link. On the virtual clock it makes a whole call at once, over a socket."""

import asyncio
import base64
import io
import json
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

import numpy as np
import soundfile
import soxr
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

import ihbench_async
from ihbench_async.simulator import Settings, serve
from tests.simulator.clients import b64
from tests.virtual_time import run_virtual

FRAME_S = 0.02
SAMPLE = Path(ihbench_async.__file__).parent / "dataset" / "sample"
BACKCHANNEL, CUT_IN = "clinic-refill/7", "clinic-refill/5"
STREAM, ACCOUNT, CALL = (prefix + "0a" * 16 for prefix in ("MZ", "AC", "CA"))


@cache
def clip(name, rate):
    """A clip of the sample dataset, cut to its voiced frames."""
    samples, own_rate = soundfile.read(SAMPLE / "audio" / f"{name}.ogg")
    samples, size = soxr.resample(samples, own_rate, rate), round(rate * FRAME_S)
    frames = samples[: len(samples) // size * size].reshape(-1, size)
    voiced = np.flatnonzero(frames.std(axis=1) > 10 ** (-45 / 20))
    return frames[voiced[0] : voiced[-1] + 1]


def encode(samples, subtype):
    file = io.BytesIO()
    soundfile.write(file, samples.clip(-1, 1), 8000, subtype, "LITTLE", "RAW")
    return file.getvalue()


def decode(data, subtype):
    raw = {"format": "RAW", "subtype": subtype, "endian": "LITTLE"}
    return soundfile.read(io.BytesIO(data), samplerate=8000, channels=1, **raw)[0]


class Phone:
    """Each tick sends the frame that has just ended, and plays the next from the queue."""

    in_rate = out_rate = 16_000
    in_type = out_type = "PCM_16"

    def __init__(self, socket, noise=0.0):
        self.socket = socket
        self.seen = []
        self.played = []  # the level of each frame
        self.queue = np.zeros(0)
        self.received = 0  # samples
        self.flushes = []  # their times
        self._noise = noise
        self._random = np.random.default_rng(1)
        self._began_at = None

    async def open(self):
        pass

    async def send(self, message):
        await self.socket.send(json.dumps(message))

    async def wait(self, seconds):
        await self._stream(np.zeros((round(seconds / FRAME_S), round(self.in_rate * FRAME_S))))

    async def say(self, name):
        """Return when the clip began and ended."""
        start = len(self.played) * FRAME_S
        await self._stream(clip(name, self.in_rate))
        return start, len(self.played) * FRAME_S

    def turns(self):
        """When the agent could be heard, as pairs of times."""
        loud = np.flatnonzero(np.array(self.played) > 0.03)
        runs = np.split(loud, np.flatnonzero(np.diff(loud) > 5) + 1)
        return [(run[0] * FRAME_S, (run[-1] + 1) * FRAME_S) for run in runs if len(run)]

    def time_of(self, seconds):
        return self._began_at + seconds

    def enqueue(self, data):
        samples = decode(data, self.out_type)
        self.queue = np.concatenate([self.queue, samples])
        self.received += len(samples)

    def flush(self):
        self.queue = np.zeros(0)
        self.flushes.append(len(self.played) * FRAME_S)

    async def listen(self):
        try:
            async for raw in self.socket:
                self.take(raw)
        except ConnectionClosed:
            pass

    async def _stream(self, frames):
        now, size = asyncio.get_running_loop().time, round(self.out_rate * FRAME_S)
        self._began_at = self._began_at or now()
        for frame in frames:
            playing, self.queue = self.queue[:size], self.queue[size:]
            self.played.append(playing.std() if len(playing) else 0.0)
            await asyncio.sleep(self.time_of(len(self.played) * FRAME_S) - now())
            noisy = frame + self._random.normal(0, self._noise, len(frame))
            await self.send_frame(encode(noisy, self.in_type))


class Pcm(Phone):
    path = "/pcm/{agent}?"

    async def send_frame(self, data):
        await self.socket.send(data)

    def take(self, raw):
        if isinstance(raw, bytes):
            self.enqueue(raw)
        else:
            assert json.loads(raw) == {"type": "clear"}
            self.flush()


class Twilio(Phone):
    path = "/twilio/{agent}?"
    in_rate = out_rate = 8000
    in_type = out_type = "ULAW"

    def __init__(self, socket, noise=0.0):
        super().__init__(socket, noise)
        self._sequence = self._chunk = 0
        self._marks = []

    async def open(self, **changes):
        await self.send({"event": "connected", "protocol": "Call", "version": "1.0.0"})
        start = {
            "streamSid": STREAM,
            "accountSid": ACCOUNT,
            "callSid": CALL,
            "tracks": ["inbound"],
            "customParameters": {},
            "mediaFormat": {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1},
        }
        await self.event("start", start | changes)

    async def event(self, name, body, **changes):
        self._sequence += 1
        head = {"event": name, "sequenceNumber": str(self._sequence), "streamSid": STREAM}
        await self.send(head | {name: body} | changes)

    async def send_frame(self, data):
        place = {"chunk": str(self._chunk + 1), "timestamp": str(self._chunk * 20)}
        self._chunk += 1
        await self.event("media", {"track": "inbound", "payload": b64(data), **place})
        while self._marks and self._marks[0][0] <= self.received - len(self.queue):
            await self.event("mark", self._marks.pop(0)[1])

    def take(self, raw):
        message = json.loads(raw)
        assert message["streamSid"] == STREAM
        if message["event"] == "media":
            self.enqueue(base64.b64decode(message["media"]["payload"]))
        elif message["event"] == "mark":
            self._marks.append((self.received, message["mark"]))
        else:
            assert message["event"] == "clear"
            self.flush()


class OpenAi(Phone):
    path = "/v1/realtime?model=sim-{agent}&"
    in_rate = out_rate = 24_000

    async def open(self, **detection):
        await self.send({"type": "session.update", "session": self.session(detection)})
        await self.send({"type": "response.create"})

    def session(self, detection):
        given = {"turn_detection": {"type": "server_vad", **detection}}
        return {"type": "realtime", "audio": {"input": given}}

    async def send_frame(self, data):
        await self.send({"type": "input_audio_buffer.append", "audio": b64(data)})

    def take(self, raw):
        self.seen.append(event := json.loads(raw))
        if event["type"] == "response.output_audio.delta":
            self.enqueue(base64.b64decode(event["delta"]))
        elif event["type"] == "input_audio_buffer.speech_started":
            self.flush()

    def of_type(self, kind):
        return [event for event in self.seen if event["type"] == kind]


class Xai(OpenAi):
    path = "/xai/v1/realtime?model=sim-{agent}&"
    in_rate, in_type = 8000, "ULAW"

    def session(self, detection):
        audio = {"input": {"format": {"type": "audio/pcmu"}}}
        return {"turn_detection": {"type": "server_vad", **detection}, "audio": audio}


class Gemini(Phone):
    path = "/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent?"
    out_rate = 24_000
    model = ""

    async def open(self, **config):
        setup = {"outputAudioTranscription": {}, "realtimeInputConfig": config}
        await self.send({"setup": {"model": f"models/{self.model}", **setup}})
        await self.type_turn()

    async def type_turn(self):
        turn = {"role": "user", "parts": [{"text": "Hello?"}]}
        await self.send({"clientContent": {"turns": [turn], "turnComplete": True}})

    async def send_frame(self, data):
        blob = {"mimeType": "audio/pcm;rate=16000", "data": b64(data)}
        await self.send({"realtimeInput": {"audio": blob}})

    def take(self, raw):
        self.seen.append(message := json.loads(raw))
        content = message.get("serverContent", {})
        for part in content.get("modelTurn", {}).get("parts", []):
            self.enqueue(base64.b64decode(part["inlineData"]["data"]))
        if content.get("interrupted"):
            self.flush()


LINKS = [Twilio, Pcm, OpenAi, Xai, Gemini]


def socket_to(sim, path):
    url = sim.url.replace("http", "ws") + path
    headers = {"Authorization": "Bearer key", "x-goog-api-key": "key"}
    return connect(url, additional_headers=headers, proxy=None, ping_interval=None)


@asynccontextmanager
async def dial(sim, link, agent, query="", noise=0.0, **options):
    async with socket_to(sim, link.path.format(agent=agent) + query) as socket:
        phone = link(socket, noise)
        phone.model = f"sim-{agent}"
        await phone.open(**options)
        listening = asyncio.create_task(phone.listen())
        yield phone
    await listening


def on_call(script, link, agent, *, dialling=None, **settings):
    """Run `script(phone)`. Return the simulator, the phone and the script's result."""

    async def call():
        async with (
            serve(Settings(**settings)) as sim,
            dial(sim, link, agent, **dialling or {}) as phone,
        ):
            return sim, phone, await script(phone)

    return run_virtual(call)


def cutting_in(name=CUT_IN, then_s=2.0):
    async def script(phone):
        await phone.wait(1.5)
        said = await phone.say(name)
        await phone.wait(then_s)
        return said

    return script
