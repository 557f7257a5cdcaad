"""Paid calls, each made once. A resumed conversation replays its journalled answers."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field, replace

import anyio

from ihbench_async.clients.replies import Reply
from ihbench_async.engine.calls import Call, CallSpec, PaidCalls
from ihbench_async.files.digest import json_digest
from ihbench_async.limits.limiter import Limiter
from ihbench_async.store.journal import Entry, answer_given
from ihbench_async.usage import Usage

_METHOD = 2  # noted with each answer. Version 0.1.0 noted none: see `first_method.py`


class AnswerJournal:
    def __init__(self, entries: Iterable[Entry], calls: PaidCalls) -> None:
        self.calls = calls
        self.answers: dict[str, Entry] = {}
        self.shared: dict[str, Entry] = {}
        self.being_shared: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self.dropped: list[Entry] = []
        self._by_first_method: set[str] = set()  # ids whose latest draft it began
        for entry in entries:
            self._take_in(entry)

    def add(self, entry: Entry) -> None:
        self.calls.file.add_to_journal(entry)
        self._take_in(entry)

    def _take_in(self, entry: Entry) -> None:
        self.calls.progress.simulated |= bool(entry.get("simulated"))
        if "answer" in entry:
            self.answers[entry["question"]] = entry
            if "method" not in entry:
                self._by_first_method.add(entry["sample_id"])
        elif "shared" in entry:
            self.shared[entry["shared"]] = entry
        elif "dropped" in entry:
            self.dropped.append(entry)
            self._by_first_method.discard(entry["dropped"])

    def new_draft(self, id: str) -> Draft:
        number = sum(entry["dropped"] == id for entry in self.dropped)
        return Draft(self, id, number, by_first_method=self.is_by_first_method(id))

    def is_by_first_method(self, id: str) -> bool:
        return id in self._by_first_method


@dataclass
class Draft:
    """One try at a conversation, with the account of what was mended and given up in it."""

    journal: AnswerJournal
    id: str
    number: int
    simulated: bool = False
    repairs: list[str] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)
    by_first_method: bool = False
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

        def store(call: Call) -> None:
            reply = call.reply
            entry = answer_given((self.id, 0), step, key, reply.text, call.id, reply.usage)
            self.journal.add(
                entry
                | {
                    "ending": reply.ending,
                    "simulated": reply.simulated,
                    "answered_by": reply.answered_by,
                }
                | ({} if self.by_first_method else {"method": _METHOD})
            )

        if key not in self.journal.answers or not still_holds(self.journal.answers[key]):
            spec = CallSpec((self.id, 0), step, estimate, request, store)
            await replace(self.journal.calls, limiter=limiter).make(spec, self.id)
        self.simulated |= self.journal.answers[key]["simulated"]
        return self.journal.answers[key]

    def drop(self, reason: str) -> None:
        self.journal.add({"dropped": self.id, "reason": reason})
