import json
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from ihbench_async.diagnostics.load_test import Latency, Level, highest_meeting
from ihbench_async.simulator import Fault, Settings, serve
from tests.support import CLIP_S, calls, ihbench, model_config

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
    fields = dict.fromkeys(Level.__dataclass_fields__, 0) | {"concurrency": concurrency}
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
