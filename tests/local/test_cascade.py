"""A transcription endpoint on loopback, in front of the simulator's text models."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest
import soundfile
from aiohttp import web
from aiohttp.test_utils import TestServer

from ihbench_async import evaluate, load_dataset
from ihbench_async.audio.clip import pcm_audio
from ihbench_async.backends.registry import create_backend
from ihbench_async.backends.vllm import SelfHosted
from ihbench_async.clients.replies import Reply
from ihbench_async.config.loading import load_model_config
from ihbench_async.engine.pipeline import open_pipeline
from ihbench_async.errors import UsageError
from ihbench_async.planning.plan import Plan, job_in_folder
from tests.local.calls import answers, call
from tests.support import BACKENDS, CLIP_S, SAMPLES, judge_config, model_config, read_rows

pytestmark = pytest.mark.anyio

CLIPS = 7
SPEECH_KEY = "sk-speech-0123456789"


@dataclass
class Endpoint:
    url: str = ""
    heard: list = field(default_factory=list)
    failures: list = field(default_factory=list)

    async def transcribe(self, request):
        form = await request.post()
        with form["file"].file as file:
            samples, _ = soundfile.read(file)
        if self.failures:
            return self.failures.pop()
        self.heard.append((form["model"], form["language"], request.headers["Authorization"]))
        self.prompt = form.get("prompt")
        rises = (samples[:-1] < 0) & (samples[1:] >= 0)
        return web.json_response({"text": f" {rises.sum()} waves"})


@pytest.fixture
async def endpoint(monkeypatch, quick_retries):
    monkeypatch.setenv("SPEECH_KEY", SPEECH_KEY)
    endpoint, app = Endpoint(), web.Application()
    app.router.add_post("/v1/audio/transcriptions", endpoint.transcribe)
    async with TestServer(app, host="127.0.0.1") as server:
        endpoint.url = str(server.make_url("/v1"))
        yield endpoint


@pytest.fixture
def config(sim, endpoint):
    def config(text_backend="openai", **keys):
        transcriber = {"model": "asr", "language": "en", "api_key": "${SPEECH_KEY}"}
        return model_config(sim, text_backend) | {
            "backend": "cascade",
            "text_backend": text_backend,
            "transcriber": transcriber | {"base_url": endpoint.url},
            **keys,
        }

    return config


@pytest.fixture
def run(sim, config, dataset, tmp_path):
    async def run(text_backend="openai", **options):
        places = {"dataset": dataset, "output_dir": tmp_path / "out"}
        judge = judge_config(sim)
        return await evaluate(config(text_backend), judge_config=judge, **places, **options)

    return run


def all_that_is_stored(tmp_path):
    return "".join(path.read_text() for path in (tmp_path / "out").rglob("*") if path.is_file())


@pytest.mark.parametrize("text_backend", BACKENDS)
async def test_any_text_backend_can_stand_behind_the_recogniser(run, text_backend):
    outcome = await run(text_backend)
    assert (outcome.missing, outcome.stopped) == ((), ())
    transcripts = {row["caller_transcript"] for row in read_rows(outcome.responses)}
    assert len(transcripts) == SAMPLES
    assert all(each.endswith(" waves") for each in transcripts)


async def test_the_text_model_gets_each_turns_own_transcript_and_no_audio(config, monkeypatch):
    given = []

    async def reply(self, request):
        given.append(request)
        return Reply("Yes.")

    monkeypatch.setattr(SelfHosted, "reply", reply)
    backend = create_backend(load_model_config(config("vllm")))
    clips = [pcm_audio(b"\xff\xff\x01\x00" * waves, 16_000) for waves in (3, 5)]
    await answers(backend, [call(*clips)])
    assert given == [call("3 waves", "5 waves")]


async def test_each_clip_is_transcribed_once_across_epochs_and_resumes(run, endpoint):
    await run(epochs=2)
    outcome = await run(epochs=3)
    assert len(read_rows(outcome.responses)) == 3 * SAMPLES
    assert endpoint.heard == [("asr", "en", f"Bearer {SPEECH_KEY}")] * CLIPS


@pytest.mark.parametrize("failure", [{"status": 503}, {"text": "<html>"}, {"text": "{}"}])
async def test_a_failed_transcription_is_retried_alone(run, endpoint, failure):
    endpoint.failures += [web.Response(**failure) for _ in range(3)]
    assert not (await run()).missing
    assert len(endpoint.heard) == CLIPS


async def test_a_refused_key_stops_the_model_and_is_never_shown(run, endpoint, tmp_path):
    endpoint.failures += [web.Response(status=401, text=f"bad key {SPEECH_KEY}") for _ in range(99)]
    outcome = await run()
    assert "transcriber: the API key was refused" in outcome.stopped[0]
    assert SPEECH_KEY not in str(outcome.stopped) + all_that_is_stored(tmp_path)


async def test_the_transcriber_is_recorded_without_its_key(config, endpoint):
    recorded = create_backend(load_model_config(config())).config.recorded()
    assert recorded["transcriber"] == {"model": "asr", "language": "en", "base_url": endpoint.url}


async def test_an_unset_key_matters_only_when_calls_are_to_be_made(config, monkeypatch):
    monkeypatch.delenv("SPEECH_KEY")
    create_backend(load_model_config(config()), needs_key=False)
    with pytest.raises(UsageError, match="SPEECH_KEY is not set"):
        create_backend(load_model_config(config()))


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"transcriber": None}, "needs `transcriber`"),
        ({"text_backend": "cascade"}, "another cascade"),
        ({"text_backend": "opnai"}, "did you mean 'openai'"),
        ({"prefix_cache": True}, "openai backend has no use"),
        ({"transcriber": {"model": "asr", "api_key": "x"}}, "no base_url"),
    ],
)
async def test_bad_settings_are_refused(config, keys, complaint):
    with pytest.raises(UsageError, match=complaint):
        create_backend(load_model_config(config() | keys))


@pytest.mark.parametrize(
    ("status", "headers", "stopped"),
    [(404, {}, "unknown model"), (429, {"retry-after": "9999"}, "wait")],
)
async def test_the_transcribers_trouble_does_not_reach_the_text_models_other_users(
    sim, config, endpoint, dataset, status, headers, stopped
):
    endpoint.failures += [web.Response(status=status, headers=headers) for _ in range(99)]
    models = [config(name="cascade"), model_config(sim, "openai", name="plain", max_workers=1)]
    jobs = tuple(job_in_folder(load_model_config(each), Path("out")) for each in models)
    plan = Plan(dataset=load_dataset(dataset), jobs=tuple(replace(j, results=None) for j in jobs))
    async with open_pipeline(plan) as pipeline:
        await pipeline.run()
    cascade, plain = pipeline.outcomes()
    assert stopped in cascade.stopped[0]
    assert (plain.complete, cascade.model_spending.calls_without_usage) == (True, 0)
    assert pipeline.job_runs[0].inference.calls.limiter.statistics.throttled == 0


async def test_the_transcriber_gets_its_prompt_and_each_stage_is_timed(
    sim, config, dataset, endpoint
):
    model = config(stream=True)
    model["transcriber"] |= {"prompt": "Lisinopril, $USD"}
    outcome = await evaluate(
        model, judge_config=judge_config(sim), dataset=dataset, output_dir="out", epochs=2
    )
    assert endpoint.prompt == "Lisinopril, $USD"
    timings = [row["timing"] for row in read_rows(outcome.responses)]
    assert len({each["transcription_s"] for each in timings}) == SAMPLES  # one for each clip
    assert all(0 < each["text_first_token_s"] <= each["text_reply_s"] for each in timings)


async def test_priced_recognition_is_inside_the_cap_across_starts(sim, config, dataset, endpoint):
    free = {"prices": {"input": 0, "output": 0}}
    model = config(**free)
    model["transcriber"] |= {"price_per_minute": 60 / CLIP_S}  # a dollar a clip
    places = {"judge_config": judge_config(sim, **free), "dataset": dataset, "output_dir": "out"}
    endpoint.failures.append(web.Response(status=429))
    for cap, clips in [(3.5, 3), (3.5, 3), (100, CLIPS)]:
        outcome = await evaluate(model, max_cost=cap, **places)
        assert (len(endpoint.heard), outcome.complete) == (clips, clips == CLIPS)
        assert outcome.model_spending.cost == pytest.approx(clips)
    assert outcome.summary.cost_usd.model == pytest.approx(CLIPS)
