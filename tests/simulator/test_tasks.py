import pytest

from ihbench_async.simulator import Context, Turn
from ihbench_async.simulator.tasks import task_for
from tests.simulator.clients import judge_prompt

ASKS = "Answer with one JSON object: "


@pytest.mark.parametrize(
    ("instructions", "question", "kind"),
    [
        ("", judge_prompt(criterion="c", reply_a="a", reply_b="b"), "tf"),
        ("", judge_prompt(criteria="1. c", reply="a"), "rq"),
        (ASKS + '"text"', "", "assistant_turn"),
        (ASKS + '"text" and "heard"', "", "cut_turn"),
        ('Say "heard". ' + ASKS + '"text"', "", "assistant_turn"),
        (ASKS + '"stages" "guidelines" "facts"', "", "knowledge_base"),
        (
            ASKS + '"domain" "goal" "knowledge_base" "stages" "guidelines" "facts"',
            "",
            "derived_workflow",
        ),
        ('Read the "text" aloud.', "Hello", "agent"),
        ('The file:\n{"title": "Mrs"}', "Hello", "agent"),
    ],
)
def test_with_no_schema_the_prompt_tells_the_task(instructions, question, kind):
    assert task_for(None, Context(instructions, (Turn("user", question),))) == (kind, {})


def test_a_schema_may_be_the_prompts_last_line():
    context = Context('Fit this:\n{"title": "round_plan"}', (Turn("user", "Go."),))
    assert task_for(None, context) == ("round_plan", {"title": "round_plan"})


@pytest.mark.parametrize("first", [Turn("assistant", "Hello"), Turn("user", audio_s=1)])
def test_a_phone_call_goes_to_the_agent_whatever_its_prompt_says(first):
    assert task_for(None, Context(ASKS + '"text"', (first,)))[0] == "agent"
