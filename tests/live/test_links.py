"""What each link says to its server, and a link of a user's own."""

import base64
import hmac
import json
from pathlib import Path

import anyio
import numpy as np
import pytest
from aiohttp import web

from ihbench_async import UsageError, evaluate
from ihbench_async.audio.channel import Channel
from ihbench_async.audio.playout import Playout
from ihbench_async.engine.live.lines import LineMaker
from ihbench_async.simulator import Settings, serve
from tests.live.calling import CALLS, CORRECTION, config, events, place, rows, virtual
from tests.support import KEY, web_server


def test_audio_plays_from_its_arrival_and_a_flush_cuts_it_at_its_own_time():
    playout = Playout(8000)
    assert playout.add(b"\1\0" * 8000, 0.005, "a") == 0.005
    playout.mark("end")
    assert playout.next_frame() == bytes(80) + b"\1\0" * 120
    assert playout.reached_marks() == []
    assert playout.flush(0.03) == [("a", 0.025, 0.975)]
    assert playout.reached_marks() == ["end"]
    assert playout.next_frame() == b"\1\0" * 80 + bytes(160)
    assert playout.next_frame() is None


def test_the_lines_noise_goes_on_between_turns_at_the_same_level():
    line = LineMaker(16000, 16000, Channel(False, 15, "white", 0)).hello()
    idle, voice = (np.frombuffer(pcm, "<i2").std() for pcm in (line.idle, line.recorded))
    assert 20 * np.log10(voice / idle) == pytest.approx(15, abs=0.5)


@virtual
async def test_twilio_marks_are_echoed_when_played_or_cleared():
    async with serve() as sim:
        await place(config(sim))
    [record] = sim.live_calls
    cleared_at = next(turn.end_at for turn in record.turns if turn.stopped)
    early = [mark for mark in record.marks if mark.echoed_at < mark.due_at - 0.001]
    assert early
    assert all(mark.echoed_at == pytest.approx(cleared_at, abs=0.03) for mark in early)
    assert all(mark.echoed_at < mark.due_at + 0.03 for mark in record.marks)
    assert record.got_stop


@virtual
async def test_a_webhook_names_the_socket_and_its_parameters():
    async with serve() as sim:
        keys = {"custom_parameters": {"plan": 7}, "extra_body": {"From": "+12025550123"}}
        await place(config(sim, base_url=f"{sim.url}/twilio/yields/voice", **keys))
    [record] = sim.live_calls
    assert record.form["From"] == "+12025550123"
    assert record.parameters["plan"] == "7"
    assert len(record.parameters) > 1  # the TwiML's own


@pytest.mark.parametrize(
    ("status", "twiml", "said"),
    [
        (200, "<Response><Say>Hi</Say></Response>", "it has <Say>"),
        (200, '<Response><Start><Stream url="wss://x"/></Start></Response>', "it has <Start>"),
        (200, '{"ok": true}', "not TwiML"),
        (403, "", "auth token"),
    ],
)
@virtual
async def test_a_webhook_is_signed_and_a_useless_answer_stops_the_run(status, twiml, said):
    signed = []

    async def webhook(request):
        form = await request.post()
        text = str(request.url) + "".join(name + form[name] for name in sorted(form))
        expected = base64.b64encode(hmac.digest(KEY.encode(), text.encode(), "sha1")).decode()
        signed.append(request.headers["X-Twilio-Signature"] == expected)
        return web.Response(status=status, text=twiml)

    async with web_server(webhook) as url:
        outcome = await place({"backend": "twilio", "base_url": f"{url}?a=1", "api_key": KEY})
    assert signed == [True]
    assert said in outcome.stopped[0]


@virtual
async def test_a_pcm_socket_has_its_own_rate_and_flush_message():
    async with serve() as sim:
        url = config(sim, "pcm-socket")["base_url"] + "?sample_rate=24000"
        settings = config(sim, "pcm-socket", base_url=url, sample_rate=24000)
        await place(settings | {"flush_message": '{"type": "clear"}'})
        assert rows()[CORRECTION]["stop_s"] == pytest.approx(0.4, abs=0.02)
        await place(settings | {"flush_message": {"type": "other"}}, overwrite=True)
        assert rows()[CORRECTION]["flush_s"] is None


@pytest.mark.parametrize("link", ["openai-realtime", "xai-realtime"])
@virtual
async def test_a_service_is_told_how_much_was_played(link):
    async with serve() as sim:
        await place(config(sim, link))
    [record] = sim.live_calls
    [truncation] = record.truncations
    turn = record.turns[truncation.turn]
    assert truncation.audio_end_ms / 1000 == pytest.approx(turn.end_at - turn.start_at, abs=0.02)


@virtual
async def test_with_history_a_call_starts_at_the_callers_previous_turn():
    async with serve() as sim:
        outcome = await place(config(sim, "gemini-live"), trace=True)
    assert [each["message"] for each in events(rows()[CORRECTION], "caller")] == [3, 5]
    assert outcome.model_spending.usage.output_audio_tokens > 0
    journal = CALLS.with_suffix(".journal").read_text()
    assert '"role":"model"' in journal
    assert len(journal) < 50_000  # no frame of audio is traced


@pytest.mark.parametrize("link", ["openai-realtime", "gemini-live"])
@virtual
async def test_a_first_turn_is_cut_in_a_greeting_that_is_asked_for(link, dataset):
    async with serve() as sim:
        await place(config(sim, link, "skittish"), "alpha_1", dataset=dataset)
    assert [each.get("message") for each in events(rows()["alpha_1"], "caller")] == [1]


@virtual
async def test_turn_detection_can_be_tuned():
    async with serve() as sim:
        await place(config(sim, "openai-realtime", turn_detection={"interrupt_response": False}))
    assert (rows()[CORRECTION]["reaction"], rows()[CORRECTION]["flush_s"]) == (
        "talked_through",
        None,
    )


@virtual
async def test_a_bot_that_does_not_greet_gets_a_hello():
    async with serve(Settings(greets=False)) as sim:
        await place(config(sim))
    hello = events(rows()[CORRECTION], "caller")[0]
    assert (hello["text"], hello["at_s"]) == ("Hello, is anyone there?", 5)


OWN_LINK = """
import anyio, soundfile
from importlib.resources import files
from ihbench_async import AgentAudio, Flush, Link

SPEECH, RATE = soundfile.read(files("ihbench_async.simulator.duplex") / "answer.ogg", dtype="int16")

class InProcess(Link):
    agent_rate = RATE

    async def connect(self, setup):
        self.send, self.events = anyio.create_memory_object_stream(10)
        self.quiet = 74

    async def receive(self):
        return [await self.events.receive()]

    def send_audio(self, pcm):
        if any(pcm) and self.quiet > 75:
            self.send.send_nowait(Flush())
        self.quiet = 0 if any(pcm) else self.quiet + 1
        if self.quiet == 75:
            self.send.send_nowait(AgentAudio(SPEECH[: 6 * RATE].tobytes()))

    async def aclose(self):
        self.send.close()
        self.events.close()
"""


@virtual
async def test_a_users_own_link_needs_no_socket():
    Path("mine.py").write_text(OWN_LINK)
    await place({"name": "bot", "backend": "mine.py:InProcess"})
    row = rows()[CORRECTION]
    assert (row["stop_s"], row["response_gap_s"]) == pytest.approx((0.02, 1.5), abs=0.02)
    with pytest.raises(UsageError, match="use `ihbench call`"):
        await evaluate({"backend": "mine.py:InProcess"}, dataset="sample", output_dir="out")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"backend": "twilio"}, "address as `base_url`"),
        ({"backend": "twillio"}, "did you mean 'twilio'"),
        ({"backend": "openai", "model": "m"}, "can't take a live call"),
        ({"backend": "gemini-live"}, "needs the model's id"),
        ({"backend": "twilio", "base_url": "bot.test/ws"}, "expected a URL"),
        ({"backend": "twilio", "base_url": "ws://bot.test", "system_prompt": "Hi"}, "no use for"),
        ({"backend": "pcm-socket", "base_url": "ws://bot.test", "text_only": True}, "is spoken"),
        ({"backend": "pcm-socket", "base_url": "ws://bot.test", "sample_rate": 16}, "sample_rate"),
    ],
)
def test_a_config_that_can_not_work_is_refused(settings, said):
    with pytest.raises(UsageError, match=said):
        anyio.run(place, settings)


@virtual
async def test_a_key_in_the_address_is_in_no_file():
    async def refuse(request):
        return web.Response(status=403, text=json.dumps({"error": f"bad {request.query_string}"}))

    async with web_server(refuse) as url:
        url = url.replace("http", "ws") + f"?agent=7&access_token={KEY}"
        outcome = await place({"backend": "pcm-socket", "base_url": url})
    stored = "".join(path.read_text() for path in CALLS.parent.iterdir())
    assert "agent=7" in stored
    assert KEY[-12:] not in stored + outcome.stopped[0]
