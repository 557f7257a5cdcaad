"""A request's form steps down to one that the server takes. What could move a score never does."""

import json

import pytest
from aiohttp import web

from ihbench_async import UsageError
from ihbench_async.clients.json_answers import parse_answer
from ihbench_async.config.loading import load_judge_config, load_model_config
from ihbench_async.files.schema import Schema
from tests.support import KEY, SAMPLES, completion, everything_in, ihbench, web_server

pytestmark = pytest.mark.anyio


def verdict(body):
    question = body["messages"][-1]["content"]
    if "<reply_a>" in question:
        return {"rationale_a": "", "rationale_b": "", "comparison_rationale": "", "choice": "A"}
    criteria = ["RUBRIC: no repeating", "RUBRIC: is brief"]
    marks = [{"criterion": each, "met": True, "rationale": ""} for each in criteria]
    return {"assessments": marks, "overall_rationale": "", "verdict": "pass"}


def judge_server(seen, refuse=lambda body: None):
    async def handler(request):
        seen.append(body := await request.json())
        if refusal := refuse(body):
            return web.json_response({"error": {"message": refusal}}, status=400)
        return web.json_response(completion(json.dumps(verdict(body))))

    return web_server(handler)


def format_of(body):
    return body.get("response_format", {}).get("type")


def steps(runner, folder="results"):
    return json.loads(runner.path(folder, "manifest.json").read_text()).get("stepped_down")


@pytest.mark.parametrize(
    ("refuse", "taken"),
    [
        (
            lambda body: format_of(body) == "json_schema" and "This response_format is unavailable",
            ["json_object"],
        ),
        (
            lambda body: "minItems" in str(body) and "'minItems' other than 0 or 1 is unsupported",
            ["no_schema_bounds"],
        ),
        (
            lambda body: format_of(body) and "response_format is not supported",
            ["json_object", "json_prompt"],
        ),
    ],
)
async def test_a_step_is_said_once_recorded_and_kept_on_a_resume(
    runner, sim, caplog, refuse, taken
):
    async with judge_server(seen := [], refuse) as url:
        await runner(sim, judge={"base_url": url}, limit=3)
        assert steps(runner) == taken
        assert sum("the server refuses" in line for line in caplog.messages) == len(taken)
        seen.clear()
        outcome = await runner(sim, judge={"base_url": url})
    assert (outcome.summary.judged, steps(runner)) == (SAMPLES, taken)
    assert not any(map(refuse, seen))


@pytest.mark.parametrize(
    ("mode", "sent"), [("schema", "json_schema"), ("object", "json_object"), ("prompt", None)]
)
async def test_each_json_mode_sends_its_own_form(runner, sim, mode, sent):
    async with judge_server(seen := []) as url:
        assert (await runner(sim, judge={"base_url": url, "json_mode": mode})).complete
    assert {format_of(body) for body in seen} == {sent}


async def test_a_json_mode_that_was_chosen_is_not_left(runner, sim):
    async with judge_server(seen := [], lambda body: "json_schema is not supported") as url:
        outcome = await runner(sim, judge={"base_url": url, "json_mode": "schema"})
    assert "refuses `json_mode: schema`" in outcome.stopped[0]
    assert {format_of(body) for body in seen} == {"json_schema"}


async def test_a_setting_that_could_move_a_score_is_never_dropped(runner, sim):
    async with judge_server(seen := [], lambda body: "reasoning_effort is not supported") as url:
        outcome = await runner(sim, judge={"base_url": url, "reasoning_effort": "high"})
    assert "extra_body: {reasoning_effort: null}" in outcome.stopped[0]
    assert {body["reasoning_effort"] for body in seen} == {"high"}


@pytest.mark.parametrize("backend", ["openai", "vllm"])
async def test_headers_and_extra_body_are_sent_and_only_headers_may_change(
    runner, sim, monkeypatch, backend
):
    seen = []

    async def server(request):
        seen.append((request.headers["X-Team"], await request.json()))
        return web.json_response(completion("Yes."))

    monkeypatch.setenv("TEAM", "team-token-1234")
    async with web_server(server) as url:
        model = {"base_url": url, "extra_body": {"top_k": 5, "temperature": None}}
        await runner(sim, backend, model=model | {"headers": {"X-Team": "${TEAM}"}}, limit=1)
        await runner(sim, backend, model=model | {"headers": {"X-Team": "other"}}, limit=2)
        with pytest.raises(UsageError, match="extra_body"):
            await runner(sim, backend, model=model | {"extra_body": {"top_k": 6}})
    assert [header for header, _ in seen] == ["team-token-1234", "other"]
    assert all(body["top_k"] == 5 and "temperature" not in body for _, body in seen)
    assert "team-token" not in everything_in(runner.output)


async def test_the_environments_project_is_sent_with_the_configs_key(runner, sim, monkeypatch):
    seen = []

    async def server(request):
        seen.append((request.headers["OpenAI-Project"], request.headers.getall("Authorization")))
        return web.json_response(completion("Yes."))

    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj_7")
    async with web_server(server) as url:
        await runner(sim, "openai", model={"base_url": url, "api_key": "own-key-1234"}, limit=1)
    assert seen == [("proj_7", ["Bearer own-key-1234"])]


@pytest.mark.parametrize(
    ("typed", "reached"),
    [
        ("", "/chat/completions"),
        ("/", "/chat/completions"),
        ("/v1/chat/completions", "/v1/chat/completions"),
        (
            "/openai/deployments/d?api-version=1",
            "/openai/deployments/d/chat/completions?api-version=1",
        ),
    ],
)
async def test_addresses_as_people_paste_them(runner, sim, typed, reached):
    paths = set()

    async def server(request):
        paths.add(request.path_qs)
        return web.json_response(completion(json.dumps(verdict(await request.json()))))

    async with web_server(server) as url:
        address = {"base_url": url.removesuffix("/v1") + typed}
        assert (await runner(sim, "openai", model=address, judge=address, limit=1)).complete
    assert paths == {reached}


@pytest.mark.parametrize("url", [f"http://host:{KEY}/v1", f"http://host/v1?key={KEY}"])
def test_a_bad_address_is_refused_and_not_quoted(monkeypatch, url):
    monkeypatch.setenv("URL", url)
    with pytest.raises(UsageError, match="base_url") as refusal:
        load_judge_config({"base_url": "${URL}"})
    assert KEY not in str(refusal.value)


def test_extra_body_can_not_replace_the_conversation():
    with pytest.raises(UsageError, match="messages"):
        load_model_config({"backend": "openai", "model": "m", "extra_body": {"messages": []}})


class Choice(Schema):
    choice: str


@pytest.mark.parametrize(
    ("answer", "choice"),
    [
        ('Here it is:\n```json\n{"choice": "A"}\n```', "A"),
        ('{"choice": "A"} I said {"choice": "A"}', "A"),
        ('{"choice": "A \\ud83d"}', "A \ufffd"),
    ],
)
def test_json_is_found_in_prose(answer, choice):
    assert parse_answer(Choice, answer).choice == choice


@pytest.mark.parametrize("answer", ['{"choice": "A"} {"choice": "B"}', '{"choice": "A"} {"choice'])
def test_a_draft_is_not_taken_for_the_answer(answer):
    with pytest.raises(ValueError, match=r"differ|malformed"):
        parse_answer(Choice, answer)


async def test_check_tries_a_judge_and_says_its_step():
    async with judge_server([], lambda body: format_of(body) and "no response_format here") as url:
        done = await ihbench("check", "--judge-model", "j", "--judge-base-url", url)
    assert "json_mode: prompt" in done.stderr + done.stdout
