"""How cut-ins are spread over live calls, and what each call should take."""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ihbench_async.audio.cache import ClipFile
from ihbench_async.dataset.model import ClipId, Conversation, Dataset, Sample
from ihbench_async.planning.context import speaking_time
from ihbench_async.planning.plan import Task

_CUT_RANGE_S = (1.0, 4.0)
_TYPICAL_PAUSES_S = 2.5  # before an agent's turn, and after it
_TYPICAL_REPLY_S = 10.0
_TYPICAL_ADAPTIVE_TURN_S = 18.0  # the caller's line, the agent's, and the time to write one


@dataclass(frozen=True)
class Dial:
    """One call. A scripted caller says every user turn from `first_message` to its last cut-in.

    An adaptive one takes one ordinary turn before each cut-in, wherever the dataset has it.
    """

    conversation: Conversation
    epoch: int
    cut_ins: tuple[Sample, ...]
    first_message: int = 0  # those before it are given as history
    is_under_way: bool = False  # so the caller speaks first, and waits for no greeting
    is_adaptive: bool = False

    @property
    def turns(self) -> int:
        return 2 * len(self.cut_ins) if self.is_adaptive else len(self.lines)

    @property
    def lines(self) -> list[int]:
        indexes = range(self.first_message, self.cut_ins[-1].message_index + 1)
        return [index for index in indexes if self.conversation.messages[index].role == "user"]

    def typical_seconds(self, clips: Mapping[ClipId, ClipFile]) -> float:
        """If the agent talks as long as the dataset's did."""
        if self.is_adaptive:
            return _TYPICAL_REPLY_S + _TYPICAL_ADAPTIVE_TURN_S * self.turns
        said = self.conversation.messages[self.first_message : self.cut_ins[-1].message_index]
        agent_s = sum(
            speaking_time(each.uncut_text or each.text) for each in said if each.role == "assistant"
        )
        caller_s = sum(clips[self.conversation.id, index].seconds for index in self.lines)
        return agent_s + caller_s + _TYPICAL_PAUSES_S * (len(self.lines) + 1) + _TYPICAL_REPLY_S


def cut_point_s(*seed: object) -> float:
    """How far into the agent's turn. It is the same for every agent, and on every machine."""
    return random.Random("/".join(map(str, seed))).uniform(*_CUT_RANGE_S)


def plan_dials(
    dataset: Dataset, tasks: Iterable[Task], *, with_history: bool, adaptive: bool = False
) -> list[Dial]:
    """A conversation at a time, so that few clips are in memory; the longest first."""
    groups: defaultdict[tuple[str, int], list[Sample]] = defaultdict(list)
    for sample, epoch in sorted(tasks, key=lambda task: (task.epoch, task.sample.message_index)):
        groups[sample.conversation_id, epoch].append(sample)
    dials = []
    for (_, epoch), samples in groups.items():
        conversation = dataset.conversation_of(samples[0])
        if adaptive:
            dials.append(Dial(conversation, epoch, tuple(samples), is_adaptive=True))
        elif with_history:
            for each in samples:
                start = _previous_line(conversation, each)
                dials.append(Dial(conversation, epoch, (each,), start or 0, start is not None))
        else:
            dials += [Dial(conversation, epoch, each) for each in _apart(conversation, samples)]
    longest: Counter[str] = Counter()
    for dial in dials:
        longest[dial.conversation.id] = max(longest[dial.conversation.id], dial.turns)
    return sorted(dials, key=lambda dial: (-longest[dial.conversation.id], dial.conversation.id))


def _previous_line(conversation: Conversation, sample: Sample) -> int | None:
    earlier = reversed(range(sample.message_index))
    return next((at for at in earlier if conversation.messages[at].role == "user"), None)


def _apart(conversation: Conversation, samples: list[Sample]) -> list[tuple[Sample, ...]]:
    """The reply to a cut-in is never cut, so two in a row need two calls."""
    first, second = list[Sample](), list[Sample]()
    for sample in samples:
        follows = first and first[-1].message_index == _previous_line(conversation, sample)
        (second if follows else first).append(sample)
    return [tuple(each) for each in (first, second) if each]
