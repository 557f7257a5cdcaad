"""What the agents call out to: an LLM that gives fixed answers, and Piper to speak them."""

import argparse
import asyncio
import io
import json
import re
import wave
from functools import cache

import numpy as np
import soxr
from aiohttp import web
from piper import PiperVoice

from bench.real_agents.models import VOICE

RATE = 16_000  # speech-to-speech can't convert Piper's own 22,050 Hz in real time

# Each lasts about eleven seconds, so that an agent which goes quiet at a cut-in chose to.
ANSWERS = [
    "Thank you and please bear with me while I look at your account. "
    "I can see one open request that was made on the fourth of this month. "
    "Would you like me to go through that request with you now?",
    "I have added a note to the file so that my colleagues can see it. "
    "The next step usually takes two working days and costs twelve dollars. "
    "Shall I send a message to your phone as soon as it has been done?",
    "That should be possible as long as we hear from you before Friday. "
    "Our office on Station Road is open from eight until six. "
    "Is there anything else that you would like me to check for you today?",
]


def sentences(text: str) -> list[str]:
    return [sentence.strip() for sentence in re.findall(r"[^.?]+[.?]?", text.strip())]


@cache
def voice() -> PiperVoice:
    return PiperVoice.load(VOICE)


@cache
def samples(sentence: str) -> np.ndarray:
    audio = np.concatenate([chunk.audio_int16_array for chunk in voice().synthesize(sentence)])
    return soxr.resample(audio, voice().config.sample_rate, RATE)


def wav(text: str) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, RATE, 0, "NONE", ""))
        for sentence in sentences(text):
            writer.writeframes(samples(sentence))
    return file.getvalue()


async def speak(request: web.Request) -> web.Response:
    body = await request.json()
    text = body["text"] if "text" in body else body["input"]  # Piper's API, or OpenAI's
    return web.Response(body=await asyncio.to_thread(wav, text), content_type="audio/wav")


async def complete(request: web.Request) -> web.Response:
    body = await request.json()
    turns = sum(message["role"] == "user" for message in body["messages"])
    message = {"role": "assistant", "content": ANSWERS[(turns - 1) % len(ANSWERS)]}

    def completion(kind: str, **choice: object) -> str:
        about = {"id": f"chatcmpl-{turns}", "object": kind, "created": 0, "model": body["model"]}
        return json.dumps(about | {"choices": [{"index": 0, "finish_reason": None} | choice]})

    if not body.get("stream"):
        whole = completion("chat.completion", message=message, finish_reason="stop")
        return web.json_response(text=whole)
    words = re.findall(r"\s*\S+", message["content"])
    deltas = [{"role": "assistant"}, *({"content": word} for word in words)]
    events = [completion("chat.completion.chunk", delta=delta) for delta in deltas]
    events += [completion("chat.completion.chunk", delta={}, finish_reason="stop"), "[DONE]"]
    stream = "".join(f"data: {event}\n\n" for event in events)
    return web.Response(text=stream, content_type="text/event-stream")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    port = parser.parse_args().port
    for answer in ANSWERS:
        wav(answer)  # ahead of time, since Pipecat drops speech that takes 3 s to arrive
    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    app.router.add_post("/v1/audio/speech", speak)
    web.run_app(app, host="127.0.0.1", port=port)


if __name__ == "__main__":
    main()
