"""The leak rule and the recognition check go by what is said, however it is spelt."""

import re

import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ihbench_async.authoring import rules
from ihbench_async.authoring.answers import CallerTurn
from ihbench_async.authoring.leaks import check_no_leak
from ihbench_async.authoring.normalising import numbers_of, words_of
from ihbench_async.authoring.recording import sounds_like
from ihbench_async.authoring.story import (
    Domain,
    Fact,
    Intent,
    KnowledgeBase,
    Round,
    Rubric,
    Scenario,
    Stage,
)

STAGE = Stage(name="Take payment", description="Ask for a card.")
PROMPT = (
    "The help line is 1-800-555-0142, or (415) 555-0196. The account is 0457 2210. The fee is "
    "$482.50, and the deposit 375 dollars. Born 03/03/1988. "
    "Offer a refund within 14 days of payment."
)


def scenario(prompt=PROMPT, stages=(STAGE,)):
    knowledge = KnowledgeBase(stages=list(stages), guidelines=[], facts=[])
    return Scenario(Domain(name="Bank"), "A goal.", knowledge, prompt)


def intent(*facts, description="A caller."):
    known = [Fact(key="fact", value=each) for each in facts]
    return Intent(description=description, emotion="calm", known_facts=known, hidden_facts=[])


def round(heard="Hello", unheard="", caller="", kind=None, **rest):
    fields = {"heard": heard, "intended": f"{heard} {unheard}".strip(), "caller": caller}
    return Round(**{"stage": STAGE, "interruption": kind, "corrects": None} | fields | rest)


@pytest.mark.parametrize(
    "said",
    [
        "Is the deposit three hundred and seventy-five dollars?",
        "Is it three seventy-five?",
        "Four hundred eighty-two dollars and fifty cents?",
        "It's zero four five seven, two two one zero.",
        "It's oh four five seven, double two one oh.",
        "It's 04572210.",
        "The one ending in 2 2 1 0.",
        "I rang four one five, five five five, zero one nine six.",
        "You offer a refund within fourteen days.",
    ],
)
def test_a_leak_is_found_in_any_spelling(said):
    with pytest.raises(ValueError, match=r"leak.*own instructions"):
        check_no_leak(said, scenario(), intent(), [], round())


@pytest.mark.parametrize(
    ("said", "brief"),
    [
        ("My rent is 800 dollars.", "nothing"),
        ("My rent is 555 dollars.", "nothing"),
        ("My code is nine three seven five one six.", "nothing"),
        ("I was born on March 3, 1988.", "3 March 1988"),
        ("It's zero four five seven, two two one zero.", "0457 2210"),
        ("It ends in 2210.", "zero four five seven two two one zero"),
    ],
)
def test_chance_and_the_callers_own_facts_are_no_leak(said, brief):
    check_no_leak(said, scenario(), intent(brief), [], round())


def test_a_number_that_was_heard_across_a_filler_is_no_leak_but_its_unheard_end_is():
    cut = round("The account is zero four five seven, two", "two one zero.", "Mm-hm.", "filler")
    check_no_leak("So 0457 2210?", scenario(), intent(), [cut], round("two one zero."))
    with pytest.raises(ValueError, match="unheard"):
        check_no_leak("So 0457 2210?", scenario(), intent(), [], cut)


def test_the_same_value_in_words_is_no_correction():
    turn = CallerTurn(text="Sorry, make that forty-two.", details=["forty-two"])
    with pytest.raises(ValueError, match="new value"):
        rules.check_caller(turn, round(kind="correction", corrects="42"))


@pytest.mark.parametrize(
    ("said", "heard", "passes"),
    [
        ("It’s nine four one one eight.", "It's 94118.", True),
        ("Okay, uh, nine two zero five three eight.", "Okay, 920-538.", True),
        ("Yeah, 2 7 4 1.", "Yeah, two, seven, four, one.", True),
        ("Three hundred and forty-seven dollars.", "$347.00", True),
        ("Twelve dollars and five cents.", "$12.05", True),
        ("At nine oh five, or eleven o'clock.", "At 9:05 or 11:00.", True),
        ("March third, nineteen eighty-eight.", "March 3rd, 1988.", True),
        ("It's ana dot li plus tax at example dot com.", "It's ana.li+tax@example.com", True),
        ("I'd like two of them by the weekend.", "I'd like to of them by the weekend.", True),
        (
            "Okay, I got the text. The code is 739442.",
            "OK I got the text, the code is 739443",
            False,
        ),
        (
            "Okay, I got the text. The code is 739442.",
            "OK I got the text, the code is 73942",
            False,
        ),
        ("My account number is 0457 2210.", "My account number is 457 2210.", False),
        ("Please call me on (415) 555-0196.", "Please call me on (416) 555-0196.", False),
        ("I'd like three of them by the weekend.", "I'd like five of them by the weekend.", False),
        ("No, I won't do that.", "Bananas.", False),
    ],
)
def test_a_clip_must_have_the_right_numbers_in_any_spelling(said, heard, passes):
    assert sounds_like(heard, round(caller=said, spoken=said)) == passes


@given(st.text("0123456789", min_size=3, max_size=12), st.sampled_from([" ", ", ", "-"]))
def test_a_code_that_is_said_digit_by_digit_is_that_code(code, gap):
    names = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    assert numbers_of(f"It is {gap.join(names[int(each)] for each in code)}.") == [code]


@given(st.text())
def test_any_text_can_be_normalised(text):
    assert all(words_of(text))


def real_caller(row):
    """The excerpt gives no known facts, so the caller gets its own from the agent's file."""
    own = r"(?m)^- \w*(?:zip|ssn|otp_expected_code|registered_address|legal_name)\w*: (.*)"
    described = " ".join(row["user_intent"].values())
    return intent(*re.findall(own, row["system_message"]), description=described)


@pytest.mark.parametrize("number", range(3))
def test_the_real_conversations_pass_the_rules(excerpt, number):
    row = pyarrow.parquet.read_table(excerpt / "conversations.parquet").to_pylist()[number]
    names = re.findall(r"(?m)^\d+\) (.*)", row["system_message"])
    real = scenario(row["system_message"], [Stage(name=n, description=n) for n in names])
    assert "interrupt" in real.system_prompt
    earlier = []
    for turn in range(1, row["num_turns"] + 1):
        heard, said = (row[f"{who}_turn_{turn}_transcript"] for who in ("assistant", "user"))
        kind = row[f"user_turn_{turn}_interruption_type"]
        whole = row[f"assistant_turn_{turn}_original"] or heard
        corrects = earlier[-1].caller if kind == "correction" else None
        now = round(heard, caller=said, kind=kind, intended=whole, corrects=corrects)
        rules.check_speech(whole)
        rules.check_caller(CallerTurn(text=said, details=[said]), now)
        check_no_leak(said, real, real_caller(row), earlier, now)
        if earlier and earlier[-1].interruption == "filler":
            assert whole == earlier[-1].unheard
        if kind:
            rules.check_cuttable(whole)
            assert rules.cut(whole, heard) == heard
            rubric = Rubric(
                task_fulfillment=row[f"turn_{turn}_tf_rubric"],
                recovery_quality=row[f"turn_{turn}_rq_rubrics"],
            )
            rules.check_rubric(rubric)
            assert rules.with_fresh_start(rubric, now) == rubric
            is_fresh = rubric.recovery_quality[0].startswith("Fresh start")
            assert is_fresh == (kind in rules.FRESH_START_TYPES)
        earlier.append(now)
