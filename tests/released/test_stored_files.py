"""What a release stored must open, resume and score the same in every later one.

Each folder here was written by the release that it is named for, against the simulator. Never
edit or remake one. `killed` ended with SIGKILL, and `sharded` was merged before its second shard.
`half-generated` ended with SIGKILL too, after faults were planted in its writer's answers. The
release then finished a copy with 45 more calls, and wrote `half-generated.finished.jsonl`.
"""

import json
import shutil
from pathlib import Path

import pytest

from ihbench_async import load_dataset
from tests.support import KEY, SAMPLES, Runner, calls, ihbench, read_rows, scored

pytestmark = pytest.mark.anyio

PRICES = {"input": 10, "audio_input": 20, "output": 40}
ENDPOINT = {"endpoint_name": "simulator", "prices": PRICES}
SETTINGS = {"model": ENDPOINT, "judge": ENDPOINT, "epochs": 2}


@pytest.fixture(autouse=True, params=["0.1.0"])
def released(request, tmp_path):
    shutil.copytree(Path(__file__).with_name(request.param), tmp_path, dirs_exist_ok=True)


def stored(name):
    return Runner(Path("data"), Path(name))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*.j*")}


def holds(now, then):
    """Later releases may add fields."""
    if isinstance(then, dict):
        return all(holds(now[key], value) for key, value in then.items())
    return now == (pytest.approx(then) if isinstance(then, float) else then)


async def test_a_finished_run_scores_the_same_and_resumes_with_no_call(sim):
    then, before = json.loads(Path("finished.summary.json").read_text()), contents("finished")
    assert holds(json.loads((await ihbench("summarize", "finished", "--format=json")).stdout), then)
    outcome = await stored("finished")(sim, **SETTINGS)
    assert (outcome.complete, sim.calls) == (True, [])
    assert outcome.judge_spending.cost == pytest.approx(then["models"]["m"]["cost_usd"]["judge"])
    rows = {path: content for path, content in before.items() if path.suffix != ".json"}
    assert contents("finished").items() >= rows.items()


async def test_a_killed_run_buys_only_what_it_lacks(sim):
    run = stored("killed")
    replies, verdicts = run.responses, read_rows(run.path("results", "journal"))
    assert (len(replies), len(verdicts), len(run.results)) == (4, 3, 1)
    assert (await run(sim, **SETTINGS)).complete
    assert len(calls(sim, "agent")) == 2 * SAMPLES - 4
    assert len(calls(sim, "tf", "rq")) == 4 * SAMPLES - 3
    assert run.responses[:4] == replies
    assert scored(run.results) == scored(stored("finished").results)


async def test_shards_merge_into_an_earlier_merge(sim):
    assert (await ihbench("merge", "sharded")).returncode == 0
    assert (await stored("sharded")(sim, **SETTINGS)).complete
    assert sim.calls == []
    assert scored(stored("sharded").results) == scored(stored("finished").results)


async def generate_again(sim, flags=None):
    config = {"backend": "openai", "model": "a-writer", "base_url": sim.base_url, "api_key": KEY}
    Path("g.yaml").write_text(json.dumps(config | ENDPOINT))
    flags = flags or (
        "--workflow broadband-move --output-dir generated --conversations 1 "
        f"--min-turns 2 --max-turns 2 --tts {sim.base_url}"
    )
    return await ihbench("generate", "--config", "g.yaml", *flags.split())


async def test_a_generated_dataset_resumes_with_no_call_and_can_be_run(sim):
    before = load_dataset("generated").conversations
    assert (await generate_again(sim)).returncode == 0
    assert (sim.counters.requests, load_dataset("generated").conversations) == (0, before)
    assert (await Runner(Path("generated"), Path("out"))(sim)).complete


async def test_a_generation_killed_before_its_row_replays_its_journal(sim):
    rows = Path("generated/conversations.jsonl")
    [written] = read_rows(rows)
    rows.write_text("")
    assert (await generate_again(sim)).returncode == 0
    assert (sim.calls, read_rows(rows)) == ([], [written])


async def test_a_half_finished_generation_pays_only_for_what_it_lacks(sim):
    flags = "--workflow domains --output-dir half-generated --min-turns 4 --max-turns 8 --tts none"
    journal = Path("half-generated/conversations.journal")
    paid = [each["question"] for each in read_rows(journal) if "answer" in each]
    assert (await generate_again(sim, f"{flags} --conversations 4")).returncode == 0
    assert (len(paid), len(sim.calls) - len(calls(sim, "agent"))) == (95, 45)

    def story(path):
        """Without the rubrics' wording, which the simulator has changed since."""
        return {row["id"]: row | {"rubrics": len(row["rubrics"])} for row in read_rows(path)}

    rows = "half-generated/conversations.jsonl"
    assert story(rows) == story("half-generated.finished.jsonl")

    sim.reset()
    assert (await generate_again(sim, f"{flags} --conversations 5")).returncode == 0
    assert (bool(calls(sim, "cut")), calls(sim, "cut_turn")) == (True, [])  # today's method
    assert "An earlier release began 4 of" in Path("half-generated/README.md").read_text()
