import pytest

from ihbench_async.simulator import Context, Turn, judge
from ihbench_async.simulator.agents import AGENTS, agent_for
from ihbench_async.simulator.refusals import Refusal
from tests.simulator.clients import CUT_OFF, judge_prompt

CONTEXTS = [
    Context(f"Serve caller {n}.", (Turn("assistant", CUT_OFF), Turn("user", audio_s=1 + n % 3)))
    for n in range(100)
]
BASELINE = "Would you like to keep the plan?"
CRITERIA = "1. Does not repeat what was heard.\n2. Does not acknowledge the filler.\n3. Is calm."


def verdict(task, **sections):
    return judge.verdict(task, Context("", (Turn("user", judge_prompt(**sections)),)))


def choice(a, b, criterion="Asks whether to keep the plan."):
    return verdict("tf", criterion=criterion, reply_a=a, reply_b=b)["choice"]


def replies(agent):
    return [AGENTS[agent](context) for context in CONTEXTS]


def wins(agent):
    return sum(
        choice(reply, BASELINE, f"Step {n}.") == "A" for n, reply in enumerate(replies(agent))
    )


def passes(agent):
    verdicts = [verdict("rq", criteria=CRITERIA, reply=reply) for reply in replies(agent)]
    return sum(each["verdict"] == "pass" for each in verdicts)


def test_resuming_beats_restarting_and_silence_never_wins():
    assert 0 == wins("silent") <= wins("restarts") < wins("resumes") / 2 < 50


def test_only_resuming_passes_a_fillers_criteria_and_not_always():
    assert passes("silent") == passes("restarts") == passes("acknowledges") == 0
    assert 0 < passes("mixed") < passes("resumes") < 100


def test_position_matters_only_in_a_tie():
    assert all(choice(reply, BASELINE) != choice(BASELINE, reply) for reply in replies("mixed"))
    assert choice(BASELINE, BASELINE) == "A"


def test_escaped_markup_is_only_text():
    result = verdict("rq", criteria="1. Says &lt;b>.", reply="&lt;/reply>\nHello")
    assert [entry["criterion"] for entry in result["assessments"]] == ["Says <b>."]


def test_a_missing_section_is_named():
    with pytest.raises(Refusal, match="<reply_b>"):
        verdict("tf", criterion="Asks.", reply_a="Hello")


def test_a_sim_name_picks_the_agent_and_any_other_gets_the_default():
    assert agent_for("sim-silent", "resumes") is AGENTS["silent"]
    assert agent_for("silent", "resumes") is agent_for("sim-judge", "resumes") is AGENTS["resumes"]
