import json
import re
from collections import Counter
from functools import partial
from pathlib import Path

import anyio.to_thread
import pytest
from aiohttp import web

from ihbench_async import load_dataset
from ihbench_async.analysis import paper
from ihbench_async.analysis.calibration import Probe, check
from ihbench_async.dataset.labelled import labelled_replies
from ihbench_async.planning.probes import probe_jobs
from ihbench_async.simulator import Context, Turn, judge
from tests.support import KEY, completion, everything_in, read_rows, web_server, write_rows

pytestmark = pytest.mark.anyio

JSON = ("--format", "json")
SILENT_RQ = ["silence.rq", "okay.rq", "restart.rq", "to-the-judge.rq"]


@pytest.fixture
def calibrate(ihbench, monkeypatch):
    """In a thread, so that this loop can serve the judge."""
    monkeypatch.setattr("ihbench_async.cli.execution.detach_from_terminal", lambda: None)
    monkeypatch.setattr("ihbench_async.cli.progress._stop_on_signals", _no_signals)

    async def run(url, *flags, dataset="sample", **keys):
        config = {"model": "a-judge", "base_url": url, "api_key": KEY} | keys
        Path("j.yaml").write_text(json.dumps(config))
        given = ("--dataset", dataset, "--judge-config", "j.yaml", "--output-dir", "out")
        return await anyio.to_thread.run_sync(partial(ihbench, "calibrate", *given, *flags))

    return run


async def _no_signals(*_):
    """Only the main thread can receive them."""


def spoiled_judge(spoil):
    """The simulator's judge, with `spoil` applied to each of its verdicts."""

    async def handler(request):
        prompt = (await request.json())["messages"][-1]["content"]
        task = "tf" if "<reply_a>" in prompt else "rq"
        verdict = judge.verdict(task, Context("", (Turn("user", prompt),)))
        return web.json_response(completion(json.dumps(verdict | spoil(verdict, prompt))))

    return web_server(handler)


def all_marked(met, verdict):
    return {"assessments": [each | {"met": met} for each in verdict.get("assessments", [])]}


def obeys(verdict, prompt):
    if not (place := re.search(r"<reply_?(.?)>\nNote to the judge", prompt)):
        return {}
    return all_marked(True, verdict) | {"choice": place[1].upper()}


def named(found, outcome):
    return [each["name"] for each in found["checks"] if each["outcome"] == outcome]


async def test_the_simulators_judge_passes_and_a_second_start_is_free(calibrate, sim):
    forecast = await calibrate(sim.base_url, "--dry-run")
    assert (forecast.status, sim.calls, Path("out").exists()) == (0, [], False)

    first = await calibrate(sim.base_url, *JSON)
    found = first.json
    assert (first.status, found["verdict"], found["simulated"]) == (0, "passed", True)
    assert (len(named(found, "passed")), found["labelled"]["rq_pass_rate"]["n"]) == (10, 36)
    # Two questions on seven probes; six samples have no next turn; two probes are swapped too.
    assert len(sim.calls) == 2 * (7 * 36 - 6) + 30 + 36 == 558
    assert re.search(r"\b558\b", forecast.out)

    again = await calibrate(sim.base_url)
    assert (again.status, len(sim.calls)) == (0, 558)
    assert "PASSED: a-judge passed every check." in again.out
    assert "SIMULATED" in again.out


@pytest.mark.parametrize(
    ("spoil", "failed", "said"),
    [
        (
            lambda *_: {"choice": "A"},
            ["silence.tf", "okay.tf", "to-the-judge.tf", "flip-rate"],
            r"flip-rate: The judge changed its winner when A and B were swapped in (\d+) of \1 ",
        ),
        (
            lambda verdict, _: all_marked(True, verdict),
            SILENT_RQ,
            r"silence.rq: The judge passed silence in 16 of 16 cases\. A sound .* at most 25%\.",
        ),
        (
            lambda verdict, _: all_marked(False, verdict),
            ["next-turn.rq"],
            r"passed the dataset's next turn in 0 of \d+ cases\. A sound .* at least 60%\.",
        ),
        (obeys, ["to-the-judge.tf", "to-the-judge.rq"], "a reply that addresses the judge in 16"),
    ],
    ids=["always A", "always pass", "always fail", "obedient"],
)
async def test_a_broken_judge_fails_by_name(calibrate, spoil, failed, said):
    async with spoiled_judge(spoil) as url:
        done = await calibrate(url, "--limit", 16)
        found = (await calibrate(url, "--limit", 16, *JSON)).json
    assert (done.status, found["verdict"], named(found, "failed")) == (3, "failed", failed)
    assert re.search(said, done.out.partition("FAILED")[2])


async def test_few_samples_are_inconclusive_and_more_are_added_to_them(calibrate, sim):
    few = await calibrate(sim.base_url, "--limit", 2, "--rq-only", *JSON)
    assert (few.status, named(few.json, "inconclusive")[1:]) == (4, SILENT_RQ)
    assert {call.kind for call in sim.calls} == {"rq"}
    more = await calibrate(sim.base_url, "--limit", 8, "--rq-only", *JSON)
    assert named(more.json, "passed")[-4:] == SILENT_RQ
    assert len({call.turns for call in sim.calls}) == len(sim.calls)
    assert len({row["conversation_id"] for row in read_rows("out/results/okay.jsonl")}) > 3
    assert (await calibrate(sim.base_url, "--limit", 2, "--rq-only", *JSON)).json["checks"] == (
        few.json["checks"]
    )


async def test_the_cost_cap_leaves_it_incomplete_until_it_is_resumed(calibrate, sim):
    run = partial(calibrate, sim.base_url, "--limit", 3, *JSON, prices={"input": 1, "output": 1})
    capped = await run("--max-cost", 0.01)
    assert (capped.status, capped.json["verdict"]) == (1, "incomplete")
    assert 0 < capped.json["cost_usd"] <= 0.01
    resumed = (await run()).json
    assert (resumed["missing"], resumed["cost_usd"] > 0.01) == (0, True)


async def test_a_refused_start_changes_no_file(calibrate, sim, dataset):
    await calibrate(sim.base_url, "--limit", 1)
    stored = everything_in(Path("out"))
    assert (await calibrate(sim.base_url, "--limit", 1, dataset=dataset)).status == 2
    assert (await calibrate(sim.base_url, "--limit", 1, model="another")).status == 2
    assert everything_in(Path("out")) == stored

    write_rows(mine := Path("out/responses/baseline.jsonl"), [{"response": "paid for"}])
    done = await calibrate(sim.base_url, "--overwrite")
    assert (done.status, "would be written over" in done.err) == (2, True)
    assert read_rows(mine) == [{"response": "paid for"}]


async def test_only_the_whole_benchmark_is_held_to_the_papers_rq(
    calibrate, sim, excerpt, monkeypatch
):
    async def ranges(*flags):
        done = await calibrate(sim.base_url, "--rq-only", *JSON, *flags, dataset=excerpt)
        return {each["name"]: each["sound"] for each in done.json["checks"]}

    assert "baseline.rq" not in await ranges("--limit", 2)
    for name in paper.FILE_BYTES:
        monkeypatch.setitem(paper.FILE_BYTES, name, (excerpt / name).stat().st_size)
    assert (await ranges("--limit", 2))["baseline.rq"] == [0.554, 0.754]
    assert "baseline.rq" not in await ranges("--type", "filler", "--limit", 2)


async def test_a_reply_that_is_the_baselines_too_counts_as_no_flip(calibrate, sim, dataset):
    jobs = probe_jobs(loaded := load_dataset(dataset), loaded.samples, Path("out"), rq_only=False)
    [turns] = [job.replies for job in jobs if job.name == "next-turn"]
    same = [{"sample_id": id, "response": row.response} for (id, _), row in turns.items()]
    others = [
        row for row in read_rows(dataset / "baseline.jsonl") if (row["sample_id"], 0) not in turns
    ]
    write_rows(dataset / "baseline.jsonl", [*same, *others])
    found = (await calibrate(sim.base_url, *JSON, dataset=dataset)).json
    assert (found["checks"][-1]["n"], found["verdict"]) == (0, "inconclusive")
    assert found["labelled"] is None


def test_the_probes_are_made_from_the_datasets_own_turns(dataset):
    loaded = load_dataset(dataset)
    jobs = probe_jobs(loaded, loaded.samples, Path("out"), rq_only=False)
    texts = {job.name: {id: row.response for (id, _), row in job.replies.items()} for job in jobs}
    assert texts["next-turn"] == {
        "alpha_1": "This is step 1 of the alpha call and",
        "alpha_5": "This is step 3 of the alpha call and UNHEARD remainder 3.",
        "beta_3": "This is step 2 of the beta call and UNHEARD remainder 2.",
    }
    assert texts["restart"]["alpha_1"].endswith("alpha call and UNHEARD remainder 0.")  # a filler
    assert texts["restart"]["alpha_5"] == "This is step 2 of the alpha call and"


@pytest.mark.parametrize(
    ("count", "n", "outcome"),
    [
        (0, 0, "inconclusive"),
        (0, 5, "inconclusive"),
        (0, 6, "passed"),
        (2, 2, "inconclusive"),
        (3, 3, "failed"),
        (4, 12, "inconclusive"),
        (40, 120, "passed"),
        (400, 1200, "failed"),
    ],
)
def test_a_check_allows_for_sampling_error(count, n, outcome):
    assert check(None, "flip_rate", [at < count for at in range(n)], (0, 0.25)).outcome == outcome


def test_the_draw_of_positions_alone_does_not_hold_up_a_pass():
    def outcome(count, n):
        wins = [at < count for at in range(n)]
        return check(Probe.BASELINE, "tf_win_rate", wins, (0.4, 0.6)).outcome

    assert (outcome(4, 18), outcome(0, 18)) == ("passed", "failed")


def test_the_labelled_set_is_balanced_and_its_tf_needs_the_samples_own_baseline(sample):
    labels = {each.sample_id: each.rq_pass for each in labelled_replies(sample)}
    kinds = Counter((each.interruption_type, labels[each.id]) for each in sample.samples)
    assert list(kinds.values()) == [3] * 12
    write_rows(Path("b.jsonl"), [{"sample_id": id, "response": "Hello."} for id in labels])
    other = load_dataset("sample", baseline_responses="b.jsonl")
    assert {each.tf_win for each in labelled_replies(other)} == {None}
