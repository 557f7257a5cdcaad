"""Live calls over real sockets, on the virtual clock."""

import functools
import inspect
from pathlib import Path

from ihbench_async import call
from tests.support import KEY, read_rows
from tests.virtual_time import run_virtual

LINKS = ["twilio", "pcm-socket", "openai-realtime", "xai-realtime", "gemini-live"]
CALLS = Path("out/calls/bot.jsonl")

# In the bundled sample. The first two follow each other, and the second is a backchannel.
CORRECTION, BACKCHANNEL, LATER = "clinic-refill_5", "clinic-refill_7", "clinic-refill_11"


def virtual(test):
    @functools.wraps(test)
    def run(**arguments):
        run_virtual(functools.partial(test, **arguments))

    del run.__wrapped__  # or pytest would take it for a coroutine function
    run.__signature__ = inspect.signature(test)
    return run


def config(sim, link="twilio", agent="yields", **keys):
    socket = sim.url.replace("http", "ws")
    bots = {"twilio": f"{socket}/twilio/{agent}", "pcm-socket": f"{socket}/pcm/{agent}"}
    routes = {"openai-realtime": "/v1", "xai-realtime": "/xai/v1", "gemini-live": ""}
    if link in bots:
        return {"name": "bot", "backend": link, "base_url": bots[link]} | keys
    model = {"model": f"sim-{agent}", "api_key": KEY}
    return {"name": "bot", "backend": link, "base_url": sim.url + routes[link], **model} | keys


async def place(settings, *samples, **options):
    usual = {"output_dir": "out", "dataset": "sample", "voice_activity_model": "none"}
    return await call(settings, samples=samples or [CORRECTION], **usual | options)


def rows(path=CALLS):
    return {row["sample_id"]: row for row in read_rows(path)}


def events(row, kind):
    path = (CALLS.parent / row["recording"]).with_suffix(".events.jsonl")
    return [each for each in read_rows(path) if each["event"] == kind]


def transcriber(sim, **keys):
    return {"model": "an-ear", "base_url": sim.base_url, "api_key": KEY} | keys
