import anyio
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from ihbench_async.simulator import Fault, Settings, serve
from tests.simulator.clients import b64, pcm, realtime, realtime_session, text_of

pytestmark = pytest.mark.anyio

AZURE = "/openai/v1"


async def refused_upgrade(sim, **options):
    with pytest.raises(InvalidStatus) as raised:
        async with realtime(sim, **options):
            pass
    return raised.value.response


async def close_frame(session):
    with pytest.raises(ConnectionClosed) as closed:
        await session.done()
    return closed.value.rcvd


async def test_a_throttle_is_a_failed_response_with_the_wait_in_its_message():
    async with realtime_session() as (sim, session):
        sim.inject(Fault.THROTTLE, wait_s=8.632)
        failed = await session.ask()
        assert (await session.ask())["status"] == "completed"
    error = failed["status_details"]["error"]
    assert (failed["status"], failed["output"]) == ("failed", [])
    assert error["code"] == "rate_limit_exceeded"
    assert error["message"].endswith("8.632s.")


async def test_a_throttle_can_be_an_error_event():
    async with realtime_session() as (sim, session):
        sim.inject(Fault.THROTTLE_EVENT)
        await session.send("response.create", event_id="mine")
        error = await session.error()
    assert (error["code"], error["event_id"]) == ("rate_limit_exceeded", "mine")


async def test_limits_are_stated_after_the_response():
    async with realtime_session(requests_per_minute=10) as (_, session):
        await session.send("response.create")
        await session.until("rate_limits.updated")
    assert session.seen[-2]["type"] == "response.done"


async def test_the_daily_cap_comes_without_warning():
    async with realtime_session(tokens_per_minute=1000, requests_per_day=1) as (_, session):
        await session.ask()
        failed = await session.ask()
    limits = session.of_type("rate_limits.updated")[0]["rate_limits"]
    assert [(limit["name"], limit["limit"]) for limit in limits] == [("tokens", 1000)]
    assert "requests per day (RPD)" in failed["status_details"]["error"]["message"]


async def test_spent_credit_closes_this_socket_and_every_new_one():
    async with realtime_session() as (sim, session):
        sim.inject(Fault.NO_CREDIT, times=None, after=1)
        await session.ask()
        await session.send("response.create")
        async with realtime(sim) as later:
            for each in (session, later):
                assert (await each.error())["code"] == "insufficient_quota"
                assert (await close_frame(each)).code == 1013


async def test_a_server_error_follows_a_completed_item():
    async with realtime_session() as (sim, session):
        sim.inject(Fault.SERVER_ERROR)
        response = await session.ask()
    assert (response["status"], response["output"][0]["status"]) == ("failed", "completed")
    assert response["status_details"]["error"]["code"] is None
    assert sim.counters.replies == 0


@pytest.mark.parametrize(
    ("fault", "status", "reason", "has_output"),
    [
        (Fault.SILENT, "completed", None, False),
        (Fault.REFUSAL, "completed", None, True),
        (Fault.BLOCKED, "incomplete", "content_filter", False),
        (Fault.FILTERED, "incomplete", "content_filter", True),
        (Fault.TOKEN_LIMIT, "incomplete", "max_output_tokens", True),
        (Fault.INTERRUPTED, "cancelled", "turn_detected", True),
        (Fault.UNAVAILABLE, "failed", None, False),
    ],
)
async def test_the_status_says_how_a_reply_ended(fault, status, reason, has_output):
    async with realtime_session() as (sim, session):
        sim.inject(fault)
        response = await session.ask()
    assert (response["status"], bool(response["output"])) == (status, has_output)
    assert (response["status_details"] or {}).get("reason") == reason


async def test_a_preamble_is_a_message_of_its_own():
    async with realtime_session() as (sim, session):
        sim.inject(Fault.PREAMBLE)
        response = await session.ask()
    assert [item["phase"] for item in response["output"]] == ["commentary", "final_answer"]


async def test_a_reply_can_be_text_in_audio_mode():
    async with realtime_session() as (sim, session):
        sim.inject(Fault.TEXT_REPLY)
        response = await session.ask(output_modalities=["audio"])
    assert response["output"][0]["content"][0]["type"] == "output_text"


async def test_an_items_end_can_come_after_the_responses():
    async with realtime_session() as (sim, session):
        sim.inject(Fault.LATE_ITEM_DONE)
        response = await session.ask()
        assert (await session.until("response.output_text.done"))["text"] == text_of(response)


async def test_a_dropped_reply_has_deltas_and_no_close_frame():
    async with realtime_session() as (sim, session):
        sim.inject(Fault.DROP_REPLY)
        await session.send("response.create")
        assert await close_frame(session) is None
    assert session.of_type("response.output_text.delta")


async def test_an_upload_fault_counts_the_callers_turns():
    async with realtime_session() as (sim, session):
        sim.inject(Fault.DROP_UPLOAD, after=1)
        await session.seed()
        await session.send("input_audio_buffer.append", audio=b64(pcm(0.02)))
        assert await close_frame(session) is None


@pytest.mark.parametrize(("wait_s", "header"), [(None, None), (1.5, "2")])
async def test_an_upgrade_is_refused_with_or_without_a_hint(wait_s, header):
    async with serve() as sim:
        sim.inject(Fault.REFUSED_UPGRADE, wait_s=wait_s)
        response = await refused_upgrade(sim, prefix=AZURE)
    assert (response.status_code, response.headers.get("retry-after")) == (429, header)


async def test_the_socket_cap_counts_only_open_sockets():
    async with serve(Settings(max_sockets=1)) as sim:
        for _ in range(2):
            async with realtime(sim):
                assert (await refused_upgrade(sim)).status_code == 429
    assert (sim.counters.connections, sim.counters.peak_sockets) == (2, 1)


@pytest.mark.parametrize("fault", [Fault.HANG_UPGRADE, Fault.HANG_SETUP, Fault.HANG])
async def test_a_hang_lasts_until_the_client_leaves(fault):
    async with serve() as sim:
        sim.inject(fault)
        with anyio.move_on_after(0.2) as scope:
            async with realtime(sim) as session:
                await session.ask()
    assert scope.cancelled_caught


@pytest.mark.parametrize(("options", "status"), [({"key": "wrong"}, 401), ({"model": "x"}, 404)])
async def test_azure_refuses_bad_access_at_the_upgrade(options, status):
    async with serve(Settings(api_key="key", models=["sim-resumes"])) as sim:
        assert (await refused_upgrade(sim, prefix=AZURE, **options)).status_code == status


async def test_azure_has_its_own_code_for_a_throttle():
    async with serve() as sim, realtime(sim, prefix=AZURE) as session:
        sim.inject(Fault.THROTTLE)
        error = (await session.ask())["status_details"]["error"]
    assert error["code"] == "inference_rate_limit_exceeded"


async def test_azure_takes_its_own_key_header_and_marks_the_upgrade():
    async with serve(Settings(api_key="key")) as sim:
        url = f"{sim.url.replace('http', 'ws')}{AZURE}/realtime?model=mine"
        async with connect(url, additional_headers={"api-key": "key"}, proxy=None) as socket:
            assert "session.created" in await socket.recv()
    assert socket.response.headers["x-ihbench-simulated"] == "1"
    assert "sec-websocket-extensions" not in socket.response.headers


async def test_a_slow_pong_does_not_hold_up_replies():
    async with realtime_session(pong_s=60) as (_, session):
        pong = await session.connection._connection.ping()
        await session.ask()
        assert not pong.done()
        pong.cancel()
