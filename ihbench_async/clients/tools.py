"""A model's tool calls get their canned results, and all its rounds make one reply."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import anyio
import orjson

from ihbench_async.clients.replies import Reply, Request, Turn
from ihbench_async.config.settings import ModelConfig
from ihbench_async.dataset.model import ToolCall
from ihbench_async.errors import ProviderError, Rejected
from ihbench_async.files.text import whole_characters
from ihbench_async.usage import Usage

MOST_TOOL_ROUNDS = 5

_billed: ContextVar[list[Usage]] = ContextVar("billed")


def declarations(config: ModelConfig) -> list[dict[str, Any]]:
    return [tool.model_dump(mode="json", exclude={"result"}) for tool in config.tools or ()]


def json_text(value: Any) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def tool_call(name: Any, arguments: Any, id: Any) -> ToolCall:
    """Arguments may come as JSON text. If that is no object, it is kept as it was written."""
    if isinstance(arguments, str):
        written = whole_characters(arguments)
        try:
            arguments = orjson.loads(written or "{}")
        except ValueError:
            arguments = None
        if not isinstance(arguments, dict):
            arguments = {"unreadable": written}
    return ToolCall(name=str(name), arguments=arguments or {}, id=str(id or ""))


@contextmanager
def finished_rounds() -> Iterator[list[Usage]]:
    """What a request's earlier rounds were billed, which no failure of a later one may lose."""
    usages: list[Usage] = []
    token = _billed.set(usages)
    try:
        yield usages
    finally:
        _billed.reset(token)


class ToolRounds:
    """The answers that one request has had so far."""

    def __init__(self) -> None:
        self._rounds: list[Reply] = []
        self._billed = _billed.get([])

    def add(self, outcome: Reply | ProviderError) -> Reply | ProviderError | None:
        """The whole outcome; or None if this round's tool calls are to be answered."""
        if isinstance(outcome, ProviderError):
            return outcome
        self._rounds.append(outcome)
        if not outcome.tool_calls:
            return self._joined()
        if len(self._rounds) > MOST_TOOL_ROUNDS:
            return Rejected(too_many_rounds(outcome.tool_calls[0]), usage=outcome.usage)
        self._billed += [outcome.usage] if outcome.usage else []
        return None

    def _usage(self) -> Usage | None:
        known = [each.usage for each in self._rounds if each.usage]
        return sum(known, Usage()) if len(known) == len(self._rounds) else None

    def _joined(self) -> Reply:
        *earlier, last = rounds = self._rounds
        if not earlier:
            return last
        clips = [each.audio for each in rounds if each.audio]
        data, seconds = b"".join(each.data for each in clips), sum(each.seconds for each in clips)
        first_tokens = (each.first_token_s for each in rounds if each.first_token_s is not None)
        return replace(
            last,
            text="\n\n".join(each.text for each in rounds if each.text.strip()),
            messages=tuple(message for each in rounds for message in each.messages),
            tool_calls=tuple(call for each in rounds for call in each.tool_calls),
            usage=self._usage(),
            audio=replace(clips[0], data=data, seconds=seconds) if clips else None,
            first_token_s=next(first_tokens, None),
        )


def too_many_rounds(last: ToolCall) -> str:
    return f"the model was still calling tools ({last.name}) after {MOST_TOOL_ROUNDS} rounds"


async def with_tools(ask: Callable[[Request], Awaitable[Reply]], request: Request) -> Reply:
    """For APIs that take the whole conversation each time."""
    rounds, started = ToolRounds(), anyio.current_time()
    while True:
        offset_s = anyio.current_time() - started
        reply = await ask(request)
        if reply.first_token_s is not None:
            reply = replace(reply, first_token_s=offset_s + reply.first_token_s)
        if isinstance(outcome := rounds.add(reply), ProviderError):
            raise outcome
        if outcome:
            return outcome
        turn = Turn(
            role="assistant", text=reply.text, tool_calls=reply.tool_calls, _as_sent=reply._as_sent
        )
        request = replace(request, turns=(*request.turns, turn))
