import functools
import importlib.metadata

import pytest

import ihbench_async
from tests.support import SAMPLES, judge_config, read_rows

PLUG_IN = """
from ihbench_async import AudioFormat, Backend, Reply

class Counter(Backend):
    audio_format = AudioFormat("pcm16", 8000)

    async def reply(self, request):
        if len(request.turns) == 8:
            raise KeyError("a bug")
        return Reply(f"{self.config.model} got {len(request.turns[-1].audio.data)} bytes")
"""


def test_the_public_names_are_these_and_all_resolve():
    assert {name for name in ihbench_async.__all__ if getattr(ihbench_async, name)} == {
        *("evaluate", "load_dataset", "summarize", "Dataset", "Outcome", "Summary", "__version__"),
        *("Backend", "Request", "Turn", "Audio", "AudioFormat", "Reply", "Usage"),
        *("IHBenchError", "UsageError", "ProviderError"),
        *("ToolCall", "Throttled", "Transient", "Rejected", "Fatal", "KeyRefused"),
        *("call", "summarize_calls", "LiveOutcome", "LiveSummary", "Link", "CallSetup"),
        *("LinkEvent", "AgentAudio", "AgentText", "Flush", "Mark"),
    }


@pytest.mark.anyio
async def test_an_outside_package_registers_a_backend(sim, dataset, tmp_path, monkeypatch):
    (tmp_path / "my_agent.py").write_text(PLUG_IN)
    (info := tmp_path / "my_agent-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-agent\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[ihbench_async.backends]\nmine = my_agent:Counter\n")
    monkeypatch.syspath_prepend(tmp_path)

    outcome = await ihbench_async.evaluate(
        {"backend": "mine", "model": "v1"},
        judge_config=judge_config(sim),
        dataset=dataset,
        output_dir="out",
    )
    assert {row["response"] for row in read_rows(outcome.responses)} == {"v1 got 1920 bytes"}
    assert [each.reason for each in outcome.missing] == ["KeyError: 'a bug'"]
    assert ihbench_async.summarize("out")["v1"].judged == SAMPLES - 1


async def brief(request):
    return f"{len(request.turns)} turns"


async def edited(request):
    return "something else"


@pytest.mark.anyio
async def test_an_agent_is_one_async_function_and_an_edited_one_is_not_resumed(sim, dataset):
    places = {"judge_config": judge_config(sim), "dataset": dataset, "output_dir": "out"}
    outcome = await ihbench_async.evaluate(brief, **places)
    assert (outcome.name, outcome.complete) == ("brief", True)
    assert "8 turns" in {row["response"] for row in read_rows(outcome.responses)}
    assert (await ihbench_async.evaluate({"backend": brief, "max_workers": 1}, **places)).complete
    with pytest.raises(ihbench_async.UsageError, match="the agent's code"):
        await ihbench_async.evaluate({"backend": edited, "model": "brief"}, **places)
    with pytest.raises(ihbench_async.UsageError, match="name it"):
        await ihbench_async.evaluate(functools.partial(brief), **places)


@pytest.mark.anyio
async def test_an_agent_that_gives_no_text_is_not_scored(sim, dataset):
    async def forgetful(request):
        pass

    places = {"judge_config": judge_config(sim), "dataset": dataset, "output_dir": "out"}
    assert (
        "returned NoneType" in (await ihbench_async.evaluate(forgetful, **places)).missing[0].reason
    )
    assert "async" in (await ihbench_async.evaluate(lambda request: "", **places)).stopped[0]
    assert sim.calls == []


def test_the_toolkits_extras_exist():
    extras = importlib.metadata.metadata("ihbench-async").get_all("Provides-Extra")
    assert {"api", "hf", "all"} <= set(extras)
