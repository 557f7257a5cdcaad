"""What the caller says: here, the dataset's own clips in order."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Protocol

from ihbench_async.audio.cache import ClipCache
from ihbench_async.engine.live.caller import Caller, CutIn
from ihbench_async.engine.live.lines import Line, LineMaker
from ihbench_async.planning.dials import Dial, cut_point_s
from ihbench_async.planning.live import CheckedCalls
from ihbench_async.planning.plan import Task

OnCutIn = Callable[[Task, CutIn], None]


class Talk(Protocol):
    """One call's part, from after the greeting to its last cut-in."""

    async def __call__(self, caller: Caller, on_cut_in: OnCutIn) -> None: ...


class Script(Protocol):
    async def prepare(self, dial: Dial) -> Talk:
        """All that is slow and can be done before the call."""

    def release(self, conversation_id: str) -> None: ...


class DatasetScript:
    def __init__(self, checked: CheckedCalls, make_line: LineMaker) -> None:
        self._lines = ClipCache(checked.clips, make_line)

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
