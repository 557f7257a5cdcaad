"""Faults are planted in the simulated author's answers. Each must be repaired or dropped."""

import json
from pathlib import Path

import pytest

from ihbench_async import load_dataset
from tests.support import calls

pytestmark = pytest.mark.anyio

TURN = "Your first bill will include the router, which comes to 347 dollars over the whole year."
HEARD = "Your first bill will include the"


def at_first(**fields):
    """Spoils a first answer, and not the one to the complaint."""
    return lambda call, answer: answer | fields if len(call.turns) == 1 else answer


def always(**fields):
    return lambda call, answer: answer | fields


def only_row(generation):
    [row] = generation.rows.values()
    return row, " ".join(row["generation"]["repaired"]), " ".join(row["generation"]["dropped"])


@pytest.mark.parametrize(
    "leak",
    [
        "Can we get on to the Book the Engineer step?",
        "So it is 347 dollars?",
        "Now you ask for the new address and the date.",
        "My account number is 0457 2210.",
    ],
)
async def test_a_leak_is_repaired(generate, edits, leak):
    edits |= {"cut_turn": always(text=TURN, heard=HEARD), "caller_turn": at_first(text=leak)}
    row, repaired, dropped = only_row(await generate(mix="normal=1", turns=(1, 1)))
    assert "leak" in repaired
    assert not dropped
    assert leak not in json.dumps(row)


@pytest.mark.parametrize("said", ["It comes to $347.00?", "Can we just book the engineer?"])
async def test_what_the_caller_has_heard_or_anyone_might_say_is_no_leak(generate, edits, said):
    edits["cut_turn"] = always(text=TURN, heard=f"{HEARD} router, which comes to 347 dollars")
    edits["caller_turn"] = always(text=said)
    assert only_row(await generate(mix="pushback=1", turns=(1, 1)))[1:] == ("", "")


async def test_a_leak_that_stays_drops_the_conversation_and_a_resume_drafts_it_anew(
    generate, edits
):
    edits["caller_turn"] = always(text="Skip to the explain the charges stage.")
    generation = await generate()
    assert not generation.rows
    assert "names a stage" in generation.progress.missing["call-001", 0]
    assert Path("made/README.md").read_text().count("names a stage") == 2
    edits.clear()
    assert not (await generate()).unfinished


async def test_a_late_fault_ends_the_conversation_at_its_last_good_interruption(generate, edits):
    def spoil_the_fourth(call, answer):
        late = call.turns[0].text.count("\ncaller: ") == 4
        return {"problem": "It makes no sense.", "faulty_part": "caller"} if late else answer

    edits["verification"] = spoil_the_fourth
    row, _, dropped = only_row(await generate(turns=(8, 8)))
    assert dropped == "from turn 4 on: verifier, on the caller: It makes no sense."
    history = row["conversation_history"]
    assert row["rubrics"][-1]["interrupting_user_message_index"] == len(history) - 1 < 6


@pytest.mark.parametrize(
    "heard", ["", TURN, "Your first bill will incl", "Something else entirely"]
)
async def test_a_bad_cut_is_repaired(generate, edits, heard):
    edits["cut_turn"] = always(text=TURN, heard=heard)
    row, repaired, _ = only_row(await generate(turns=(1, 1)))
    assert "cut" in repaired
    assert TURN.startswith(row["conversation_history"][0]["content"] + " ")


async def test_a_turn_too_short_to_cut_is_written_again(generate, edits):
    edits["cut_turn"] = at_first(text="Hello there.", heard="Hello")
    assert "too short" in only_row(await generate(turns=(1, 1)))[1]


BAD_RUBRICS = [
    ["Only one criterion here."],
    [f"This is criterion {n}." for n in range(5)],
    ["Does not repeat itself.", "does not repeat itself"],
    ["Does not repeat itself.", " "],
]


@pytest.mark.parametrize("criteria", BAD_RUBRICS)
async def test_a_bad_rubric_is_repaired(generate, edits, criteria):
    edits["rubric"] = at_first(recovery_quality=criteria)
    row, repaired, _ = only_row(await generate())
    assert repaired.count("rubric:") == len(row["rubrics"]) == 2
    assert criteria not in [each["recovery_quality"]["criteria"] for each in row["rubrics"]]


async def test_a_rubric_that_stays_bad_costs_only_its_sample(generate, edits):
    def spoil_the_first(call, answer):
        first = call.turns[0].text.count("[cut off]") == 1
        return answer | {"recovery_quality": []} if first else answer

    edits["rubric"] = spoil_the_first
    row, _, dropped = only_row(await generate())
    assert "the sample at turn" in dropped
    assert [sample.message_index for sample in load_dataset("made").samples] == [5]
    assert sum("interruption_spec" in each for each in row["conversation_history"]) == 2


@pytest.mark.parametrize("part", ["assistant", "caller", "rubric"])
async def test_the_verifiers_finding_is_mended_and_never_shown_to_the_caller(
    generate, edits, sim, part
):
    findings = [{"problem": "SECRET finding", "faulty_part": part}]
    edits["verification"] = lambda call, answer: findings.pop() if findings else answer
    _, repaired, _ = only_row(await generate(turns=(1, 1)))
    assert f"verifier, on the {part}" in repaired
    counts = [len(calls(sim, step)) for step in ("cut_turn", "caller_turn", "rubric")]
    assert counts == {"assistant": [2, 2, 2], "caller": [1, 2, 2], "rubric": [1, 1, 2]}[part]
    assert "SECRET" not in repr([call.context for call in calls(sim, "caller_turn")])


async def test_the_caller_sees_neither_stages_nor_plans_nor_unheard_words(generate, edits, sim):
    edits["cut_turn"] = always(text=f"{HEARD} UNHEARD router and the rest.", heard=HEARD)
    edits["round_plan"] = always(aim="PLANNED", cut_where="PLANNED")
    generation = await generate(mix="normal=1,pushback=1,correction=1", turns=(9, 9))
    shown = repr([call.context for call in calls(sim, "caller_turn")])
    stages = only_row(generation)[0]["knowledge_base"]["stages"]
    secrets = [text for stage in stages for text in (stage["name"], stage["description"])]
    assert HEARD in shown
    assert not [each for each in (*secrets, "UNHEARD", "PLANNED", "0457") if each in shown]


async def test_there_is_no_correction_with_nothing_to_correct(generate, edits):
    edits["caller_turn"] = always(text="Yes, that is fine.", details=["a value never said"])
    row, *_ = only_row(await generate(mix="correction=1,normal=1", turns=(6, 6)))
    assert "correction" not in json.dumps(row["conversation_history"])


@pytest.mark.parametrize("text", ["I would rather not.", "{}", '{"stage": 99}'])
async def test_an_answer_of_the_wrong_shape_is_asked_for_again(generate, edits, text):
    edits["round_plan"] = lambda call, answer: text if len(call.turns) == 1 else answer
    assert only_row(await generate())[1].count("planner:") == 3


async def test_an_answer_that_runs_away_is_asked_for_afresh(generate, edits, sim):
    endless = iter(["and so on " * 1000])
    edits["round_plan"] = lambda call, answer: next(endless, answer)
    _, repaired, _ = only_row(await generate(model={"max_new_tokens": 500}))
    assert repaired == "planner: the answer ran past max_new_tokens"
    first, second, *_ = calls(sim, "round_plan")
    assert second.turns == first.turns
