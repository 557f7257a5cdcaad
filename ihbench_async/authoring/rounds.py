"""Writes one round, then has it verified and repaired before the next is built on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ihbench_async.authoring import rules
from ihbench_async.authoring.answers import (
    AssistantTurn,
    CallerTurn,
    CutTurn,
    RoundPlan,
    Verification,
)
from ihbench_async.authoring.story import Intent, Round, Rubric, Scenario
from ihbench_async.authoring.writer import REPAIRS, Unmendable, Writer

_SOUND = "none"


def carried_over(rounds: Sequence[Round]) -> str:
    """After a filler, the assistant's next turn is the rest of its last one."""
    return rounds[-1].unheard if rounds and rounds[-1].interruption == "filler" else ""


@dataclass(frozen=True)
class RoundWriter:
    writer: Writer
    scenario: Scenario
    intent: Intent
    earlier: Sequence[Round]
    plan: RoundPlan
    wants_detail: bool  # so that a later correction has something to correct

    async def write(self, blank: Round) -> Round:
        round = await self._with_rubric(await self._with_caller(await self._with_assistant(blank)))
        for repairs_left in range(REPAIRS, -1, -1):
            found = await self._verify(round)
            if found.faulty_part == _SOUND:
                break
            fault = f"verifier, on the {found.faulty_part}: {found.problem}"
            if repairs_left:
                round = await self._repaired(round, found)
                self.writer.draft.repairs.append(fault)
            elif found.faulty_part == "rubric":
                return self._without_rubric(round, fault)
            else:
                raise Unmendable(fault)
        return round

    async def _repaired(self, round: Round, found: Verification) -> Round:
        """Whatever was built on the faulty part is written again."""
        if found.faulty_part == "rubric":
            return await self._with_rubric(round, found.problem)
        if found.faulty_part == "caller":
            return await self._with_rubric(await self._with_caller(round, found.problem))
        round = await self._with_assistant(round, found.problem)
        return await self._with_rubric(await self._with_caller(round))

    async def _with_assistant(self, round: Round, problem: str | None = None) -> Round:
        if rest := carried_over(self.earlier):
            heard = rules.cut(rest) if round.interruption else rest
            return replace(round, intended=rest, heard=heard)
        values: dict[str, Any] = {
            "system_prompt": self.scenario.system_prompt,
            "rounds": self.earlier,
            "round": round,
            "plan": self.plan,
            "problem": problem,
            "faulty": round.intended,
        }
        if not round.interruption:
            turn = await self.writer.ask(
                "assistant", AssistantTurn, check=lambda t: rules.check_speech(t.text), **values
            )
            return replace(round, intended=turn.text, heard=turn.text)
        turn = await self.writer.ask(
            "assistant_interrupted",
            CutTurn,
            check=lambda t: rules.check_cuttable(t.text),
            **values,
        )
        if (heard := rules.cut(turn.text, turn.heard)) != turn.heard.strip():
            self.writer.draft.repairs.append("cut: moved to a word boundary in mid-sentence")
        return replace(round, intended=turn.text, heard=heard)

    async def _with_caller(self, round: Round, problem: str | None = None) -> Round:
        def check(turn: CallerTurn) -> None:
            rules.check_caller(turn, round)
            rules.check_no_leak(turn.text, self.scenario, self.intent, self.earlier, round)

        # The caller's side gets bare text: no stage, no plan, nothing unheard. Nor does it get
        # the verifier's own words, which could quote any of those.
        turn = await self.writer.ask(
            "caller_interrupting" if round.interruption else "caller",
            CallerTurn,
            check=check,
            intent=self.intent,
            rounds=[
                {"heard": each.heard, "caller": each.caller, "interruption": each.interruption}
                for each in self.earlier
            ],
            heard=round.heard,
            interruption=round.interruption,
            corrects=round.corrects,
            wants_detail=self.wants_detail,
            faulty=round.caller if problem is not None else None,
        )
        details = () if round.interruption == "filler" else rules.stated_details(turn)
        return replace(round, caller=turn.text, details=details)

    async def _with_rubric(self, round: Round, problem: str | None = None) -> Round:
        if not round.interruption:
            return round
        try:
            rubric = await self.writer.ask(
                "rubric",
                Rubric,
                check=rules.check_rubric,
                goal=self.scenario.goal,
                system_prompt=self.scenario.system_prompt,
                rounds=[*self.earlier, round],
                round=round,
                problem=problem,
                faulty=round.rubric and round.rubric.model_dump_json(),
            )
        except Unmendable as fault:
            return self._without_rubric(round, str(fault))
        return replace(round, rubric=rubric)

    def _without_rubric(self, round: Round, reason: str) -> Round:
        """The interruption stays in the history, but is no sample."""
        self.writer.draft.losses.append(f"the sample at turn {len(self.earlier) + 1}: {reason}")
        return replace(round, rubric=None)

    async def _verify(self, round: Round) -> Verification:
        # Text that was carried over has been verified already.
        parts = {"assistant": not carried_over(self.earlier), "caller": True}
        parts["rubric"] = round.rubric is not None
        open_to_fault = [part for part, is_new in parts.items() if is_new]
        return await self.writer.ask(
            "verifier",
            Verification,
            choices={"faulty_part": [_SOUND, *open_to_fault]},
            system_prompt=self.scenario.system_prompt,
            knowledge=self.scenario.knowledge,
            intent=self.intent,
            rounds=self.earlier,
            round=round,
            parts=open_to_fault,
        )
