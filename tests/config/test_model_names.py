"""Who answered, and which models end."""

import pytest
from aiohttp import web

from ihbench_async.config.loading import read_config, shipped_configs
from ihbench_async.config.model_names import retirement_of, same_model
from tests.support import SAMPLES, completion, ihbench, web_server


@pytest.mark.parametrize(
    ("asked", "answered", "same"),
    [
        ("gpt-5.4-mini", "gpt-5.4-mini-2026-03-17", True),
        ("openai/gpt-5.4-mini", "gpt-5.4-mini", True),
        ("gemini-2.0-flash", "models/gemini-2.0-flash-001", True),
        ("claude-sonnet-4-5", "claude-sonnet-4-5-20250929", True),
        ("gpt-4o-2024-05-13", "gpt-4o-2024-08-06", False),
        ("gpt-realtime-2", "gpt-realtime-2.1", False),
        ("gpt-audio", "gpt-audio-mini", False),
        ("gemini-2.5-flash", "gemini-3.5-flash-lite", False),
    ],
)
def test_a_dated_snapshot_is_the_same_model(asked, answered, same):
    assert same_model(asked, answered) is same


@pytest.mark.anyio
async def test_another_models_answer_is_stored_and_shown_later(runner, sim, caplog):
    async def server(request):
        await request.read()
        return web.json_response(completion("Yes.") | {"model": "b-model"})

    async with web_server(server) as url:
        outcome = await runner(sim, "openai", model={"base_url": url})
    assert sum("but b-model answered" in line for line in caplog.messages) == 1
    assert {row["answered_by"] for row in runner.responses} == {"b-model"}
    assert outcome.summary.other_models == {"b-model": SAMPLES}
    assert "b-model answered in place" in (await ihbench("summarize", runner.output)).stdout


def test_each_retired_config_has_a_living_successor():
    models = {read_config(name).fields["model"] for name in shipped_configs()}
    successors = {each.successor for each in map(retirement_of, models) if each}
    assert {"gpt-audio-1.5", "gpt-realtime-2.1", "gemini-3.8-flash"} <= successors <= models
    assert not any(map(retirement_of, successors))


@pytest.mark.anyio
async def test_the_list_and_the_preflight_say_what_is_retired(runner, sim, caplog):
    await runner(sim, "openai", model={"model": "gpt-4o-audio-preview"}, limit=1)
    assert "retired on 2026-05-07; gpt-audio-1.5 follows" in caplog.text
    assert "2026-05-07" in (await ihbench("models")).stdout
