import base64
import json

import aiohttp
import openai
import pytest
from openai.types.chat import ChatCompletionChunk

from ihbench_async.simulator import Fault, Settings, provider, serve
from tests.simulator.clients import FIND, openai_client, two_calls

pytestmark = pytest.mark.anyio

WORDS = "One two three four five six seven eight nine ten eleven twelve."
REQUEST = {"model": "m", "messages": [{"role": "user", "content": "Count."}]}
WITH_USAGE = {"stream_options": {"include_usage": True}}
SPOKEN = {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "pcm16"}}


@pytest.fixture
async def sim():
    async with serve(Settings(agent=lambda context: WORDS)) as simulator:
        yield simulator


async def chunks(sim, **options):
    async with openai_client(sim) as client:
        stream = await client.chat.completions.create(**REQUEST, stream=True, **options)
        return [ChatCompletionChunk.model_validate(chunk.to_dict()) async for chunk in stream]


async def on_the_wire(sim):
    """The words that arrive, and how the stream ends."""
    events, cut = [], False
    async with (
        aiohttp.ClientSession(headers={"Authorization": "Bearer key"}) as client,
        client.post(f"{sim.base_url}/chat/completions", json=REQUEST | {"stream": True}) as reply,
    ):
        assert (reply.status, reply.content_type) == (200, "text/event-stream")
        try:
            async for line in reply.content:
                events += [line.decode().removeprefix("data: ").strip()] if line.strip() else []
        except aiohttp.ClientPayloadError:
            cut = True
    bodies = [json.loads(event) for event in events if event != "[DONE]"]
    choices = [choice for body in bodies for choice in body.get("choices", ())]
    ends = [choice["finish_reason"] for choice in choices if choice["finish_reason"]]
    ends += [body["error"]["type"] for body in bodies if "error" in body]
    ends += ["[DONE]"] * ("[DONE]" in events) + ["cut"] * cut
    return "".join(choice["delta"].get("content", "") for choice in choices), ends


async def test_a_stream_has_the_text_and_the_usage_of_a_whole_reply(sim):
    *parts, last = await chunks(sim, **WITH_USAGE)
    async with openai_client(sim) as client:
        whole = await client.chat.completions.create(**REQUEST)
    assert [(part.choices[0].delta.content, part.choices[0].finish_reason) for part in parts] == [
        ("", None),
        ("One two three four five ", None),
        ("six seven eight nine ten ", None),
        ("eleven twelve.", None),
        (None, "stop"),
    ]
    assert (last.choices, last.usage) == ([], whole.usage)
    assert not any(chunk.usage for chunk in (*parts, *await chunks(sim)))


async def test_the_sdk_puts_parallel_calls_together():
    tools = [{"type": "function", "function": FIND}]
    async with (
        serve(Settings(agent=two_calls)) as sim,
        openai_client(sim) as client,
        client.chat.completions.stream(**REQUEST, tools=tools) as stream,
    ):
        (choice,) = (await stream.get_final_completion()).choices
    assert choice.finish_reason == "tool_calls"
    assert [(call.id, call.function.arguments) for call in choice.message.tool_calls] == [
        (sim.calls[0].tool_calls[0].id, '{"booking_id":"A"}'),
        (sim.calls[0].tool_calls[1].id, '{"seats":2}'),
    ]


async def test_speech_comes_as_pcm_and_a_transcript_with_no_finish_reason(sim):
    choices = [chunk.choices[0] for chunk in await chunks(sim, **SPOKEN)]
    audio = [choice.delta.audio for choice in choices if choice.delta.audio]
    assert not any(choice.finish_reason for choice in choices)
    assert "".join(each.transcript or "" for each in audio) == WORDS
    assert sum(len(base64.b64decode(each.data or "")) for each in audio) == 12 * 4800
    assert audio[-1].to_dict().keys() == {"expires_at"}


async def test_deltas_are_due_between_the_first_token_and_the_end(sim, monkeypatch):
    shares = []

    async def reach(timetable, share):
        shares.append(share)

    monkeypatch.setattr(provider.Timetable, "reach", reach)
    await chunks(sim)
    assert shares == [0, 1 / 3, 2 / 3, 1]


@pytest.mark.parametrize(
    ("fault", "ends"),
    [
        (Fault.SHORT_STREAM, []),
        (Fault.SERVER_ERROR, ["server_error"]),
        (Fault.BROKEN_OFF, ["insufficient_system_resource", "[DONE]"]),
        (Fault.TOKEN_LIMIT, ["length", "[DONE]"]),
        (Fault.FILTERED, ["content_filter", "[DONE]"]),
    ],
)
async def test_a_stream_can_stop_halfway(sim, fault, ends):
    sim.inject(fault)
    assert await on_the_wire(sim) == (WORDS[:31], ends)
    assert await on_the_wire(sim) == (WORDS, ["stop", "[DONE]"])


async def test_a_dropped_stream_breaks_its_http_body(sim):
    sim.inject(Fault.DROP_REPLY)
    words, ends = await on_the_wire(sim)
    assert WORDS[:31].startswith(words)  # aiohttp discards what it had not yet handed over
    assert (ends, sim.calls[0].outcome, sim.counters.replies) == (["cut"], "broken", 0)


async def test_a_short_stream_spares_a_request_that_is_not_streamed(sim):
    injection = sim.inject(Fault.SHORT_STREAM)
    async with openai_client(sim) as client:
        await client.chat.completions.create(**REQUEST)
    assert injection.fired == 0


async def test_refusals_come_before_the_stream(sim):
    sim.inject(Fault.THROTTLE)
    with pytest.raises(openai.RateLimitError):
        await chunks(sim)
    with pytest.raises(openai.BadRequestError, match="pcm16"):
        await chunks(sim, **SPOKEN | {"audio": {"voice": "alloy", "format": "wav"}})
    async with openai_client(sim) as client:
        with pytest.raises(openai.BadRequestError, match="stream_options"):
            await client.chat.completions.create(**REQUEST, **WITH_USAGE)
