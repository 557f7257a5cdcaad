"""Secrets stay out of files and messages, and a new setting changes no fingerprint."""

import json

import pytest
from aiohttp import web

from ihbench_async import UsageError
from ihbench_async.config.loading import load_model_config
from ihbench_async.config.secrets import Secrets, same_setting
from ihbench_async.config.settings import ModelConfig
from tests.support import BACKENDS, KEY, ROUTES, completion, everything_in, web_server

TOKEN = "t0k3n-of-the-gateway"


def test_a_new_key_with_a_default_is_recorded_only_when_it_is_set():
    class Later(ModelConfig):
        packet_loss: float = 0

    keys = {"name": "m", "backend": "openai", "model": "m"}
    assert Later(**keys).recorded() == ModelConfig(**keys).recorded()
    assert Later(**keys, packet_loss=0.1).recorded()["packet_loss"] == 0.1


@pytest.mark.parametrize("quoted", [KEY, KEY[:14], KEY[-12:], KEY.upper()])
def test_a_key_is_blanked_whole_or_cut(quoted):
    assert Secrets([KEY], {}).redact(f"bad key {quoted}...") == "bad key [key]..."


def test_a_placeholder_or_a_plain_value_fails_no_reply():
    secrets = Secrets(["not-needed"], {"TENANT": "northwind", "URL": "https://example.com/api/v1"})
    assert not secrets.quoted_in("It's not-needed at northwind: see https://example.com/api/v1.")


def test_a_setting_that_holds_a_key_is_still_compared():
    def hidden(url, key=KEY):
        return Secrets([key], {}).hide(f"{url}/{key}/v1")

    assert hidden("http://a") == "http://a/[key]/v1"
    assert same_setting(hidden("http://a"), hidden("http://a", TOKEN))
    assert same_setting(hidden("http://a"), f"http://a/{KEY}/v1")
    assert not same_setting(hidden("http://a"), hidden("http://b"))


def test_variables_are_expanded_at_any_depth_and_dollar_signs_survive(monkeypatch):
    monkeypatch.setenv("TENANT", "acme")
    keys = {"backend": "vllm", "model": "m"}
    kept = {"stop": ["$USD"], "$ref": "#/$defs/reply"}
    config = load_model_config(keys | {"client_kwargs": {"a": [{"b": "${TENANT}"}], **kept}})
    assert config.client_kwargs == {"a": [{"b": "acme"}], **kept}
    assert "acme" not in json.dumps(config.recorded())
    with pytest.raises(UsageError, match="client_kwargs: OTHER is not set"):
        load_model_config(keys | {"client_kwargs": {"a": "${OTHER}"}})


@pytest.mark.anyio
@pytest.mark.parametrize("backend", BACKENDS)
async def test_an_address_from_a_variable_is_in_no_file_or_message(
    runner, sim, monkeypatch, backend
):
    async def echo(request):
        return web.Response(status=500, text=f"\x1b[2J{request.path} {dict(request.headers)}")

    monkeypatch.setenv("TOKEN", TOKEN)
    async with web_server(echo) as url:
        model = {"base_url": url + "/${TOKEN}", "max_attempts": 1}
        [missing] = (await runner(sim, backend, model=model, limit=1)).missing
    assert "/${TOKEN}/" in missing.reason
    assert not any(
        each in missing.reason + everything_in(runner.output) for each in (TOKEN, KEY, "\x1b")
    )


@pytest.mark.anyio
async def test_a_hidden_setting_resumes_while_its_value_is_the_same(runner, sim, monkeypatch):
    url = sim.url + ROUTES["vllm"]
    monkeypatch.setenv("URL", url)
    monkeypatch.setenv("TOP_K", "20")
    for base_url, key in [(url, "first-secret-1"), ("${URL}", "second-secret-2"), (url, KEY)]:
        model = {"base_url": base_url, "client_kwargs": {"top_k": "${TOP_K}", "api_key": key}}
        assert (await runner(sim, "vllm", model=model)).summary.answered == 5
        assert key not in everything_in(runner.output)
    monkeypatch.setenv("TOP_K", "40")
    with pytest.raises(UsageError, match="client_kwargs: a variable's value"):
        await runner(sim, "vllm", model=model)


@pytest.mark.anyio
@pytest.mark.parametrize("side", ["model", "judge"])
async def test_an_answer_that_quotes_the_key_is_not_the_models(runner, sim, side):
    async def gateway(request):
        return web.json_response(completion(f"Gateway error for {KEY[:20]}"))

    async with web_server(gateway) as url:
        outcome = await runner(
            sim, "openai", limit=1, **{side: {"base_url": url, "max_attempts": 1}}
        )
    assert "quotes a key" in outcome.missing[0].reason
    assert KEY[:12] not in outcome.missing[0].reason + everything_in(runner.output)


@pytest.mark.anyio
@pytest.mark.parametrize("backend", BACKENDS)
async def test_no_request_follows_a_redirect_to_another_origin(runner, sim, backend):
    async def away(request):
        scheme = "ws" if "Upgrade" in request.headers else "http"
        raise web.HTTPTemporaryRedirect(sim.url.replace("http", scheme) + request.path_qs)

    async with web_server(away) as url:
        outcome = await runner(sim, backend, model={"base_url": url, "auth": "api-key"})
    assert "the server redirects to" in outcome.stopped[0]
    assert sim.counters.bytes_received == sim.counters.connections == 0


@pytest.mark.anyio
@pytest.mark.parametrize("backend", ["openai", "vllm"])
async def test_a_redirect_within_the_origin_is_followed(runner, sim, backend):
    async def moved(request):
        await request.read()
        if not request.path.startswith("/new"):
            raise web.HTTPTemporaryRedirect(f"/new{request.path}")
        return web.json_response(completion("Here."))

    async with web_server(moved) as url:
        assert (await runner(sim, backend, model={"base_url": url}, limit=1)).complete
