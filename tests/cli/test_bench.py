import json
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from aiohttp import web

from ihbench_async import load_dataset
from ihbench_async.cli.bench_output import LoadTest
from ihbench_async.config.live import load_call_config
from ihbench_async.config.loading import load_model_config
from ihbench_async.diagnostics.load_levels import Latency, Level, highest_meeting
from ihbench_async.diagnostics.load_test import LiveLoad, Part, ReplayLoad
from ihbench_async.limits.limiter import Limiters
from ihbench_async.simulator import Fault, Settings, serve
from tests.live.calling import config, virtual
from tests.support import CLIP_S, SAMPLES, calls, ihbench, model_config, read_rows, web_server

pytestmark = pytest.mark.anyio


async def bench(sim, dataset, *flags, **model):
    Path("m.yaml").write_text(yaml.safe_dump(model_config(sim, **model)))
    return await ihbench("bench", "--config", "m.yaml", "--dataset", dataset, *flags)


async def test_each_level_is_measured_with_a_socket_for_each_reply(dataset):
    async with serve(Settings(first_token_s=0.02, reply_s=0.05)) as sim:
        sim.inject(Fault.THROTTLE)
        sim.inject(Fault.SERVER_ERROR, after=1)
        flags = ["--concurrency", "5,2", "--rounds", 3, "--format", "json", "--slo", 60]
        done = await bench(sim, dataset, *flags, pace="turn")
    result = json.loads(done.stdout)
    low, high = result["levels"]
    assert [(each["concurrency"], each["replies"]) for each in (low, high)] == [(2, 10), (5, 15)]
    assert (low["refusals"], low["errors"], high["refusals"], high["errors"]) == (1, 1, 0, 0)
    assert (sim.counters.peak_sockets, sim.counters.connections) == (5, len(calls(sim, "agent")))
    assert 0.02 <= high["first_token_s"]["p50"] <= high["completion_s"]["p50"] >= 0.05
    assert high["audio_s_per_s"] * high["seconds"] == pytest.approx(3 * 13 * CLIP_S)
    assert high["chunk_late_p99_s"] > 0
    assert result["highest_meeting_slo"] is None
    assert json.loads(Path("runs/load/bench.json").read_text()) == result
    assert "SIMULATED" in "".join(ElementTree.parse("runs/load/bench.svg").getroot().itertext())


async def test_the_simulator_is_the_default_endpoint():
    done = await ihbench("bench", "--concurrency", 10, "--rounds", 1, "--pace", "none")
    assert done.returncode == 0
    assert "first token p95" in done.stdout
    assert "SIMULATED" in done.stdout


async def test_a_fatal_error_ends_the_test_with_its_cause(sim, dataset):
    sim.inject(Fault.NO_CREDIT, times=None)
    done = await bench(sim, dataset, "--concurrency", "1,2", backend="openai")
    assert (done.returncode, sim.counters.requests) == (1, 1)
    assert "no credit" in done.stderr


def level(concurrency, p95, **changes):
    fields = dict.fromkeys(Level.__dataclass_fields__, 0) | {
        "concurrency": concurrency,
        "stop_s": None,
    }
    return replace(Level(**fields), first_token_s=Latency(0, p95, 9), **changes)


@pytest.mark.parametrize(
    ("levels", "highest"),
    [
        ([level(1, 0.5), level(8, 1), level(32, 1.1)], 8),
        ([level(1, 0.5), level(8, 0.5, refusals=1), level(32, 0.5)], 1),
        ([level(1, 0.5), level(8, 2, harness_late=True), level(32, 0.5)], 32),
        ([level(1, 0.5), level(8, 0.5, harness_late=True)], 1),
        ([level(1, 2)], None),
    ],
)
def test_a_level_where_we_were_late_neither_meets_nor_fails_the_objective(levels, highest):
    assert highest_meeting(levels, 1, "first_token") == highest


@pytest.mark.parametrize(
    ("levels", "said"),
    [
        ([level(1, 0.5, harness_late=True)], "undecided"),
        ([level(1, 0.5), level(8, 2, harness_late=True)], "at least 1; undecided at 8"),
        ([level(1, 0.5), level(8, 0.5, held_back=True)], "at least 1; undecided at 8"),
        ([level(1, 0.5), level(8, 0.5, stopped="cap", missing=9)], "at least 1; undecided at 8"),
        ([level(1, 0.5), level(8, 2), level(32, 0.5, harness_late=True)], "1"),
        ([level(1, 2)], "none"),
        ([level(1, 0.5), level(8, 0.5, mute=1)], "1"),
    ],
)
def test_a_spoilt_level_is_undecided_and_never_none(levels, said):
    *_, verdict = LoadTest.of("m", levels, 1, None, live=False).notes()
    assert verdict.endswith(f"no failure: {said}")


def test_a_bot_holds_as_many_calls_as_keep_its_stop_time():
    stops = {1: 0.4, 8: 0.55, 32: 0.7}
    levels = [level(n, 0, stop_s=Latency(0, p95, 9)) for n, p95 in stops.items()]
    test = LoadTest.of("bot", levels, None, None, live=True)
    assert (test.slo_s, test.slo_metric, test.highest) == (0.6, "stop", 8)


@virtual
async def test_live_calls_are_ramped_and_their_stop_times_measured():
    async with serve(Settings(stop_s=0.6)) as sim:
        load = LiveLoad(
            config=load_call_config(config(sim)),
            dataset=load_dataset("sample"),
            folder=Path("calls"),
            rounds=2,
            voice_activity_model="none",
        )
        measured = await load.measure(Part(3), Limiters(), lambda pipeline: pipeline.run())
    found = Level.of(3, [measured])
    assert (sim.counters.peak_sockets, sim.counters.connections, found.missing) == (3, 6, 0)
    assert found.stop_s.p95 == pytest.approx(0.6, abs=0.04)


@virtual
async def test_a_level_lasts_its_duration_over_an_even_mix_of_samples(dataset):
    async with serve(Settings(first_token_s=0.1, reply_s=0.4)) as sim:
        model = load_model_config(model_config(sim, "openai"))
        load = ReplayLoad(
            config=model, dataset=load_dataset(dataset), folder=Path(), rounds=1, duration_s=4.2
        )
        measured = await load.measure(Part(2), Limiters(), lambda pipeline: pipeline.run())
    assert (measured.replies, measured.missing, measured.stopped) == (20, 0, None)
    assert measured.seconds == pytest.approx(4.2, abs=0.02)
    assert len({row["sample_id"].split("_epoch")[0] for row in read_rows("2.jsonl")}) == SAMPLES


async def test_a_cascade_transcribes_each_interruption_anew(sim, dataset):
    heard = []

    async def transcribe(request):
        heard.append(await request.read())
        return web.json_response({"text": "some words"})

    async with web_server(transcribe) as url:
        ear = {"model": "ear", "base_url": url, "api_key": "none"}
        flags = ["--concurrency", 2, "--rounds", 20, "--backend", "cascade"]
        done = await bench(
            sim, dataset, *flags, backend="openai", text_backend="openai", transcriber=ear
        )
    assert done.returncode == 0, done.stderr
    assert len(heard) >= len(calls(sim, "agent")) == 40


@pytest.mark.parametrize("processes", [1, 2])
async def test_the_cost_cap_holds_over_all_levels(sim, dataset, processes):
    model = {"backend": "openai", "prices": dict.fromkeys(("input", "output", "audio_input"), 1000)}
    flags = ["--concurrency", "1,2,4", "--rounds", 1, "--format", "json"]
    forecast = await bench(sim, dataset, *flags, "--dry-run", **model)
    assert ("m x4" in forecast.stdout, sim.calls) == (True, [])

    await bench(sim, dataset, "--concurrency", 1, **model)
    cap = 1.7 * spent_in("runs/load/replies/1.jsonl")
    done = await bench(sim, dataset, *flags, "--max-cost", cap, "--processes", processes, **model)
    first, second = json.loads(done.stdout)["levels"]
    assert (done.returncode, first["missing"], "cost cap" in second["stopped"]) == (1, 0, True)
    assert cap / 1.7 < spent_in(*Path("runs/load/replies").glob("*.jsonl")) <= cap
    [plot] = Path("runs/load").glob("*.svg")
    assert "Failures" in plot.read_text()


async def test_a_workers_usage_error_leaves_no_figures(sim, dataset):
    done = await bench(sim, dataset, "--concurrency", 2, "--processes", 2, "--max-cost", 1)
    assert (done.returncode, "needs `prices`" in done.stderr) == (2, True)
    assert not Path("runs/load/bench.json").exists()


def test_live_calls_of_a_set_duration_are_forecast_by_the_minute():
    bot = {"backend": "twilio", "base_url": "ws://127.0.0.1:9/bot", "price_per_minute": 0.6}
    settings = {"dataset": load_dataset("sample"), "folder": Path(), "rounds": 2}
    load = LiveLoad(config=load_call_config(bot), duration_s=100, **settings)
    assert load.forecast(Part(16)).cost == pytest.approx(16)


def spent_in(*files):
    usages = [row["usage"] for file in files for row in read_rows(file)]
    return sum(each["input_tokens"] + each["output_tokens"] for each in usages) / 1000
