import pytest
from google.genai import errors

from ihbench_async.simulator import Settings, serve
from tests.simulator.clients import VENDORS, b64, dialect, gemini, message, openai_client, pcm, wav

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.filterwarnings("ignore:Inheritance class AiohttpClientSession"),
]

CLIP = pcm(1, 4000)[:4001]  # an odd length, which 16-bit PCM can't have


def audio_in(law, **more):
    return {"input": {"format": {"type": f"audio/{law}"}, **more}}


def heard(turn):
    return turn.audio_format, turn.audio_rate, turn.audio_s, turn.audio


@pytest.mark.parametrize(
    ("vendor", "law"), [*((each, "pcmu") for each in VENDORS), ("openai", "pcma"), ("xai", "pcma")]
)
async def test_appended_audio_has_one_byte_a_sample(vendor, law):
    manual = {} if vendor == "xai" else {"turn_detection": None}
    async with serve(Settings(keep_audio=True)) as sim, dialect(sim, vendor) as session:
        await session.update(audio=audio_in(law, **manual))
        for start in range(0, len(CLIP), 160):
            await session.send("input_audio_buffer.append", audio=b64(CLIP[start : start + 160]))
        await session.send("input_audio_buffer.commit")
        await session.ask()
    assert heard(sim.calls[0].turns[0]) == (law, 8000, 4001 / 8000, CLIP)
    assert [(each.first_chunk_s, each.chunks) for each in sim.streams] == [(0.02, 26)]


@pytest.mark.parametrize("keep", [True, False])
async def test_an_item_is_in_the_sessions_format_and_samples_are_kept_on_request(keep):
    async with serve(Settings(keep_audio=keep)) as sim, dialect(sim, "openai") as session:
        await session.update(audio=audio_in("pcmu"))
        await session.create(message("user", "input_audio", audio=b64(CLIP)))
        await session.ask()
    assert heard(sim.calls[0].turns[0]) == ("pcmu", 8000, 4001 / 8000, CLIP if keep else b"")


@pytest.mark.parametrize("keep", [True, False])
async def test_a_wav_file_is_logged_with_its_rate_and_without_its_header(keep):
    part = {"type": "input_audio", "input_audio": {"data": b64(wav(1, 8000)), "format": "wav"}}
    async with serve(Settings(keep_audio=keep)) as sim, openai_client(sim) as client:
        messages = [{"role": "user", "content": [part]}]
        await client.chat.completions.create(model="m", messages=messages)
    assert heard(sim.calls[0].turns[0]) == ("wav", 8000, 1.0, pcm(1, 8000) if keep else b"")


@pytest.mark.parametrize(("law", "silence"), [("pcmu", b"\xff"), ("pcma", b"\xd5")])
async def test_turn_detection_knows_each_laws_silence(sim, law, silence):
    async with dialect(sim, "openai") as session:
        await session.update(audio=audio_in(law))
        for chunk in (CLIP, bytes(4000), silence * 4000):
            await session.send("input_audio_buffer.append", audio=b64(chunk))
        await session.done()
    assert sim.calls[0].turns[0].audio_s == 12_001 / 8000


@pytest.mark.parametrize(
    ("vendor", "audio", "param"),
    [
        ("higgs", audio_in("pcma"), "input.format.type"),
        (
            "openai",
            {"input": {"format": {"type": "audio/pcmu", "rate": 8000}}},
            "input.format.rate",
        ),
        ("openai", {"output": {"format": {"type": "audio/pcmu"}}}, "output.format.type"),
    ],
)
async def test_other_formats_are_refused(sim, vendor, audio, param):
    async with dialect(sim, vendor) as session:
        await session.update(audio=audio)
        assert (await session.error())["param"] == f"session.audio.{param}"


async def test_gemini_live_takes_no_g711():
    async with gemini() as (_, client), client.live.connect(model="m") as session:
        await session.send_realtime_input(audio={"data": CLIP, "mime_type": "audio/pcmu"})
        with pytest.raises(errors.APIError, match="must be audio/pcm, not audio/pcmu"):
            await anext(session.receive())
