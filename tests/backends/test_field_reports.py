"""Ways in which providers have really failed other clients, and what must happen here."""

import json

import pytest
import soundfile

from ihbench_async.backends.realtime.gemini_protocol import GeminiProtocol
from ihbench_async.simulator import Fault, Settings, serve
from tests.support import SAMPLES, calls, read_rows, tone

pytestmark = pytest.mark.anyio
ONE_AT_A_TIME = {"max_workers": 1}


def only_reply(runner):
    [row] = runner.responses
    return row


@pytest.mark.parametrize("fault", [Fault.THROTTLE, Fault.THROTTLE_EVENT])
async def test_a_throttled_realtime_response_pauses_and_is_never_an_empty_answer(
    runner, sim, fault
):
    sim.inject(fault, wait_s=0.15, kind="agent")
    await runner(sim, limit=1)
    refused, answered = calls(sim, "agent")
    assert answered.at - refused.at >= 0.15
    assert only_reply(runner)["response"] == answered.reply != ""
    assert sim.counters.connections == 1


async def test_a_daily_cap_that_no_event_announced_is_reported_and_resumable(runner):
    async with serve(Settings(tokens_per_minute=10**9)) as sim:
        sim.inject(Fault.DAILY_CAP, after=2, times=None, kind="agent")
        outcome = await runner(sim, model=ONE_AT_A_TIME)
        assert "daily cap" in outcome.stopped[0]
        assert (len(calls(sim, "agent")), len(runner.results)) == (3, 2)
        sim.heal()
        assert (await runner(sim)).complete


async def test_good_handshakes_do_not_keep_an_empty_account_reconnecting(runner, sim):
    sim.inject(Fault.NO_CREDIT, times=None)
    outcome = await runner(sim, model=ONE_AT_A_TIME)
    assert "billing" in outcome.stopped[0]
    assert sim.counters.connections == 1


async def test_attempts_are_counted_by_sample_and_not_by_connection(runner, sim):
    sim.inject(Fault.DROP_REPLY, times=None)
    await runner(sim, model={"max_attempts": 4}, limit=1)
    assert sim.counters.connections == 4


async def test_a_clip_too_short_to_commit_is_padded(runner, sim, dataset):
    soundfile.write(dataset / "audio/alpha/1.wav", tone(0.03), 16_000)
    assert (await runner(sim, model={"pace": "turn"}, limit=1)).complete
    assert sim.calls[0].turns[-1].audio_s == 0.1


async def test_no_reply_is_asked_for_while_turn_detection_is_on(runner):
    async with serve(Settings(forces_turn_detection=True)) as sim:
        outcome = await runner(sim, model={"pace": "turn"})
    assert "turn detection" in outcome.stopped[0]
    assert runner.responses == []


async def test_text_that_comes_in_audio_mode_is_collected_and_labelled(runner, sim):
    sim.inject(Fault.TEXT_REPLY)
    await runner(sim, model={"reply_modality": "audio"}, limit=2)
    assert [row["messages"][0]["modality"] for row in runner.responses] == ["text", "audio"]
    assert [row["response"] for row in runner.responses] == [c.reply for c in calls(sim, "agent")]


@pytest.mark.parametrize("wait_s", [None, 0.05])
async def test_a_refused_upgrade_is_backed_off_from(runner, sim, wait_s):
    injected = sim.inject(Fault.REFUSED_UPGRADE, times=2, wait_s=wait_s)
    await runner(sim, limit=1)
    assert (injected.fired, only_reply(runner)["attempts"]) == (2, 3)


async def test_output_of_a_failed_response_is_dropped_and_a_new_session_tried(runner, sim):
    sim.inject(Fault.SERVER_ERROR, kind="agent")
    await runner(sim, limit=1)
    failed, answered = calls(sim, "agent")
    assert failed.socket != answered.socket
    assert only_reply(runner)["response"] == answered.reply


async def test_the_judge_sees_every_message_of_a_reply_in_order(runner, sim):
    sim.inject(Fault.PREAMBLE)
    await runner(sim, limit=1)
    first, second = only_reply(runner)["messages"]
    assert (first["phase"], second["phase"]) == ("commentary", "final_answer")
    assert f"{first['text']}\n\n{second['text']}" in calls(sim, "rq")[0].turns[-1].text


def change_gemini_setup(monkeypatch, old, new):
    configure = GeminiProtocol.configure
    monkeypatch.setattr(
        GeminiProtocol, "configure", lambda *args: [f.replace(old, new) for f in configure(*args)]
    )


async def test_seeded_history_is_accepted_and_starts_no_reply(runner, sim):
    await runner(sim, "gemini-live")
    assert sorted(len(call.turns) for call in calls(sim, "agent")) == [2, 4, 6, 6, 8]


async def test_a_close_for_an_invalid_seed_is_not_retried(runner, sim, monkeypatch):
    change_gemini_setup(monkeypatch, b'ClientContent":true', b'ClientContent":false')
    outcome = await runner(sim, "gemini-live", limit=1)
    assert "1007" in outcome.missing[0].reason
    assert sim.counters.connections == 1


async def test_a_refused_modality_fails_once_and_not_once_a_sample(runner, sim, monkeypatch):
    change_gemini_setup(monkeypatch, b'["AUDIO"]', b'["TEXT"]')
    outcome = await runner(sim, "gemini-live", model=ONE_AT_A_TIME)
    assert "refused the session's settings" in outcome.stopped[0]
    assert sim.counters.connections == 1


async def test_a_late_end_of_turn_is_timed_apart_and_outlasts_the_timeout(runner):
    async with serve(Settings(turn_complete_s=1.2)) as sim:
        await runner(sim, "gemini-live", model={"timeout_s": 1}, limit=1)
    row = only_reply(runner)
    assert row["timing"]["call_s"] >= 1.2
    assert row["timing"]["reply_s"] < row["timing"]["call_s"]
    assert row["usage"]["output_tokens"] > 0


async def test_a_rejected_response_is_retried_on_new_sessions_and_never_scored(runner, sim):
    sim.inject(Fault.RESPONSE_REJECTED, times=None)
    outcome = await runner(sim, "gemini-live", model={"max_attempts": 3}, limit=1)
    assert "RESPONSE_REJECTED" in outcome.missing[0].reason
    assert (sim.counters.connections, runner.responses) == (3, [])


async def test_slow_pongs_do_not_drop_a_healthy_call(runner, monkeypatch):
    from ihbench_async.backends.realtime import socket_link

    connect, sockets = socket_link._Connect, []

    async def pinging_often(*args, **options):
        sockets.append(await connect(*args, **options, ping_interval=0.01))
        return sockets[-1]

    monkeypatch.setattr(socket_link, "_Connect", pinging_often)
    async with serve(Settings(pong_s=30, reply_s=0.1)) as sim:
        await runner(sim, "gemini-live", limit=1)
    assert only_reply(runner)["attempts"] == 1
    assert sockets[0].ping_timeout is None


@pytest.mark.parametrize("fault", [Fault.ERROR_UPLOAD, Fault.SERVER_ERROR])
async def test_an_internal_error_in_mid_session_replays_the_whole_sample(runner, sim, fault):
    sim.inject(fault, kind="agent")
    await runner(sim, "gemini-live", model={"pace": "turn"}, limit=1)
    answered = calls(sim, "agent")[-1]
    assert (sim.counters.connections, answered.turns[-1].audio_s) == (2, 0.12)
    assert only_reply(runner)["response"] == answered.reply


async def test_the_reply_starts_on_activity_marks_and_silence_meets_a_deadline(runner, sim):
    sim.inject(Fault.HANG, kind="agent")
    await runner(sim, "gemini-live", model={"pace": "turn", "timeout_s": 0.5}, limit=1)
    assert calls(sim, "agent")[-1].turns[-1].audio_s == 0.12  # no trailing silence was needed
    assert "timed out" in runner.path("responses", "journal").read_text()
    assert only_reply(runner)["attempts"] > 1


async def test_a_wait_in_the_error_body_pauses_all_workers_with_a_margin(runner, sim):
    sim.inject(Fault.LOCKOUT, wait_s=1.02, kind="agent")
    outcome = await runner(sim, "gemini", model={"max_workers": 2}, epochs=2)
    assert outcome.complete
    assert 1 <= sim.counters.throttled <= 2  # only those that were in flight


async def test_a_daily_quota_with_a_short_wait_is_not_retried(runner, sim):
    injected = sim.inject(Fault.DAILY_CAP, times=None, kind="agent")
    outcome = await runner(sim, "gemini", model=ONE_AT_A_TIME)
    assert "daily cap" in outcome.stopped[0]
    assert injected.fired == 1


@pytest.mark.parametrize(
    ("backend", "fault"),
    [
        *((backend, Fault.HANG) for backend in ("gemini", "openai", "vllm", "openai-realtime")),
        ("openai-realtime", Fault.HANG_UPGRADE),
        ("openai-realtime", Fault.HANG_SETUP),
    ],
)
async def test_a_call_that_hangs_meets_our_deadline_and_frees_its_slot(runner, sim, backend, fault):
    sim.inject(fault, kind="agent")
    outcome = await runner(sim, backend, model={"timeout_s": 0.4, **ONE_AT_A_TIME}, limit=2)
    assert outcome.complete
    assert runner.responses[0]["attempts"] > 1


async def test_a_verdict_that_hangs_meets_our_deadline(runner, sim):
    sim.inject(Fault.HANG, kind="tf")
    assert (await runner(sim, judge={"timeout_s": 0.4}, limit=1)).complete
    assert len(calls(sim, "tf")) > 1


async def test_no_text_at_the_token_limit_is_truncated_and_not_blocked(runner, sim):
    sim.inject(Fault.THINKING_LIMIT)
    await runner(sim, "gemini", limit=1)
    assert (only_reply(runner)["response"], only_reply(runner)["ending"]) == ("", "truncated")


async def test_a_judge_at_its_token_limit_gives_a_missing_verdict_and_not_a_fail(runner, sim):
    sim.inject(Fault.THINKING_LIMIT, times=None, kind="rq")
    outcome = await runner(sim, judge={"max_attempts": 2}, limit=1)
    assert "truncated" in outcome.missing[0].reason
    assert runner.results == []


async def test_a_cap_on_clips_names_the_servers_flag_and_drops_no_history(runner):
    async with serve(Settings(max_audio_clips=1)) as sim:
        outcome = await runner(sim, "vllm")
    assert [row["sample_id"] for row in runner.responses] == ["alpha_1"]
    assert sim.counters.refusals == len(outcome.missing) == SAMPLES - 1
    assert "--limit-mm-per-prompt" in outcome.missing[0].reason


async def test_a_fenced_verdict_is_read_and_kept_raw(runner, sim):
    sim.inject(Fault.FENCED_VERDICT, times=None)
    assert (await runner(sim, limit=1)).complete
    journal = read_rows(runner.path("results", "journal"))
    assert [entry["raw"][:3] for entry in journal if "raw" in entry] == ["```"] * 2
    assert "json_schema" in json.dumps(calls(sim, "tf")[0].settings)


@pytest.mark.parametrize(
    "fault",
    [
        Fault.EMPTY_VERDICT,
        Fault.NO_ASSESSMENTS,
        Fault.MISSING_ASSESSMENT,
        Fault.DUPLICATE_ASSESSMENT,
    ],
)
async def test_a_short_list_of_verdicts_is_retried_and_then_unjudged(runner, sim, fault):
    injected = sim.inject(fault, times=None, kind="rq")
    outcome = await runner(sim, judge={"max_attempts": 3}, limit=1)
    assert (injected.fired, runner.results) == (3, [])
    assert "unusable verdict" in outcome.missing[0].reason


async def test_the_flags_decide_and_not_the_judges_summing_up(runner, sim):
    sim.inject(Fault.CONTRARY_VERDICT, times=None)
    await runner(sim)
    for row in runner.results:
        assert row["rq_pass"] == all(each["met"] for each in row["rq_assessments"])
        assert row["rq_pass"] != (row["rq_judge_verdict"] == "pass")
