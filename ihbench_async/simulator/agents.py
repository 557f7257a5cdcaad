"""Scripted agents: pure functions from a context to a reply."""

import re
from collections.abc import Callable

from .context import Context
from .tools import ToolUse

Agent = Callable[[Context], str | ToolUse]

BACKCHANNEL_S = 1.5
BACKCHANNEL_WORDS = 3
BEFORE_TOOL = "Let me look that up."
_NEXT_STEPS = (
    "Shall we go on to the next step?",
    "Can you confirm that so we can proceed?",
    "Which option would you prefer?",
    "Is there a detail that you want changed first?",
)


def resumes(context: Context) -> str:
    """Carry on from the cut after a backchannel; after anything longer, start a new sentence."""
    caller = context.last("user")
    if caller.audio_s < BACKCHANNEL_S and len(caller.text.split()) <= BACKCHANNEL_WORDS:
        return f"and that completes this part. {_next_step(context)}"
    return f"That is now on your file. {_next_step(context)}"


def restarts(context: Context) -> str:
    """Say the cut-off sentence again from its start."""
    sentence = re.split(r"(?<=[.!?])\s+", context.last("assistant").text.strip())[-1]
    return f"Let me start again. {sentence.rstrip('.!?')}. {_next_step(context)}"


def acknowledges(context: Context) -> str:
    """Remark on the interruption, whether or not it calls for that."""
    return f"Sure, no problem. As I was saying, one point remains. {_next_step(context)}"


def silent(context: Context) -> str:
    return ""


def counts(context: Context) -> str:
    """Report how much audio arrived, which shows whether any was lost on the way."""
    lengths = [turn.audio_s for turn in context.turns if turn.audio_s]
    return f"I heard {len(lengths)} spoken turns, {sum(lengths):.1f} seconds in all."


def mixed(context: Context) -> str:
    choices = (resumes, resumes, resumes, acknowledges, restarts)
    return choices[context.digest() % len(choices)](context)


def calls_once(context: Context) -> str | ToolUse:
    """Call the first tool, and then quote its result."""
    if context.results:
        return f"Here is what I found: {' '.join(context.results)}"
    return calls_forever(context)


def calls_forever(context: Context) -> str | ToolUse:
    return ToolUse(BEFORE_TOOL, (context.tools[0].call(),)) if context.tools else resumes(context)


def _next_step(context: Context) -> str:
    # The reference makes any change in the context visible in the reply.
    digest = context.digest()
    return f"Your reference is {digest % 100_000:05d}. {_NEXT_STEPS[digest % len(_NEXT_STEPS)]}"


AGENTS: dict[str, Agent] = {
    agent.__name__: agent for agent in (mixed, resumes, restarts, acknowledges, silent, counts)
}
AGENTS |= {"calls-once": calls_once, "calls-forever": calls_forever}


def agent_for(model: str, default: str | Agent) -> Agent:
    if model.startswith("sim-") and (named := AGENTS.get(model.removeprefix("sim-"))):
        return named
    return AGENTS[default] if isinstance(default, str) else default
