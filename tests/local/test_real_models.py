"""whisper-tiny and SmolLM2-135M, from the hub."""

from dataclasses import replace
from pathlib import Path

import pytest

import ihbench_async
from ihbench_async import evaluate
from ihbench_async.audio.clip import decode, pcm_audio
from ihbench_async.backends.local.choosing import Choice, Chooser
from ihbench_async.backends.local.whisper import LocalWhisper
from ihbench_async.backends.local.worker import open_worker
from ihbench_async.config.loading import load_judge_config, load_model_config
from ihbench_async.judging.local import judging_model
from tests.local.calls import RATE, call, together
from tests.support import read_rows

pytestmark = pytest.mark.anyio

CHECK_CLIPS = Path(ihbench_async.__file__).parent / "diagnostics" / "check_clips"


async def test_whisper_hears_speech_beyond_its_window():
    config = load_model_config("local-cpu-tiny")
    whisper = LocalWhisper(config, config.transcriber)
    question, secret = (
        decode(CHECK_CLIPS / f"{name}.ogg", whisper.audio_format) for name in ("question", "secret")
    )
    long = pcm_audio(question.data + bytes(2 * 30 * RATE) + secret.data, RATE)
    async with whisper.open() as transcribe:
        long_text, short_text = await together(transcribe, [long, question])
    assert long_text.lower().startswith("what is my")
    assert "pineapple" in long_text.lower()
    assert "pineapple" not in short_text.lower()


async def test_token_probabilities_pick_what_the_model_knows():
    asked = call("What is the capital of France?")
    choice = Choice(asked, "The capital of France is", ("Paris", "Rome"))
    family = judging_model(load_judge_config("judge-local"))
    async with open_worker("judge", lambda: Chooser(family), 2) as queue:
        chosen = await together(queue.submit, [choice, replace(choice, options=("Rome", "Paris"))])
    assert chosen[0].probabilities[0] > 0.9
    assert chosen[1].probabilities[1] == pytest.approx(chosen[0].probabilities[0])


async def test_the_shipped_local_configs_run_from_audio_to_marked_scores(tmp_path):
    outcome = await evaluate(
        "local-cpu-tiny", judge_config="judge-local", dataset="sample", output_dir=tmp_path, limit=1
    )
    [response], [result] = read_rows(outcome.responses), read_rows(outcome.results)
    assert response["caller_transcript"]
    assert response["usage"]["output_tokens"]
    assert result["toy_judge"]
    assert result["tf_win_score"] in (0, 1)
