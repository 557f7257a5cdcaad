"""What the caller says. By default, that is the dataset's own clips in order."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from ihbench_async.audio.cache import ClipCache
from ihbench_async.engine.calls import PaidCalls
from ihbench_async.engine.live.caller import Caller, CutIn
from ihbench_async.engine.live.lines import Line, LineMaker
from ihbench_async.engine.live.transcript_stage import Transcriber
from ihbench_async.limits.limiter import Limiters
from ihbench_async.planning.dials import Dial, cut_point_s
from ihbench_async.planning.live import CheckedCalls
from ihbench_async.planning.plan import Task

OnCutIn = Callable[[Task, CutIn], None]


class Talk(Protocol):
    """One call's part, from after the greeting to its last cut-in."""

    async def __call__(self, caller: Caller, on_cut_in: OnCutIn) -> None: ...


@dataclass(frozen=True)
class ScriptParts:
    """What a run lends to the script of one agent's calls."""

    checked: CheckedCalls
    make_line: LineMaker
    calls: PaidCalls
    limiters: Limiters
    transcriber: Transcriber | None


class Script:
    @property
    def payers(self) -> dict[str, PaidCalls]:
        """The endpoints that it calls itself, by their part."""
        return {}

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        """Entered before the first call and left after the last."""
        yield

    async def prepare(self, dial: Dial) -> Talk:
        """All that is slow and can be done before the call."""
        raise NotImplementedError

    def release(self, conversation_id: str) -> None:
        """Its calls are over."""


OpenScript = Callable[[ScriptParts], Script]


class DatasetScript(Script):
    def __init__(self, parts: ScriptParts) -> None:
        self._lines = ClipCache(parts.checked.clips, parts.make_line)

    async def prepare(self, dial: Dial) -> Talk:
        lines = {index: await self._lines.get(dial.conversation.id, index) for index in dial.lines}
        return partial(_say_lines, dial, lines)

    def release(self, conversation_id: str) -> None:
        self._lines.release(conversation_id)


async def _say_lines(
    dial: Dial, lines: dict[int, Line], caller: Caller, on_cut_in: OnCutIn
) -> None:
    cut_ins = {sample.message_index: sample for sample in dial.cut_ins}
    for index, line in lines.items():
        about = {"message": index, "text": dial.conversation.messages[index].text}
        if sample := cut_ins.get(index):
            point_s = cut_point_s(sample.id, dial.epoch)
            on_cut_in(Task(sample, dial.epoch), await caller.cut_in(line, about, point_s))
        else:
            await caller.take_turn(line, about)
