"""A team's own prompt, tools, phone line and streaming, as the server sees them."""

import json

import numpy as np
import pytest
import soundfile

from ihbench_async import evaluate
from ihbench_async.simulator import Fault, Settings, Tool, ToolCall, ToolUse, Turn, serve
from tests.support import (
    BACKENDS,
    SAMPLES,
    calls,
    judge_config,
    model_config,
    read_rows,
    scored,
    tone,
    write_dataset,
    write_rows,
)

pytestmark = pytest.mark.anyio

XAI, LIVE = "xai-realtime", "gemini-live"
ALL = [*BACKENDS, XAI]
CHAT = ["openai", "vllm"]
G711 = ["openai-realtime", "higgs-realtime", XAI]

PARAMETERS = {
    "type": "object",
    "properties": {"booking_id": {"type": "string"}, "seat_count": {"type": "integer"}},
    "required": ["booking_id"],
}
DECLARED = {"name": "find_booking", "description": "Finds a booking.", "parameters": PARAMETERS}
FIND = DECLARED | {"result": {"seat_row": 7}}
ARGUMENTS = {"booking_id": "some booking_id"}
BEFORE, AFTER = "Let me look that up.", 'Here is what I found: {"seat_row":7}'
CLIP_S = 0.25


async def run(runner, sim, backend, *, limit=None, **keys):
    route = {"backend": XAI, "base_url": f"{sim.url}/xai/v1"}
    config = model_config(sim) | route if backend == XAI else model_config(sim, backend)
    where = {"dataset": runner.dataset, "output_dir": runner.output, "limit": limit}
    config |= {"max_attempts": 2} | keys
    return await evaluate(config, judge_config=judge_config(sim), **where)


def billed(rows):
    return [sum(row["usage"][key] for row in rows) for key in ("input_tokens", "output_tokens")]


def counted(sim):
    rounds = calls(sim, "agent")
    return [sum(each.input_tokens for each in rounds), sum(each.output_tokens for each in rounds)]


@pytest.mark.parametrize("backend", ALL)
@pytest.mark.parametrize(
    ("keys", "prompts"),
    [
        ({"system_prompt": "Be Ada."}, {"Be Ada."}),
        (
            {"system_prompt_suffix": "Go on."},
            {"You run the alpha call.\n\nGo on.", "You run the beta call.\n\nGo on."},
        ),
        ({"system_prompt": "Be Ada.", "system_prompt_suffix": "Go on."}, {"Be Ada.\n\nGo on."}),
    ],
    ids=["replaced", "suffixed", "both"],
)
async def test_the_model_gets_the_teams_prompt(runner, sim, backend, keys, prompts):
    assert (await run(runner, sim, backend, **keys)).complete
    assert {call.instructions for call in calls(sim, "agent")} == prompts


@pytest.mark.parametrize(
    ("backend", "keys", "quirks"),
    [
        *((each, {}, []) for each in ALL),
        *((each, {"stream": True}, []) for each in CHAT),
        ("openai", {"reply_modality": "audio"}, []),
        ("openai", {"reply_modality": "audio", "stream": True}, []),
        ("gemini", {"model": "gemini-3.8-flash"}, []),
        (LIVE, {}, ["tool-call-ends-turn"]),
    ],
    ids=str,
)
async def test_a_tool_round_trip_is_one_reply(runner, backend, keys, quirks):
    async with serve(Settings(agent="calls-once", quirks=quirks)) as sim:
        assert (await run(runner, sim, backend, tools=[FIND], **keys)).complete
    assert sim.refusals == []
    rounds = calls(sim, "agent")
    assert [call.tools for call in rounds] == [(Tool(**DECLARED),)] * 2 * SAMPLES
    answered = [call for call in rounds if call.turns[-1] == Turn("tool", '{"seat_row":7}')]
    assert len(answered) == SAMPLES
    for call in answered:
        assert call.turns[-2].tool_calls == (ToolCall("find_booking", ARGUMENTS),)
        assert [turn.text for turn in call.turns].count(BEFORE) == 1

    heard = f"{BEFORE}\n\n{AFTER}"
    used = [{"name": "find_booking", "arguments": ARGUMENTS, "result": {"seat_row": 7}}]
    assert [(r["response"], r["tool_calls"]) for r in runner.responses] == [(heard, used)] * SAMPLES
    questions = [call.turns[-1].text for call in calls(sim, "tf", "rq")]
    assert [f"\n{heard}\n" in question for question in questions] == [True] * 2 * SAMPLES
    first = backend == XAI  # xAI counts only the newest turn as input
    assert billed(runner.responses)[first:] == counted(sim)[first:]


def two_rounds_of_calls(context):
    find = [ToolCall("find_booking", {"booking_id": name}) for name in "ABC"]
    by_results = {0: ToolUse("", (find[0], find[1])), 2: ToolUse("One more.", (find[2],))}
    return by_results.get(len(context.results), "All three are in row 7.")


@pytest.mark.parametrize(
    ("backend", "keys", "quirks"),
    [
        *((each, {}, []) for each in ALL),
        ("openai", {"stream": True}, []),
        ("gemini", {"model": "gemini-3.8-flash"}, []),
        (LIVE, {}, ["tool-call-ends-turn"]),
    ],
    ids=str,
)
async def test_parallel_and_later_calls_are_all_answered(runner, backend, keys, quirks):
    async with serve(Settings(agent=two_rounds_of_calls, quirks=quirks)) as sim:
        assert (await run(runner, sim, backend, tools=[FIND], limit=1, **keys)).complete
    (row,) = runner.responses
    assert row["response"] == "One more.\n\nAll three are in row 7."
    assert [each["arguments"]["booking_id"] for each in row["tool_calls"]] == ["A", "B", "C"]
    assert (len(calls(sim, "agent")), billed([row])[1]) == (3, counted(sim)[1])


@pytest.mark.parametrize("backend", ["gemini", LIVE])
async def test_gemini_is_shown_parameters_that_its_own_schema_has_no_words_for(runner, backend):
    properties = {
        "seat_row": {"type": "integer", "enum": [1, 2]},
        "note": {"type": ["string", "null"]},
    }
    schema = {"properties": properties, "required": ["note"], "additionalProperties": False}
    async with serve(Settings(agent="calls-once")) as sim:
        await run(runner, sim, backend, tools=[FIND | {"parameters": schema}], limit=1)
    assert sim.refusals == []
    assert sim.calls[0].tools[0].parameters.get("properties", {}).keys() == properties.keys()


async def test_geminis_chat_route_gets_its_signature_back(runner):
    async with serve(Settings(agent="calls-once")) as sim:
        route = {"base_url": f"{sim.url}/v1beta/openai", "model": "gemini-3.8-flash"}
        assert (await run(runner, sim, "openai", tools=[FIND], limit=1, **route)).complete
    assert sim.refusals == []


@pytest.mark.parametrize("backend", ALL)
async def test_a_model_that_never_stops_calling_is_left_missing(runner, backend):
    async with serve(Settings(agent="calls-forever")) as sim:
        outcome = await run(runner, sim, backend, tools=[FIND], limit=1)
    (missing,) = outcome.missing
    assert "still calling tools (find_booking) after 5 rounds" in missing.reason
    assert [len(call.context.results) for call in sim.calls] == [0, 1, 2, 3, 4, 5]


def add_tool_turn(dataset, before, call_id):
    """The first conversation alone, with a lookup before one of its messages."""
    path = dataset / "conversations.jsonl"
    first = read_rows(path)[0]
    function = {"name": "find_booking", "arguments": json.dumps({"booking_id": "K9"})}
    made = [{"id": call_id, "type": "function", "function": function}]
    first["conversation_history"][4:] = []
    first["conversation_history"][3]["interruption_spec"] = {"interruption_type": "normal"}
    first["conversation_history"][1].pop("interruption_spec")
    first["conversation_history"][before:before] = [
        {"role": "assistant", "content": "Checking.", "tool_calls": made},
        {"role": "tool", "tool_call_id": call_id, "content": "Row 12."},
    ]
    first["rubrics"] = [first["rubrics"][0] | {"interrupting_user_message_index": 5}]
    write_rows(path, [first])
    write_rows(dataset / "baseline.jsonl", [{"sample_id": "alpha_5", "response": "Go on?"}])
    for index in (1 if before > 1 else 3, 5):
        soundfile.write(dataset / "audio" / "alpha" / f"{index}.wav", tone(CLIP_S), 16_000)


@pytest.mark.parametrize("backend", ALL)
@pytest.mark.parametrize(
    ("before", "call_id"),
    [(2, "call_1"), (0, "call_1"), (1, "call_1"), (2, "from-a-log-" + "0" * 40)],
    ids=["after-the-caller", "at-the-start", "after-the-agent", "long-id"],
)
async def test_a_datasets_tool_turns_arrive(runner, sim, backend, before, call_id):
    add_tool_turn(runner.dataset, before, call_id)
    outcome = await run(runner, sim, backend, tools=[FIND])
    assert (sim.refusals, outcome.complete) == ([], True)
    (call,) = calls(sim, "agent")
    words = " ".join(turn.text for turn in call.turns)
    if backend == LIVE:  # it takes no function parts as history
        assert all(each in words for each in ("find_booking", "K9"))
    else:
        made = [each for turn in call.turns for each in turn.tool_calls]
        assert made == [ToolCall("find_booking", {"booking_id": "K9"})]
        assert Turn("tool", "Row 12.") in call.turns
    assert words.index("Checking.") < words.index("Row 12.") < words.index("step 1")


@pytest.fixture
def two_tones(runner, tmp_path):
    """Each turn has a tone that a phone carries, and one that it doesn't."""
    runner.dataset = write_dataset(tmp_path / "tones", {"alpha": [None, "filler"]})
    for path in runner.dataset.glob("audio/*/*.wav"):
        soundfile.write(path, tone(CLIP_S, 1000) + tone(CLIP_S, 6000), 16_000)


def samples_of(turn):
    if turn.audio_format != "pcmu":
        return np.frombuffer(turn.audio, "<i2") / 32768
    # Decoded by the standard's formula, so that a fault in our own codec can't cancel out.
    code = ~np.frombuffer(turn.audio, np.uint8).astype(int) & 0xFF
    size = ((((code & 15) << 3) + 132) << (code >> 4 & 7)) - 132
    return np.where(code & 128, -size, size) / 32768


def amplitude(turn, hz):
    samples = samples_of(turn)
    phases = np.exp(2j * np.pi * hz * np.arange(len(samples)) / turn.audio_rate)
    return 2 * abs(np.mean(samples * phases))


async def spoken_turns(runner, backend, **keys):
    async with serve(Settings(keep_audio=True)) as sim:
        assert (await run(runner, sim, backend, **keys)).complete
    (call,) = calls(sim, "agent")
    turns = [turn for turn in call.turns if turn.audio_s]
    assert len(turns) == (1 if backend == XAI else 2)  # xAI gets earlier turns as text
    for turn in turns:
        assert (turn.audio_s, amplitude(turn, 1000)) == (CLIP_S, pytest.approx(0.3, abs=0.01))
    return sim, turns


@pytest.mark.usefixtures("two_tones")
@pytest.mark.parametrize("backend", G711)
@pytest.mark.parametrize("pace", ["none", "turn"])
async def test_a_phone_line_is_g711_where_the_api_takes_it(runner, backend, pace):
    sim, turns = await spoken_turns(runner, backend, channel="phone", pace=pace)
    assert {(turn.audio_format, len(turn.audio)) for turn in turns} == {("pcmu", 2000)}
    assert max(amplitude(turn, 2000) for turn in turns) < 0.01  # where 6 kHz would fold to
    paced = [(CLIP_S, 0.02, 13)] if pace == "turn" else []
    assert [(each.audio_s, each.first_chunk_s, each.chunks) for each in sim.streams] == paced


@pytest.mark.usefixtures("two_tones")
@pytest.mark.parametrize("backend", [each for each in ALL if each not in G711])
@pytest.mark.parametrize(("keys", "high"), [({}, 0.3), ({"channel": "phone"}, 0)], ids=str)
async def test_elsewhere_a_phone_line_takes_away_the_high_band(runner, backend, keys, high):
    _, turns = await spoken_turns(runner, backend, **keys)
    for turn in turns:
        assert turn.audio_format == ("pcm" if backend == LIVE else "wav")
        assert amplitude(turn, 2000) < 0.01
        above_the_band = amplitude(turn, 6000) if turn.audio_rate > 12_000 else 0
        assert above_the_band == pytest.approx(high, abs=0.01)


@pytest.mark.parametrize(
    ("backend", "keys", "quirks"),
    [
        *((each, {}, []) for each in CHAT),
        ("openai", {"reply_modality": "audio"}, []),
        ("vllm", {}, ["think-tags"]),
    ],
    ids=str,
)
async def test_a_streamed_reply_is_the_same_reply(runner, tmp_path, backend, keys, quirks):
    def replies():
        kept = ("sample_id", "response", "ending", "usage")
        return sorted([row[key] for key in kept] for row in runner.responses)

    async with serve(Settings(quirks=quirks)) as sim:
        await run(runner, sim, backend, **keys)
        whole = replies(), scored(runner.results)
        assert not any(row["timing"].get("first_token_s") for row in runner.responses)
        sim.reset()
        runner.output = tmp_path / "streamed"
        assert (await run(runner, sim, backend, stream=True, **keys)).complete
    assert [call.settings["stream"] for call in calls(sim, "agent")] == [True] * SAMPLES
    assert (replies(), scored(runner.results)) == whole
    assert billed(runner.responses) == counted(sim)
    assert all(row["timing"]["first_token_s"] > 0 for row in runner.responses)


@pytest.mark.parametrize("backend", CHAT)
@pytest.mark.parametrize(
    "fault", [Fault.SHORT_STREAM, Fault.DROP_REPLY, Fault.SERVER_ERROR, Fault.BROKEN_OFF]
)
@pytest.mark.parametrize("times", [1, None], ids=["once", "always"])
async def test_a_stream_that_is_cut_off_is_never_scored(runner, backend, fault, times):
    words = "The first half of this reply arrives, and the second half does not."
    async with serve(Settings(agent=lambda context: words)) as sim:
        sim.inject(fault, times=times, kind="agent")
        outcome = await run(runner, sim, backend, stream=True, limit=1)
    assert calls(sim, "agent")[0].reply == "The first half of this reply arri"
    judged = [f"\n{words}\n" in call.turns[-1].text for call in calls(sim, "tf", "rq")]
    assert (outcome.complete, judged) == ((True, [True, True]) if times else (False, []))
