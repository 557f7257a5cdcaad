"""Has the caller's model write its brief and its lines, and holds them to `generate`'s rules."""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import anyio
import jinja2

from ihbench_async.analysis.heard import HeardTurn, plain_words
from ihbench_async.authoring import rules
from ihbench_async.authoring.answers import CallerTurn, schema_of
from ihbench_async.authoring.story import Intent, Part
from ihbench_async.authoring.writer import Unmendable
from ihbench_async.backends.base import ask
from ihbench_async.clients.json_answers import parse_answer
from ihbench_async.clients.replies import JsonSchema, Reply, Request, Turn
from ihbench_async.dataset.model import Conversation
from ihbench_async.engine.calls import Call, CallSpec, PaidCalls
from ihbench_async.files.digest import json_digest
from ihbench_async.planning.caller import CheckedCaller
from ihbench_async.planning.context import reply_estimate
from ihbench_async.planning.plan import Task
from ihbench_async.store.journal import Entry, answer_given

P = TypeVar("P", bound=Part)

_PROMPTS = Path(__file__).with_name("prompts")
_TRIES_AT_A_BRIEF = 3
_TRIES_AT_A_LINE = 2  # the agent is waiting
_SHOWN_BACK_CHARACTERS = 2000
_MOST_WORDS = 60
_FEWEST_CUT_IN_WORDS = 3  # or it could pass for a backchannel
_FEWEST_PARROTED_WORDS, _PARROTED_SHARE = 12, 0.8  # a caller may well read a number back
# No judge checks that a backchannel is one, so no model gets to write it.
_BACKCHANNELS = ("Mm-hm.", "Uh-huh.", "Right.", "Okay.")


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PROMPTS),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )


def prompts_digest() -> str:
    return json_digest({path.name: path.read_text("utf-8") for path in _PROMPTS.glob("*.j2")})


class LineWriter:
    """Raises `Unmendable` for what the model can't get right. Costs are booked to a `task`."""

    def __init__(self, caller: CheckedCaller, calls: PaidCalls, journal: Sequence[Entry]) -> None:
        self.calls = calls
        self._caller = caller
        self._briefs = {each["brief_of"]: each["brief"] for each in journal if "brief" in each}
        self._being_briefed: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)

    async def brief(self, conversation: Conversation, task: Task) -> Intent:
        """Written once, for all of the conversation's calls."""
        lines = [each.text for each in conversation.messages if each.role == "user" and each.text]
        about = {
            "conversation": conversation,
            "on_file": self._caller.plan.on_file,
            "lines": lines,
            "habits": Counter(s.interruption_type for s in conversation.samples).most_common(),
        }
        async with self._being_briefed[id := conversation.id]:
            if id not in self._briefs:
                intent = await self._ask("brief", Intent, task, about, tries=_TRIES_AT_A_BRIEF)
                self._briefs[id] = intent.model_dump()
                place = {"sample_id": task.sample.id, "epoch": task.epoch}
                self.calls.journal(place | {"brief_of": id, "brief": self._briefs[id]})
        return Intent.model_validate(self._briefs[id])

    async def answer(
        self, task: Task, intent: Intent, heard: Sequence[HeardTurn], *, wants_detail: bool
    ) -> CallerTurn:
        tries: list[CallerTurn] = []

        def check(turn: CallerTurn) -> None:
            _check_line(turn, heard)
            tries.append(turn)
            if wants_detail and not rules.stated_details(turn):
                raise ValueError("it must state a concrete value, and list it under details")

        about = {"intent": intent, "heard": heard, "wants_detail": wants_detail}
        try:
            return await self._ask("answer", CallerTurn, task, about, check)
        except Unmendable:
            if not tries:
                raise
            return tries[-1]  # only the correction is lost

    async def cut_in(
        self, task: Task, intent: Intent, heard: Sequence[HeardTurn], corrects: str | None
    ) -> CallerTurn:
        """`heard` ends with the caller's own line, which the agent has yet to answer."""
        kind = task.sample.interruption_type
        if kind == "filler":
            return CallerTurn(text=random.Random(str(task.key)).choice(_BACKCHANNELS), details=[])
        if kind == "correction" and corrects is None:
            raise Unmendable("it had stated no value that it could correct")

        def check(turn: CallerTurn) -> None:
            _check_line(turn, heard)
            if len(turn.text.split()) < _FEWEST_CUT_IN_WORDS:
                raise ValueError(f"it must have at least {_FEWEST_CUT_IN_WORDS} words")
            if plain_words(turn.text) == plain_words(heard[-1].text or ""):
                raise ValueError("it only repeats your last line")
            if corrects and all(rules.holds(corrects, new) for new in rules.stated_details(turn)):
                raise ValueError("a correction must say a new value, and list it under details")

        about = {"intent": intent, "heard": heard, "interruption": kind, "corrects": corrects}
        return await self._ask("cut_in", CallerTurn, task, about, check)

    async def _ask(
        self,
        step: str,
        shape: type[P],
        task: Task,
        values: dict[str, Any],
        check: Callable[[P], None] = lambda answer: None,
        tries: int = _TRIES_AT_A_LINE,
    ) -> P:
        template = _templates().get_template(f"{step}.j2")
        system, user = (
            "".join(template.blocks[block](template.new_context(values))).strip()
            for block in ("system", "user")
        )
        first = request = Request(instructions=system, turns=(Turn(role="user", text=user),))
        for _ in range(tries):
            reply = await self._reply(step, task, request, schema_of(shape, {}))
            try:
                if reply.ending != "completed":
                    raise ValueError(f"the answer was {reply.ending}")
                check(answer := parse_answer(shape, reply.text))
            except ValueError as error:
                fault = str(error)
            else:
                return answer
            if reply.ending == "completed":  # shown an answer that ran away, a model copies it
                complaint = _templates().get_template("_try_again.j2").render(fault=fault)
                shown = Turn(role="assistant", text=reply.text[:_SHOWN_BACK_CHARACTERS] or "{}")
                again = (*first.turns, shown, Turn(role="user", text=complaint))
                request = replace(first, turns=again)
        raise Unmendable(fault)

    async def _reply(self, step: str, task: Task, request: Request, schema: JsonSchema) -> Reply:
        backend, replies = self._caller.backend, []
        said = [request.instructions, *(turn.text for turn in request.turns)]

        def store(call: Call) -> None:
            replies.append(reply := call.reply)
            self.calls.progress.simulated |= reply.simulated
            self.calls.journal(
                answer_given(task.key, step, json_digest(said), reply.text, call.id, reply.usage)
            )

        guess = reply_estimate(backend.config, sum(map(len, said)), 0)
        spec = CallSpec(task.key, step, guess, partial(ask, backend, request, schema), store)
        await self.calls.make(spec, task.sample.conversation_id)
        return replies[-1]


def _check_line(turn: CallerTurn, heard: Sequence[HeardTurn]) -> None:
    rules.check_speech(turn.text)
    if len(turn.text.split()) > _MOST_WORDS:
        raise ValueError(f"it must have at most {_MOST_WORDS} words")
    words = plain_words(turn.text)
    for agents in (plain_words(each.text or "") for each in heard if each.role == "assistant"):
        copied = SequenceMatcher(None, words, agents, autojunk=False).find_longest_match().size
        if copied >= max(_FEWEST_PARROTED_WORDS, _PARROTED_SHARE * len(words)):
            raise ValueError(
                "it repeats the assistant's words, and the customer must reply to them"
            )
