import os
import sys
from pathlib import Path

import anyio
import pytest

from ihbench_async import UsageError, load_dataset
from ihbench_async.planning.plan import Shard, chosen_shard
from ihbench_async.store.merge import merge
from tests.support import SAMPLES, Runner, calls, ihbench, read_rows, scored, write_dataset

pytestmark = pytest.mark.anyio


def test_shards_cover_every_conversation_once_with_even_load(tmp_path):
    sizes = {f"c{number}": ["normal"] * (2 + number % 9) for number in range(30)}
    dataset = load_dataset(write_dataset(tmp_path / "data", sizes, clip_s=0.001))
    shares = [Shard(index, 4).conversations(dataset) for index in range(4)]
    assert sorted(name for share in shares for name in share) == sorted(sizes)
    loads = [sum(len(sizes[name]) for name in share) for share in shares]
    assert max(loads) <= 1.1 * min(loads)


@pytest.mark.parametrize(
    ("flag", "environment", "shard"),
    [
        (None, {"LOCAL_RANK": "0", "RANK": "2", "WORLD_SIZE": "4"}, Shard(2, 4)),
        (
            None,
            {"SLURM_STEP_ID": "0", "SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "3"},
            Shard(1, 3),
        ),
        (None, {"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, None),
        ("0/1", {"LOCAL_RANK": "0", "RANK": "2", "WORLD_SIZE": "4"}, None),
        ("1/2", {}, Shard(1, 2)),
    ],
)
def test_the_shard_comes_from_the_flag_or_the_launcher(flag, environment, shard):
    assert chosen_shard(flag, environment) == shard


@pytest.mark.parametrize("flag", ["2/2", "1", "-1/2", "0/0"])
def test_a_bad_shard_is_refused(flag):
    with pytest.raises(UsageError, match="I from 0 to N-1"):
        chosen_shard(flag, {})


async def test_two_processes_under_torchrun_merge_to_the_unsharded_run(runner, sim, tmp_path):
    whole = Runner(runner.dataset, tmp_path / "whole")
    unsharded = await whole(sim, epochs=2)
    sim.reset()
    torchrun = [Path(sys.executable).with_name("torchrun"), "--nproc-per-node", 2]
    torchrun += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    torchrun += ["--local-addr", "127.0.0.1", "-m", "ihbench_async", "--"]
    command = [*torchrun, *runner.command(sim), "--epochs", 2]
    await anyio.run_process(list(map(str, command)), env=os.environ | {"OMP_NUM_THREADS": "1"})
    assert len(list(runner.output.glob("shards/*-of-2/results/m.jsonl"))) == 2
    assert (await ihbench("merge", runner.output)).returncode == 0
    assert scored(runner.responses) == scored(whole.responses)
    assert scored(runner.results) == scored(whole.results)

    merged = await runner(sim, epochs=2)
    assert len(calls(sim, "agent")) == 2 * SAMPLES
    assert merged.summary.by_type == unsharded.summary.by_type
    assert merged.judge_spending == unsharded.judge_spending


async def test_gaps_are_reported_and_merging_again_loses_and_doubles_nothing(runner, sim):
    await ihbench(*runner.command(sim), "--shard", "1/2")
    gaps = await ihbench("merge", runner.output)
    assert gaps.returncode == 1
    assert "2 rows, 3 missing\n  no files from shard 0/2\n  alpha_1 (epoch 0)" in gaps.stdout

    filled = await runner(sim)
    assert [file.gaps for file in merge(runner.output)] == [[], []]
    assert await runner(sim) == filled
    assert len(sim.calls) == 3 * SAMPLES


async def test_shards_of_infer_merge_unless_their_settings_differ(runner, sim, dataset):
    runner.command(sim)
    infer = ["infer", "--config", "m.yaml", "--dataset", dataset, "--output", "a.jsonl", "--shard"]
    await ihbench(*infer, "0/2")
    await ihbench(*infer, "1/2", "--text-only")
    with pytest.raises(UsageError, match="text_only was true and is now false"):
        merge(Path("a.jsonl"))
    await ihbench(*infer, "1/2", "--overwrite")
    merge(Path("a.jsonl"))
    assert len(read_rows("a.jsonl")) == SAMPLES
