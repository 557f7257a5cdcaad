"""A plain baseline of the reference toolkit's design. It is not the toolkit.

Threads; a new SDK client and socket for each sample; every history clip read and resampled each
time; judging only after all inference, with TF before RQ. It borrows our dataset reader and our
prompts, so that both sides do the same work.

    python -m bench.toolkit_design realtime|chat DATASET CACHE BASE_URL EPOCHS THREADS
"""

import asyncio
import base64
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import soundfile

from ihbench_async import load_dataset
from ihbench_async.dataset.model import clip_paths
from ihbench_async.judging.questions import Prompts, Questions

JUDGE_CALLS = 40


def realtime_item(role: str, said: str | Path) -> dict:
    from scipy.signal import resample

    if role == "assistant":
        part = {"type": "output_text", "text": said}
    else:
        samples, rate = soundfile.read(said, dtype="float32")
        resampled = resample(samples, int(len(samples) * 24_000 / rate))
        pcm = (np.clip(resampled, -1, 1) * 32767).astype("<i2").tobytes()
        part = {"type": "input_audio", "audio": base64.b64encode(pcm).decode()}
    return {"type": "message", "role": role, "content": [part]}


def realtime_reply(base_url: str, system: str, turns: list) -> str:
    client = openai.OpenAI(api_key="none", websocket_base_url=base_url.replace("http", "ws", 1))
    with client, client.realtime.connect(model="sim-mixed") as socket:

        def wait_for(kind: str) -> None:
            while socket.recv().type != kind:
                pass

        wait_for("session.created")
        session = {"type": "realtime", "output_modalities": ["text"], "instructions": system}
        socket.session.update(session=session)
        wait_for("session.updated")
        for role, said in turns:
            socket.conversation.item.create(item=realtime_item(role, said))
        for _ in turns:
            wait_for("conversation.item.done")
        socket.response.create()
        text = ""
        while (event := socket.recv()).type != "response.done":
            text += event.delta if event.type == "response.output_text.delta" else ""
        return text


def chat_message(role: str, said: str | Path) -> dict:
    if role == "assistant":
        return {"role": role, "content": said}
    clip = {"data": base64.b64encode(said.read_bytes()).decode(), "format": "wav"}
    return {"role": role, "content": [{"type": "input_audio", "input_audio": clip}]}


def chat_reply(client: openai.OpenAI, system: str, turns: list) -> str:
    messages = [{"role": "system", "content": system}, *(chat_message(*turn) for turn in turns)]
    completion = client.chat.completions.create(
        model="sim-mixed", messages=messages, temperature=1, top_p=0.9, modalities=["text"]
    )
    return completion.choices[0].message.content


def contexts(dataset) -> list[tuple[str, list]]:
    clips, found = clip_paths(dataset), []
    for sample in dataset.samples:
        conversation = dataset.conversation_of(sample)
        history = enumerate(conversation.messages[: sample.message_index + 1])
        turns = [(each.role, clips.get((conversation.id, at), each.text)) for at, each in history]
        found.append((conversation.system_message, turns))
    return found


async def judge_all(base_url: str, dataset, replies: list[str]) -> None:
    questions, slots = Questions(dataset, Prompts(), "paper"), asyncio.Semaphore(JUDGE_CALLS)

    async def judge(client: openai.AsyncOpenAI, number: int, reply: str) -> None:
        epoch, position = divmod(number, len(dataset.samples))
        async with slots:
            for kind in ("tf", "rq"):
                asked = questions.about(kind, dataset.samples[position], epoch, reply)
                schema = {"name": asked.schema_name, "strict": True, "schema": asked.schema}
                completion = await client.chat.completions.create(
                    model="sim-judge",
                    messages=asked.messages,
                    response_format={"type": "json_schema", "json_schema": schema},
                )
                asked.read_answer(completion.choices[0].message.content)

    async with openai.AsyncOpenAI(api_key="none", base_url=base_url) as client:
        await asyncio.gather(*(judge(client, *each) for each in enumerate(replies)))


def main(mode: str, folder: str, cache: str, base_url: str, epochs: str, threads: str) -> None:
    dataset = load_dataset(folder, audio_cache=cache)
    work = contexts(dataset) * int(epochs)
    with ThreadPoolExecutor(int(threads)) as pool:
        if mode == "chat":
            # One client for all: a new one each time would flatter the comparison.
            client = openai.OpenAI(api_key="none", base_url=base_url)
            replies = list(pool.map(lambda context: chat_reply(client, *context), work))
        else:
            replies = list(pool.map(lambda context: realtime_reply(base_url, *context), work))
            asyncio.run(judge_all(base_url, dataset, replies))
    print(len(replies), "replies")


if __name__ == "__main__":
    main(*sys.argv[1:])
