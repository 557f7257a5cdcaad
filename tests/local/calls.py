"""Requests for local models, and ways to have them answered."""

import anyio
import numpy as np

from ihbench_async.audio.clip import pcm_audio
from ihbench_async.backends.registry import create_backend
from ihbench_async.clients.replies import Request, Turn
from ihbench_async.config.loading import load_model_config
from ihbench_async.errors import ProviderError

RATE = 16_000
NEW_TOKENS = 12


def tone(seconds, pitch=0.1):
    count = int(seconds * RATE)
    wave = np.sin(np.arange(count) * pitch) * 0.3 + np.random.default_rng(0).normal(0, 0.02, count)
    return pcm_audio((wave * 32768).astype("<i2").tobytes(), RATE)


def call(*said, instructions="Be brief."):
    """The agent opens, and the caller says each of these, which are clips or texts."""
    turns = []
    for each in said:
        caller = {"text": each} if isinstance(each, str) else {"audio": each}
        turns += [Turn(role="assistant", text="So"), Turn(role="user", **caller)]
    return Request(instructions=instructions, turns=tuple(turns))


def local_backend(model, **settings):
    greedy = {"temperature": 0, "max_new_tokens": NEW_TOKENS, "device_map": "cpu"}
    config = {"name": "tiny", "backend": "hf", "model": str(model), **greedy, **settings}
    return create_backend(load_model_config(config))


async def together(ask, requests):
    """Each request's result, or its failure."""
    outcomes = [None] * len(requests)

    async def one(index):
        try:
            outcomes[index] = await ask(requests[index])
        except ProviderError as error:
            outcomes[index] = error

    async with anyio.create_task_group() as group:
        for index in range(len(requests)):
            group.start_soon(one, index)
    return outcomes


async def answers(backend, *batches):
    async with backend.lifespan():
        return [reply for batch in batches for reply in await together(backend.reply, batch)]
