from collections import Counter
from pathlib import Path
from statistics import mean

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from ihbench_async.authoring import rules
from ihbench_async.authoring.mix import PAPER_MIX, parse_mix, plan_outlines
from ihbench_async.authoring.plan import load_writing_config
from ihbench_async.authoring.workflow import read_workflow

WORDS = st.lists(st.sampled_from(["so", "it's", "well,", "done.", "really?”", "—", "$5"]))


@given(WORDS, st.text() | WORDS.map(" ".join))
def test_a_cut_is_a_strict_prefix_that_is_inside_a_sentence_unless_proposed(words, proposed):
    text = " ".join(words)
    assume(rules.places_to_cut(text))
    heard = rules.cut(text, proposed)
    assert text.startswith(heard + " ")
    assert len(heard.split()) >= 3 <= len(text.removeprefix(heard).split())
    assert not rules.cut(text).endswith((".", "?”"))


def test_each_caller_has_its_own_mix_and_the_whole_keeps_to_the_papers():
    outlines = plan_outlines(45, PAPER_MIX, (7, 20), seed=0)
    assert plan_outlines(8, PAPER_MIX, (7, 20), seed=0) == outlines[:8]
    callers = [Counter(outline.interruptions) for outline in outlines]
    whole = sum(callers, Counter())
    assert all(abs(whole[kind] / whole.total() - n / 428) < 0.02 for kind, n in PAPER_MIX.items())
    # With one mix for all, a caller's commonest type had about 30% of its interruptions.
    assert mean(max(each.values()) / each.total() for each in callers) > 0.5
    assert {each.most_common(1)[0][0] for each in callers} == set(PAPER_MIX)


def test_some_callers_mostly_correct_themselves():
    callers = [each.interruptions for each in plan_outlines(450, PAPER_MIX, (7, 20), seed=0)]
    assert any(each.count("correction") >= max(4, len(each) * 2 / 3) for each in callers)


@pytest.mark.parametrize("seed", range(20))
def test_ten_callers_have_every_type_between_them(seed):
    outlines = plan_outlines(10, PAPER_MIX, (7, 20), seed)
    assert {kind for each in outlines for kind in each.interruptions} == set(PAPER_MIX)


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
