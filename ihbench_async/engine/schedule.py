"""Which replies share a session, and in what order they are worked on."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ihbench_async.dataset.model import Sample
from ihbench_async.engine.plan import Task
from ihbench_async.limits.signal import Signal

_FEWEST_STOPS_TO_SPLIT = 4


@dataclass
class Stop:
    """An interruption, and the epochs that still need a reply to it."""

    sample: Sample
    epochs: list[int]


@dataclass(eq=False)
class Walk:
    """Stops in one conversation, in order, for one session."""

    conversation_id: str
    stops: deque[Stop]
    shared: bool  # whether the session gives more than one reply


def plan_walks(tasks: Iterable[Task], *, shared: bool) -> list[Walk]:
    """A conversation at a time, so that few clips are in memory; the longest first."""
    conversations: dict[str, dict[int, Stop]] = {}
    for sample, epoch in tasks:
        stops = conversations.setdefault(sample.conversation_id, {})
        stops.setdefault(sample.message_index, Stop(sample, [])).epochs.append(epoch)
    walks = [
        Walk(conversation_id, deque(stops[index] for index in sorted(stops)), shared=True)
        for conversation_id, stops in conversations.items()
    ]
    walks.sort(key=lambda walk: len(walk.stops), reverse=True)
    return walks if shared else [single for walk in walks for single in _one_reply_each(walk)]


def _one_reply_each(walk: Walk) -> list[Walk]:
    return [
        Walk(walk.conversation_id, deque([Stop(stop.sample, [epoch])]), shared=False)
        for stop in walk.stops
        for epoch in stop.epochs
    ]


class Schedule:
    def __init__(
        self, walks: list[Walk], on_conversation_done: Callable[[str], None], *, may_split: bool
    ) -> None:
        self._waiting = deque(walks)
        self._under_way: list[Walk] = []
        self._unfinished = Counter(walk.conversation_id for walk in walks)
        self._on_conversation_done = on_conversation_done
        self._may_split = may_split
        self._changed = Signal()

    async def take(self, *, has_worked: bool) -> Walk | None:
        """The next walk; or None once all have finished, since one under way may yet come back.

        A worker that has run out of walks takes over half of the longest one left. One that never
        had a walk does not: that would upload histories again which one socket can carry.
        """
        if has_worked and self._may_split and not self._waiting:
            self._split_longest()
        await self._changed.wait_until(lambda: self._waiting or not self._unfinished)
        if not self._waiting:
            return None
        self._under_way.append(walk := self._waiting.popleft())
        return walk

    def _split_longest(self) -> None:
        longest = max(self._under_way, key=lambda walk: len(walk.stops), default=None)
        if longest and len(longest.stops) >= _FEWEST_STOPS_TO_SPLIT:
            later = [longest.stops.pop() for _ in range(len(longest.stops) // 2)]
            self._waiting.append(Walk(longest.conversation_id, deque(reversed(later)), shared=True))
            self._unfinished[longest.conversation_id] += 1

    def finish(self, walk: Walk) -> None:
        """Any stops that the walk has left come back as a session per reply."""
        self._under_way.remove(walk)
        rest = _one_reply_each(walk)
        self._waiting.extendleft(reversed(rest))
        self._unfinished[walk.conversation_id] += len(rest) - 1
        if not self._unfinished[walk.conversation_id]:
            del self._unfinished[walk.conversation_id]
            self._on_conversation_done(walk.conversation_id)
        if rest or not self._unfinished:  # or every finish would wake a thousand idle workers
            self._changed.notify()
