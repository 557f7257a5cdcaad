"""A bot's chat history, which it sends to its LLM before each answer, with any planted fault."""

import aiohttp

from ..live_calls import LiveCall
from ..refusals import Json
from ..sockets import Hangup

BOT_KEY = "sk-simulated-bot-key"
_TIMEOUT_S = 10


def history(call: LiveCall) -> list[Json]:
    said = [(turn.start_at, "user", f"Line {n}.") for n, turn in enumerate(call.caller_turns, 1)]
    for turn in call.turns:
        if call.agent == "keeps-unheard":
            said.append((turn.start_at, "assistant", " ".join(turn.words)))
        elif not (turn.stopped and call.agent == "forgets-heard"):
            said.append((turn.start_at, "assistant", " ".join(turn.heard)))
    return [{"role": role, "content": text} for _, role, text in sorted(said)]


async def ask_llm(base_url: str, call: LiveCall) -> None:
    """It waits for the whole answer, and then says its recording all the same."""
    messages = [{"role": "system", "content": "You answer the phone."}, *history(call)]
    try:
        async with aiohttp.request(
            "POST",
            f"{base_url.rstrip('/')}/chat/completions",
            json={"model": "sim-bot", "messages": messages, "stream": True},
            headers={"Authorization": f"Bearer {BOT_KEY}"},
            timeout=aiohttp.ClientTimeout(_TIMEOUT_S),
            raise_for_status=True,
        ) as answer:
            await answer.read()
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Hangup(1011, f"The agent's LLM failed: {error}") from error
