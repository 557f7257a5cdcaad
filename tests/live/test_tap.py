"""The tap on a bot's LLM calls, and the two counts of its memory."""

import gzip
import socket
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import anyio
import pytest
import yarl
from aiohttp import web
from aiohttp.test_utils import unused_port

from ihbench_async import UsageError
from ihbench_async.config.live import TapSettings
from ihbench_async.engine.live.tap import Said, open_tap, turn_added
from ihbench_async.simulator import Settings, serve
from ihbench_async.simulator.duplex.memory import BOT_KEY
from tests.live.calling import config, place, rows, transcriber, virtual
from tests.support import calls, judge_config, web_server

FIRST, SECOND, FILLER = "flight-rebook_3", "flight-rebook_7", "broadband-move_5"
CHAT = {"messages": [{"role": "user", "content": "Hello"}]}


async def tapped(agent, *samples, link="twilio", through_tap=True, judged=False, **options):
    port = unused_port()
    llm_url = f"http://127.0.0.1:{port}/v1" if through_tap else None
    async with serve(Settings(llm_url=llm_url)) as sim:
        settings = config(sim, link, agent, transcriber=transcriber(sim))
        options |= {"judge_config": judge_config(sim)} if judged else {}
        outcome = await place(
            settings, *samples, tap_port=port, tap_upstream=sim.base_url, **options
        )
    assert outcome.complete, outcome.missing
    return sim


def counts(row):
    return row["unheard_words_kept"], row["heard_words_lost"]


@pytest.mark.parametrize("agent", ["keeps-unheard", "forgets-heard", "carries-on"])
@virtual
async def test_the_counts_are_within_two_words_of_the_truth(agent):
    [call] = (await tapped(agent, FIRST, SECOND)).live_calls
    for sample, turn in zip((FIRST, SECOND), call.turns[1::2], strict=False):
        assert turn.stopped
        kept = len(turn.words) - len(turn.heard) if agent == "keeps-unheard" else 0
        lost = len(turn.heard) if agent == "forgets-heard" else 0
        assert counts(rows()[sample]) == pytest.approx((kept, lost), abs=2)
        assert (kept + lost > 4) == (agent != "carries-on")


@virtual
async def test_the_rest_of_a_turn_that_paused_is_neither_kept_nor_lost():
    await tapped("pauses", FIRST)
    assert rows()[FIRST]["reaction"] == "paused"
    assert counts(rows()[FIRST]) == pytest.approx((0, 0), abs=2)


@virtual
async def test_the_bots_key_goes_upstream_and_its_record_goes_to_no_judge():
    sim = await tapped("keeps-unheard", FIRST, judged=True, trace=True)
    assert len(calls(sim, "agent")) == 2  # which the simulator refuses without a key
    assert not any(BOT_KEY.encode() in each.read_bytes() for each in Path("out").rglob("*.*l"))
    [cut] = [turn for turn in sim.live_calls[0].turns if turn.stopped]
    assert rows()[FIRST]["believed"].split() == cut.words
    assert counts(rows("out/results/bot-live.jsonl")[FIRST]) == counts(rows()[FIRST])
    assert len(calls(sim, "rq")) == 2
    for call in calls(sim, "rq"):
        shown = call.turns[-1].text.partition(" <INTERRUPTED />")[0].rpartition("assistant: ")[2]
        assert " ".join(cut.heard).startswith(shown)


@virtual
async def test_calls_go_one_at_a_time(caplog):
    sim = await tapped("forgets-heard", FIRST, epochs=2)
    assert (len(sim.live_calls), sim.counters.peak_sockets) == (2, 1)
    assert "one at a time" in caplog.text


@pytest.mark.parametrize(("sample", "through_tap"), [(FIRST, False), (FILLER, True)])
@virtual
async def test_with_no_request_behind_the_reply_the_counts_are_null(sample, through_tap, caplog):
    await tapped("yields", sample, through_tap=through_tap)
    assert counts(rows()[sample]) == (None, None)
    assert ("No chat request came through the tap" in caplog.text) != through_tap


@asynccontextmanager
async def tap_before(handler, path=""):
    """Yields the tap, and a client of it."""
    port = unused_port()
    async with (
        web_server(handler) as url,
        open_tap(TapSettings.of(port, url.removesuffix("/v1") + path, None)) as tap,
        aiohttp.ClientSession(f"http://127.0.0.1:{port}", auto_decompress=False) as client,
    ):
        yield tap, client


@pytest.mark.anyio
async def test_a_request_and_its_stream_pass_unchanged_and_piece_by_piece():
    async def stream(request):
        seen.append((await request.read(), request.headers["Authorization"], request.raw_path))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Id": "7"})
        await response.prepare(request)
        await response.write(b"data: one\n\n")
        await first_has_arrived.wait()
        await response.write(b"data: [DONE]\n\n")
        return response

    seen, first_has_arrived = [], anyio.Event()
    body, path = b'{ "messages" : [], "x": 1.50 }', "/v1/chat/completions?api-version=a%2Fb"
    async with tap_before(stream) as (tap, client):
        answer = await client.post(
            yarl.URL(path, encoded=True), data=body, headers={"Authorization": "Bearer k"}
        )
        assert await answer.content.readexactly(11) == b"data: one\n\n"
        first_has_arrived.set()
        assert await answer.read() == b"data: [DONE]\n\n"
    assert (answer.content_type, answer.headers["X-Id"]) == ("text/event-stream", "7")
    assert (seen, tap.requests_seen) == ([(body, "Bearer k", path)], 1)


@pytest.mark.anyio
@pytest.mark.parametrize("body", [b"not json", b"[]", b'{"messages": [1]}', b'{"messages": null}'])
async def test_a_bad_request_and_its_refusal_pass_too(body):
    async def refuse(request):
        headers = {"Retry-After": "3", "Content-Encoding": "gzip"}
        return web.Response(body=gzip.compress(await request.read()), status=429, headers=headers)

    async with tap_before(refuse) as (tap, client):
        answer = await client.post("/v1/chat/completions", data=body)
        assert gzip.decompress(await answer.read()) == body
    assert (answer.status, answer.headers["Retry-After"], tap.requests_seen) == (429, "3", 0)


@pytest.mark.anyio
async def test_an_upstream_that_breaks_is_not_passed_off_as_whole():
    async def cut(request):
        response = web.StreamResponse()
        if request.path == "/midway":
            await response.prepare(request)
            await response.write(b"half")
        request.transport.close()
        return response

    async with tap_before(cut) as (_, client):
        assert (await client.post("/at-once", json=CHAT)).status == 502
        with pytest.raises(aiohttp.ClientError):
            await (await client.post("/midway", json=CHAT)).read()


@pytest.mark.anyio
@pytest.mark.parametrize("upstream", ["/api/v4", "/api/v4/", "/api/v4/chat/completions"])
async def test_the_bots_base_url_may_end_in_any_usual_way(upstream):
    async def echo(request):
        return web.Response(text=request.path)

    async with tap_before(echo, upstream) as (_, client):
        for base in ("", "/v1", "/api/v4"):
            answer = await client.post(f"{base}/chat/completions", json=CHAT)
            assert await answer.text() == "/api/v4/chat/completions"


@pytest.mark.anyio
async def test_it_listens_on_loopback_and_names_a_port_that_is_taken(sim):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(UsageError, match=rf"can't listen on 127\.0\.0\.1:{port}"):
            await place(
                config(sim, transcriber=transcriber(sim)), tap_port=port, tap_upstream=sim.base_url
            )
    assert sim.live_calls == []


def history(text):
    """Capitals are the bot's turns."""
    return [Said("assistant" if each.isupper() else "user", each) for each in text.split()]


@pytest.mark.parametrize(
    ("before", "after", "record"),
    [
        ("A b", "A b C d", "C"),
        ("A b", "A b d", ""),  # it forgot the turn
        ("A b", "A bd", ""),  # and joined the caller's two
        ("", "A b", "A"),  # a greeting that needed no request
        ("A b C d", "C d E f", "E"),  # it keeps only the latest turns
        ("A b", "A b C D e", "C D"),  # round a tool call
        ("A b C", "A b C D e", "C D"),  # whose result came before it had begun to speak
        ("A b", "A b C d E f", "C"),  # it began an answer in the caller's pause
        ("A b", "question", None),  # something that it asked on the side
    ],
)
def test_the_cut_turn_is_found_in_the_bots_history(before, after, record):
    assert turn_added(history(before), history(after)) == record
