"""Faults are planted in the simulated author's answers. Each must be repaired or dropped."""

import itertools
import json
import re
from collections import defaultdict
from pathlib import Path

import pytest

from ihbench_async import load_dataset
from ihbench_async.speech.synthesis import synthesiser_for
from tests.support import calls

pytestmark = pytest.mark.anyio

TURN = "Your first bill will include the router, which comes to 347 dollars over the whole year."
HEARD = "Your first bill will include the"


def at_first(**fields):
    """Spoils a first answer, and not the one to the complaint."""
    return lambda call, answer: answer | fields if len(call.turns) == 1 else answer


def always(**fields):
    return lambda call, answer: answer | fields


def turn(text, heard):
    return {"assistant_turn": always(text=text), "cut": always(heard=heard)}


def only_row(generation):
    [row] = generation.rows.values()
    return row, " ".join(row["generation"]["repaired"]), " ".join(row["generation"]["dropped"])


@pytest.mark.parametrize(
    "leak",
    [
        "Can we get on to the Book the Engineer step?",
        "So it is 347 dollars?",
        "So it is three hundred and forty-seven dollars?",
        "Now you ask for the new address and the date.",
        "My account number is 0457 2210.",
    ],
)
async def test_a_leak_is_repaired(generate, edits, leak):
    edits |= turn(TURN, HEARD) | {"caller_turn": at_first(text=leak)}
    row, repaired, dropped = only_row(await generate(mix="normal=1", turns=(1, 1)))
    assert "leak" in repaired
    assert not dropped
    assert leak not in json.dumps(row)


@pytest.mark.parametrize("said", ["It comes to $347.00?", "Can we just book the engineer?"])
async def test_what_the_caller_has_heard_or_anyone_might_say_is_no_leak(generate, edits, said):
    edits |= turn(TURN, f"{HEARD} router, which comes to 347 dollars")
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
    edits |= turn(TURN, heard)
    row, repaired, _ = only_row(await generate(turns=(1, 1)))
    assert "cut" in repaired
    assert TURN.startswith(row["conversation_history"][0]["content"] + " ")


async def test_a_turn_too_short_to_cut_is_written_again(generate, edits):
    edits["assistant_turn"] = at_first(text="Hello there.")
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


@pytest.mark.parametrize("part", ["assistant", "cut", "caller", "rubric"])
async def test_the_verifiers_finding_is_mended_and_never_shown_to_the_caller(
    generate, edits, sim, part
):
    findings = [{"problem": "SECRET finding", "faulty_part": part}]
    edits["verification"] = lambda call, answer: findings.pop() if findings else answer
    _, repaired, _ = only_row(await generate(turns=(1, 1)))
    assert f"verifier, on the {part}" in repaired
    counts = [len(calls(sim, step)) for step in ("assistant_turn", "cut", "caller_turn", "rubric")]
    kept = ["assistant", "cut", "caller", "rubric"].index(part)
    assert counts == [1] * kept + [2] * (4 - kept)
    assert "SECRET" not in repr([call.context for call in calls(sim, "caller_turn")])


async def test_the_caller_sees_neither_stages_nor_plans_nor_unheard_words(generate, edits, sim):
    texts = (f"{HEARD} router, and item {n}." for n in itertools.count(70_000))
    edits["assistant_turn"] = lambda call, answer: {"text": next(texts)}
    edits["cut"] = always(heard=HEARD)
    edits["round_plan"] = always(aim="PLANNED", cut_where="PLANNED")
    generation = await generate(mix="normal=1,pushback=1,correction=1", turns=(9, 9))
    shown = repr([call.context for call in calls(sim, "caller_turn")])
    row = only_row(generation)[0]
    stages, history = row["knowledge_base"]["stages"], row["conversation_history"]
    unheard = [each["original_content"][-11:] for each in history if "original_content" in each]
    secrets = [text for stage in stages for text in (stage["name"], stage["description"])]
    assert unheard
    assert HEARD in shown
    assert not [each for each in (*secrets, *unheard, "PLANNED", "0457") if each in shown]


async def test_there_is_no_correction_with_nothing_to_correct(generate, edits):
    edits["caller_turn"] = always(text="Yes, that is fine.", details=["a value never said"])
    generation = await generate(mix="correction=1,normal=1", turns=(6, 6), conversations=2)
    assert any("correction" in each.interruptions for each in generation.plan.outlines)
    assert {each.interruption_type for each in load_dataset("made").samples} == {"normal"}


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


async def test_the_assistants_turn_is_written_unaware_of_the_cut(generate, edits, sim):
    edits["round_plan"] = always(cut_where="AT THE FEE")
    edits["assistant_turn"] = at_first(text="Hello there.")
    await generate(mix="pushback=1", turns=(1, 1))
    asked, asked_again = calls(sim, "assistant_turn")
    call = asked_again.instructions + repr(asked_again.turns).partition("</instructions>")[2]
    assert not re.search(r"(?i)\bcut|interrupt|object(s|ion)|AT THE FEE", call)
    assert "AT THE FEE" in calls(sim, "cut")[0].turns[0].text

    sim.reset()
    await generate(mix="pushback=1", turns=(2, 2), overwrite=True)  # its first turn is not cut
    assert calls(sim, "assistant_turn")[0].instructions == asked.instructions


async def test_a_tf_criterion_that_asks_for_little_is_written_again(generate, edits):
    edits["rubric"] = at_first(task_fulfillment="The assistant asks for the new address.")
    assert "everything that the turn can get done" in only_row(await generate(turns=(1, 1)))[1]


async def test_a_fresh_start_is_tested_for_four_types(generate, edits):
    edits["rubric"] = always(recovery_quality=[f"This is criterion {n}." for n in range(4)])
    tested = defaultdict(set)
    for row in (await generate(conversations=8, turns=(7, 9))).rows.values():
        for rubric in row["rubrics"]:
            index, criteria = rubric["interrupting_user_message_index"], rubric["recovery_quality"]
            cut, caller = row["conversation_history"][index - 1 : index + 1]
            first = criteria["criteria"][0]
            is_fresh = first.startswith("Fresh start") and cut["content"][-12:] in first
            tested[is_fresh].add(caller["interruption_spec"]["interruption_type"])
            assert len(criteria["criteria"]) == 4
    assert tested[True] == {"normal", "correction", "topic_switch", "pushback"}
    assert tested[False] == {"filler", "impatient"}


async def test_the_verifier_is_given_what_it_needs_to_check_recovery_and_stages(generate, sim):
    await generate(mix="pushback=1", turns=(5, 5))
    last = calls(sim, "verification")[-1]
    assert all(each in last.instructions for each in ("Recovery", "Jumping ahead", "boundaries"))
    shown = [call.turns[0].text for call in calls(sim, "verification")]
    assert "3. Explain the charges: Explain the moving fee" in shown[-1]
    assert re.search(r"(?s)round before was in the stage: \w.*<newest_round>\nstage: \w", shown[-1])
    follows_a_cut = [bool(re.search(r"\[cut off]\ncaller: .*\n</call>", each)) for each in shown]
    assert ["lowers the heat" in each for each in shown] == follows_a_cut
    assert any(follows_a_cut)


async def test_a_spoken_form_that_changes_a_code_is_written_again(generate, edits, sim):
    edits["caller_turn"] = always(text="My code is 7319.", details=[])
    edits["spoken_form"] = at_first(spoken="My code is seven three nine one.")
    speech = synthesiser_for(sim.base_url, ())
    row, repaired, _ = only_row(await generate(mix="normal=1", turns=(1, 1), synthesiser=speech))
    assert "7319 must be said with the same digits" in repaired
    assert row["conversation_history"][1]["spoken_content"] == "My code is seven three one nine."
