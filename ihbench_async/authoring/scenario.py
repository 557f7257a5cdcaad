"""What comes before the first turn: the assistant's workflow and prompt, and the caller."""

from __future__ import annotations

from collections import Counter

from ihbench_async.authoring.answers import DerivedWorkflow, Goals, SystemPrompt
from ihbench_async.authoring.mix import Hand
from ihbench_async.authoring.story import Domain, Intent, KnowledgeBase, Scenario
from ihbench_async.authoring.workflow import Domains, Prompt, Staged, Workflow
from ihbench_async.authoring.writer import Writer, templates


async def write_scenario(writer: Writer, workflow: Workflow, hand: Hand) -> Scenario:
    match workflow.content:
        case Prompt(system_prompt=prompt):
            found = await writer.ask_once_for_all("stages", DerivedWorkflow, system_prompt=prompt)
            return Scenario(found.domain, found.goal, found.knowledge_base, prompt)
        case Staged() as staged:
            return _as_given(staged)
        case Domains(domains=domains):
            position, index = divmod(hand.number, len(domains))
            return await _invented(writer, domains[index], position)


def _as_given(staged: Staged) -> Scenario:
    knowledge = KnowledgeBase(
        stages=staged.stages, guidelines=staged.guidelines, facts=staged.facts
    )
    plain = templates().get_template("_plain_system_prompt.j2")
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
    return Scenario(domain, goals[position], knowledge, written.system_prompt)


async def write_intent(writer: Writer, scenario: Scenario, hand: Hand) -> Intent:
    """Its writer is not shown the stages, since the caller will know all that it says."""
    return await writer.ask(
        "intent",
        Intent,
        domain=scenario.domain,
        goal=scenario.goal,
        facts=scenario.knowledge.facts,
        habits=Counter(hand.interruptions).most_common(),
        number=hand.number + 1,
    )
