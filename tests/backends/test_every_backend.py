"""What must hold for every API backend, over real sockets against the simulator."""

import json

import pytest
import soundfile

from ihbench_async import UsageError
from ihbench_async.simulator import Fault, Settings, serve
from tests.support import BACKENDS, KEY, SAMPLES, Runner, calls, scored

pytestmark = pytest.mark.anyio
every_backend = pytest.mark.parametrize("backend", BACKENDS)
REALTIME = BACKENDS[:3]


@every_backend
@pytest.mark.parametrize("text_only", [False, True])
async def test_the_real_excerpt_completes(excerpt, tmp_path, sim, backend, text_only):
    runner = Runner(excerpt, tmp_path / "out")
    model = {"text_only": text_only, "model": "an-audio-model"}
    outcome = await runner(sim, backend, model=model)
    assert (outcome.summary.judged, outcome.summary.simulated, sim.refusals) == (18, True, [])
    assert sorted(row["response"] for row in runner.responses) == sorted(
        call.reply for call in calls(sim, "agent")
    )
    clips = sum(bool(turn.audio_s) for call in calls(sim, "agent") for turn in call.turns)
    assert clips == (0 if text_only else sum(row["turn_depth"] + 1 for row in runner.responses))
    assert all(row["simulated"] and row["usage"]["input_tokens"] for row in runner.responses)


@pytest.mark.parametrize("backend", REALTIME)
async def test_realtime_backends_stream_the_interruption_by_default(runner, sim, backend):
    await runner(sim, backend, model={"pace": None})
    assert [stream.chunks for stream in sim.streams] == [6] * SAMPLES
    for row in runner.responses:
        timing = row["timing"]
        assert 0 <= timing["chunk_late_p99_s"] <= timing["chunk_late_max_s"]
        assert 0 < timing["first_token_s"] <= timing["reply_s"] <= timing["call_s"]


async def test_a_paced_conversation_streams_every_user_turn(runner, sim, monkeypatch):
    monkeypatch.setattr("ihbench_async.planning.context._ASSISTANT_WORDS_PER_SECOND", 1000)
    assert (await runner(sim, model={"pace": "conversation"})).complete
    assert (len(sim.streams), sim.counters.connections) == (7, 2)


@every_backend
@pytest.mark.parametrize(
    "fault",
    [Fault.THROTTLE, Fault.SERVER_ERROR, Fault.UNAVAILABLE, Fault.DROP_REPLY, Fault.DROP_UPLOAD],
)
async def test_a_passing_fault_moves_no_score(runner, sim, tmp_path, backend, fault):
    await runner(sim, backend)
    injected = sim.inject(fault, times=2, kind="agent")
    faulted = Runner(runner.dataset, tmp_path / "faulted")
    assert (await faulted(sim, backend)).complete
    assert injected.fired == 2
    assert max(row["attempts"] for row in faulted.responses) > 1
    assert scored(faulted.responses) == scored(runner.responses)
    assert scored(faulted.results) == scored(runner.results)


@every_backend
async def test_a_sample_that_keeps_failing_is_missing_and_is_tried_on_resume(runner, sim, backend):
    injected = sim.inject(Fault.SERVER_ERROR, times=None, when=lambda call: len(call.turns) == 8)
    outcome = await runner(sim, backend, model={"max_attempts": 3})
    [missing] = outcome.missing
    assert (missing.sample_id, injected.fired) == ("alpha_7", 3)
    assert missing.reason
    assert len(runner.responses) == len(runner.results) == SAMPLES - 1
    assert outcome.summary.possible
    sim.heal()
    sim.reset()
    assert (await runner(sim, backend)).complete
    assert len(calls(sim, "agent")) == 1


@every_backend
async def test_a_sample_that_does_not_fit_is_missing_and_not_retried(runner, sim, backend):
    injected = sim.inject(Fault.CONTEXT_OVERFLOW, times=None, when=lambda c: len(c.turns) == 8)
    outcome = await runner(sim, backend)
    assert [each.sample_id for each in outcome.missing] == ["alpha_7"]
    assert (injected.fired, outcome.stopped) == (1, ())


async def test_a_realtime_context_that_overflows_is_never_cut_silently(runner):
    async with serve(Settings(context_tokens=40)) as small, serve() as judge:
        outcome = await runner(small, judge={"base_url": judge.base_url})
    assert {each.sample_id for each in outcome.missing} >= {"alpha_7"}
    assert all(call.turns[0].text.startswith("This is step 0") for call in calls(small, "agent"))


OUTCOMES = [
    *((backend, Fault.SILENT, "silent") for backend in BACKENDS),
    *((backend, Fault.BLOCKED, "blocked") for backend in BACKENDS),
    *((backend, Fault.FILTERED, "blocked") for backend in BACKENDS),
    *(
        (backend, Fault.TOKEN_LIMIT, "truncated")
        for backend in BACKENDS
        if backend != "gemini-live"
    ),
    ("openai", Fault.REFUSAL, "refused"),
]


@pytest.mark.parametrize(("backend", "fault", "ending"), OUTCOMES)
async def test_the_models_own_outcome_is_scored_and_never_asked_again(
    runner, sim, backend, fault, ending
):
    sim.inject(fault, times=None)
    assert (await runner(sim, backend, limit=2)).complete
    assert [row["ending"] for row in runner.results] == [ending] * 2
    assert [row["response"] for row in runner.responses if row["sample_id"] == "alpha_1"] == [
        call.reply for call in calls(sim, "agent") if len(call.turns) == 2
    ]


@every_backend
async def test_a_bad_key_stops_at_once_and_is_never_shown(runner, backend):
    async with serve(Settings(api_key="the-right-key")) as sim:
        outcome = await runner(sim, backend, model={"max_workers": 1})
        assert sim.counters.refusals == 1
        [reason] = outcome.stopped
        assert "key was refused" in reason
        assert KEY not in reason + runner.path("responses", "journal").read_text()
        right = {"api_key": "the-right-key"}
        assert (await runner(sim, backend, model=right, judge=right)).complete


@every_backend
async def test_an_unknown_model_stops_at_once(runner, backend):
    async with serve(Settings(models=["a-judge"])) as sim:
        outcome = await runner(sim, backend, model={"max_workers": 1})
        assert sim.counters.refusals == 1
    [reason] = outcome.stopped
    assert "unknown model" in reason


@every_backend
async def test_spent_credit_stops_at_once(runner, sim, backend):
    injected = sim.inject(Fault.NO_CREDIT, times=None, kind="agent")
    outcome = await runner(sim, backend, model={"max_workers": 1})
    [reason] = outcome.stopped
    assert "no credit" in reason
    assert injected.fired == 1


@every_backend
async def test_a_dead_endpoint_stops_the_run_after_a_few_samples(runner, backend):
    async with serve() as gone:
        pass
    outcome = await runner(gone, backend, model={"max_workers": 1, "max_attempts": 2})
    [reason] = outcome.stopped
    assert "nothing gets through" in reason
    assert sum(each.reason is not None for each in outcome.missing) == 3


@pytest.mark.parametrize("backend", ["openai-realtime", "openai", "gemini-live"])
async def test_a_spoken_reply_is_scored_by_its_transcript_and_can_be_saved(runner, sim, backend):
    await runner(sim, backend, model={"reply_modality": "audio", "save_audio": True}, limit=1)
    [row] = runner.responses
    assert row["messages"] == [{"text": sim.calls[0].reply, "modality": "audio", "phase": None}]
    saved = soundfile.info(runner.output / "responses" / row["audio_file"])
    assert saved.duration == pytest.approx(0.1 * len(row["response"].split()))


@pytest.mark.parametrize(
    ("backend", "model", "message"),
    [
        ("openai-realtime", {"pace": "conversation", "session": "sample"}, "needs `session: conv"),
        ("gemini-live", {"pace": "conversation"}, "gemini-live backend can't do `pace: conv"),
        ("higgs-realtime", {"session": "conversation"}, "can't do `session: conversation`"),
        ("gemini-live", {"reply_modality": "text"}, "can't do `reply_modality: text`"),
        ("openai", {"save_audio": True}, "needs `reply_modality: audio`"),
        ("openai", {"base_url": ["http://127.0.0.1:1", "http://127.0.0.1:2"]}, "one base_url"),
    ],
)
async def test_what_a_backend_cannot_do_is_refused_by_name(runner, sim, backend, model, message):
    with pytest.raises(UsageError, match=message):
        await runner(sim, backend, model=model)


@pytest.mark.parametrize(
    ("backend", "cap"),
    [
        ("openai-realtime", "max_output_tokens"),
        ("higgs-realtime", "max_output_tokens"),
        ("openai", "max_completion_tokens"),
        ("vllm", "max_tokens"),
        ("gemini", "maxOutputTokens"),
        ("gemini-live", "maxOutputTokens"),
    ],
)
async def test_the_configs_sampling_settings_reach_the_provider(runner, sim, backend, cap):
    await runner(sim, backend, model={"temperature": 0, "max_new_tokens": 777}, limit=1)
    settings = json.dumps(sim.calls[0].settings)
    assert f'"{cap}": 777' in settings
    assert ('"temperature": 0' in settings) == (backend not in REALTIME[:2])
