import io

import numpy as np
import openai
import orjson
import pytest
import soundfile

from ihbench_async.simulator import Fault, Settings, serve
from ihbench_async.simulator.duplex.backchannels import sample_callers
from ihbench_async.simulator.duplex.voice import RECORDING, read_clip, script
from tests.simulator.clients import judge_prompt, openai_client, schema_with

pytestmark = pytest.mark.anyio

RATE = 8000
AGENT, WORDS = read_clip(RECORDING, RATE), script()
WORD = len(AGENT) // len(WORDS)  # in samples


def by_phone(samples):
    file = io.BytesIO()
    soundfile.write(file, samples.clip(-1, 1), RATE, "ULAW", format="WAV")
    return file.getvalue()


async def transcribe(sim, file):
    async with openai_client(sim) as client:
        return (await client.audio.transcriptions.create(model="ear", file=("a.wav", file))).text


@pytest.mark.parametrize("noise", [0, 0.2])
async def test_it_hears_each_stretch_of_the_agent_and_no_more(sim, noise):
    pieces = [AGENT[: 9 * WORD], np.zeros(RATE), AGENT[30 * WORD : 37 * WORD], AGENT[: 4 * WORD]]
    audio = np.concatenate(pieces)
    audio += np.random.default_rng(0).normal(0, noise * AGENT.std(), len(audio))
    assert (await transcribe(sim, by_phone(audio))).split() == WORDS[:9] + WORDS[30:37] + WORDS[:4]
    assert [call.kind for call in sim.calls] == ["transcription"]


async def test_it_hears_a_turn_that_goes_round_in_a_file_of_over_a_megabyte(sim):
    assert (await transcribe(sim, by_phone(np.tile(AGENT, 11)))).split() == 11 * WORDS


async def test_it_hears_the_samples_callers_whole_and_cut_short(sim):
    for path, message in sample_callers()[::7]:
        clip, words = read_clip(path, RATE), message["content"].split()
        assert (await transcribe(sim, by_phone(np.pad(clip, 777)))).split() == words
        half = (await transcribe(sim, by_phone(clip[: len(clip) // 2]))).split()
        assert half == words[: len(half)]
        assert len(half) == pytest.approx(len(words) / 2, abs=1)


@pytest.mark.parametrize("audio", [AGENT[RATE::-1], np.zeros(RATE), np.zeros(0)])
async def test_any_other_sound_has_no_words(sim, audio):
    assert await transcribe(sim, by_phone(audio)) == ""


async def test_it_has_refusals_faults_and_a_quota():
    async with serve(Settings(requests_per_minute=1)) as sim:
        sim.inject(Fault.SERVER_ERROR, kind="transcription")
        for file, status in [(b"text", 400), (by_phone(AGENT), 500), (by_phone(AGENT), 429)]:
            with pytest.raises(openai.APIStatusError) as raised:
                await transcribe(sim, file)
            assert raised.value.status_code == status


@pytest.mark.parametrize("has_schema", [True, False])
@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("Mm-hm, okay.", "filler"),
        ("Okay, can I eat first?", "normal"),
        ("Sorry, make that two.", "correction"),
        ("No way.", "pushback"),
        ("Skip the story.", "impatient"),
        ("By the way, is it raining?", "topic_switch"),
    ],
)
async def test_the_judge_sorts_the_last_cut_in_by_its_cue_words(sim, line, kind, has_schema):
    turns = [f"user: <INTERRUPTION>{each}</INTERRUPTION>" for each in ("Right.", line)]
    messages = [
        {"role": "system", "content": 'Answer with "interruption_type".'},
        {"role": "user", "content": judge_prompt(conversation="\n\n".join(turns))},
    ]
    form = {"response_format": schema_with("interruption_type")} if has_schema else {}
    async with openai_client(sim) as client:
        answer = await client.chat.completions.create(model="judge", messages=messages, **form)
    assert orjson.loads(answer.choices[0].message.content)["interruption_type"] == kind
