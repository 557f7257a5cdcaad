"""What reaches the model, seen from the server's side."""

import zlib
from collections import Counter

import pytest

from ihbench_async import load_dataset
from ihbench_async.audio.clip import AudioFormat, decode
from ihbench_async.simulator import Fault, Settings, serve
from tests.support import BACKENDS, SAMPLES, Runner, calls, scored, write_dataset

pytestmark = pytest.mark.anyio


def contexts(sim):
    return Counter(call.context for call in calls(sim, "agent"))


async def contexts_of(runner, tmp_path, backend="openai-realtime", **model):
    async with serve() as sim:
        folder = tmp_path / "-".join(model.values())
        outcome = await runner(sim, backend, model=model, epochs=2, output_dir=folder)
        assert outcome.complete
        return contexts(sim)


@pytest.mark.parametrize("pace", ["none", "turn"])
async def test_both_session_modes_give_the_same_context(runner, tmp_path, pace):
    shared = await contexts_of(runner, tmp_path, session="conversation", pace=pace)
    fresh = await contexts_of(runner, tmp_path, session="sample", pace="none")
    assert shared == fresh
    assert list(shared.values()) == [2] * SAMPLES


async def test_both_session_modes_give_the_real_samples_the_same_context(excerpt, tmp_path):
    runner = Runner(excerpt, tmp_path)
    shared = await contexts_of(runner, tmp_path, session="conversation")
    assert shared == await contexts_of(runner, tmp_path, session="sample")
    assert list(shared.values()) == [2] * 18

    dataset = load_dataset(excerpt)
    expected = {
        (each.system_message, *(m.text for m in each.messages[: sample.message_index : 2]))
        for each in dataset.conversations
        for sample in each.samples
    }
    assert {(c.instructions, *(t.text for t in c.turns if t.text)) for c in shared} == expected


async def test_the_context_is_the_heard_text_and_the_clips_in_order(runner, sim, dataset):
    await runner(sim, model={"pace": "turn"})
    [context] = [c for c in contexts(sim) if "beta" in c.instructions and len(c.turns) == 4]
    clips = [decode(dataset / f"audio/beta/{i}.wav", AudioFormat("pcm16", 24_000)) for i in (1, 3)]
    assert context.instructions == "You run the beta call."
    assert [(turn.role, turn.text, turn.audio_digest) for turn in context.turns] == [
        ("assistant", "This is step 0 of the beta call and", 0),
        ("user", "", zlib.crc32(clips[0].data)),
        ("assistant", "This is step 1 of the beta call and", 0),
        ("user", "", zlib.crc32(clips[1].data)),
    ]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("text_only", [False, True])
async def test_no_unheard_text_rubric_or_baseline_reaches_the_model(
    runner, sim, backend, text_only
):
    await runner(sim, backend, model={"text_only": text_only})
    assert len(contexts(sim)) == SAMPLES
    for context in contexts(sim):
        for secret in ("UNHEARD", "RUBRIC", "BASELINE", "GOAL", "INTERRUPT"):
            assert secret not in repr(context)
        for turn in context.turns[1::2]:
            assert (bool(turn.text), bool(turn.audio_s)) == (text_only, not text_only)


async def test_the_judge_sees_no_unheard_text_or_system_prompt(runner, sim):
    await runner(sim)
    assert len(calls(sim, "tf", "rq")) == 2 * SAMPLES
    for call in calls(sim, "tf", "rq"):
        assert "UNHEARD" not in repr(call.context)
        assert "You run the" not in repr(call.context)


async def test_a_conversation_takes_one_socket_and_each_turn_is_streamed_once(runner, sim):
    await runner(sim, model={"pace": "turn"}, epochs=3)
    assert sim.counters.connections == 2
    assert len(sim.streams) == SAMPLES
    assert all(call.out_of_band for call in calls(sim, "agent"))


async def test_the_paper_protocol_takes_an_unpaced_socket_for_each_reply(runner, sim):
    await runner(sim, model={"pace": "turn"}, epochs=2, protocol="paper")
    assert (sim.counters.connections, sim.streams) == (2 * SAMPLES, [])
    assert len({(row["sample_id"], row["tf_model_position"]) for row in runner.results}) == SAMPLES


@pytest.mark.parametrize("server", ["kept", "kept-quietly"])
@pytest.mark.parametrize("workers", [1, 8])
async def test_a_server_that_keeps_replies_gets_a_socket_for_each(
    runner, sim, tmp_path, caplog, server, workers
):
    await runner(sim, epochs=3)
    keeper = Runner(runner.dataset, tmp_path / "keeper")
    async with serve(Settings(out_of_band=server, agent=lambda c: repr(c.turns))) as keeping:
        outcome = await keeper(keeping, model={"max_workers": workers}, epochs=3)
    assert outcome.complete
    assert {row["response"] for row in keeper.responses} == {repr(c.turns) for c in contexts(sim)}
    assert caplog.text.count("going on with `session: sample`") == 1


@pytest.mark.parametrize("fault", [Fault.DROP_REPLY, Fault.DROP_UPLOAD, Fault.SESSION_EXPIRED])
async def test_a_broken_socket_is_replaced_and_the_walk_goes_on(runner, sim, tmp_path, fault):
    await runner(sim, model={"max_workers": 1})
    clean = contexts(sim)
    sim.reset()
    injected = sim.inject(fault, after=2, kind="agent")
    again = Runner(runner.dataset, tmp_path / "again")
    await again(sim, model={"max_workers": 1})
    assert injected.fired == 1
    assert sim.counters.connections == 3
    assert Counter(c.context for c in calls(sim, "agent") if c.outcome == "completed") == clean
    assert scored(again.results) == scored(runner.results)


async def test_a_socket_near_its_expiry_is_replaced_before_it_fails(runner):
    async with serve(Settings(session_s=200)) as sim:
        assert (await runner(sim)).complete
        assert sim.counters.connections == SAMPLES
    assert {row["attempts"] for row in runner.responses} == {1}


async def test_max_workers_caps_sockets_and_replies_and_max_concurrent_caps_verdicts(runner):
    async with serve(Settings(reply_s=0.02, verdict_s=0.05)) as sim:
        await runner(sim, model={"max_workers": 2}, judge={"max_concurrent": 3}, epochs=3)
    assert sim.counters.peak_sockets == sim.counters.peak_replies == 2
    assert sim.counters.peak_verdicts == 3


async def test_a_walk_that_is_taken_over_gives_the_same_contexts(runner, tmp_path):
    uneven = write_dataset(tmp_path / "uneven", {"long": ["filler"] * 12, "short": ["normal"]})
    runner = Runner(uneven, tmp_path / "out")
    async with serve(Settings(reply_s=0.03)) as sim:
        await runner(sim, model={"max_workers": 2}, epochs=2)
    assert sim.counters.connections > 2
    assert contexts(sim) == await contexts_of(runner, tmp_path, session="sample")
