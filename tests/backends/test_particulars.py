"""What only one provider does."""

import json

import pytest

from ihbench_async import UsageError
from ihbench_async.clients.gemini import tools_of
from ihbench_async.clients.http import request_headers
from ihbench_async.config.loading import load_judge_config, load_model_config
from ihbench_async.simulator import Fault, Settings, serve
from tests.support import KEY, SAMPLES, calls, write_dataset

pytestmark = pytest.mark.anyio


def settings_in_manifest(runner):
    return json.loads(runner.path("responses", "manifest.json").read_text())["settings"]


@pytest.mark.parametrize("auth", ["api-key", "bearer"])
async def test_azure_takes_its_key_either_way(runner, auth):
    async with serve(Settings(api_key=KEY)) as sim:
        outcome = await runner(sim, model={"base_url": f"{sim.url}/openai/v1/", "auth": auth})
    assert outcome.complete
    assert {call.protocol for call in calls(sim, "agent")} == {"azure-realtime"}


def test_an_azure_host_gets_the_api_key_header_by_default():
    config = load_judge_config({"api_key": "k"})
    assert request_headers(config, "https://res.openai.azure.com/openai/v1") == {"api-key": "k"}
    assert request_headers(config, "https://api.openai.com/v1") == {"Authorization": "Bearer k"}


async def test_reasoning_effort_reaches_a_realtime_model(runner, sim):
    await runner(sim, model={"model": "gpt-realtime-2", "reasoning_effort": "xhigh"}, limit=1)
    assert "xhigh" in json.dumps(sim.calls[0].settings)


async def test_refused_session_settings_stop_the_model_once(runner, sim):
    outcome = await runner(sim, model={"reasoning_effort": "enormous", "max_workers": 1})
    assert (len(outcome.stopped), sim.counters.connections) == (1, 1)


async def test_a_late_end_of_item_is_not_taken_for_an_acknowledgement(runner, sim, caplog):
    sim.inject(Fault.LATE_ITEM_DONE, times=None)
    assert (await runner(sim, epochs=2)).complete
    assert (sim.counters.connections, caplog.text) == (2, "")


async def test_a_chat_audio_model_given_only_text_is_asked_to_speak(runner, sim):
    await runner(sim, "openai", model={"model": "gpt-audio", "text_only": True})
    assert {row["messages"][0]["modality"] for row in runner.responses} == {"audio"}
    assert settings_in_manifest(runner)["reply_modality"] == "audio"


@pytest.mark.parametrize("backend", ["gemini", "gemini-live"])
async def test_geminis_thinking_cannot_eat_the_reply(runner, sim, backend):
    model = {"thinking_budget": 8192, "max_new_tokens": 4096, "include_thoughts": True}
    await runner(sim, backend, model=model, limit=1)
    [row] = runner.responses
    assert f'"maxOutputTokens": {8192 + 4096}' in json.dumps(sim.calls[0].settings)
    assert (row["ending"], row["response"]) == ("completed", sim.calls[0].reply)
    assert row["usage"]["reasoning_tokens"] == 8192 < row["usage"]["output_tokens"]


async def test_gemini_lives_history_can_go_as_transcripts(runner, sim):
    await runner(sim, "gemini-live", model={"history_modality": "text"})
    for call in calls(sim, "agent"):
        assert [bool(turn.audio_s) for turn in call.turns] == [False] * (len(call.turns) - 1) + [
            True
        ]
        assert all(turn.text for turn in call.turns[:-1])
    assert settings_in_manifest(runner)["history_modality"] == "text"


@pytest.mark.parametrize("fault", [Fault.LATE_TRANSCRIPT, Fault.GO_AWAY, Fault.PREAMBLE])
async def test_gemini_lives_whole_transcript_is_kept(runner, sim, fault):
    sim.inject(fault)
    await runner(sim, "gemini-live", limit=1)
    [row], [call] = runner.responses, calls(sim, "agent")
    assert row["response"].endswith(call.reply)
    assert len(row["messages"]) == 1 + (fault == Fault.PREAMBLE)


async def test_gemini_lives_reply_is_kept_if_its_turn_never_completes(runner, monkeypatch):
    monkeypatch.setattr("ihbench_async.backends.realtime.gemini_protocol._LINGER_MARGIN_S", 0.05)
    async with serve(Settings(turn_complete_s=3600, agent=lambda _: "Yes.")) as sim:
        await runner(sim, "gemini-live", limit=1)
    assert [(row["response"], row["attempts"]) for row in runner.responses] == [("Yes.", 1)]


@pytest.mark.parametrize("backend", ["gemini-live", "openai-realtime"])
async def test_a_reply_that_the_server_cut_short_is_not_scored(runner, sim, backend):
    sim.inject(Fault.INTERRUPTED)
    await runner(sim, backend, limit=1)
    assert [(row["response"], row["attempts"]) for row in runner.responses] == [
        (calls(sim, "agent")[1].reply, 2)
    ]


@pytest.mark.parametrize(
    ("fault", "attempts"),
    [(Fault.IDLE_TIMEOUT, 2), (Fault.VOICE_TASK_ONGOING, 2), (Fault.NOISE, 2)],
)
async def test_higgs_own_failures_are_survived(runner, sim, fault, attempts):
    sim.inject(fault)
    await runner(sim, "higgs-realtime", limit=1)
    assert [row["attempts"] for row in runner.responses] == [attempts]


async def test_higgs_gets_a_long_clip_in_pieces(runner, sim, tmp_path):
    long = write_dataset(tmp_path / "long", {"a": [None, "normal"]}, clip_s=20)
    assert (await runner(sim, "higgs-realtime", dataset=long)).complete
    assert [turn.audio_s for turn in sim.calls[0].turns] == [0, 20, 0, 20]


async def test_replicas_share_the_load_and_a_dead_one_is_passed_over(runner, sim):
    async with serve() as dead:
        pass
    async with serve() as other:
        urls = [f"{each.url}/vllm/v1" for each in (dead, sim, other)]
        outcome = await runner(sim, "vllm", model={"base_url": urls, "max_workers": 1}, epochs=2)
    assert outcome.complete
    assert len(calls(sim, "agent")) == len(calls(other, "agent")) == SAMPLES
    assert sum(row["attempts"] for row in runner.responses) == 2 * SAMPLES + 1


async def test_vllm_is_asked_for_the_served_name(runner, sim):
    await runner(sim, "vllm", model={"served_model_name": "served", "api_key": None}, limit=1)
    assert sim.calls[0].model == "served"


async def test_a_judge_on_geminis_endpoint_stops_at_its_daily_cap(runner, sim):
    sim.inject(Fault.DAILY_CAP, times=None, kind="judge")
    outcome = await runner(sim, judge={"base_url": f"{sim.url}/v1beta/openai/"})
    assert "daily cap" in outcome.stopped[0]
    assert len(runner.responses) == SAMPLES


def test_live_gets_a_tools_parameters_in_geminis_own_schema():
    def converted(**schema):
        tools = [{"name": "book", "result": "", "parameters": schema}]
        config = load_model_config({"backend": "gemini-live", "model": "m", "tools": tools})
        return tools_of(config, live=True)["tools"][0]["functionDeclarations"][0]["parameters"]

    properties = {
        "seat": {"anyOf": [{"$ref": "#/$defs/seat"}, {"type": "null"}], "description": "Where"},
        "bags": {"type": ["integer", "null"], "enum": [1, 2]},
        "notes": {"type": "array"},
    }
    seat = {"seat": {"type": "string", "enum": ["aisle"], "title": "Seat"}}
    assert converted(properties=properties, additionalProperties=False, **{"$defs": seat}) == {
        "type": "OBJECT",
        "properties": {
            "seat": {"type": "STRING", "enum": ["aisle"], "nullable": True, "description": "Where"},
            "bags": {"type": "INTEGER", "nullable": True, "description": "One of [1,2]."},
            "notes": {"type": "ARRAY", "items": {"type": "STRING"}},
        },
    }
    with pytest.raises(UsageError, match="refer to themselves"):
        converted(properties={"next": {"$ref": "#"}})
