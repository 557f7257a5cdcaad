from collections import Counter
from pathlib import Path

from hypothesis import assume, given
from hypothesis import strategies as st

from ihbench_async.authoring import rules
from ihbench_async.authoring.mix import PAPER_MIX, parse_mix, plan_outlines
from ihbench_async.authoring.plan import load_writing_config
from ihbench_async.authoring.workflow import read_workflow

WORDS = st.lists(st.sampled_from(["so", "it's", "well,", "done.", "really?”", "—", "$5"]))


@given(WORDS, st.text() | WORDS.map(" ".join))
def test_a_cut_is_a_strict_prefix_on_a_word_boundary_inside_a_sentence(words, proposed):
    text = " ".join(words)
    assume(rules.places_to_cut(text))
    heard = rules.cut(text, proposed)
    assert text.startswith(heard + " ")
    assert not heard.endswith((".", "?”"))


def test_hands_follow_the_mix_and_do_not_change_when_more_are_dealt():
    outlines = plan_outlines(45, PAPER_MIX, (7, 20), seed=0)
    assert plan_outlines(8, PAPER_MIX, (7, 20), seed=0) == outlines[:8]
    assigned = Counter(kind for outline in outlines for kind in outline.interruptions)
    assert all(
        abs(n - assigned.total() * PAPER_MIX[kind] / 428) < 1 for kind, n in assigned.items()
    )


def test_a_mix_takes_any_spelling_and_leaves_out_what_it_does_not_name():
    assert parse_mix("Topic Switch = 2, filler=.5,normal=0") == {"topic_switch": 2, "filler": 0.5}


def test_facts_stay_as_they_were_typed():
    text = "Goal: g\r\nStages:\r\n- {Name: n, Description: d}\r\nFacts: {PIN: 0123, paid: no}"
    Path("w.yaml").write_bytes(text.encode("utf-16"))
    facts = read_workflow("w.yaml").content.facts
    assert [(fact.key, fact.value) for fact in facts] == [("PIN", "0123"), ("paid", "no")]


def test_a_judges_config_can_write():
    config = load_writing_config("judge")
    assert (config.backend, config.max_workers, config.top_p) == ("openai", 40, 1)
