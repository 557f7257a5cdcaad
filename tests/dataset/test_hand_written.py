import json
import re
from pathlib import Path

import pytest

from ihbench_async import UsageError, load_dataset
from ihbench_async.dataset.criteria import standard_criteria
from ihbench_async.dataset.model import INTERRUPTION_TYPES, ToolCall
from tests.support import write_rows


def said(text, **more):
    return {"role": "assistant", "content": text, **more}


def cuts_in(kind, **more):
    spec = {"interruption_type": kind}
    return {"role": "user", "content": "Wait.", "interruption_spec": spec, **more}


def call(*history, id="c", **more):
    return {"id": id, "system_message": "Help.", "conversation_history": history, **more}


def loaded(*calls):
    write_rows(Path("cases.jsonl"), calls)
    return load_dataset("cases.jsonl")


def faults(*calls):
    with pytest.raises(UsageError) as error:
        loaded(*calls)
    return [fault.removeprefix("cases.jsonl:") for fault in error.value.faults]


def criteria(dataset):
    return {each.id: (each.tf_criterion, each.rq_criteria) for each in dataset.samples}


def logged(id, name, arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def result(content, **more):
    return {"role": "tool", "content": content, **more}


@pytest.mark.parametrize(
    ("on_message", "on_conversation"),
    [
        ({"rubric": "standard"}, {}),
        ({"Rubric": " Standard"}, {"rubrics": []}),
        ({"rubric": {"recovery_quality": "standard"}}, {}),
        ({}, {"rubrics": "standard"}),
        ({}, {"rubrics": [{"message_index": 1, "recovery_quality": "standard"}]}),
        ({}, {"rubrics": [{"message_index": 1, "rubric": "standard"}]}),
    ],
)
def test_each_way_to_ask_for_the_standard_criteria(on_message, on_conversation, caplog):
    dataset = loaded(call(said("It is"), cuts_in("filler", **on_message), **on_conversation))
    assert criteria(dataset) == {"c_1": (None, standard_criteria("filler"))}
    assert caplog.text == ""


def test_a_turns_own_criteria_go_before_the_standard_ones_and_may_include_them():
    whole = {"task_fulfillment": {"criterion": "Books it"}, "recovery_quality": ["Is calm"]}
    turns = [
        cuts_in("normal"),
        cuts_in("filler", rubric=["Says the fee"]),
        cuts_in("correction", rubric=["standard", "Says Tuesday"]),
        cuts_in("pushback", rubric=whole),
    ]
    history = [message for turn in turns for message in (said("It is"), turn)]
    assert criteria(loaded(call(*history, rubrics="standard"))) == {
        "c_1": (None, standard_criteria("normal")),
        "c_3": (None, ("Says the fee",)),
        "c_5": (None, (*standard_criteria("correction"), "Says Tuesday")),
        "c_7": ("Books it", ("Is calm",)),
    }
    assert list(criteria(loaded(call(*history)))) == ["c_3", "c_5", "c_7"]


@pytest.mark.parametrize("kind", INTERRUPTION_TYPES)
def test_the_standard_criteria_rule_out_a_bare_okay_and_silence(kind):
    first, *others = standard_criteria(kind)
    assert 'An empty reply, or a bare acknowledgement such as "Okay.", does not meet' in first
    assert len({first, *others}) == 1 + len(others) <= 4


def test_a_slip_in_a_rubric_is_a_fault_and_not_a_lost_sample():
    good = cuts_in("filler", rubric="standard")
    british = {"message_index": 0, "task_fulfilment": {}, "recovery_quality": "standard"}
    assert faults(
        call(cuts_in("filler", rubric="standrad"), id="a"),
        call(said("Hello", rubric="standard"), good, id="b"),
        call(good, cuts_in("filler", rubrics="standard"), id="c"),
        call(good, id="d", rubrics=[{"message_index": 0, "recovery_quality": ["Is calm"]}]),
        call(cuts_in("filler"), id="e", rubrics=[british]),
        call(said("Hello"), id="f", rubrics="standard"),
        call(good, id="g", rubrics="all"),
        call({"role": "system", "content": "Help."}, good, id="h"),
    ) == [
        '1: conversation_history.0.rubric: expected "standard", or criteria in a list',
        "2: conversation_history.0: it has a rubric, so it must be a user turn with an "
        "`interruption_spec.interruption_type`",
        "3: conversation_history.1.rubrics: unknown key; did you mean 'rubric'?",
        "4: rubrics.0: message 0 already has a rubric",
        "5: rubrics.0: task_fulfilment: unknown key; did you mean 'task_fulfillment'?",
        "6: rubrics: no user turn has an `interruption_spec`, so there is no sample",
        '7: rubrics: expected "standard", or a list of rubrics',
        "8: conversation_history.0: the system prompt belongs in the conversation's "
        "`system_message`",
    ]


def test_a_chat_logs_results_are_joined_to_their_calls_and_keep_their_indexes():
    two = [logged("a", "find", '{"orderId": 7}'), logged("b", "stock", "")]
    dataset = loaded(
        call(
            said(None, tool_calls=two),
            result([{"type": "text", "text": "none left"}], tool_call_id="b"),
            result('{"status": "sent"}', tool_call_id="a"),
            {"role": "assistant", "tool_calls": [logged("a", "track", "{}")]},
            result({"Days Left": 2}),
            said("It was sent on", tool_calls=None),
            cuts_in("filler", rubric="standard"),
        )
    )
    messages = dataset.conversations[0].messages
    assert [(each.role, each.text) for each in messages[:3]] == [
        ("assistant", ""),
        ("tool", ""),
        ("tool", ""),
    ]
    assert [used for each in messages for used in each.tool_calls] == [
        ToolCall(name="find", arguments={"orderId": 7}, result='{"status": "sent"}', id="a"),
        ToolCall(name="stock", result="none left", id="b"),
        ToolCall(name="track", result={"Days Left": 2}, id="call_3_0"),
    ]
    assert [(each.id, each.depth) for each in dataset.samples] == [("c_6", 0)]


def test_plain_calls_hold_their_result_or_are_answered_by_name():
    calls = [{"name": "log", "result": None}, {"name": "find", "result": 0}, {"name": "stock"}]
    interruption = cuts_in("impatient", rubric="standard")
    interruption["interruption_spec"]["truncated_assistant_utterance"] = "Let me"
    dataset = loaded(
        call(said("Let me look.", tool_calls=calls), result("3", name="stock"), interruption)
    )
    cut = dataset.conversations[0].messages[0]
    assert (cut.text, cut.uncut_text) == ("Let me", "Let me look.")
    assert [(each.id, each.result) for each in cut.tool_calls] == [
        ("call_0_0", None),
        ("call_0_1", 0),
        ("call_0_2", "3"),
    ]


def test_every_fault_in_tool_turns_is_named():
    find, end = [logged("a", "find", "{}")], cuts_in("filler", rubric="standard")
    assert faults(
        call(said(None, tool_calls=find), end, result("late", tool_call_id="a"), id="a"),
        call(result("early"), end, id="b"),
        call(said(None, tool_calls=[logged("a", "find", "{'a': 1}")]), said(None), id="c"),
        call(end | {"tool_calls": find}, {"role": "tool"}, id="d"),
    ) == [
        "1: conversation_history.2: this tool result has no call; the message before it has no "
        "unanswered call 'a'",
        "1: conversation_history.0.tool_calls.0: the call to 'find' has no result; give it a "
        "`result`, or put a `tool` message right after it",
        "2: conversation_history.0: this tool result has no call; the message before it has no "
        "unanswered call",
        "3: conversation_history.0.tool_calls.0.arguments: not valid JSON: unexpected character, "
        "expected a string key at column 2",
        "3: conversation_history.1.content: Input should be a valid string",
        "4: conversation_history.0: only the assistant can have `tool_calls`",
        "4: conversation_history.1.content: missing",
    ]


def test_the_docs_three_samples_and_logged_tool_call_load():
    page = (Path(__file__).parents[2] / "docs" / "own-cases.md").read_text(encoding="utf-8")
    whole, log = re.findall(r"(?ms)^```json\n(.*?)^```", page)
    Path("conversations.json").write_text(whole)
    thursday = "The reply offers ten in the morning on Thursday."
    assert criteria(load_dataset(".")) == {
        "ticket-482_3": (None, standard_criteria("filler")),
        "ticket-482_5": (None, (*standard_criteria("correction"), thursday)),
        "ticket-482_7": (None, standard_criteria("pushback")),
    }
    [pasted] = loaded(call(*json.loads(log), cuts_in("normal", rubric="standard"))).conversations
    assert pasted.messages[0].tool_calls[0].result == "Tue 09:00, Tue 14:00, Thu 10:00"
