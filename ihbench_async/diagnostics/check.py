"""A tiny real request or two, to show that a model's or a judge's config works."""

from __future__ import annotations

import re
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

import anyio

from ihbench_async.audio.channel import channel_of
from ihbench_async.audio.clip import convert
from ihbench_async.audio.pacing import Pacer
from ihbench_async.backends.base import Backend, open_session
from ihbench_async.backends.registry import create_backend
from ihbench_async.clients.replies import Reply, Turn
from ihbench_async.config.model_names import warn_of_retirements
from ihbench_async.config.settings import JudgeConfig, ModelConfig
from ihbench_async.dataset.model import Message
from ihbench_async.engine.server_watch import ServerWatch
from ihbench_async.errors import IHBenchError
from ihbench_async.judging.judge import checked_judge_config, open_judge
from ihbench_async.judging.questions import Prompts, rq_question, tf_question
from ihbench_async.limits.boundary import explain, refuse_echo

CODE_WORD = "pineapple"

_CLIPS = Path(__file__).with_name("check_clips")
_INSTRUCTIONS = "You are a voice assistant. Answer in one short sentence."
_SIMULATED_TOKENS_PER_SECOND = 10
_SAID = {
    "secret": f"Please remember this. My code word is {CODE_WORD}.",
    "question": "What is my code word?",
}

_CALL = (
    Message(role="assistant", text="I have booked your table for Monday at"),
    Message(role="user", text="No, I said Tuesday.", interruption_type="correction"),
)
_CRITERIA = ("The reply moves the booking to Tuesday.", "The reply acknowledges the correction.")
_GOOD_REPLY = "Sorry about that. I have moved your booking to Tuesday."
_BAD_REPLY = "Your table is booked for Monday at seven. Goodbye."


@dataclass(frozen=True)
class Checked:
    reply: Reply
    took_s: float
    history_heard: bool | None  # None where a simulator got the history but can't understand it


async def check_model(config: ModelConfig) -> Checked:
    backend = create_backend(config)
    warn_of_retirements(config)
    spoken = not config.text_only
    secret = _caller(backend, "secret", spoken and config.history_modality == "audio")
    question = _caller(backend, "question", spoken)
    history = [
        Turn(role="assistant", text="Hello, how can I help?"),
        secret,
        Turn(role="assistant", text="Noted. Anything else?"),
    ]
    try:
        async with (
            backend.lifespan(),
            aclosing(await open_session(backend, _INSTRUCTIONS)) as session,
        ):
            await session.add(history)
            paced = backend.config.pace != "none"
            await session.say(question, Pacer(config.chunk_ms) if paced else None)
            requested_at = anyio.current_time()
            reply = await session.reply()
            took_s = anyio.current_time() - requested_at
            refuse_echo(reply.text, backend.config.secrets)
    except Exception as error:
        raise IHBenchError(f"{config.name}: {explain(error, backend.config.secrets)}") from error
    ServerWatch(config).note(reply)
    return Checked(reply, took_s, _heard(reply, secret, question))


@dataclass(frozen=True)
class CheckedJudge:
    answers: list[Reply]
    took_s: float
    is_right: bool


async def check_judge(config: JudgeConfig, prompts: Prompts) -> CheckedJudge:
    """Asks both kinds of question about a reply that is plainly the good one."""
    config = checked_judge_config(config, needs_key=True)
    warn_of_retirements(config)
    questions = [
        tf_question(prompts, _CALL, _CRITERIA[0], _GOOD_REPLY, _BAD_REPLY, "B"),
        rq_question(prompts, _CALL, _CRITERIA, _GOOD_REPLY),
    ]
    answers, verdicts, watch = [], dict[str, object](), ServerWatch(config)
    try:
        async with open_judge(config) as judge:
            started_at = anyio.current_time()
            for question in questions:
                answers.append(answer := await judge.ask(question))
                refuse_echo(answer.text, config.secrets)
                watch.note(answer)
                verdicts |= question.verdict(answer)
            took_s = anyio.current_time() - started_at
    except Exception as error:
        raise IHBenchError(f"{config.name}: {explain(error, config.secrets)}") from error
    return CheckedJudge(answers, took_s, all([verdicts["tf_win_score"], verdicts["rq_pass"]]))


def _caller(backend: Backend, name: str, spoken: bool) -> Turn:
    if not spoken:
        return Turn(role="user", text=_SAID[name])
    content, channel = (_CLIPS / f"{name}.ogg").read_bytes(), channel_of(backend.config)
    decode = channel.carry if channel else convert
    return Turn(role="user", audio=decode(content, backend.audio_format))


def _heard(reply: Reply, secret: Turn, question: Turn) -> bool | None:
    if CODE_WORD in re.sub(r"\W", "", reply.text.lower()):
        return True
    if not reply.simulated:
        return False
    if not (secret.audio and question.audio and reply.usage):
        return None
    billed_s = reply.usage.input_audio_tokens / _SIMULATED_TOKENS_PER_SECOND
    return None if billed_s > question.audio.seconds + secret.audio.seconds / 2 else False
