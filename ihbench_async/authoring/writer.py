"""Asks the generating model for one part, and has it mend an answer that breaks a rule."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import jinja2

from ihbench_async.authoring.answers import Choices, check_choices, schema_of
from ihbench_async.authoring.journal import Draft
from ihbench_async.authoring.story import Part
from ihbench_async.backends.base import Backend, ask
from ihbench_async.clients.json_answers import parse_answer
from ihbench_async.clients.replies import JsonSchema, Request, Turn
from ihbench_async.files.digest import json_digest
from ihbench_async.limits.limiter import Limiter
from ihbench_async.planning.context import reply_estimate

P = TypeVar("P", bound=Part)

REPAIRS = 2
_SHOWN_BACK_CHARACTERS = 2000  # a long answer must not overflow the context next time


class Unmendable(Exception):
    """The model could not make a sound part. The message says why."""


@cache
def templates(by_first_method: bool = False) -> jinja2.Environment:
    folder = Path(__file__).with_name("prompts")
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder / "0.1.0", folder] if by_first_method else folder),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )


def _request(step: str, values: dict[str, Any], by_first_method: bool = False) -> Request:
    template = templates(by_first_method).get_template(f"{step}.j2")
    system, user = (
        "".join(template.blocks[block](template.new_context(values))).strip()
        for block in ("system", "user")
    )
    return Request(instructions=system, turns=(Turn(role="user", text=user),))


def _shared_key(step: str, request: Request) -> str:
    """Journals hold these keys, so the text is fixed: it is 0.1.0's `repr` of a request."""
    turn = f"Turn(role='user', text={request.turns[0].text!r}, audio=None)"
    return json_digest([step, f"Request(instructions={request.instructions!r}, turns=({turn},))"])


@dataclass(frozen=True)
class Writer:
    backend: Backend
    limiter: Limiter
    draft: Draft

    async def ask(
        self,
        step: str,
        shape: type[P],
        *,
        check: Callable[[P], object] = lambda answer: None,
        choices: Choices | None = None,
        **values: Any,
    ) -> P:
        """`step` names the prompt, which is given `values` and nothing else."""
        first = request = _request(step, values, self.draft.by_first_method)
        schema, faults = schema_of(shape, choices or {}), []
        for _ in range(1 + REPAIRS):
            text, ending = await self._answer(step, request, schema)
            if ending == "truncated":
                # Shown an answer that ran away, a model tends to copy it. So it starts afresh.
                faults.append(f"{step}: the answer ran past max_new_tokens")
                continue
            try:
                if ending != "completed":
                    raise ValueError(f"the answer was {ending}")
                answer = parse_answer(shape, text)
                check_choices(answer, choices or {})
                check(answer)
            except ValueError as fault:
                faults.append(f"{step}: {fault}")
                complaint = templates().get_template("_try_again.j2").render(fault=fault)
                shown = Turn(role="assistant", text=text[:_SHOWN_BACK_CHARACTERS] or "{}")
                again = (*first.turns, shown, Turn(role="user", text=complaint))
                request = replace(first, turns=again)
            else:
                self.draft.repairs += faults
                return answer
        raise Unmendable(faults[-1])

    async def ask_once_for_all(self, step: str, shape: type[P], **values: Any) -> P:
        """For a part that conversations share: the first sound answer stands."""
        request = _request(step, values, self.draft.by_first_method)
        journal, key = self.draft.journal, _shared_key(step, request)
        async with journal.being_shared[key]:
            if key not in journal.shared:
                part = await self.ask(step, shape, **values)
                journal.add({"shared": key, "part": part.model_dump()})
        return shape.model_validate(journal.shared[key]["part"])

    async def _answer(self, step: str, request: Request, schema: JsonSchema) -> tuple[str, str]:
        call = partial(ask, self.backend, request, schema)
        said = [request.instructions, *(turn.text for turn in request.turns)]
        estimate = reply_estimate(self.backend.config, sum(map(len, said)), 0)
        entry = await self.draft.answer(step, [said, schema], self.limiter, call, estimate=estimate)
        return entry["answer"], entry["ending"]
