"""Writes the scenario and the caller, and then the conversation, round by round."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import cast

from ihbench_async.authoring import rules
from ihbench_async.authoring.answers import DerivedWorkflow, Goals, RoundPlan, SystemPrompt
from ihbench_async.authoring.first_method import FirstRoundWriter
from ihbench_async.authoring.mix import Outline
from ihbench_async.authoring.rounds import RoundWriter, carried_over
from ihbench_async.authoring.story import (
    Domain,
    Intent,
    KnowledgeBase,
    Round,
    Scenario,
    up_to_last_sample,
)
from ihbench_async.authoring.workflow import Domains, Prompt, Staged, Workflow
from ihbench_async.authoring.writer import Unmendable, Writer, templates
from ihbench_async.dataset.model import InterruptionType

_NO_INTERRUPTION = "none"


async def write_scenario(writer: Writer, workflow: Workflow, outline: Outline) -> Scenario:
    match workflow.content:
        case Prompt(system_prompt=prompt):
            found = await writer.ask_once_for_all("stages", DerivedWorkflow, system_prompt=prompt)
            return Scenario(found.domain, found.goal, found.knowledge_base, prompt)
        case Staged() as staged:
            return _as_given(staged, writer.draft.by_first_method)
        case Domains(domains=domains):
            position, index = divmod(outline.number, len(domains))
            return await _invented(writer, domains[index], position)


def _as_given(staged: Staged, by_first_method: bool = False) -> Scenario:
    knowledge = KnowledgeBase(
        stages=staged.stages, guidelines=staged.guidelines, facts=staged.facts
    )
    plain = templates(by_first_method).get_template("_plain_system_prompt.j2")
    prompt = plain.render(given=staged.system_prompt.strip(), goal=staged.goal, knowledge=knowledge)
    return Scenario(staged.domain, staged.goal, knowledge, prompt.strip())


async def _invented(writer: Writer, domain: Domain, position: int) -> Scenario:
    goals: list[str] = []
    while len(goals) <= position:
        goals += (await writer.ask_once_for_all("goals", Goals, domain=domain, taken=goals)).goals
    about = {"domain": domain, "goal": goals[position]}
    knowledge = await writer.ask_once_for_all("knowledge_base", KnowledgeBase, **about)
    written = await writer.ask_once_for_all(
        "system_prompt", SystemPrompt, knowledge=knowledge, **about
    )
    prompt = written.system_prompt
    if "interrupt" not in prompt.casefold() and not writer.draft.by_first_method:
        prompt += "\n\n" + templates().get_template("_interruptions.j2").render().strip()
    return Scenario(domain, goals[position], knowledge, prompt)


async def write_intent(writer: Writer, scenario: Scenario, outline: Outline) -> Intent:
    """Its writer is not shown the stages, since the caller will know all that it says."""
    return await writer.ask(
        "intent",
        Intent,
        domain=scenario.domain,
        goal=scenario.goal,
        facts=scenario.knowledge.facts,
        habits=Counter(outline.interruptions).most_common(),
        number=outline.number + 1,
    )


@dataclass
class Dialogue:
    writer: Writer
    scenario: Scenario
    intent: Intent
    outline: Outline
    fewest_turns: int
    _rounds: list[Round] = field(default_factory=list)

    async def write(self) -> list[Round]:
        unused = list(self.outline.interruptions)
        while unused and len(self._rounds) < self.outline.turns:
            try:
                plan = await self._plan(unused)
                round = await self._write_round(plan, wants_detail="correction" in unused)
            except Unmendable as fault:
                self.writer.draft.losses.append(f"from turn {len(self._rounds) + 1} on: {fault}")
                break
            self._rounds.append(round)
            if round.interruption:
                unused.remove(round.interruption)
            if plan.last_round and len(self._rounds) >= self.fewest_turns:
                break
        return up_to_last_sample(self._rounds)

    def _correctable(self) -> list[str]:
        corrected = {each.corrects for each in self._rounds}
        stated = dict.fromkeys(detail for each in self._rounds for detail in each.details)
        return [detail for detail in stated if detail not in corrected]

    def _options(self, unused: list[InterruptionType]) -> list[str]:
        """What the planner may choose, so that the outline is used up by the last turn."""
        turns_left = self.outline.turns - len(self._rounds)
        rest = carried_over(self._rounds)
        saved_for_last = len(unused) == 1 and turns_left > 1
        if saved_for_last or (rest and not rules.places_to_cut(rest)):
            return [_NO_INTERRUPTION]
        options: list[str] = [*dict.fromkeys(unused)]
        if "correction" in options and not self._correctable():
            options.remove("correction")
        may_pass = turns_left > len(unused) or not options
        return options + [_NO_INTERRUPTION] * may_pass

    async def _plan(self, unused: list[InterruptionType]) -> RoundPlan:
        options, details = self._options(unused), self._correctable()
        return await self.writer.ask(
            "planner",
            RoundPlan,
            choices={
                "stage": range(1, len(self.scenario.knowledge.stages) + 1),
                "interruption": options,
                "corrects": range(1, max(len(details), 1) + 1),
            },
            goal=self.scenario.goal,
            knowledge=self.scenario.knowledge,
            intent=self.intent,
            rounds=self._rounds,
            turns_left=self.outline.turns - len(self._rounds),
            options=options,
            details=details,
            rest=carried_over(self._rounds),
        )

    async def _write_round(self, plan: RoundPlan, *, wants_detail: bool) -> Round:
        kind = plan.interruption
        blank = Round(
            stage=self.scenario.knowledge.stages[plan.stage - 1],
            interruption=None if kind == _NO_INTERRUPTION else cast(InterruptionType, kind),
            corrects=self._correctable()[plan.corrects - 1] if kind == "correction" else None,
        )
        wants_detail = wants_detail and not self._correctable()
        method = FirstRoundWriter if self.writer.draft.by_first_method else RoundWriter
        round = method(self.writer, self.scenario, self.intent, self._rounds, plan, wants_detail)
        return await round.write(blank)
