"""A finished conversation, as a line of the toolkit's JSONL layout."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ihbench_async.authoring.story import Intent, Round, Scenario
from ihbench_async.authoring.workbook import Draft
from ihbench_async.files.reading import plain_word


def conversation_row(
    draft: Draft, scenario: Scenario, intent: Intent, rounds: Sequence[Round], voice: str | None
) -> dict[str, Any]:
    knowledge = scenario.knowledge
    kinds = Counter(each.interruption or "none" for each in rounds)
    return {
        "id": draft.id,
        "domain": {"id": plain_word(scenario.domain.name), **scenario.domain.model_dump()},
        "goal": scenario.goal,
        "system_message": scenario.system_prompt,
        "knowledge_base": {
            "detailed_guidelines": "\n".join(knowledge.guidelines),
            "known_user_information": {fact.key: fact.value for fact in knowledge.facts},
            "stages": [stage.model_dump() for stage in knowledge.stages],
        },
        "user_intent": {
            "reaction_profile": {kind: round(n / len(rounds), 2) for kind, n in kinds.items()},
            "description": intent.description,
            "emotion": intent.emotion,
            "user_known_information": [fact.model_dump() for fact in intent.known_facts],
            "user_hidden_information": [fact.model_dump() for fact in intent.hidden_facts],
        },
        "conversation_history": [message for each in rounds for message in _messages(each)],
        "rubrics": [
            {
                "interrupting_user_message_index": 2 * turn + 1,
                "task_fulfillment": {"criterion": each.rubric.task_fulfillment},
                "recovery_quality": {"criteria": each.rubric.recovery_quality},
            }
            for turn, each in enumerate(rounds)
            if each.rubric
        ],
        "simulated": draft.simulated,
        "generation": {"voice": voice, "repaired": draft.repairs, "dropped": draft.losses},
    }


def _messages(round: Round) -> list[dict[str, Any]]:
    assistant: dict[str, Any] = {"role": "assistant", "content": round.heard}
    user: dict[str, Any] = {"role": "user", "content": round.caller}
    if round.spoken not in (None, round.caller):
        user["spoken_content"] = round.spoken
    if round.interruption:
        assistant["original_content"] = round.intended
        user["interruption_spec"] = {"interruption_type": round.interruption}
        if round.corrects:
            user["interruption_spec"]["corrects"] = round.corrects
    return [assistant | {"stage": round.stage.name}, user]
