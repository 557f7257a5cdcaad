"""Only what is known to be the model's own reply is scored."""

import json

import httpx2
import pytest
from aiohttp import web

from ihbench_async import Transient
from ihbench_async.backends.realtime.openai_response import Response
from ihbench_async.clients.chat import chat_reply
from ihbench_async.config.loading import load_model_config
from tests.support import completion, web_server

TOOL = {"type": "function", "function": {"name": "find_booking", "arguments": "{}"}}


def config(**keys):
    return load_model_config({"backend": "openai", "model": "m", **keys})


def chat(body, **keys):
    return chat_reply(httpx2.Response(200, content=json.dumps(body)), config(**keys))


@pytest.mark.parametrize(
    ("body", "text", "ending"),
    [
        *(
            (completion("Yes.", end), "Yes.", "completed")
            for end in ("STOP", "eos", "end_turn", None)
        ),
        *((completion("Ye", end), "Ye", "truncated") for end in ("length", "MAX_TOKENS")),
        (completion("", "content_filter"), "", "blocked"),
        (completion(""), "", "completed"),
        (completion(None) | {"usage": {"completion_tokens": 1}}, "", "completed"),
        (completion("Yes \ud83d"), "Yes \ufffd", "completed"),
        (completion("<think>Hm.</think>\n\nYes."), "Yes.", "completed"),
        (completion("Hm.\n</think>\nYes."), "Yes.", "completed"),
        (completion("Yes,[THINK]Hm.[/THINK] Friday."), "Yes, Friday.", "completed"),
        (completion("<think>Hm", "length"), "", "truncated"),
        (completion("Yes.", reasoning_content="Hm."), "Yes.", "completed"),
        (completion([{"type": "output_text", "text": "Yes."}]), "Yes.", "completed"),
        (completion("Yes.", function_call={"name": "", "arguments": ""}), "Yes.", "completed"),
        (completion("Yes.") | {"usage": {"prompt_tokens": "many"}}, "Yes.", "completed"),
    ],
)
def test_a_chat_reply_that_is_the_models_own(body, text, ending):
    assert (chat(body).text, chat(body).ending) == (text, ending)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (completion("Friday it", "insufficient_system_resource"), "insufficient_system_resource"),
        (completion("", None), "neither words nor a finish reason"),
        (completion(None), "20 output tokens were billed"),
        (completion(None, "tool_calls", tool_calls=[TOOL]), "find_booking"),
        (completion("One moment.", tool_calls=[TOOL]), "find_booking"),
        (completion(None, audio={"data": "AAAA"}), "no transcript"),
        (completion("", audio={"data": "AAAA", "transcript": ""}), "no transcript"),
        (completion("", reasoning_content="Friday it is."), "reasoning_content"),
        (completion([{"type": "thinking", "thinking": "Hm."}]), "`thinking` part"),
        ({"choices": [{"message": {}, "finish_reason": "stop"}]}, "no `content`"),
    ],
)
def test_a_chat_answer_that_is_a_fault(body, cause):
    with pytest.raises(Transient, match=cause):
        chat(body)


def test_a_config_can_add_a_normal_ending():
    assert chat(completion("Yes.", "Done"), normal_endings=["done"]).ending == "completed"


def test_counts_of_zero_are_no_usage():
    assert chat(completion("Yes.") | {"usage": {"prompt_tokens": 0}}).usage is None


@pytest.mark.parametrize(
    "written", ["%s", "```json\n%s\n```", '<think>{"why": "a draft"}</think>%s', "Hm.</think>%s"]
)
def test_json_may_quote_the_markers_of_a_thought(written):
    verdict = {"why": "It says <think>, then </think> and [THINK]."}
    response = httpx2.Response(200, json=completion(written % json.dumps(verdict)))
    text = chat_reply(response, config(), as_json=True).text
    assert json.loads(text.removeprefix("```json").removesuffix("```")) == verdict


def message(*parts):
    return {"type": "message", "content": list(parts)}


def realtime(events, **done):
    response = Response(0, config())
    for kind, delta in events:
        response.add({"type": f"response.{kind}.delta", "delta": delta})
    return response.outcome({"status": "completed", **done})


@pytest.mark.parametrize(
    ("events", "output", "text"),
    [
        ([("output_text", "not \ud83d"), ("output_text", "\ude00 yet")], [], "not 😀 yet"),
        ([("text", "Yes.")], [], "Yes."),
        ([("audio", "AAAA"), ("audio_transcript", "Yes.")], [message({"type": "audio"})], "Yes."),
        ([], [message({"type": "output_text", "text": ""})], ""),
        ([], [], ""),
    ],
)
def test_a_realtime_reply_that_is_the_models_own(events, output, text):
    assert realtime(events, output=output).text == text


@pytest.mark.parametrize(
    ("events", "done", "cause"),
    [
        ([("output_audio", "AAAA")], {"output": []}, "no transcript"),
        ([], {"output": [message({"type": "output_audio", "transcript": None})]}, "no transcript"),
        ([], {"output": [{"type": "function_call", "name": "find_booking"}]}, "find_booking"),
        ([("words", "Yes.")], {"output": []}, "response.words.delta"),
        ([], {"output": [], "usage": {"output_tokens": 40}}, "40 output tokens"),
        ([("text", "It is "), ("words", "not "), ("text", "so.")], {}, "response.words.delta"),
        ([], {}, "neither words nor"),
    ],
)
def test_a_realtime_answer_that_is_a_fault(events, done, cause):
    fault = realtime(events, **done)
    assert isinstance(fault, Transient)
    assert cause in str(fault)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("frames", "stored"),
    [
        (['"not \\ud83d"}', '"\\ude00 yet "}'], ["It is not 😀 yet confirmed."]),
        (['"not ', '"yet "}'], []),
        (["null}", '"yet "}'], []),
    ],
)
async def test_a_frame_is_read_or_fails_its_reply(runner, sim, frames, stored):
    async def server(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.send_json({"type": "session.created"})
        async for frame in socket:
            kind = frame.json()["type"]
            if kind == "session.update":
                await socket.send_json({"type": "session.updated"})
            elif kind == "conversation.item.create":
                await socket.send_json({"type": "conversation.item.done", "item": {}})
            else:
                for rest in ['"It is "}', *frames, '"confirmed."}']:
                    await socket.send_str('{"type":"response.output_text.delta","delta":' + rest)
                done = {"status": "completed", "output": []}
                await socket.send_json({"type": "response.done", "response": done})
        return socket

    async with web_server(server) as url:
        await runner(sim, model={"base_url": url, "session": "sample", "max_attempts": 1}, limit=1)
    assert [row["response"] for row in runner.responses] == stored


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("part", "stored"),
    [
        ({"functionCall": {"name": "find_booking"}}, []),
        ({"text": "Hm.", "thought": True}, []),
        ({"text": "Yes \ud83d"}, ["Yes \ufffd"]),
    ],
)
async def test_geminis_parts(runner, sim, part, stored):
    async def server(request):
        await request.read()
        candidate = {"content": {"parts": [part]}, "finishReason": "STOP"}
        return web.json_response({"candidates": [candidate]})

    async with web_server(server) as url:
        await runner(sim, "gemini", model={"base_url": url, "max_attempts": 1}, limit=1)
    assert [row["response"] for row in runner.responses] == stored
