"""Writes one round, then has it verified and repaired before the next is built on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ihbench_async.authoring import leaks, rules
from ihbench_async.authoring.answers import AssistantTurn, CallerTurn, Cut, RoundPlan, Verification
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
        rewrite = self._with_cut if found.faulty_part == "cut" else self._with_assistant
        return await self._with_rubric(await self._with_caller(await rewrite(round, found.problem)))

    async def _with_assistant(self, round: Round, problem: str | None = None) -> Round:
        """Its writer isn't told whether the turn will be cut, so the turn can't give that away."""
        if not (text := carried_over(self.earlier)):
            check = rules.check_cuttable if round.interruption else rules.check_speech
            task = self._task(round, problem)
            turn = await self.writer.ask(
                "assistant", AssistantTurn, check=lambda turn: check(turn.text), **task
            )
            text = turn.text
        round = replace(round, intended=text, heard=text)
        return await self._with_cut(round) if round.interruption else round

    def _task(self, round: Round, problem: str | None) -> dict[str, Any]:
        return {
            "system_prompt": self.scenario.system_prompt,
            "rounds": self.earlier,
            "round": round,
            "plan": self.plan,
            "problem": problem,
            "faulty": round.intended,
        }

    async def _with_cut(self, round: Round, problem: str | None = None) -> Round:
        proposed = await self.writer.ask(
            "cut", Cut, round=round, plan=self.plan, problem=problem, faulty=round.heard
        )
        if (heard := rules.cut(round.intended, proposed.heard)) != proposed.heard.strip():
            self.writer.draft.repairs.append("cut: moved to a word boundary inside the turn")
        return replace(round, heard=heard)

    def _check_caller(self, turn: CallerTurn, round: Round) -> None:
        rules.check_caller(turn, round)
        leaks.check_no_leak(turn.text, self.scenario, self.intent, self.earlier, round)

    async def _with_caller(self, round: Round, problem: str | None = None) -> Round:
        # The caller's side gets bare text: no stage, no plan, nothing unheard. Nor does it get
        # the verifier's own words, which could quote any of those.
        turn = await self.writer.ask(
            "caller_interrupting" if round.interruption else "caller",
            CallerTurn,
            check=lambda turn: self._check_caller(turn, round),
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
                check=self._check_rubric,
                goal=self.scenario.goal,
                system_prompt=self.scenario.system_prompt,
                rounds=[*self.earlier, round],
                round=round,
                has_fresh_start=round.interruption in rules.FRESH_START_TYPES,
                problem=problem,
                faulty=round.rubric and round.rubric.model_dump_json(),
            )
        except Unmendable as fault:
            return self._without_rubric(round, str(fault))
        return replace(round, rubric=self._completed(rubric, round))

    def _check_rubric(self, rubric: Rubric) -> None:
        rules.check_rubric(rubric)

    def _completed(self, rubric: Rubric, round: Round) -> Rubric:
        return rules.with_fresh_start(rubric, round)

    def _without_rubric(self, round: Round, reason: str) -> Round:
        """The interruption stays in the history, but is no sample."""
        self.writer.draft.losses.append(f"the sample at turn {len(self.earlier) + 1}: {reason}")
        return replace(round, rubric=None)

    def _parts_to_verify(self, round: Round) -> list[str]:
        is_new = {
            "assistant": not carried_over(self.earlier),  # or it has been verified already
            "cut": round.interruption is not None,
            "caller": True,
            "rubric": round.rubric is not None,
        }
        return [part for part in is_new if is_new[part]]

    async def _verify(self, round: Round) -> Verification:
        open_to_fault = self._parts_to_verify(round)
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
