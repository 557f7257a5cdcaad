"""Our clients against the simulator's quirks, its rarer faults and its other routes."""

import json
from contextlib import ExitStack
from pathlib import Path

import pytest
import soundfile

from ihbench_async import evaluate
from ihbench_async.authoring.generation import Generation
from ihbench_async.authoring.mix import parse_mix
from ihbench_async.authoring.plan import GenerationPlan, load_writing_config
from ihbench_async.authoring.workflow import read_workflow
from ihbench_async.limits.quota import Quota, RateLimits
from ihbench_async.simulator import Fault, Quirk, Settings, serve
from ihbench_async.speech.synthesis import synthesiser_for
from tests.support import (
    BACKENDS,
    KEY,
    SAMPLES,
    Runner,
    calls,
    judge_config,
    model_config,
    read_rows,
    scored,
    write_rows,
)

pytestmark = pytest.mark.anyio

XAI = "xai-realtime"
ONE_AT_A_TIME = {"max_concurrent": 1}


def quirky(*quirks):
    return serve(Settings(quirks=quirks))


async def run(runner, sim, backend, *, model=None, judge=None):
    if backend != XAI:
        return await runner(sim, backend, model=model, judge=judge)
    config = model_config(sim) | {"backend": XAI, "base_url": f"{sim.url}/xai/v1"} | (model or {})
    where = {"dataset": runner.dataset, "output_dir": runner.output}
    return await evaluate(config, judge_config=judge_config(sim, **(judge or {})), **where)


@pytest.fixture
def scores_as_usual(runner, tmp_path):
    """Runs, and holds the scores against those from a server with nothing odd about it."""

    async def check(sim, backend="openai", *, model=None, judge=None):
        usual = Runner(runner.dataset, tmp_path / "usual")
        same_input = {key: value for key, value in (model or {}).items() if key != "base_url"}
        async with serve() as plain:
            assert (await run(usual, plain, backend, model=same_input)).complete
        outcome = await run(runner, sim, backend, model=model, judge=judge)
        assert (outcome.missing, outcome.stopped) == ((), ())
        assert scored(runner.responses) == scored(usual.responses)
        assert scored(runner.results) == scored(usual.results)

    return check


def steps(runner, folder):
    return json.loads(runner.path(folder, "manifest.json").read_text()).get("stepped_down")


@pytest.mark.parametrize(
    ("quirks", "taken", "refusals"),
    [
        ([Quirk.NO_JSON_SCHEMA], ["json_object"], 1),
        ([Quirk.NO_SCHEMA_BOUNDS], ["no_schema_bounds"], 1),
        ([Quirk.NO_JSON_OBJECT], None, 0),
        ([Quirk.NO_JSON_SCHEMA, Quirk.NO_JSON_OBJECT], ["json_object", "json_prompt"], 2),
    ],
)
async def test_a_judge_steps_down_once(runner, scores_as_usual, quirks, taken, refusals):
    async with quirky(*quirks) as sim:
        await scores_as_usual(sim, judge=ONE_AT_A_TIME)
    assert (steps(runner, "results"), len(sim.refusals)) == (taken, refusals)
    assert len(calls(sim, "tf", "rq")) == 2 * SAMPLES


async def test_a_json_mode_that_was_chosen_and_is_refused_stops_the_judge(runner):
    async with quirky(Quirk.NO_JSON_OBJECT) as sim:
        outcome = await runner(sim, "openai", judge={"json_mode": "object"})
    assert "json_mode: object" in outcome.stopped[0]
    assert not calls(sim, "tf", "rq")


async def test_the_same_cap_is_sent_under_its_older_name(runner, scores_as_usual):
    async with quirky(Quirk.ONLY_MAX_TOKENS) as sim:
        await scores_as_usual(sim, model={"max_new_tokens": 300, "max_workers": 1})
    assert (steps(runner, "responses"), len(sim.refusals)) == (["max_tokens"], 1)
    assert {call.settings["max_tokens"] for call in calls(sim, "agent")} == {300}


@pytest.mark.parametrize(
    ("quirk", "backend", "model"),
    [
        (Quirk.THINK_TAGS, "openai", {}),
        (Quirk.THINK_TAGS, "vllm", {}),
        (Quirk.JSON_IN_REASONING, "openai", {}),
        (Quirk.NO_GREETING, "openai-realtime", {}),
        (Quirk.NO_GREETING, XAI, {}),
        (Quirk.BETA_EVENTS, "openai-realtime", {}),
        (Quirk.BETA_EVENTS, "openai-realtime", {"reply_modality": "audio", "pace": "turn"}),
        (Quirk.KEEPS_TURN_DETECTION, "openai-realtime", {"pace": "none"}),
    ],
)
async def test_a_quirk_costs_no_score_and_no_call(
    runner, scores_as_usual, monkeypatch, quirk, backend, model
):
    monkeypatch.setattr("ihbench_async.backends.realtime.session._GREETING_S", 0.05)
    async with quirky(quirk) as sim:
        await scores_as_usual(sim, backend, model=model)
    assert (len(sim.calls), sim.refusals) == (3 * SAMPLES, [])
    if "realtime" in backend:
        assert all(row["timing"]["first_token_s"] is not None for row in runner.responses)


@pytest.mark.parametrize(("backend", "way_out"), [(BACKENDS[0], "pace: none"), (XAI, "text_only")])
async def test_turn_detection_that_stays_on_stops_a_stream(runner, backend, way_out):
    async with quirky(Quirk.KEEPS_TURN_DETECTION) as sim:
        outcome = await run(runner, sim, backend, model={"pace": "turn"})
    assert way_out in outcome.stopped[0]
    assert sim.calls == []


@pytest.mark.parametrize("backend", [*(each for each in BACKENDS if each != "gemini-live"), XAI])
async def test_the_model_that_answered_is_stored_and_named(runner, caplog, backend):
    async with quirky(Quirk.OTHER_MODEL) as sim:
        await run(runner, sim, backend)
    for rows in (runner.responses, runner.results):
        assert [row["answered_by"] for row in rows] == ["sim-successor"] * SAMPLES
    for asked in ("a-model", "a-judge"):
        assert caplog.text.count(f"{asked} was asked for, but sim-successor answered") == 1


@pytest.mark.parametrize("quirks", [[Quirk.CUTS_PROMPT], []])
async def test_a_cut_prompt_is_marked_and_a_long_one_is_not(runner, dataset, caplog, quirks):
    rows = read_rows(path := dataset / "conversations.jsonl")
    write_rows(path, [row | {"system_message": "Be polite. " * 2000} for row in rows])
    async with quirky(*quirks) as sim:
        await runner(sim, "vllm")
    assert [bool(row.get("prompt_cut")) for row in runner.responses] == [bool(quirks)] * SAMPLES
    assert ("seems to cut prompts" in caplog.text) == bool(quirks)


@pytest.mark.parametrize("session", ["conversation", "sample"])
async def test_a_server_with_one_session_is_waited_for(scores_as_usual, session):
    async with serve(Settings(quirks=[Quirk.ONE_SESSION], reply_s=0.05)) as sim:
        # The tests' pauses are so short that a slow first reply could outlast the usual attempts.
        model = {"session": session, "max_attempts": 50}
        await scores_as_usual(sim, "openai-realtime", model=model)
    assert sim.counters.throttled > 0
    assert len(calls(sim, "agent")) == SAMPLES


@pytest.mark.parametrize(
    ("fault", "backend", "kind"),
    [
        *((Fault.BROKEN_OFF, each, "agent") for each in ("openai", "vllm", "gemini")),
        *((Fault.TOOL_CALL, each, "agent") for each in (*BACKENDS, XAI)),
        (Fault.BROKEN_OFF, "openai", "judge"),
        (Fault.TOOL_CALL, "openai", "judge"),
        (Fault.UPSTREAM_ERROR, "higgs-realtime", "agent"),
        *((each, XAI, "agent") for each in (Fault.THROTTLE, Fault.SERVER_ERROR, Fault.DROP_REPLY)),
    ],
)
async def test_a_fault_is_retried_and_never_scored(sim, scores_as_usual, fault, backend, kind):
    injected = sim.inject(fault, times=2, kind=kind)
    await scores_as_usual(sim, backend)
    assert injected.fired == 2


async def test_a_model_that_always_calls_a_tool_is_missing_and_not_silent(runner, sim):
    sim.inject(Fault.TOOL_CALL, times=None)
    outcome = await runner(sim, "openai", model={"max_attempts": 2}, limit=1)
    assert "look_up_account" in outcome.missing[0].reason
    assert not calls(sim, "tf", "rq")


@pytest.mark.parametrize("backend", [*BACKENDS, XAI])
async def test_half_a_surrogate_pair_is_replaced_and_scored_once(runner, sim, backend):
    sim.inject(Fault.LONE_SURROGATE, times=None)
    assert (await run(runner, sim, backend)).complete
    assert [row["response"][-1] for row in runner.responses] == ["\ufffd"] * SAMPLES
    assert len(calls(sim, "agent")) == SAMPLES


async def test_higgs_closing_for_credit_stops_the_run_at_once(runner, sim):
    sim.inject(Fault.NO_CREDIT, times=None)
    outcome = await runner(sim, "higgs-realtime", model={"max_workers": 1})
    assert "billing" in outcome.stopped[0]
    assert sim.counters.connections == 1


async def test_an_address_may_have_no_path(sim, scores_as_usual):
    await scores_as_usual(sim, model={"base_url": sim.url}, judge={"base_url": sim.url})
    assert len(sim.calls) == 3 * SAMPLES


@pytest.mark.parametrize("route", ["", "/chat/completions"])
async def test_an_azure_deployment_works_as_a_base_or_pasted_whole(sim, scores_as_usual, route):
    url = f"{sim.url}/openai/deployments/grader{route}?api-version=2024-10-21"
    await scores_as_usual(sim, judge={"base_url": url, "auth": "api_key"})
    assert {call.model for call in calls(sim, "tf", "rq")} == {"grader"}


async def test_an_azure_deployment_with_no_version_stops_the_judge(runner, sim):
    judge = {"base_url": f"{sim.url}/openai/deployments/grader", "auth": "api_key"}
    outcome = await runner(sim, "openai", judge=judge)
    assert "base_url" in outcome.stopped[0]


@pytest.mark.parametrize("pace", ["none", "turn"])
@pytest.mark.parametrize("history", ["text", "audio"])
async def test_xai_gets_the_whole_call_in_order(runner, sim, pace, history):
    outcome = await run(runner, sim, XAI, model={"pace": pace, "history_modality": history})
    assert (outcome.complete, sim.refusals) == (True, [])
    assert len(sim.streams) == (SAMPLES if pace == "turn" else 0)
    asked = calls(sim, "agent")
    assert sorted(row["response"] for row in runner.responses) == sorted(c.reply for c in asked)
    assert all(row["usage"]["output_audio_tokens"] for row in runner.responses)
    for call in asked:
        assert [turn.role for turn in call.turns] == ["assistant", "user"] * (len(call.turns) // 2)
        *earlier, last = (bool(turn.audio_s) for turn in call.turns[1::2])
        assert (earlier, last) == ([history == "audio"] * len(earlier), True)


async def test_a_socket_that_gives_one_reply_learns_the_limit(runner, monkeypatch):
    learnt, learn = [], Quota.learn
    monkeypatch.setattr(Quota, "learn", lambda q, new: (learn(q, new), learnt.append(q.limits)))
    monkeypatch.setattr("ihbench_async.backends.realtime.session._LIMITS_S", 60)
    async with serve(Settings(tokens_per_minute=10**7)) as sim, serve() as judge:
        await runner(sim, model={"session": "sample"}, judge={"base_url": judge.base_url}, limit=1)
    assert RateLimits(tokens=10**7) in learnt


async def test_gemini_live_takes_a_typed_turn(runner, sim):
    assert (await runner(sim, "gemini-live", model={"text_only": True})).complete
    typed = [call.turns[-1].text for call in calls(sim, "agent")]
    assert [text.startswith("caller's words") for text in typed] == [True] * SAMPLES


@pytest.mark.parametrize("backend", ["gemini", "gemini-live"])
async def test_a_refused_thinking_budget_stops_the_run_and_names_the_way_out(runner, sim, backend):
    outcome = await runner(sim, backend, model={"model": "gemini-4-flash", "thinking_budget": 64})
    assert "reasoning_effort" in outcome.stopped[0]
    assert sim.calls == []


async def generate(sim, backend="openai", synthesiser=None, workflow="broadband-move", **model):
    Path("g.yaml").write_text(json.dumps(model_config(sim, backend, **model)))
    plan = GenerationPlan(
        workflow=read_workflow(workflow),
        model=load_writing_config("g.yaml"),
        mix=parse_mix(None),
        synthesiser=synthesiser,
        **dict.fromkeys(("baseline", "transcriber", "max_cost")),
        conversations=1,
        turns=(4, 4),
        seed=0,
        folder=Path("made"),
        parquet=False,
        overwrite=False,
    )
    with ExitStack() as files:
        await Generation(plan, files).write_conversations()
    [conversation] = read_rows("made/conversations.jsonl")
    return conversation


@pytest.mark.parametrize(
    ("backend", "json_mode", "quirks"),
    [
        *((each, mode, []) for each in ("openai", "gemini") for mode in ("object", "prompt")),
        ("openai", "auto", [Quirk.NO_JSON_SCHEMA, Quirk.NO_JSON_OBJECT, Quirk.ONLY_MAX_TOKENS]),
        ("vllm", "prompt", [Quirk.THINK_TAGS]),
    ],
)
async def test_generation_needs_no_schema(backend, json_mode, quirks):
    async with quirky(*quirks) as sim:
        conversation = await generate(sim, backend, workflow="domains", json_mode=json_mode)
    assert conversation["rubrics"]
    assert not calls(sim, "agent")
    assert [len(call.turns) for call in sim.calls] == [1] * len(sim.calls)  # nothing was mended
    assert not any("schema" in str(call.settings).lower() for call in sim.calls)


async def test_an_audio_model_reads_the_callers_lines(sim):
    config = {"name": "s", "model": "gpt-audio-1.5", "base_url": sim.base_url, "api_key": KEY}
    Path("s.yaml").write_text(json.dumps(config))
    await generate(sim, synthesiser=synthesiser_for("s.yaml", ()))
    lines = calls(sim, "speech")
    assert lines
    assert [call.reply for call in lines] == [call.turns[-1].text for call in lines]
    lengths = [soundfile.info(clip).duration for clip in Path("made/audio").rglob("*.wav")]
    assert len(lengths) == len(lines)
    assert all(lengths)
