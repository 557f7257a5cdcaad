"""Real faults and input past a limit: each is named, before any call."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from aiohttp import web
from aiohttp.test_utils import TestServer

from ihbench_async import UsageError, load_dataset, summarize
from ihbench_async.audio.cache import inspect_clips
from ihbench_async.config.loading import load_model_config
from ihbench_async.dataset.model import clip_paths
from ihbench_async.simulator import Settings, serve
from tests.files.test_saved_forms import RESULTS
from tests.support import BACKENDS, ihbench, read_rows, tone, write_rows


@pytest.mark.anyio
@pytest.mark.parametrize("command", ["run", "validate"])
async def test_all_faults_are_told_at_once(runner, sim, dataset, command):
    arguments = runner.command(sim, model={"max_worker": 2}, judge={"api_key": "${NO_SUCH_KEY}"})
    rows = read_rows(dataset / "conversations.jsonl")
    rows[0]["rubrics"][0]["interrupting_user_message_index"] = 99
    write_rows(dataset / "conversations.jsonl", [*rows, rows[1], rows[1] | {"id": "../up"}])
    write_rows(dataset / "baseline.jsonl", read_rows(dataset / "baseline.jsonl")[:-1])
    (dataset / "audio/alpha/3.wav").unlink()
    (dataset / "audio/beta/1.wav").write_text("not audio")

    done = await ihbench(*(arguments if command == "run" else [command, *arguments[1:-2]]))
    assert (done.returncode, sim.calls) == (2, [])
    for fault in [
        "8 faults",
        "m.yaml: max_worker: unknown key; did you mean 'max_workers'?",
        "NO_SUCH_KEY is not set",
        "conversations.jsonl:1: rubrics.0: message 99",
        "conversations.jsonl:3: id: 'beta' is also at",
        "conversations.jsonl:4: id: '../up'",
        "conversations.jsonl:2: conversation_history.5: no baseline reply for beta_5",
        f"conversations.jsonl:1: conversation_history.3: {dataset}/audio/alpha/3.wav: No such",
        "1.wav: not readable as audio",
    ]:
        assert fault in done.stderr


@pytest.mark.anyio
async def test_so_are_those_that_only_the_preflight_finds(runner, sim, dataset):
    (dataset / "baseline.jsonl").unlink()
    (dataset / "audio/alpha/3.wav").unlink()
    with pytest.raises(UsageError, match="4 faults"):
        await runner(sim, model={"api_key": "${ONE}"}, judge={"api_key": "${OTHER}"})


def test_nothing_is_passed_over_in_silence(dataset):
    (dataset / "audio/alpha/3.ogg").touch()
    with pytest.raises(UsageError, match=r"3\.wav is beside it"):
        clip_paths(load_dataset(dataset))
    path = dataset / "conversations.jsonl"
    path.write_text(path.read_text().replace('"rubrics"', '"rubric"', 1))
    with pytest.raises(UsageError, match=":1: rubric: unknown key; did you mean 'rubrics'"):
        load_dataset(dataset)


def test_damaged_responses_do_not_make_the_toolkits_run_look_complete():
    for folder, rows in (("results", RESULTS), ("responses", ["oops"])):
        Path(folder).mkdir()
        write_rows(Path(folder, "m.jsonl"), rows)
    with pytest.raises(UsageError, match=r"responses/m\.jsonl:1"):
        summarize("results")


def test_an_unset_variable_does_not_hide_a_mistyped_key():
    with pytest.raises(UsageError, match=r"(?s)2 faults.*NOPE.*did you mean 'temperature'"):
        load_model_config({"backend": "b", "model": "m", "base_url": "${NOPE}", "temprature": 1})


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.ogg", "a.mp3"])
def test_a_clip_that_was_cut_off_is_found(name):
    soundfile.write(path := Path(name), np.random.default_rng(0).uniform(-0.5, 0.5, 96_000), 16_000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(UsageError, match=name):
        inspect_clips({0: path})


@pytest.mark.parametrize(
    ("samples", "cause"), [([np.nan] * 99, "not numbers"), (tone(601, 4, 100), "limit is 600 s")]
)
def test_a_clip_that_is_not_sound_or_is_too_long(samples, cause):
    soundfile.write("a.wav", samples, 100, "FLOAT")
    with pytest.raises(UsageError, match=cause):
        inspect_clips({0: Path("a.wav")})


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LAUGHS, "limit of 100,000 values"),
        ("a: &a [*a]", "limit of 100,000 values"),
        ("a: " + "[" * 9999, "nested deeper than the limit of 64"),
        ("#" * 2**21, "larger than the limit of 1 MiB"),
    ],
    ids=["aliases", "cycle", "nesting", "size"],
)
def test_yaml_past_a_limit(text, cause):
    Path("m.yaml").write_text(text)
    with pytest.raises(UsageError, match=cause):
        load_model_config("m.yaml")


def test_ordinary_aliases_work():
    Path("m.yaml").write_text("backend: &b openai\nmodel: *b\n<<: {max_workers: 3}")
    assert (load_model_config("m.yaml").model, load_model_config("m.yaml").max_workers) == (
        "openai",
        3,
    )


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ('"' + "x" * 2**24 + '"', ":1: this line is longer"),
        ("[" * 9999 + "]" * 9999, ":1: .*depth"),
    ],
    ids=["line", "nesting"],
)
def test_json_past_a_limit(value, cause):
    Path("c.jsonl").write_text(f'{{"id": {value}}}\n')
    with pytest.raises(UsageError, match=cause):
        load_dataset("c.jsonl")


@pytest.mark.anyio
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("limit", ["bytes", "characters"])
async def test_a_reply_past_a_limit_is_missing_and_not_retried(runner, monkeypatch, backend, limit):
    if limit == "bytes":
        for module in ("clients.http", "backends.realtime.session"):
            monkeypatch.setattr(f"ihbench_async.{module}.LARGEST_REPLY_BYTES", 2000)
    else:
        monkeypatch.setattr("ihbench_async.clients.replies.LONGEST_REPLY_CHARACTERS", 2000)
    async with serve(Settings(agent=lambda context: ("x" * 99 + " ") * 30)) as sim:
        outcome = await runner(sim, backend, limit=1)
    assert "limit of" in outcome.missing[0].reason
    assert len(sim.calls) == 1


@pytest.mark.anyio
async def test_a_frame_past_the_limit(runner, sim, monkeypatch):
    async def shout(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.send_str(json.dumps({"type": "x" * 2000}))
        await socket.receive()
        return socket

    monkeypatch.setattr("ihbench_async.backends.realtime.socket_link.LARGEST_REPLY_BYTES", 1000)
    app = web.Application()
    app.router.add_get("/v1/realtime", shout)
    async with TestServer(app, host="127.0.0.1") as server:
        outcome = await runner(sim, model={"base_url": str(server.make_url("/v1"))}, limit=1)
    assert "more than the limit" in outcome.missing[0].reason
