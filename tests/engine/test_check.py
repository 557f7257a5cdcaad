import pytest

from ihbench_async import IHBenchError
from ihbench_async.config.loading import load_model_config
from ihbench_async.diagnostics.check import check_model
from ihbench_async.simulator import Settings, serve
from tests.support import BACKENDS, KEY, ihbench, model_config

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("drops", [False, True])
async def test_a_server_that_drops_history_audio_is_revealed(backend, drops):
    def listener(context):
        return "It is Pine-apple." if context.turns[1].audio_s else "I have no idea."

    async with serve(Settings(agent=listener, drops_history_audio=drops)) as sim:
        checked = await check_model(load_model_config(model_config(sim, backend)))
    [call] = sim.calls
    assert "pineapple" not in repr(call.context).lower()
    assert checked.history_heard is not drops


@pytest.mark.parametrize("backend", BACKENDS)
async def test_the_simulators_own_agents_give_no_verdict(sim, backend):
    assert (await check_model(load_model_config(model_config(sim, backend)))).history_heard is None


async def test_a_failure_is_reported_without_the_key():
    async with serve(Settings(api_key="another")) as sim:
        with pytest.raises(IHBenchError, match="key was refused") as error:
            await check_model(load_model_config(model_config(sim)))
    assert KEY not in str(error.value)


async def test_the_command_shows_the_reply_and_fails_when_history_is_lost():
    async with serve(Settings(drops_history_audio=True)) as sim:
        flags = ["--backend", "openai", "--model", "m", "--base-url", sim.base_url]
        done = await ihbench("check", *flags)
    assert done.returncode == 1
    assert sim.calls[0].reply in done.stdout
    assert "NOT CONFIRMED" in done.stdout
