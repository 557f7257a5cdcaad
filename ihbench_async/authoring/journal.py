"""Paid calls, each made once. A resumed conversation replays its journalled answers."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field

import anyio

from ihbench_async.clients.replies import Reply
from ihbench_async.engine.progress import StageProgress
from ihbench_async.errors import ProviderError
from ihbench_async.files.digest import json_digest
from ihbench_async.limits.limiter import Limiter
from ihbench_async.store.journal import Entry, answer_given, failed_attempt
from ihbench_async.store.run_file import RunFile
from ihbench_async.usage import Usage


class AnswerJournal:
    def __init__(self, entries: Iterable[Entry], file: RunFile, progress: StageProgress) -> None:
        self.progress = progress
        self.answers: dict[str, Entry] = {}
        self.shared: dict[str, Entry] = {}
        self.being_shared: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self.dropped: list[Entry] = []
        self._file = file
        for entry in entries:
            self._take_in(entry)

    def add(self, entry: Entry) -> None:
        self._file.add_to_journal(entry)
        self._take_in(entry)

    def _take_in(self, entry: Entry) -> None:
        self.progress.count_calls([entry])
        self.progress.simulated |= bool(entry.get("simulated"))
        if "answer" in entry:
            self.answers[entry["question"]] = entry
        elif "shared" in entry:
            self.shared[entry["shared"]] = entry
        elif "dropped" in entry:
            self.dropped.append(entry)

    def new_draft(self, id: str) -> Draft:
        return Draft(self, id, sum(entry["dropped"] == id for entry in self.dropped))


@dataclass
class Draft:
    """One try at a conversation, with the account of what was mended and given up in it."""

    journal: AnswerJournal
    id: str
    number: int
    simulated: bool = False
    repairs: list[str] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)
    _times_asked: Counter[str] = field(default_factory=Counter)

    async def answer(
        self,
        step: str,
        question: object,
        limiter: Limiter,
        request: Callable[[], Awaitable[Reply]],
        *,
        estimate: Usage | None = None,  # None for speech, which is not billed by the token
        still_holds: Callable[[Entry], bool] = lambda entry: True,
    ) -> Entry:
        asked = json_digest([self.id, self.number, step, question])
        self._times_asked[asked] += 1  # asking again is a call for another answer
        key = f"{asked}.{self._times_asked[asked]}"

        async def attempt() -> None:
            try:
                reply = (await limiter.call(estimate or Usage(), request)).result
            except ProviderError as error:
                self.journal.add(failed_attempt((self.id, 0), step, error))
                raise
            labels = {"ending": reply.ending, "simulated": reply.simulated}
            entry = answer_given((self.id, 0), step, key, reply.text, usage=reply.usage, **labels)
            if estimate is None:
                del entry["usage"]
            self.journal.add(entry)

        if key not in self.journal.answers or not still_holds(self.journal.answers[key]):
            await limiter.retrying(attempt, self.journal.progress.count_retry)
        self.simulated |= self.journal.answers[key]["simulated"]
        return self.journal.answers[key]

    def drop(self, reason: str) -> None:
        self.journal.add({"dropped": self.id, "reason": reason})
