"""Shards of judged live calls, joined by `merge` or taken over by a start of the whole run."""

from pathlib import Path

import pytest

from ihbench_async import summarize_calls
from ihbench_async.config.live import load_call_config
from ihbench_async.config.loading import load_judge_config
from ihbench_async.dataset.loading import load_dataset
from ihbench_async.engine.live.pipeline import open_live_pipeline
from ihbench_async.planning.live import LivePlan, live_job
from ihbench_async.planning.plan import Plan, Shard
from ihbench_async.planning.selection import Selection
from ihbench_async.simulator import serve
from ihbench_async.store.merge import merge
from tests.live.calling import CORRECTION, config, place, virtual
from tests.support import KEY

SAMPLES = (CORRECTION, "flight-rebook_3")


@pytest.mark.parametrize("merging", [True, False])
@virtual
async def test_the_shards_transcripts_and_verdicts_are_not_bought_again(merging):
    async with serve() as sim:
        settings = config(sim, "openai-realtime")
        judge = {"name": "j", "model": "sim-judge", "base_url": f"{sim.url}/v1", "api_key": KEY}
        for shard in (Shard(index, 2) for index in range(2)):
            plan = Plan(
                dataset=load_dataset("sample"),
                jobs=(live_job(load_call_config(settings), shard.folder(Path("out"))),),
                judge=load_judge_config(judge),
                selection=Selection(ids=SAMPLES),
                shard=shard,
            )
            async with open_live_pipeline(LivePlan(plan, voice_activity_model="none")) as pipeline:
                await pipeline.run()
        if merging:
            assert [(each.rows, each.gaps) for each in merge(Path("out"))] == [(2, [])] * 3
            assert summarize_calls("out")["bot"].judged == 2
        paid = len(sim.calls)
        outcome = await place(settings, *SAMPLES, judge_config=judge)
    assert (outcome.summary.judged, len(sim.calls)) == (2, paid)


@virtual
async def test_a_verdict_that_no_shard_has_is_a_gap():
    async with serve() as sim:
        judge = {"name": "j", "model": "sim-judge", "base_url": f"{sim.url}/v1", "api_key": KEY}
        folder = Shard(0, 1).folder(Path("out"))
        await place(config(sim, "openai-realtime"), judge_config=judge, output_dir=folder)
    (folder / "results/bot-live.jsonl").write_text("")
    assert [each.gaps for each in merge(Path("out"))] == [[], [], [(CORRECTION, 0)]]
