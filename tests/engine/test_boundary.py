"""A failure costs its own row."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

import anyio
import numpy as np
import pytest
import soundfile
import trio

import ihbench_async.judging
from ihbench_async import Rejected, Reply, Transient, Usage, UsageError, evaluate
from ihbench_async.audio.pacing import ChunkTimer
from ihbench_async.concurrency import deadline
from ihbench_async.simulator import Fault
from tests.engine.virtual_run import quick_agent, run
from tests.support import SAMPLES, calls, ihbench, read_rows, tone, write_rows
from tests.virtual_time import run_virtual


async def awaits_its_cancelled_task():
    speech = asyncio.create_task(asyncio.sleep(9))
    speech.cancel()
    await speech


async def cancels_itself():
    asyncio.current_task().cancel()
    await asyncio.sleep(1)


async def exits():
    sys.exit(3)


async def raises_a_usage_error():
    raise UsageError("mine")


async def raises_a_group():
    raise ExceptionGroup("several", [KeyError("one")])


async def gives_usage_as_a_dict():
    return Reply("Yes.", usage={"input_tokens": 1})


async def gives_messages_that_cannot_be_stored():
    return Reply("Yes.", messages=("Yes.",))


async def swallows_its_deadline():
    try:
        await asyncio.sleep(10**6)
    except BaseException:
        return ""


@pytest.mark.parametrize(
    "misbehave",
    [
        awaits_its_cancelled_task,
        cancels_itself,
        exits,
        raises_a_usage_error,
        raises_a_group,
        gives_usage_as_a_dict,
        gives_messages_that_cannot_be_stored,
        swallows_its_deadline,
    ],
)
def test_what_an_agent_does_with_one_sample_costs_only_that_row(misbehave):
    tries = []

    async def agent(request):
        if "the c0 call" not in request.instructions:
            return await quick_agent(request)
        tries.append(request)
        return await misbehave()

    outcome = run(agent, shape=(4, 1), model={"max_attempts": 2}).outcome
    [missing] = outcome.missing
    assert (missing.sample_id, bool(missing.reason), outcome.stopped) == ("c0_1", True, ())
    assert len(tries) <= 2


def test_numpys_numbers_and_half_a_surrogate_pair_are_stored():
    async def agent(request):
        usage = Usage(input_tokens=np.int64(7), output_tokens=2.0)
        return Reply("Yes \ud83d", usage=usage, first_token_s=np.float32(0.25))

    [row] = read_rows(run(agent, limit=1).outcome.responses)
    assert (row["response"], row["timing"]["first_token_s"]) == ("Yes \ufffd", 0.25)
    assert row["usage"].items() >= {"input_tokens": 7, "output_tokens": 2}.items()


def test_one_epochs_rejection_leaves_its_siblings_their_attempts():
    failures = [Transient("dropped"), Rejected("no"), Transient("dropped")]

    async def agent(request):
        if failures:
            raise failures.pop()
        return "Yes."

    outcome = run(agent, shape=(1, 1), model={"session": "conversation"}, epochs=3).outcome
    assert [(each.epoch, each.reason) for each in outcome.missing] == [(1, "no")]


def test_a_typo_in_a_rare_branch_of_a_judge_prompt_costs_only_the_rows_that_take_it():
    prompts = Path(shutil.copytree(ihbench_async.judging.__path__[0] + "/prompts", "prompts"))
    with (prompts / "rq_user.j2").open("a") as template:
        template.write('{% if "c1 call" in transcript %}{{ repyl }}{% endif %}')
    outcome = run(shape=(12, 1), judge_prompts=prompts).outcome
    [missing] = outcome.missing
    assert "rq_user.j2: can't be filled in: 'repyl' is undefined" in missing.reason
    assert len(read_rows(outcome.responses)) == 12


def test_waiting_for_a_gap_between_audio_chunks_is_not_the_models_time(monkeypatch):
    async def slow_gap(self):
        await anyio.sleep(0.5)

    monkeypatch.setattr(ChunkTimer, "wait_for_gap", slow_gap)
    [row] = read_rows(run(limit=1).outcome.responses)
    assert [row["timing"][name] for name in ("wait_s", "reply_s")] == pytest.approx(
        [0.5, 1], abs=1e-3
    )


def test_time_in_which_the_process_was_stopped_does_not_count_against_a_deadline():
    async def scenario():
        loop = asyncio.get_running_loop()
        loop.call_later(0.5, setattr, loop._selector, "now", 100)  # as SIGSTOP and SIGCONT would
        with deadline(6, "waiting"):
            await anyio.sleep_until(100.1)
        with pytest.raises(Transient, match="timed out after 6 s"), deadline(6, "waiting"):
            await anyio.sleep(7)
        return anyio.current_time()

    assert run_virtual(scenario) == pytest.approx(106.1, abs=0.01)


def test_under_trio_it_refuses_before_any_call(dataset):
    with pytest.raises(UsageError, match="needs asyncio"):
        trio.run(lambda: evaluate(quick_agent, dataset=dataset, output_dir="out"))
    assert not Path("out").exists()


@pytest.mark.anyio
async def test_a_clip_that_changes_in_mid_run_is_not_sent(runner, sim, dataset):
    def swap(call):
        soundfile.write(dataset / "audio/alpha/7.wav", tone(3), 16_000)

    sim.inject(Fault.HANG, times=None, when=swap)
    [missing] = (await runner(sim, model={"max_workers": 1})).missing
    assert "7.wav has changed since the run began" in missing.reason
    assert len(calls(sim, "agent")) == SAMPLES - 1


@pytest.mark.anyio
@pytest.mark.parametrize("name", ["audio/alpha/1.wav", "baseline.jsonl"])
async def test_a_named_pipe_is_refused_and_not_waited_for(runner, sim, dataset, name):
    (dataset / name).unlink()
    os.mkfifo(dataset / name)
    with pytest.raises(UsageError, match="a pipe or a device"):
        await runner(sim)


@pytest.mark.anyio
async def test_a_caller_who_cut_in_before_the_first_word_heard_nothing(runner, sim, dataset):
    rows = read_rows(dataset / "conversations.jsonl")
    rows[0]["conversation_history"][1]["interruption_spec"]["truncated_assistant_utterance"] = ""
    write_rows(dataset / "conversations.jsonl", rows)
    assert (await runner(sim, limit=1)).complete
    assert not any("step 0 of" in turn.text for call in sim.calls for turn in call.turns)


@pytest.mark.anyio
async def test_a_huge_plan_is_cut_by_its_limit_or_refused(runner, sim):
    assert (await runner(sim, epochs=10**9, limit=1)).complete
    with pytest.raises(UsageError, match="the limit is 1,000,000"):
        await runner(sim, epochs=10**9)


@pytest.mark.anyio
async def test_a_repeated_flag_gets_a_warning(dataset):
    done = await ihbench("validate", "--dataset", dataset, "--dataset=sample")
    assert "--dataset is given 2 times; only the last ('sample') is used" in done.stderr
