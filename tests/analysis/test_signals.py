from dataclasses import replace

import pytest

from ihbench_async import load_dataset
from ihbench_async.judging.signals import continuation, repeated_share, reply_signals

HEARD = ["Your refund will arrive in five days, and"]


@pytest.mark.parametrize(
    ("reply", "share"),
    [
        ("YOUR REFUND, will arrive!", 1),
        ("Your refund will arrive by post next week", 0.5),
        ("Your refund will be late", 0),
        ("", None),
    ],
)
def test_only_phrases_of_four_words_count_as_repeats(reply, share):
    assert repeated_share(reply, HEARD) == share


def test_a_phrase_does_not_run_across_turns():
    assert repeated_share("one two three four", ["one two", "three four"]) == 0


@pytest.mark.parametrize(
    ("reply", "score"),
    [("you get an email. Anything else?", 1), ("you get a text", 0.5), ("Sure", 0), ("", 0)],
)
def test_continuation_compares_the_opening_with_the_remainder(reply, score):
    assert continuation(reply, " you get an email") == score


def test_the_unheard_remainder_continues_a_filler_and_repeats_nothing():
    dataset = load_dataset("sample")
    sample = next(each for each in dataset.samples if each.interruption_type == "filler")
    call = dataset.conversation_of(sample)
    cut = call.messages[sample.message_index - 1]
    remainder = cut.uncut_text.removeprefix(cut.text)
    assert reply_signals(call, sample, remainder) == {"repeated_share": 0, "continuation": 1}
    other = replace(sample, interruption_type="normal")
    assert reply_signals(call, other, remainder)["continuation"] is None
