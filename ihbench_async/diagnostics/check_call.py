"""One short real call, to show that a live config works."""

from __future__ import annotations

import tempfile
from contextlib import aclosing, closing
from dataclasses import dataclass
from pathlib import Path

from ihbench_async.audio.channel import channel_of
from ihbench_async.backends.base import instructions_for
from ihbench_async.backends.link import CallSetup
from ihbench_async.backends.links.registry import create_live_agent
from ihbench_async.concurrency import Halt, deadline
from ihbench_async.config.live import CallConfig
from ihbench_async.engine.live.caller import Caller
from ihbench_async.engine.live.lines import LineMaker
from ihbench_async.engine.live.phone import Lateness, Phone
from ihbench_async.errors import IHBenchError
from ihbench_async.limits.boundary import explain
from ihbench_async.planning.live import rates_of
from ihbench_async.store.recording import Recorder

_INSTRUCTIONS = "You are a voice assistant. Answer in one short sentence."


@dataclass
class CheckedCall:
    first_speech_s: float = 0
    greeting_s: float = 0
    answer_s: float | None = None  # from the end of the caller's question
    simulated: bool = False


async def check_call(config: CallConfig) -> CheckedCall:
    agent, checked = create_live_agent(config), CheckedCall()
    config, make_line = agent.config, LineMaker(*rates_of(agent), channel_of(agent.config))
    hello = make_line.hello()
    question = make_line((Path(__file__).with_name("check_clips") / "question.ogg").read_bytes())
    setup = CallSetup(
        instructions=instructions_for(config, _INSTRUCTIONS), asks_for_greeting=agent.takes_history
    )

    async def talk() -> None:
        caller = Caller(phone, Halt(), "check")
        await caller.wait_for_greeting(hello)
        checked.first_speech_s = phone.onset_s or 0
        await caller.let_agent_finish()
        checked.greeting_s = phone.voiced_until_s - checked.first_speech_s
        checked.answer_s = await caller.take_turn(question, {})

    try:
        async with aclosing(agent.new_link()) as link:
            with deadline(config.timeout_s, "connecting"):
                await link.connect(setup)
            with (
                tempfile.TemporaryDirectory() as folder,
                closing(Recorder(Path(folder, "call.wav"), link.agent_rate)) as recorder,
            ):
                await (phone := Phone(link, recorder, Lateness())).run(talk)
    except Exception as error:
        raise IHBenchError(f"{config.name}: {explain(error, config.secrets)}") from error
    checked.simulated = link.simulated
    return checked
