"""Selecting samples, scoring RQ alone, a dataset that grows, and the trace."""

import json
import shutil

import pytest
from aiohttp import web

from ihbench_async import UsageError
from ihbench_async.simulator import Fault
from ihbench_async.store.merge import merge
from tests.support import (
    BACKENDS,
    KEY,
    SAMPLES,
    completion,
    everything_in,
    ihbench,
    read_rows,
    web_server,
    write_dataset,
    write_rows,
)

pytestmark = pytest.mark.anyio

CALLS = {
    "alpha": ["filler", None, "pushback", "correction"],
    "beta": [None, "normal", "impatient"],
}


def ids(rows):
    return sorted(row["sample_id"] for row in rows)


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ({"types": ["Filler", "normal"]}, ["alpha_1", "beta_3"]),
        ({"samples": ["alpha_5", "beta"]}, ["alpha_5", "beta_3", "beta_5"]),
        ({"samples": ["beta"], "types": ["normal"]}, ["beta_3"]),
    ],
)
async def test_a_selection_is_complete_and_the_rest_can_follow(runner, sim, options, chosen):
    assert (await runner(sim, **options)).summary.possible is None
    assert ids(runner.results) == chosen
    assert (await runner(sim)).complete
    assert len(sim.calls) == 3 * SAMPLES


async def test_all_faults_of_a_selection_are_told_at_once(runner, sim):
    with pytest.raises(UsageError, match=r"(?s)did you mean 'filler'.*did you mean 'alpha_1'"):
        await runner(sim, types=["filer"], samples=["alpha1"])
    with pytest.raises(UsageError, match="meets all the conditions"):
        await runner(sim, types=["topic_switch"])


async def test_the_samples_that_failed_in_another_run(runner, sim):
    await runner(sim)
    rows = [row | {"rq_pass": row["sample_id"] != "beta_5"} for row in runner.results]
    write_rows(runner.path("results"), rows)
    outcome = await runner(sim, failed_in=runner.output, output_dir="again")
    assert ids(read_rows(outcome.results)) == ["beta_5"]


async def test_rq_alone_needs_no_baseline_and_tf_can_be_added_later(runner, sim, dataset):
    baseline = (dataset / "baseline.jsonl").rename("baseline")
    with pytest.raises(UsageError, match="--rq-only"):
        await runner(sim)
    outcome = await runner(sim, rq_only=True)
    assert (outcome.summary.possible is None, len(sim.calls)) == (True, 2 * SAMPLES)
    assert not any("tf_win_score" in row for row in runner.results)
    baseline.rename(dataset / "baseline.jsonl")
    broke = [True]
    sim.inject(Fault.NO_CREDIT, times=None, when=lambda call: broke)
    assert (await runner(sim)).summary.judged == 0
    broke.clear()
    sim.reset()
    assert (await runner(sim)).summary.possible is None
    assert len(sim.calls) == SAMPLES
    with pytest.raises(UsageError, match="scores TF too"):
        await runner(sim, rq_only=True)


def grow(dataset, **more):
    shutil.rmtree(dataset)
    write_dataset(dataset, CALLS | more)


@pytest.mark.parametrize("released", [False, True])
async def test_a_dataset_gains_conversations_and_only_those_are_bought(
    runner, sim, dataset, released
):
    await runner(sim)
    before = runner.results
    if released:
        as_released(runner.output)
    more = {}
    for name in ("gamma", "delta"):
        more[name] = ["filler"]
        grow(dataset, **more)
        sim.reset()
        assert (await runner(sim)).summary.judged == SAMPLES + len(more)
        assert len(sim.calls) == 3
    assert runner.results[:SAMPLES] == before


async def test_shards_buy_nothing_again_when_growth_moves_a_conversation(runner, sim, dataset):
    for more in ({}, {"gamma": ["filler"] * 6}):
        grow(dataset, **more)
        for shard in ("0/2", "1/2"):
            assert (await ihbench(*runner.command(sim), "--shard", shard)).returncode == 0
    assert [each.rows for each in merge(runner.output)] == [SAMPLES + 6] * 2
    assert len(sim.calls) == 3 * (SAMPLES + 6)


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        ("conversations", "words 2 in beta", "more", "the conversation has changed for beta_5\n"),
        ("conversations", "run the beta", "run a", "system prompt has changed for beta_3, beta_5"),
        ("conversations", "from step 3", "on", "the rubric has changed for alpha_7"),
        ("baseline", "for beta_3", "of", "the baseline reply has changed for beta_3"),
    ],
)
async def test_a_refusal_names_what_changed(runner, sim, dataset, file, old, new, said):
    await runner(sim)
    path = dataset / f"{file}.jsonl"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UsageError, match=said):
        await runner(sim)


async def test_a_sample_with_no_stored_row_may_change_but_one_with_a_row_may_not_go(
    runner, sim, dataset
):
    await runner(sim, samples=["alpha"])
    grow(dataset, beta=["filler"])
    assert (await runner(sim)).complete
    path = dataset / "conversations.jsonl"
    write_rows(path, read_rows(path)[:1])
    with pytest.raises(UsageError, match="no longer has beta_1"):
        await runner(sim)


@pytest.mark.parametrize("backend", BACKENDS)
async def test_a_trace_has_both_directions_and_no_key_or_audio(runner, sim, backend):
    await runner(sim, backend, model={"pace": "turn"}, limit=1, trace=True)
    [reply] = runner.responses
    traces = [each for each in read_rows(runner.path("responses", "journal")) if "trace" in each]
    assert {(each["sample_id"], *each["epochs"]) for each in traces} == {("alpha_1", 0)}
    sent, received = (
        json.dumps([item.get(way) for each in traces for item in each["trace"]])
        for way in ("sent", "received")
    )
    assert "You run the alpha call." in sent
    assert "[audio]" in sent
    assert reply["response"].split()[0] in received
    assert len(sent) < 2000
    assert KEY not in everything_in(runner.output)
    verdicts = [each for each in read_rows(runner.path("results", "journal")) if "trace" in each]
    assert sorted(each["call"] for each in verdicts) == ["rq", "tf"]
    sim.reset()
    assert ((await runner(sim, backend, model={"pace": "turn"}, limit=1)).complete, sim.calls) == (
        True,
        [],
    )


async def test_every_missing_epoch_has_its_reason_in_the_journal(runner, sim):
    model = {"base_url": sim.url + "/nowhere"}
    await runner(sim, model=model, samples=["beta_3"], epochs=2)
    assert {each["epoch"] for each in read_rows(runner.path("responses", "journal"))} == {0, 1}


def as_released(folder):
    for path in folder.rglob("*.manifest.json"):
        manifest, new = json.loads(path.read_text()), ("inputs", "responses_fingerprint")
        path.write_text(json.dumps({k: v for k, v in manifest.items() if k not in new}))


@pytest.mark.parametrize("released", [False, True])
async def test_a_grown_run_takes_over_all_that_its_shards_hold(runner, sim, dataset, released):
    for shard in ("0/2", "1/2"):
        await ihbench(*runner.command(sim), "--shard", shard)
    if released:
        as_released(runner.output)
    grow(dataset, gamma=["filler"])
    assert (await runner(sim)).complete
    assert len(sim.calls) == 3 * (SAMPLES + 1)


async def test_only_an_edited_sample_is_not_taken_from_its_shard(runner, sim, dataset):
    await ihbench(*runner.command(sim), "--shard", "1/2")
    path = dataset / "conversations.jsonl"
    path.write_text(path.read_text().replace("words 2 in beta", "more"))
    assert (await runner(sim)).complete
    assert len(sim.calls) == 3 * (SAMPLES + 1)


async def test_a_released_run_of_a_few_rows_can_grow(runner, sim, dataset):
    await runner(sim, limit=1)
    as_released(runner.output)
    grow(dataset, gamma=["filler"])
    assert (await runner(sim)).complete
    assert len(sim.calls) == 3 * (SAMPLES + 1)


async def test_a_selection_does_not_hide_the_rows_that_failed(runner, sim):
    sim.inject(Fault.CONTEXT_OVERFLOW, times=SAMPLES)
    await runner(sim)
    summary = (await runner(sim, types=["filler"])).summary
    assert (summary.planned, summary.judged) == (SAMPLES, 1)


async def test_tf_is_added_to_all_rows_and_all_shards_or_to_none(runner, sim):
    await ihbench(*runner.command(sim), "--shard", "0/2")
    await ihbench(*runner.command(sim), "--shard", "1/2", "--rq-only")
    with pytest.raises(UsageError, match="only one of them was run with --rq-only"):
        merge(runner.output)
    await runner(sim, rq_only=True, output_dir="other")
    with pytest.raises(UsageError, match="TF can only be added to all"):
        await runner(sim, types=["filler"], output_dir="other")


async def test_a_failure_does_not_lose_what_earlier_tool_rounds_cost(runner, sim):
    async def server(request):
        if (await request.json())["messages"][-1]["role"] == "tool":
            return web.Response(status=500)
        call = {"id": "1", "function": {"name": "find", "arguments": "{}"}}
        return web.json_response(completion(None, "tool_calls", tool_calls=[call]))

    model = {"tools": [{"name": "find", "result": {"data": "14C"}}], "max_attempts": 1}
    model |= {"prices": {"input": 0, "audio_input": 0, "output": 10**6}}
    async with web_server(server) as url:
        outcome = await runner(sim, "openai", model=model | {"base_url": url}, limit=1)
    spending = outcome.model_spending
    assert (spending.usage.output_tokens, spending.cost) == (20, 20 + spending.estimated_cost)
    assert outcome.summary.cost_usd.model == spending.cost
