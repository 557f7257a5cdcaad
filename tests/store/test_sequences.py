"""Random sequences of starts, kills, changed plans, overwrites, shards and merges."""

import itertools
import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import anyio
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ihbench_async import load_dataset
from ihbench_async.config.loading import load_judge_config, load_model_config
from ihbench_async.engine.pipeline import open_pipeline
from ihbench_async.files.digest import digest
from ihbench_async.planning.plan import Plan, Shard, job_in_folder
from ihbench_async.simulator import Fault, Settings, serve
from ihbench_async.store.merge import merge
from ihbench_async.store.results import read_results
from tests.support import judge_config, model_config, read_rows, write_dataset

CALLS = {"alpha": ["filler", "pushback"], "beta": ["normal"], "gamma": ["impatient"]}
A_DOLLAR_A_TOKEN = dict.fromkeys(("input", "audio_input", "output"), 1e6)
ENDPOINT = {"endpoint_name": "simulator", "prices": A_DOLLAR_A_TOKEN}
MERGE = "merge"


@dataclass(frozen=True)
class Start:
    shard: Shard | None = None
    epochs: int = 1
    limit: int | None = None
    both_orders: bool = False
    overwrite: bool = False
    killed_at_call: int | None = None


STARTS = st.builds(
    Start,
    shard=st.sampled_from([None, None, Shard(0, 2), Shard(1, 2), Shard(0, 3)]),
    epochs=st.integers(1, 2),
    limit=st.sampled_from([None, None, 3]),
    both_orders=st.sampled_from([False, False, True]),
    overwrite=st.sampled_from([False, False, True]),
    killed_at_call=st.none() | st.integers(1, 10),
)


class World:
    """Runs the steps, and keeps its own account of what has been bought and still holds."""

    def __init__(self, folder):
        self.dataset = load_dataset(write_dataset(folder / "data", CALLS))
        self.out = folder / "out"
        self.replies = {}  # by sample and epoch
        self.verdicts = set()  # sample, epoch and kind
        self.tokens = Counter()  # by conversation and payer
        self.finished = set()  # results, by their key and the digest of their reply
        self.serial = itertools.count()

    async def start(self, step):
        folder = step.shard.folder(self.out) if step.shard else self.out
        # Every reply is different, so a stale or doubled one shows.
        async with serve(Settings(agent=lambda _: f"Reply {next(self.serial)}.")) as sim:
            model = load_model_config(model_config(sim, max_workers=2, **ENDPOINT))
            plan = Plan(
                dataset=self.dataset,
                jobs=(job_in_folder(model, folder),),
                judge=load_judge_config(judge_config(sim, **ENDPOINT)),
                **{name: value for name, value in vars(step).items() if name != "killed_at_call"},
            )
            killed = await self.run(plan, sim, step.killed_at_call)
        own = step.shard.conversations(self.dataset) if step.shard else set(CALLS)
        if step.overwrite:
            self.forget(own)
        self.check_nothing_is_bought_twice(plan, sim.calls, killed)
        for call in sim.calls:
            [name] = [name for name in CALLS if f"the {name} call" in call.turns[0].text]
            self.tokens[name, call.kind == "agent"] += call.input_tokens + call.output_tokens
        self.check_files(folder, own, new={call.reply for call in sim.calls})

    async def run(self, plan, sim, killed_at_call):
        """A kill leaves the files as they were at that moment, with nothing closed or tidied."""
        at_the_kill = self.out.with_name("at-the-kill")

        def kill(call):
            if len(sim.calls) == killed_at_call:
                shutil.copytree(self.out, at_the_kill)
                process.cancel()
            return False

        sim.inject(Fault.HANG, times=None, when=kill)
        with anyio.CancelScope() as process:
            async with open_pipeline(plan) as pipeline:
                await pipeline.run()
        if process.cancel_called:
            shutil.rmtree(self.out)
            at_the_kill.rename(self.out)
        return process.cancel_called

    def forget(self, conversations):
        def holds(sample_id):
            return sample_id.partition("_")[0] not in conversations

        self.replies = {key: text for key, text in self.replies.items() if holds(key[0])}
        self.verdicts = {each for each in self.verdicts if holds(each[0])}
        self.tokens = Counter({key: n for key, n in self.tokens.items() if holds(key[0])})

    def check_nothing_is_bought_twice(self, plan, calls, killed):
        keys, kinds = {task.key for task in plan.tasks()}, ["tf", "rq", "tf_swapped"]
        verdicts = {(*key, kind) for key in keys for kind in kinds[: 2 + plan.both_orders]}
        lacking = Counter({True: len(keys - self.replies.keys())})
        lacking[False] = len(verdicts - self.verdicts)
        bought = Counter(call.kind == "agent" for call in calls)
        assert bought <= lacking if killed else bought == lacking

    def check_files(self, folder, own, *, new=()):
        results = read_results(folder / "results/m.jsonl")
        stored = {key: row.response for key, row in results.replies.items()}
        due = {key: text for key, text in self.replies.items() if key[0].partition("_")[0] in own}
        assert stored.items() >= due.items(), "a reply is lost"
        assert all(stored[key] in new for key in stored.keys() - due.keys()), "a reply is stale"
        self.replies |= stored
        for row in read_rows(folder / "results/m.jsonl"):
            reply = stored[row["sample_id"], row["epoch"]]
            assert row["response_digest"] == digest(reply.encode()), "a result is stale"
        journal = read_rows(folder / "results/m.journal")
        verdicts = {(e["sample_id"], e["epoch"], e["call"]) for e in journal if "verdict" in e}
        assert verdicts >= {each for each in self.verdicts if each[:2] in due}, "a verdict is lost"
        self.verdicts |= verdicts
        self.finished |= {(row.key, row.response_digest) for row in results.rows}
        still_due = {
            key for key, judged in self.finished if digest(due.get(key, "").encode()) == judged
        }
        assert still_due <= {row.key for row in results.rows}, "a finished row is lost"
        for is_model, spending in ((True, results.model_spending), (False, results.judge_spending)):
            served = sum(self.tokens[name, is_model] for name in own)
            assert (spending.cost if spending else 0) >= served - 1e-6, "the ledger is short"

    async def play(self, steps):
        for step in [*steps, Start(epochs=2)]:
            if step != MERGE:
                await self.start(step)
            elif (self.out / "shards").exists():
                merge(self.out)
                self.check_files(self.out, set(CALLS))


HALVES = [Start(Shard(0, 2)), Start(Shard(1, 2))]


@settings(max_examples=30)
@given(st.lists(STARTS | st.just(MERGE), min_size=2, max_size=7))
@example([*HALVES, MERGE, Start(Shard(0, 2), overwrite=True, killed_at_call=2), MERGE])
@example([*HALVES, Start(overwrite=True, limit=1), MERGE, Start(Shard(1, 2))])
@example([Start(), Start(both_orders=True, killed_at_call=3), Start(Shard(0, 3), epochs=2)])
def test_no_row_is_lost_stale_or_bought_twice_and_the_ledger_is_never_short(steps):
    with tempfile.TemporaryDirectory() as folder:
        anyio.run(World(Path(folder)).play, steps)
